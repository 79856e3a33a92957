/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The copy kernel: finds each block's job and reports the batch's end. */
#include "mem/copy_tile.h"

struct few_jobs {
	struct cudashm_kernel_job job[CUDASHM_KERNEL_FEW_JOBS];
};

struct many_jobs {
	struct cudashm_kernel_job job[CUDASHM_KERNEL_MANY_JOBS];
};

/* Each stream loads a module of its own, so launches never share this. */
static __device__ unsigned int blocks_finished;

static __device__ __forceinline__ void
copy_batch(const struct cudashm_kernel_batch *batch,
	   const struct cudashm_kernel_job *jobs)
{
	uint32_t low = 0, high = batch->job_count;

	while (high - low > 1) {
		const uint32_t middle = (low + high) / 2;

		if (jobs[middle].first_tile <= blockIdx.x)
			low = middle;
		else
			high = middle;
	}
	cudashm_copy_tile(&jobs[low], blockIdx.x - jobs[low].first_tile,
			  threadIdx.x);

	__syncthreads();
	if (threadIdx.x)
		return;
	if (gridDim.x > 1) {
		__threadfence();
		if (atomicInc(&blocks_finished, gridDim.x - 1) != gridDim.x - 1)
			return;
	}
	/* The bytes must reach the host and other GPUs before the ticket. */
	__threadfence_system();
	*(volatile uint32_t *)batch->finished = batch->ticket;
}

extern "C" __global__ void __launch_bounds__(CUDASHM_KERNEL_THREADS)
	cudashm_copy_few(
		const __grid_constant__ struct cudashm_kernel_batch batch,
		const __grid_constant__ struct few_jobs jobs)
{
	copy_batch(&batch, jobs.job);
}

extern "C" __global__ void __launch_bounds__(CUDASHM_KERNEL_THREADS)
	cudashm_copy_many(
		const __grid_constant__ struct cudashm_kernel_batch batch,
		const __grid_constant__ struct many_jobs jobs)
{
	copy_batch(&batch, jobs.job);
}
