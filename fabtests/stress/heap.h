/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Watches the provider's use of the heap, and lets a test refuse it memory. */
#ifndef TEST_HEAP_H
#define TEST_HEAP_H

#include "process.h"

/* `refuses` is asked at each allocation. `one_object` means calloc(1, size). */
void heap_watch(bool (*refuses)(bool one_object));

/* What the provider holds now is no leak. */
void heap_forgive(void);
/* `lasting_blocks` is how many more it may keep until the process ends. */
void heap_check_no_leak(size_t lasting_blocks);

#endif
