/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Modules, and a stand-in for the only kernels there are: the provider's. */
#include "mem/copy_kernel.h"
#include "sim.h"

struct CUmod_st {
	struct sim_object object;
	/* The latest launch, which uses the module's count of finished blocks.
	 */
	CUstream stream;
	uint64_t launch;
};

struct CUfunc_st {
	struct sim_object object;
	uint32_t job_limit;
};

struct launch {
	struct cudashm_kernel_batch batch;
	struct cudashm_kernel_job jobs[CUDASHM_KERNEL_MANY_JOBS];
};

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
	SIM_ENTER(SIM_NEED_CONTEXT);
	if (!image)
		return CUDA_ERROR_INVALID_VALUE;
	*module = sim_object_new(SIM_MODULE, sizeof(**module), sim_current());
	return CUDA_SUCCESS;
}

static CUresult check_module(CUmodule module)
{
	return sim_object_valid(module, SIM_MODULE) &&
			       module->object.owner == sim_current() ?
		       CUDA_SUCCESS :
		       CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuModuleUnload(CUmodule module)
{
	SIM_ENTER(SIM_NEED_CONTEXT);
	SIM_TRY(check_module(module));
	sim_object_free_owned(module);
	sim_object_free(module);
	return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module,
			     const char *name)
{
	const bool few = !strcmp(name, CUDASHM_KERNEL_FEW);

	SIM_ENTER(SIM_NEED_CONTEXT);
	SIM_TRY(check_module(module));
	if (!few && strcmp(name, CUDASHM_KERNEL_MANY))
		return CUDA_ERROR_NOT_FOUND;
	*function = sim_object_new(SIM_FUNCTION, sizeof(**function), module);
	(*function)->job_limit = few ? CUDASHM_KERNEL_FEW_JOBS :
				       CUDASHM_KERNEL_MANY_JOBS;
	return CUDA_SUCCESS;
}

static CUresult run_batch(CUcontext context, const void *arguments)
{
	const struct launch *launch = arguments;

	/* Backwards, because a batch promises no order. */
	for (uint32_t i = launch->batch.job_count; i--;) {
		const struct cudashm_kernel_job *job = &launch->jobs[i];

		if (!job->length)
			continue;
		if (!sim_accessible(context, job->dst, job->length) ||
		    !sim_accessible(context, job->src, job->length))
			return CUDA_ERROR_ILLEGAL_ADDRESS;
		memcpy(sim_bytes(job->dst), sim_bytes(job->src), job->length);
	}
	return sim_store_word(context, launch->batch.finished,
			      launch->batch.ticket);
}

static bool tiles_match(const struct launch *launch, uint64_t blocks)
{
	uint64_t tiles = 0;

	for (uint32_t i = 0; i < launch->batch.job_count; i++) {
		if (launch->jobs[i].first_tile != tiles)
			return false;
		tiles += cudashm_kernel_tiles(launch->jobs[i].length);
	}
	return blocks && blocks <= INT32_MAX && blocks == tiles;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y,
			unsigned grid_z, unsigned block_x, unsigned block_y,
			unsigned block_z, unsigned shared_bytes,
			CUstream stream, void **parameters, void **extra)
{
	struct launch launch;
	CUmodule module;

	SIM_ENTER(SIM_NEED_CONTEXT);
	SIM_TRY(sim_stream_get(&stream));
	if (!sim_object_valid(function, SIM_FUNCTION))
		return CUDA_ERROR_INVALID_HANDLE;
	module = function->object.owner;
	SIM_TRY(check_module(module));
	if (!parameters || extra || grid_y != 1 || grid_z != 1 ||
	    block_x != CUDASHM_KERNEL_THREADS || block_y != 1 || block_z != 1)
		return CUDA_ERROR_INVALID_VALUE;

	/* The real driver reads the whole array, however few jobs it holds. */
	memcpy(&launch.batch, parameters[0], sizeof(launch.batch));
	memcpy(launch.jobs, parameters[1],
	       function->job_limit * sizeof(launch.jobs[0]));
	if (launch.batch.job_count > function->job_limit ||
	    !tiles_match(&launch, grid_x))
		return CUDA_ERROR_INVALID_VALUE;
	if (module->stream != stream && sim_pending(module->launch))
		return CUDA_ERROR_LAUNCH_FAILED;

	module->stream = stream;
	module->launch = sim_enqueue(stream, run_batch, &launch,
				     sizeof(launch));
	return CUDA_SUCCESS;
}
