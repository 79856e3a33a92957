/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Copies straight between one of our GPU buffers and a peer's. */
#include "mem/engine.h"
#include "mem/import.h"

/* Keeps an import mapped until the copies that use it have ended. */
struct hold {
	struct cudashm_gpu_wait wait;
	struct cudashm_import *import;
};

static void release(struct cudashm_gpu_wait *wait, int error)
{
	struct hold *hold = container_of(wait, struct hold, wait);

	cudashm_import_put(hold->import);
	ofi_buf_free(hold);
}

static struct hold *hold_import(struct cudashm_engine *engine,
				struct cudashm_owner *owner, uint64_t export_id)
{
	struct hold *hold;

	if (!engine->import_holds &&
	    ofi_bufpool_create(&engine->import_holds, sizeof(*hold),
			       _Alignof(struct hold), 0, 256, 0))
		return NULL;
	hold = ofi_buf_alloc(engine->import_holds);
	if (!hold)
		return NULL;
	hold->wait.finished = release;
	hold->import = cudashm_import_get(owner, export_id, &engine->context);
	if (hold->import)
		return hold;
	ofi_buf_free(hold);
	return NULL;
}

/* Returns how many bytes from `done` on it queued, or an error. */
static ssize_t copy_run(const struct cudashm_copy *copy,
			struct cudashm_owner *owner, size_t done)
{
	struct cudashm_engine *engine = copy->local->engine;
	const struct cudashm_span local = cudashm_buffer_run(
		copy->local, copy->offset + done, copy->length - done);
	const struct cudashm_span remote = cudashm_buffer_run(
		copy->remote, copy->offset + done, local.length);
	struct hold *hold = hold_import(engine, owner, remote.export_id);
	const struct cudashm_import *import;
	CUdeviceptr theirs;

	if (!hold)
		return -FI_EACCES;
	import = hold->import;
	/* Within one process, the driver maps other GPUs for its copies only.
	 */
	if (remote.length > import->size ||
	    remote.address - import->base > import->size - remote.length ||
	    (owner->is_self && !import->on_own_gpu)) {
		release(&hold->wait, 0);
		return -FI_EACCES;
	}
	theirs = import->mapped + (remote.address - import->base);
	cudashm_engine_copy(
		engine, copy->to_remote ? theirs : local.address,
		copy->to_remote ? local.address : theirs, remote.length,
		import->on_own_gpu && cudashm_buffer_on_device(copy->local) ?
			CUDASHM_ROUTE_WITHIN_GPU :
			CUDASHM_ROUTE_BEYOND_GPU);
	cudashm_engine_await(engine, &hold->wait, 0);
	return (ssize_t)remote.length;
}

void cudashm_gpu_copy_direct(const struct cudashm_copy *copy,
			     struct cudashm_owner *owner,
			     struct cudashm_gpu_wait *wait)
{
	struct cudashm_engine *engine = copy->local->engine;
	ssize_t queued = cudashm_engine_start(engine);

	for (size_t done = 0; queued >= 0 && done < copy->length;
	     done += queued)
		queued = copy_run(copy, owner, done);
	cudashm_engine_await(engine, wait, MIN(queued, 0));
}

bool cudashm_gpu_is_shared(const struct cudashm_buffer *local,
			   struct cudashm_owner *owner,
			   const struct cudashm_buffer *remote)
{
	return !owner->is_self &&
	       cudashm_context_is_on(
		       &local->engine->context,
		       &cudashm_directory_slot(owner->directory,
					       remote->spans[0].export_id)
				->gpu);
}
