/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the benchmarks ask of the GPU, beyond what the tests do. */
#ifndef BENCH_DEVICE_H
#define BENCH_DEVICE_H

#include "arena.h"

void *device_alloc(enum arena_kind kind, size_t size);

/* The driver's own copy, awaited. */
void device_copy(void *to, const void *from, size_t size);

/* Loads the kernel of a pretended application; false on a simulated GPU. */
bool device_load_kernel(void);
/* Launches it with next to no work, and synchronises the whole device. */
void device_touch(void);
/* Launches it on every multiprocessor; the second call gives its time in us. */
void device_start_work(void);
double device_finish_work(void);

#endif
