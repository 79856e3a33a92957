/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Makes one endpoint's copies in one CUDA context, on a stream of its own.
 * Each flush ends with the GPU storing a ticket in pinned memory, so waiting
 * costs no driver call.
 */
#ifndef CUDASHM_MEM_ENGINE_H
#define CUDASHM_MEM_ENGINE_H

#include "mem/allocation.h"
#include "mem/copy_kernel.h"
#include "mem/gpu.h"

enum {
	CUDASHM_SMALL_STAGES,
	CUDASHM_LARGE_STAGES,
	CUDASHM_STAGE_POOLS
};

struct cudashm_engine {
	struct dlist_entry entry;
	struct cudashm_gpus *gpus;
	struct cudashm_context context;
	/* Whether we retained it, as the primary context of this ordinal. */
	bool retained;
	int ordinal;

	/* Made at the first copy, which the peer may spare us for good. */
	CUstream stream;
	CUmodule module;
	/* NULL if the kernel is of no use; the driver then makes every copy. */
	CUfunction few, many;
	struct ofi_bufpool *stages[CUDASHM_STAGE_POOLS];
	struct ofi_bufpool *import_holds;
	struct cudashm_stage *ticket_stage;

	/* Tickets: the last flushed, and the last of those that may have
	 * failed. */
	uint64_t flushed;
	uint64_t failed;
	/* Whether anything awaits the next flush, and whether that must fail.
	 */
	bool unflushed;
	bool spoiled;
	uint32_t idle_polls;
	/* Oldest first. */
	struct dlist_entry waits;

	/* The batch's direct copies; counted once it is known who makes them.
	 */
	struct fi_cudashm_path_stats direct;
	uint32_t job_count;
	uint64_t tiles;
	struct cudashm_kernel_job jobs[CUDASHM_KERNEL_MANY_JOBS];
};

int cudashm_engine_find(struct cudashm_gpus *gpus,
			const struct cudashm_allocation *allocation,
			struct cudashm_engine **engine);

/* Must succeed before any copy is queued. Does nothing the second time. */
int cudashm_engine_start(struct cudashm_engine *engine);

enum cudashm_route {
	CUDASHM_ROUTE_STAGE,
	CUDASHM_ROUTE_WITHIN_GPU,
	/* To or from another GPU, or pinned host memory. */
	CUDASHM_ROUTE_BEYOND_GPU,
};

/* A failure shows in the waits that follow. */
void cudashm_engine_copy(struct cudashm_engine *engine, CUdeviceptr dst,
			 CUdeviceptr src, size_t length,
			 enum cudashm_route route);

/* `wait` finishes after every copy queued so far, or fails with `error`. */
void cudashm_engine_await(struct cudashm_engine *engine,
			  struct cudashm_gpu_wait *wait, int error);

/* Returns when every copy queued so far has ended. Finishes no wait. */
int cudashm_engine_drain(struct cudashm_engine *engine);

int cudashm_stages_open(struct cudashm_engine *engine);
void cudashm_stages_close(struct cudashm_engine *engine);
CUdeviceptr cudashm_stage_on_device(struct cudashm_stage *stage);

#endif
