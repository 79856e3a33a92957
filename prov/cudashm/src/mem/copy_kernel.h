/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What the host passes to the copy kernel. One launch makes a batch of
 * unordered copies, one thread block per tile, and the last block to finish
 * stores the batch's ticket in pinned host memory.
 */
#ifndef CUDASHM_COPY_KERNEL_H
#define CUDASHM_COPY_KERNEL_H

#include "mem/plan.h"

enum {
	CUDASHM_KERNEL_THREADS = 256,
	CUDASHM_KERNEL_WORD = 16,
	CUDASHM_KERNEL_WORDS_PER_THREAD = 4,
	CUDASHM_KERNEL_TILE = CUDASHM_KERNEL_THREADS * CUDASHM_KERNEL_WORD *
			      CUDASHM_KERNEL_WORDS_PER_THREAD,

	/* A launch pays for every byte of parameters, so there are two sizes.
	 */
	CUDASHM_KERNEL_FEW_JOBS = 4,
	CUDASHM_KERNEL_MANY_JOBS = 120,
};

/* Both take (struct cudashm_kernel_batch, an array of that many jobs). */
#define CUDASHM_KERNEL_FEW "cudashm_copy_few"
#define CUDASHM_KERNEL_MANY "cudashm_copy_many"

struct cudashm_kernel_batch {
	/* Device address of the 32-bit word that receives `ticket`. */
	uint64_t finished;
	uint32_t ticket;
	uint32_t job_count;
};

struct cudashm_kernel_job {
	uint64_t dst;
	uint64_t src;
	uint64_t length;
	/* Tiles of all earlier jobs; the grid has one block per tile. */
	uint64_t first_tile;
};

CUDASHM_PORTABLE uint64_t cudashm_kernel_tiles(uint64_t length)
{
	return (length + CUDASHM_KERNEL_TILE - 1) / CUDASHM_KERNEL_TILE;
}

#endif
