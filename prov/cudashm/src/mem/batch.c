/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Gathers an engine's copies into launches, and finishes their waits. */
#include "mem/engine.h"

/*
 * From these sizes the driver's copy wins. Inside one GPU it is a little faster
 * than the kernel; between GPUs it leaves the multiprocessors free.
 */
#define DRIVER_COPY_WITHIN_GPU (64U << 20)
#define DRIVER_COPY_BEYOND_GPU (1U << 20)

/* Keeps a launch's grid far below the largest. */
#define MAX_JOB_LENGTH (1ULL << 32)

/* A ticket that does not come may mean a failed stream; ask this rarely. */
#define POLLS_PER_QUERY 8192

/* The GPU stores a ticket's low 32 bits. */
static bool has_finished(const struct cudashm_engine *engine, uint64_t ticket)
{
	const uint32_t last =
		engine->stream ?
			cudashm_load_acquire((_Atomic uint32_t *)engine
						     ->ticket_stage->bytes) :
			0;

	return (int32_t)(last - ticket) >= 0;
}

/* The context must be current. */
static void copy_by_driver(struct cudashm_engine *engine, CUdeviceptr dst,
			   CUdeviceptr src, size_t length)
{
	if (CUDASHM_CUDA(cuMemcpyAsync, dst, src, length, engine->stream))
		engine->spoiled = true;
}

static int launch(struct cudashm_engine *engine,
		  struct cudashm_kernel_batch *batch)
{
	void *parameters[] = {batch, engine->jobs};
	const int error = CUDASHM_CUDA(
		cuLaunchKernel,
		batch->job_count <= CUDASHM_KERNEL_FEW_JOBS ? engine->few :
							      engine->many,
		engine->tiles, 1, 1, CUDASHM_KERNEL_THREADS, 1, 1, 0,
		engine->stream, parameters, NULL);

	engine->gpus->stats->kernel_launches += !error;
	engine->gpus->stats->fallbacks += !!error;
	return error;
}

static void submit(struct cudashm_engine *engine)
{
	struct cudashm_kernel_batch batch = {
		.finished = cudashm_stage_on_device(engine->ticket_stage),
		.ticket = engine->flushed,
		.job_count = engine->job_count,
	};
	const bool launched = batch.job_count && engine->few &&
			      !launch(engine, &batch);
	struct fi_cudashm_path_stats *path =
		&engine->gpus->stats
			 ->path[launched ? FI_CUDASHM_PATH_GPU_KERNEL :
					   FI_CUDASHM_PATH_GPU_DRIVER];

	path->operations += engine->direct.operations;
	path->bytes += engine->direct.bytes;
	if (launched)
		return;
	for (uint32_t i = 0; i < batch.job_count; i++)
		copy_by_driver(engine, engine->jobs[i].dst, engine->jobs[i].src,
			       engine->jobs[i].length);
	if (CUDASHM_CUDA(cuStreamWriteValue32, engine->stream, batch.finished,
			 batch.ticket, CU_STREAM_WRITE_VALUE_DEFAULT))
		engine->spoiled = true;
}

static void flush(struct cudashm_engine *engine)
{
	CUstreamCaptureMode saved;

	engine->flushed++;
	if (engine->stream &&
	    !cudashm_context_enter(&engine->context, &saved)) {
		submit(engine);
		/* No copy may outlast the wait that reports its failure. */
		if (engine->spoiled)
			cudashm_driver.cuStreamSynchronize(engine->stream);
		cudashm_context_leave(saved);
	} else {
		engine->spoiled = true;
	}
	if (engine->spoiled)
		engine->failed = engine->flushed;
	engine->direct = (struct fi_cudashm_path_stats){0};
	engine->job_count = 0;
	engine->tiles = 0;
	engine->unflushed = engine->spoiled = false;
}

static void add_job(struct cudashm_engine *engine, CUdeviceptr dst,
		    CUdeviceptr src, size_t length)
{
	for (size_t done = 0; done < length; done += MAX_JOB_LENGTH) {
		const size_t part = MIN(length - done, MAX_JOB_LENGTH);

		if (engine->job_count == CUDASHM_KERNEL_MANY_JOBS) {
			flush(engine);
			/* The wait for those copies may not be queued yet. */
			engine->spoiled = engine->failed == engine->flushed;
		}
		engine->jobs[engine->job_count++] = (struct cudashm_kernel_job){
			dst + done, src + done, part, engine->tiles};
		engine->tiles += cudashm_kernel_tiles(part);
	}
}

