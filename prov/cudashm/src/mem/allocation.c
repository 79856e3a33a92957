/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Tells host from device memory. Device memory is looked up at every use: that
 * takes 0.1 us, and a descriptor may have outlived its allocation.
 */
#include "mem/allocation.h"

#include "mem/engine.h"
#include "mem/export.h"

/* The plural call, because the singular one is slow for host pointers. */
static unsigned long long attribute(CUpointer_attribute name, uint64_t address)
{
	unsigned long long value = 0;
	void *to = &value;

	cudashm_driver.cuPointerGetAttributes(1, &name, &to, address);
	return value;
}

bool cudashm_gpu_is_device_pointer(const void *address)
{
	const unsigned int type = attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
					    (uintptr_t)address);

	return type && type != CU_MEMORYTYPE_HOST;
}

unsigned long long cudashm_allocation_id(uint64_t address)
{
	return attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, address);
}

/* Makes a synchronous CUDA copy into the memory finish before it returns. */
static void order_after_copies(uint64_t address)
{
	const unsigned int on = 1;

	cudashm_driver.cuPointerSetAttribute(
		&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, address);
}

static int inspect(struct cudashm_allocation *found, uint64_t address,
		   size_t length)
{
	unsigned int type = 0, synchronous = 0, ipc = 0;
	CUdeviceptr on_device = 0;
	CUpointer_attribute names[] = {
		CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
		CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
		CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
		CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
		CU_POINTER_ATTRIBUTE_CONTEXT,
		CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
		CU_POINTER_ATTRIBUTE_BUFFER_ID,
		CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
		CU_POINTER_ATTRIBUTE_RANGE_SIZE,
	};
	void *values[] = {
		&type,
		&on_device,
		&synchronous,
		&ipc,
		&found->context,
		&found->ordinal,
		&found->buffer_id,
		&found->base,
		&found->size,
	};
	bool inside;

	*found = (struct cudashm_allocation){.memory = CUDASHM_MEMORY_HOST};
	if (cudashm_driver.cuPointerGetAttributes(ARRAY_SIZE(names), names,
						  values, address) ||
	    !type)
		return 0;

	inside = length <= found->size &&
		 address - found->base <= found->size - length;
	if (type == CU_MEMORYTYPE_HOST) {
		if (inside && on_device == address)
			found->memory = CUDASHM_MEMORY_PINNED;
		return 0;
	}
	if (!inside) {
		CUDASHM_WARN("%zu bytes at %#" PRIx64 " pass the end of their "
			     "CUDA allocation\n",
			     length, address);
		return -FI_EINVAL;
	}
	found->memory = CUDASHM_MEMORY_DEVICE;
	found->has_ipc_handle = ipc;
	if (!synchronous)
		order_after_copies(address);
	return 0;
}

int cudashm_gpu_register(struct cudashm_registration *registration,
			 const void *address, size_t length, bool cuda)
{
	struct cudashm_allocation found = {.memory = CUDASHM_MEMORY_HOST};
	int error = 0;

	if (cudashm_gpu_driver_loaded) {
		error = inspect(&found, (uintptr_t)address, length);
	} else if (cuda) {
		CUDASHM_WARN(
			"cannot register CUDA memory without a driver: %s\n",
			cudashm_driver_absence());
		return -FI_ENOSYS;
	}
	if (!error && cuda && length && !found.buffer_id) {
		CUDASHM_WARN(
			"cannot register %p as CUDA memory: the driver does "
			"not know that address\n",
			address);
		return -FI_EINVAL;
	}
	registration->memory = found.memory;
	return error;
}

static int classify_span(struct cudashm_gpus *gpus, struct cudashm_span *span,
			 enum cudashm_memory *memory,
			 struct cudashm_engine **engine)
{
	struct cudashm_allocation found;
	int error = inspect(&found, span->address, span->length);

	*memory = found.memory;
	*engine = NULL;
	if (error || found.memory == CUDASHM_MEMORY_HOST)
		return error;
	error = cudashm_engine_find(gpus, &found, engine);
	if (!error && found.has_ipc_handle)
		span->export_id = cudashm_export(&found, &(*engine)->context);
	return error;
}

int cudashm_gpus_classify(struct cudashm_gpus *gpus,
			  struct cudashm_buffer *buffer)
{
	struct cudashm_engine *engine;
	enum cudashm_memory memory;

	for (size_t i = 0; i < buffer->count; i++) {
		const int error = classify_span(gpus, &buffer->spans[i],
						&memory, &engine);

		if (error)
			return error;
		if (!i) {
			buffer->memory = memory;
			buffer->engine = engine;
		}
		if (memory == buffer->memory && engine == buffer->engine)
			continue;
		if (memory == CUDASHM_MEMORY_DEVICE ||
		    cudashm_buffer_on_device(buffer)) {
			CUDASHM_WARN(
				"one operation's buffers must all be in "
				"host memory, or all in one CUDA context\n");
			return -FI_EINVAL;
		}
		buffer->memory = CUDASHM_MEMORY_HOST;
		buffer->engine = NULL;
	}
	return 0;
}
