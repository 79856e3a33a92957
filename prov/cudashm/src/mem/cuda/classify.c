/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Tells what memory a buffer is in. Device memory is looked up at every use:
 * its buffer ID takes 0.05 us, and a descriptor may have outlived its
 * allocation.
 */
#include "mem/cuda/classify.h"

#include "mem/cuda/copy/engine_cache.h"
#include "mem/cuda/driver/sync_memops.h"
#include "mem/cuda/ipc/export.h"
#include "mem/cuda/ipc/export_record.h"

/* `length` is how much of the allocation the operation moves. */
static int learn(struct cudashm_gpus *gpus, uint64_t address, size_t length,
		 struct cudashm_memtype *type)
{
	struct cudashm_allocation found;
	struct cudashm_engine *engine;
	int error;

	cudashm_allocation_inspect(&found, address);
	if (found.memory == CUDASHM_MEMORY_HOST ||
	    (found.memory == CUDASHM_MEMORY_PINNED &&
	     !cudashm_gpu_driver_usable)) {
		*type = (struct cudashm_memtype){.memory = CUDASHM_MEMORY_HOST};
		return 0;
	}
	error = cudashm_gpu_check_support() ?:
			cudashm_engine_find(gpus, &found, &engine);
	if (!error && found.memory == CUDASHM_MEMORY_DEVICE && found.context &&
	    !found.sync_memops)
		error = cudashm_sync_memops_on_allocation(found.base);
	if (error)
		return error;
	*type = (struct cudashm_memtype){
		.buffer_id = found.buffer_id,
		.base = found.base,
		.size = found.size,
		.export_id = cudashm_export(&found, &engine->context, length),
		.engine = engine,
		.memory = found.memory,
		.sharing = found.sharing,
		.is_chunk = cudashm_allocation_is_vmm(&found),
		.outlives_context = !found.context,
	};
	return 0;
}

/* Memory that could be exported but is not is offered again at each use. */
static bool is_current(const struct cudashm_memtype *type,
		       unsigned long long buffer_id, uint64_t address,
		       size_t length)
{
	return type->buffer_id == buffer_id &&
	       address - type->base < type->size &&
	       (!type->outlives_context ||
		cudashm_context_is_alive(&type->engine->context)) &&
	       (type->sharing == CUDASHM_SHARING_NONE ||
		cudashm_export_use(type->export_id, &type->engine->context,
				   length));
}

static int look_up(struct cudashm_gpus *gpus, uint64_t address, size_t length,
		   struct cudashm_memtype *found)
{
	const unsigned long long buffer_id = cudashm_buffer_id(address);
	struct cudashm_memtype *type =
		&gpus->memtype_cache[buffer_id % CUDASHM_MEMTYPE_CACHE_SIZE];
	int error = 0;

	if (!buffer_id) {
		*found =
			(struct cudashm_memtype){.memory = CUDASHM_MEMORY_HOST};
		return 0;
	}
	if (!is_current(type, buffer_id, address, length))
		error = learn(gpus, address, length, type);
	*found = *type;
	return error;
}

int cudashm_gpus_look_up(struct cudashm_gpus *gpus, uint64_t address,
			 size_t length, struct cudashm_memtype *found)
{
	const int error = look_up(gpus, address, length, found);

	if (error || !found->outlives_context)
		return error;
	return cudashm_sync_memops_on_context(&found->engine->context);
}

static bool reaches_end(const struct cudashm_memtype *type,
			const struct cudashm_span *span)
{
	return span->length <= type->base + type->size - span->address;
}

static int refuse_overrun(const struct cudashm_span *span)
{
	CUDASHM_WARN("%" PRIu64 " bytes at %#" PRIx64
		     " pass the end of their CUDA allocation\n",
		     span->length, span->address);
	return -FI_EINVAL;
}

/*
 * One GPU copies a whole span, and would fault on a chunk that it cannot reach.
 */