void cudashm_engine_copy(struct cudashm_engine *engine, CUdeviceptr dst,
			 CUdeviceptr src, size_t length,
			 enum cudashm_route route)
{
	const struct cudashm_plan plan = cudashm_plan_copy(dst, src, length,
							   CUDASHM_KERNEL_WORD);
	CUstreamCaptureMode saved;

	/* The driver is slow when the two sides are unequally aligned. */
	if (route == CUDASHM_ROUTE_BEYOND_GPU ?
		    length < DRIVER_COPY_BEYOND_GPU :
		    length < DRIVER_COPY_WITHIN_GPU || plan.shift) {
		add_job(engine, dst, src, length);
		if (route != CUDASHM_ROUTE_STAGE) {
			engine->direct.operations++;
			engine->direct.bytes += length;
		}
		return;
	}
	add_job(engine, dst, src, plan.head);
	add_job(engine, dst + length - plan.tail, src + length - plan.tail,
		plan.tail);
	if (cudashm_context_enter(&engine->context, &saved)) {
		engine->spoiled = true;
		return;
	}
	copy_by_driver(engine, dst + plan.head, src + plan.head, plan.body);
	cudashm_context_leave(saved);
	cudashm_count(engine->gpus->stats, FI_CUDASHM_PATH_GPU_DRIVER, true,
		      length);
}

void cudashm_engine_await(struct cudashm_engine *engine,
			  struct cudashm_gpu_wait *wait, int error)
{
	wait->error = error;
	wait->ticket = engine->flushed + 1;
	dlist_insert_tail(&wait->entry, &engine->waits);
	engine->unflushed = true;
	engine->gpus->waiting++;
}

static CUDASHM_COLD void check_stream(struct cudashm_engine *engine)
{
	static atomic_flag logged = ATOMIC_FLAG_INIT;
	CUresult result = CUDA_ERROR_CONTEXT_IS_DESTROYED;
	CUstreamCaptureMode saved;

	if (cudashm_context_is_alive(&engine->context) &&
	    !cudashm_context_enter(&engine->context, &saved)) {
		result = cudashm_driver.cuStreamQuery(engine->stream);
		cudashm_context_leave(saved);
	}
	if (result == CUDA_SUCCESS || result == CUDA_ERROR_NOT_READY)
		return;
	cudashm_driver_failed("a GPU copy", result, &logged);
	engine->failed = engine->flushed;
}

/* 0, -FI_EAGAIN, or -FI_EIO. */
static int poll_ticket(struct cudashm_engine *engine, uint64_t ticket)
{
	if (ticket <= engine->failed)
		return -FI_EIO;
	if (has_finished(engine, ticket)) {
		engine->idle_polls = 0;
		return 0;
	}
	if (++engine->idle_polls % POLLS_PER_QUERY == 0)
		check_stream(engine);
	return -FI_EAGAIN;
}

int cudashm_engine_drain(struct cudashm_engine *engine)
{
	int status;

	flush(engine);
	while ((status = poll_ticket(engine, engine->flushed)) == -FI_EAGAIN)
		;
	return status;
}

static void finish_waits(struct cudashm_engine *engine)
{
	struct cudashm_gpu_wait *wait;

	while ((wait = cudashm_first(&engine->waits, struct cudashm_gpu_wait,
				     entry))) {
		const int status = poll_ticket(engine, wait->ticket);

		if (status == -FI_EAGAIN)
			return;
		dlist_remove(&wait->entry);
		engine->gpus->waiting--;
		wait->finished(wait, wait->error ? wait->error : status);
	}
}

void cudashm_gpus_progress(struct cudashm_gpus *gpus)
{
	struct cudashm_engine *engine;

	dlist_foreach_container(&gpus->engines, struct cudashm_engine, engine,
				entry) {
		finish_waits(engine);
		if (engine->unflushed)
			flush(engine);
	}
}

void cudashm_gpus_kick(struct cudashm_gpus *gpus)
{
	struct cudashm_engine *engine;

	dlist_foreach_container(&gpus->engines, struct cudashm_engine, engine,
				entry) {
		if (engine->unflushed && has_finished(engine, engine->flushed))
			flush(engine);
	}
}
