/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Pinned staging memory, and copies between it and device buffers. */
#include "mem/engine.h"

/* Short messages are many, and should not take a large stage each. */
#define SMALL_STAGE_SIZE 1024

/* Our own pages rather than the driver's, so that they outlive a reset. */
static int pin(struct ofi_bufpool_region *region)
{
	struct cudashm_engine *engine = region->pool->attr.context;
	CUstreamCaptureMode saved;
	CUdeviceptr on_device = 0;
	int error = cudashm_context_enter(&engine->context, &saved);

	if (error)
		return error;
	error = CUDASHM_CUDA(cuMemHostRegister, region->alloc_region,
			     region->pool->alloc_size,
			     CU_MEMHOSTREGISTER_DEVICEMAP);
	if (!error) {
		error = CUDASHM_CUDA(cuMemHostGetDevicePointer, &on_device,
				     region->alloc_region, 0);
		if (error)
			cudashm_driver.cuMemHostUnregister(
				region->alloc_region);
	}
	cudashm_context_leave(saved);
	region->context = (void *)on_device;
	return error;
}

static void unpin(struct ofi_bufpool_region *region)
{
	struct cudashm_engine *engine = region->pool->attr.context;
	CUstreamCaptureMode saved;

	if (cudashm_context_is_alive(&engine->context) &&
	    !cudashm_context_enter(&engine->context, &saved)) {
		cudashm_driver.cuMemHostUnregister(region->alloc_region);
		cudashm_context_leave(saved);
	}
}

int cudashm_stages_open(struct cudashm_engine *engine)
{
	static const size_t sizes[CUDASHM_STAGE_POOLS] = {SMALL_STAGE_SIZE,
							  CUDASHM_STAGE_SIZE};

	for (int i = 0; i < CUDASHM_STAGE_POOLS; i++) {
		struct ofi_bufpool_attr attr = {
			.size = sizeof(struct cudashm_stage) + sizes[i],
			.alignment = CUDASHM_LINE,
			.chunk_cnt = 64,
			.alloc_fn = pin,
			.free_fn = unpin,
			.context = engine,
			.flags = OFI_BUFPOOL_NONSHARED | OFI_BUFPOOL_NO_TRACK,
		};

		if (ofi_bufpool_create_attr(&attr, &engine->stages[i]))
			return -FI_ENOMEM;
	}
	engine->ticket_stage =
		ofi_buf_alloc(engine->stages[CUDASHM_SMALL_STAGES]);
	if (!engine->ticket_stage)
		return -FI_ENOMEM;
	*(uint32_t *)engine->ticket_stage->bytes = engine->flushed;
	return 0;
}

void cudashm_stages_close(struct cudashm_engine *engine)
{
	for (int i = 0; i < CUDASHM_STAGE_POOLS; i++) {
		if (engine->stages[i])
			ofi_bufpool_destroy(engine->stages[i]);
		engine->stages[i] = NULL;
	}
}

CUdeviceptr cudashm_stage_on_device(struct cudashm_stage *stage)
{
	const struct ofi_bufpool_region *region = ofi_buf_region(stage);

	return (CUdeviceptr)region->context +
	       (stage->bytes - region->alloc_region);
}

struct cudashm_stage *cudashm_stage_get(const struct cudashm_buffer *buffer,
					size_t offset, size_t length)
{
	struct cudashm_engine *engine = buffer->engine;
	struct cudashm_stage *stage;

	if (cudashm_engine_start(engine))
		return NULL;
	stage = ofi_buf_alloc(engine->stages[length > SMALL_STAGE_SIZE]);
	if (!stage)
		return NULL;
	stage->offset = offset;
	stage->length = length;
	return stage;
}

static void queue_copy(struct cudashm_stage *stage,
		       const struct cudashm_buffer *buffer, bool into_buffer)
{
	struct cudashm_engine *engine = buffer->engine;

	for (size_t done = 0; done < stage->length;) {
		const struct cudashm_span run = cudashm_buffer_run(
			buffer, stage->offset + done, stage->length - done);
		const CUdeviceptr staged = cudashm_stage_on_device(stage) +
					   done;

		cudashm_engine_copy(engine, into_buffer ? run.address : staged,
				    into_buffer ? staged : run.address,
				    run.length, CUDASHM_ROUTE_STAGE);
		done += run.length;
	}
	cudashm_count(engine->gpus->stats, FI_CUDASHM_PATH_STAGED,
		      !stage->offset, stage->length);
}

void cudashm_stage_copy(struct cudashm_stage *stage,
			const struct cudashm_buffer *buffer, bool into_buffer)
{
	queue_copy(stage, buffer, into_buffer);
	cudashm_engine_await(buffer->engine, &stage->wait, 0);
}

int cudashm_gpu_copy_now(const struct cudashm_buffer *buffer, void *bytes,
			 size_t length, bool into_buffer)
{
	struct cudashm_stage *stage = cudashm_stage_get(buffer, 0, length);
	int error;

	if (!stage)
		return -FI_ENOMEM;
	if (into_buffer)
		memcpy(stage->bytes, bytes, length);
	queue_copy(stage, buffer, into_buffer);
	error = cudashm_engine_drain(buffer->engine);
	if (!error && !into_buffer)
		memcpy(bytes, stage->bytes, length);
	cudashm_stage_put(stage);
	return error;
}
