/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The program's heap, which can hold no device memory. Asking the driver about
 * a host pointer takes 0.14 us, and most small messages come from there.
 */
#ifndef CUDASHM_MEM_HEAP_H
#define CUDASHM_MEM_HEAP_H

#include "base/base.h"

/* UINTPTR_MAX until it is located. */
extern _Atomic uintptr_t cudashm_heap_start;

/* What sbrk(0) returns; UCX patches that into a system call. */
extern void *__curbrk;

void cudashm_heap_locate(void);

CUDASHM_HOT bool cudashm_is_on_heap(const void *address)
{
	return (uintptr_t)address >= cudashm_load(&cudashm_heap_start) &&
	       (uintptr_t)address < (uintptr_t)__curbrk;
}

#endif
