/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What an engine's backends and pools have in common. */
#include "mem/cuda/copy/engine.h"

int cudashm_engine_pin(struct cudashm_engine *engine, void *pages, size_t size,
		       CUdeviceptr *on_device)
{
	CUstreamCaptureMode saved;
	int error = cudashm_context_enter(&engine->context, &saved);

	if (error)
		return error;
	error = CUDASHM_CUDA(cuMemHostRegister, pages, size,
			     CU_MEMHOSTREGISTER_DEVICEMAP);
	if (!error) {
		error = CUDASHM_CUDA(cuMemHostGetDevicePointer, on_device,
				     pages, 0);
		if (error)
			cudashm_driver.cuMemHostUnregister(pages);
	}
	cudashm_context_leave(saved);
	return error;
}

void cudashm_engine_unpin(struct cudashm_engine *engine, void *pages)
{
	CUstreamCaptureMode saved;

	if (!cudashm_context_enter(&engine->context, &saved)) {
		cudashm_driver.cuMemHostUnregister(pages);
		cudashm_context_leave(saved);
	}
}

static void fail_waits(struct dlist_entry *waits, uint64_t first, uint64_t end)
{
	struct cudashm_gpu_wait *wait;

	dlist_foreach_container(waits, struct cudashm_gpu_wait, wait, entry) {
		if (wait->first_job < end && first < wait->end_job)
			wait->error = -FI_EIO;
	}
}

void cudashm_engine_fail(struct cudashm_engine *engine, uint64_t first,
			 uint64_t end)
{
	assert(first <= end && end <= engine->queue.queued);
	engine->queue.failed = MAX(engine->queue.failed, end);
	fail_waits(&engine->queue.waits, first, end);
	fail_waits(&engine->queue.waits_aside, first, end);
}

void cudashm_engine_fail_running(struct cudashm_engine *engine)
{
	if (cudashm_jobs_running(engine))
		cudashm_engine_fail(engine,
				    cudashm_running_job(engine, 0)->number,
				    engine->queue.flushed);
}

void cudashm_engine_abandon(struct cudashm_engine *engine)
{
	cudashm_engine_fail_running(engine);
	engine->queue.retired = engine->queue.flushed;
	engine->queue.aside_count = 0;
	dlist_splice_head(&engine->queue.waits, &engine->queue.waits_aside);
	engine->resident.finished = engine->resident.posted;
	engine->watchdog.stuck = true;
}

int cudashm_engine_launch(struct cudashm_engine *engine,
			  enum cudashm_backend backend,
			  enum cudashm_function function, uint32_t blocks,
			  uint32_t threads, struct cudashm_launch *launch,
			  void **parameters)
{
	int error;

	assert(engine->started && backend < CUDASHM_KERNEL_BACKENDS);
	*launch = (struct cudashm_launch){
		.guard = engine->guards +
			 backend * sizeof(struct cudashm_launch_guard),
		.finished = cudashm_control_address(
			engine, &engine->control->backends[backend].ticket),
		.epoch = engine->watchdog.epoch,
		.ticket = engine->tickets[backend] + blocks,
	};
	error = CUDASHM_CUDA(cuLaunchKernel,
			     engine->module->functions[function], blocks, 1, 1,
			     threads, 1, 1, 0, engine->streams[backend],
			     parameters, NULL);
	if (error) {
		engine->gpus->stats->fallbacks++;
		return error;
	}
	engine->gpus->stats->kernel_launches++;
	engine->tickets[backend] = launch->ticket;
	return 0;
}

void cudashm_job_count(struct cudashm_engine *engine,
		       const struct cudashm_job *job, int sign)
{
	struct fi_cudashm_path_stats *path =
		&engine->gpus->stats->path[cudashm_job_is_in_kernel(job) ?
						   FI_CUDASHM_PATH_GPU_KERNEL :
						   FI_CUDASHM_PATH_GPU_DRIVER];

	if (!job->counted)
		return;
	/* The progress thread reads these without the lock. */
	__atomic_store_n(&path->operations, path->operations + sign,
			 __ATOMIC_RELAXED);
	__atomic_store_n(&path->bytes, path->bytes + sign * job->length,
			 __ATOMIC_RELAXED);
}
