/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Finds room among 64 units, each of which has a bit in a word. */
#ifndef CUDASHM_BASE_BITMAP_H
#define CUDASHM_BASE_BITMAP_H

#include "base/base.h"

#define CUDASHM_BITMAP_UNITS 64

/* Returns the lowest `count` bits. `count` is from 1 to 64. */
static inline uint64_t cudashm_bitmap_run(size_t count)
{
	assert(count && count <= CUDASHM_BITMAP_UNITS);
	return UINT64_MAX >> (CUDASHM_BITMAP_UNITS - count);
}

/* Returns the lowest run of `count` bits that `taken` lacks, or 0. */
static inline uint64_t cudashm_bitmap_find(uint64_t taken, size_t count)
{
	uint64_t run = cudashm_bitmap_run(count);

	for (; run & taken; run <<= 1) {
		if (run >> (CUDASHM_BITMAP_UNITS - 1))
			return 0;
	}
	return run;
}

#endif