static int check_access(const struct cudashm_engine *copier,
			const struct cudashm_memtype *chunk)
{
	const CUmemLocation gpu = {.type = CU_MEM_LOCATION_TYPE_DEVICE,
				   .id = copier->context.device};
	unsigned long long access = CU_MEM_ACCESS_FLAGS_PROT_NONE;

	if (chunk->engine == copier ||
	    (!cudashm_driver.cuMemGetAccess(&access, &gpu, chunk->base) &&
	     access != CU_MEM_ACCESS_FLAGS_PROT_NONE))
		return 0;
	CUDASHM_WARN(
		"a buffer starts on GPU %d, which has no access to its chunk at %#" PRIx64
		"; grant that with cuMemSetAccess\n",
		gpu.id, chunk->base);
	return -FI_EINVAL;
}

/* Chains the exports of further VMM chunks, or leaves the span unexported. */
static int follow_chunks(struct cudashm_gpus *gpus, struct cudashm_span *span,
			 struct cudashm_memtype chunk)
{
	const struct cudashm_engine *copier = chunk.engine;

	while (!reaches_end(&chunk, span)) {
		const struct cudashm_memtype last = chunk;
		int error = last.is_chunk ? look_up(gpus, last.base + last.size,
						    span->length, &chunk) :
					    0;

		if (error)
			return error;
		if (!chunk.is_chunk)
			return refuse_overrun(span);
		error = check_access(copier, &chunk);
		if (error)
			return error;
		if (span->export_id && chunk.export_id &&
		    chunk.engine == last.engine)
			cudashm_record_chain(last.export_id, chunk.export_id);
		else
			span->export_id = 0;
	}
	return 0;
}

static int classify_span(struct cudashm_gpus *gpus, struct cudashm_span *span,
			 struct cudashm_memtype *found)
{
	const int error = cudashm_gpus_look_up(gpus, span->address,
					       span->length, found);

	span->export_id = found->export_id;
	if (error || found->memory == CUDASHM_MEMORY_HOST ||
	    reaches_end(found, span))
		return error;
	if (found->memory == CUDASHM_MEMORY_DEVICE)
		return follow_chunks(gpus, span, *found);
	*found = (struct cudashm_memtype){.memory = CUDASHM_MEMORY_HOST};
	return 0;
}

/* Device memory decides the engine, which copies the other spans as it can. */
static void mix(struct cudashm_buffer *buffer,
		const struct cudashm_memtype *spans)
{
	size_t first = 0;

	while (first < buffer->count &&
	       spans[first].memory != CUDASHM_MEMORY_DEVICE)
		first++;
	if (first == buffer->count) {
		buffer->memory = CUDASHM_MEMORY_HOST;
		buffer->engine = NULL;
		return;
	}
	buffer->memory = CUDASHM_MEMORY_DEVICE;
	buffer->engine = spans[first].engine;
	for (size_t i = 0; i < buffer->count; i++) {
		buffer->spans[i].export_id = 0;
		if (spans[i].memory != CUDASHM_MEMORY_DEVICE)
			buffer->host_spans |= 1U << i;
		else if (spans[i].engine != buffer->engine)
			buffer->foreign_spans |= 1U << i;
	}
}

int cudashm_gpus_classify(struct cudashm_gpus *gpus,
			  struct cudashm_buffer *buffer)
{
	struct cudashm_memtype spans[CUDASHM_IOV_LIMIT];
	bool mixed = false;

	if (!buffer->count)
		return 0;
	for (size_t i = 0; i < buffer->count; i++) {
		const int error = classify_span(gpus, &buffer->spans[i],
						&spans[i]);

		if (error)
			return error;
		mixed |= spans[i].memory != spans[0].memory ||
			 spans[i].engine != spans[0].engine;
		buffer->system_scope |=
			cudashm_needs_system_scope(spans[i].sharing);
	}
	buffer->memory = spans[0].memory;
	buffer->engine = spans[0].engine;
	if (mixed)
		mix(buffer, spans);
	return 0;
}

void cudashm_gpus_export_region(struct cudashm_gpus *gpus, uint64_t address,
				size_t length)
{
	const struct cudashm_span span = {address, length, 0};
	struct cudashm_memtype found, last = {0};

	while (!cudashm_gpus_look_up(gpus, address, CUDASHM_EXPORT_AT_ONCE,
				     &found) &&
	       found.export_id) {
		if (found.is_chunk && found.engine == last.engine)
			cudashm_record_chain(last.export_id, found.export_id);
		if (!found.is_chunk || reaches_end(&found, &span))
			return;
		last = found;
		address = last.base + last.size;
	}
}
