/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An engine's life: finding it, and getting and releasing what it needs. */
#include "mem/engine.h"

extern const unsigned char cudashm_copy_kernel_image[];

static bool serves(const struct cudashm_engine *engine,
		   const struct cudashm_allocation *allocation)
{
	if (allocation->context ?
		    engine->context.handle != allocation->context :
		    !engine->retained || engine->ordinal != allocation->ordinal)
		return false;
	return cudashm_context_is_alive(&engine->context);
}

static struct cudashm_engine *
lookup(struct cudashm_gpus *gpus, const struct cudashm_allocation *allocation)
{
	struct cudashm_engine *engine;

	dlist_foreach_container(&gpus->engines, struct cudashm_engine, engine,
				entry) {
		if (serves(engine, allocation))
			return engine;
	}
	return NULL;
}

static int create(struct cudashm_gpus *gpus, CUcontext handle,
		  struct cudashm_engine **created)
{
	struct cudashm_engine *engine = calloc(1, sizeof(*engine));
	const int error = engine ? cudashm_context_init(&engine->context,
							handle) :
				   -FI_ENOMEM;

	if (error) {
		free(engine);
		return error;
	}
	engine->gpus = gpus;
	dlist_init(&engine->waits);
	dlist_insert_head(&engine->entry, &gpus->engines);
	*created = engine;
	return 0;
}

/* Pool and VMM memory has no context; it is copied in its device's primary. */
static int find_primary(struct cudashm_gpus *gpus, int ordinal,
			struct cudashm_engine **engine)
{
	struct cudashm_allocation primary = {0};
	CUdevice device;
	int error = CUDASHM_CUDA(cuDeviceGet, &device, ordinal);

	if (!error)
		error = CUDASHM_CUDA(cuDevicePrimaryCtxRetain, &primary.context,
				     device);
	if (error)
		return error;
	*engine = lookup(gpus, &primary);
	if (!*engine)
		error = create(gpus, primary.context, engine);
	if (error) {
		cudashm_driver.cuDevicePrimaryCtxRelease(device);
		return error;
	}
	(*engine)->retained = true;
	(*engine)->ordinal = ordinal;
	return 0;
}

int cudashm_engine_find(struct cudashm_gpus *gpus,
			const struct cudashm_allocation *allocation,
			struct cudashm_engine **engine)
{
	*engine = lookup(gpus, allocation);
	if (*engine)
		return 0;
	return allocation->context ?
		       create(gpus, allocation->context, engine) :
		       find_primary(gpus, allocation->ordinal, engine);
}

static void load_kernel(struct cudashm_engine *engine)
{
	if (CUDASHM_CUDA(cuModuleLoadData, &engine->module,
			 cudashm_copy_kernel_image))
		engine->module = NULL;
	if (!engine->module ||
	    CUDASHM_CUDA(cuModuleGetFunction, &engine->few, engine->module,
			 CUDASHM_KERNEL_FEW) ||
	    CUDASHM_CUDA(cuModuleGetFunction, &engine->many, engine->module,
			 CUDASHM_KERNEL_MANY))
		engine->few = engine->many = NULL;
}

/* The highest priority, so that our blocks go first as multiprocessors free up.
 */
static int create_stream(struct cudashm_engine *engine)
{
	int least = 0, greatest = 0;
	CUstream stream;
	int error;

	cudashm_driver.cuCtxGetStreamPriorityRange(&least, &greatest);
	error = CUDASHM_CUDA(cuStreamCreateWithPriority, &stream,
			     CU_STREAM_NON_BLOCKING, greatest);
	if (!error)
		engine->stream = stream;
	return error;
}

int cudashm_engine_start(struct cudashm_engine *engine)
{
	CUstreamCaptureMode saved;
	int error;

	if (engine->stream)
		return 0;
	error = cudashm_context_enter(&engine->context, &saved);
	if (error)
		return error;
	error = cudashm_stages_open(engine);
	if (!error)
		error = create_stream(engine);
	if (!error)
		load_kernel(engine);
	else
		cudashm_stages_close(engine);
	cudashm_context_leave(saved);
	return error;
}

static void destroy(struct cudashm_engine *engine)
{
	CUstreamCaptureMode saved;

	/* A context that was reset or destroyed took all this with it. */
	if (engine->stream && cudashm_context_is_alive(&engine->context) &&
	    !cudashm_context_enter(&engine->context, &saved)) {
		cudashm_driver.cuStreamSynchronize(engine->stream);
		cudashm_driver.cuStreamDestroy(engine->stream);
		if (engine->module)
			cudashm_driver.cuModuleUnload(engine->module);
		cudashm_context_leave(saved);
	}
	cudashm_stages_close(engine);
	if (engine->import_holds)
		ofi_bufpool_destroy(engine->import_holds);
	if (engine->retained)
		cudashm_driver.cuDevicePrimaryCtxRelease(
			engine->context.device);
	free(engine);
}

void cudashm_gpus_close(struct cudashm_gpus *gpus)
{
	struct cudashm_engine *engine;
	struct dlist_entry *next;

	dlist_foreach_container_safe(&gpus->engines, struct cudashm_engine,
				     engine, entry, next)
		destroy(engine);
	dlist_init(&gpus->engines);
}
