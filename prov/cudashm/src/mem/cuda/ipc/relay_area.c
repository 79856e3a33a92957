/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * An engine's relay area: device memory that peers can map, through which bytes
 * pass when neither side's own buffer can be mapped.
 */
#include "base/bitmap.h"
#include "mem/cuda/copy/queue.h"
#include "mem/cuda/copy/setup.h"
#include "mem/cuda/ipc/export.h"

#define UNITS CUDASHM_BITMAP_UNITS
/*
 * Units are large, because each chunk that passes through the area costs two
 * launches or two context switches.
 */
#define UNIT_SIZE (512U << 10)

static int allocate_area(struct cudashm_engine *engine)
{
	CUstreamCaptureMode saved;
	CUdeviceptr base;
	int error = cudashm_context_enter(&engine->context, &saved);

	if (error)
		return error;
	error = CUDASHM_CUDA(cuMemAlloc, &base, UNITS * UNIT_SIZE);
	cudashm_context_leave(saved);
	if (!error)
		engine->relay.address = base;
	return error;
}

/* The engine keeps what a failed attempt has got, for the next attempt. */
static bool open_area(struct cudashm_engine *engine)
{
	struct cudashm_allocation area;

	if (!cudashm_engine_start(engine) &&
	    (engine->relay.address || !allocate_area(engine)) &&
	    !cudashm_allocation_inspect(&area, engine->relay.address))
		engine->relay.export_id =
			cudashm_export_internal(&area, &engine->context);
	return engine->relay.export_id;
}

int cudashm_relay_get(const struct cudashm_buffer *buffer, size_t length,
		      struct cudashm_span *room)
{
	struct cudashm_engine *engine = buffer->engine;
	uint64_t units;

	if (buffer->host_spans ||
	    (!engine->relay.export_id && !open_area(engine)))
		return -FI_EIO;
	length = MIN(length, UNITS * UNIT_SIZE);
	units = cudashm_bitmap_find(engine->relay.used_units,
				    ofi_div_ceil(length, UNIT_SIZE));
	if (!units)
		return -FI_EAGAIN;
	engine->relay.used_units |= units;
	*room = (struct cudashm_span){
		engine->relay.address + __builtin_ctzll(units) * UNIT_SIZE,
		length, engine->relay.export_id};
	return 0;
}

void cudashm_relay_put(const struct cudashm_buffer *buffer,
		       const struct cudashm_span *room)
{
	struct cudashm_relay_area *area = &buffer->engine->relay;
	const uint64_t units =
		cudashm_bitmap_run(ofi_div_ceil(room->length, UNIT_SIZE))
		<< (room->address - area->address) / UNIT_SIZE;

	assert((area->used_units & units) == units);
	area->used_units &= ~units;
}

void cudashm_relay_copy(const struct cudashm_copy *copy,
			const struct cudashm_span *room,
			struct cudashm_gpu_wait *wait)
{
	struct cudashm_engine *engine = copy->local->engine;
	const uint64_t first = engine->queue.queued;

	cudashm_gpus_lock(engine->gpus);
	cudashm_engine_copy_range(
		copy->local, copy->offset, copy->length, room->address,
		!copy->to_remote,
		(struct cudashm_job){.route = CUDASHM_ROUTE_WITHIN_GPU});
	cudashm_engine_await(engine, wait, first, 0);
	cudashm_gpus_unlock(engine->gpus);
	cudashm_count(engine->gpus->stats, FI_CUDASHM_PATH_GPU_RELAY,
		      !copy->offset, copy->length);
}
