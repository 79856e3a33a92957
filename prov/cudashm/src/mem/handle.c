/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Legacy IPC handles, VMM chunks, and allocations from exportable pools. */
#include "mem/handle.h"

#define BY_FD CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

#define HANDLE_SIZE sizeof(((struct cudashm_export_record *)NULL)->handle)
_Static_assert(sizeof(CUipcMemHandle) == HANDLE_SIZE, "wire layout");
_Static_assert(sizeof(CUmemPoolPtrExportData) == HANDLE_SIZE, "wire layout");

int cudashm_handle_export(const struct cudashm_allocation *allocation,
			  struct cudashm_export_record *record)
{
	if (allocation->sharing == CUDASHM_SHARING_IPC)
		return CUDASHM_CUDA(cuIpcGetMemHandle,
				    (CUipcMemHandle *)record->handle,
				    allocation->base);
	if (allocation->sharing == CUDASHM_SHARING_POOL)
		return CUDASHM_CUDA(cuMemPoolExportPointer,
				    (CUmemPoolPtrExportData *)record->handle,
				    allocation->base);
	return 0;
}

int cudashm_handle_export_fd(const struct cudashm_allocation *allocation)
{
	CUmemGenericAllocationHandle chunk;
	int error, fd = -1;

	if (allocation->sharing == CUDASHM_SHARING_POOL)
		return CUDASHM_CUDA(cuMemPoolExportToShareableHandle, &fd, allocation->pool, BY_FD, 0) ?: fd;
	error = CUDASHM_CUDA(cuMemRetainAllocationHandle, &chunk,
			     (void *)allocation->base);
	if (error)
		return error;
	error = CUDASHM_CUDA(cuMemExportToShareableHandle, &fd, chunk, BY_FD,
			     0);
	cudashm_driver.cuMemRelease(chunk);
	return error ?: fd;
}

static int map_ipc(const struct cudashm_export_record *record,
		   struct cudashm_mapping *mapping)
{
	static atomic_flag logged = ATOMIC_FLAG_INIT;
	CUipcMemHandle handle;
	CUresult result;

	memcpy(&handle, record->handle, sizeof(handle));
	result = cudashm_driver.cuIpcOpenMemHandle(
		&mapping->address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
	if (result == CUDA_ERROR_ALREADY_MAPPED)
		return -FI_EBUSY;
	return result ? cudashm_driver_failed("cuIpcOpenMemHandle", result,
					      &logged) :
			0;
}

static int map_chunk(int fd, const CUmemAccessDesc *access,
		     struct cudashm_mapping *mapping)
{
	CUmemGenericAllocationHandle chunk;
	int error = CUDASHM_CUDA(cuMemImportFromShareableHandle, &chunk,
				 (void *)(intptr_t)fd, BY_FD);

	if (error)
		return error;
	error = CUDASHM_CUDA(cuMemAddressReserve, &mapping->address,
			     mapping->size, 0, 0, 0);
	if (!error) {
		error = CUDASHM_CUDA(cuMemMap, mapping->address, mapping->size, 0, chunk, 0) ?:
				CUDASHM_CUDA(cuMemSetAccess, mapping->address,
					     mapping->size, access, 1);
		if (error)
			cudashm_handle_unmap(mapping);
	}
	/* The mapping keeps the memory. */
	cudashm_driver.cuMemRelease(chunk);
	return error;
}

static int map_pooled(const struct cudashm_export_record *record, int fd,
		      const CUmemAccessDesc *access,
		      struct cudashm_mapping *mapping)
{
	CUmemPoolPtrExportData pointer;
	int error = CUDASHM_CUDA(cuMemPoolImportFromShareableHandle,
				 &mapping->pool, (void *)(intptr_t)fd, BY_FD,
				 0);

	if (error)
		return error;
	memcpy(&pointer, record->handle, sizeof(pointer));
	error = CUDASHM_CUDA(cuMemPoolSetAccess, mapping->pool, access, 1) ?:
			CUDASHM_CUDA(cuMemPoolImportPointer, &mapping->address,
				     mapping->pool, &pointer);
	if (error)
		cudashm_driver.cuMemPoolDestroy(mapping->pool);
	return error;
}

int cudashm_handle_map(const struct cudashm_export_record *record, int fd,
		       CUdevice device, struct cudashm_mapping *mapping)
{
	const CUmemAccessDesc access = {
		.location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},
		.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
	};

	mapping->sharing = record->sharing;
	mapping->size = record->size;
	switch (record->sharing) {
	case CUDASHM_SHARING_IPC:
		return map_ipc(record, mapping);
	case CUDASHM_SHARING_CHUNK:
		return map_chunk(fd, &access, mapping);
	case CUDASHM_SHARING_POOL:
		return map_pooled(record, fd, &access, mapping);
	default:
		return -FI_EINVAL;
	}
}

void cudashm_handle_unmap(const struct cudashm_mapping *mapping)
{
	if (mapping->sharing == CUDASHM_SHARING_IPC) {
		CUDASHM_CUDA(cuIpcCloseMemHandle, mapping->address);
	} else if (mapping->sharing == CUDASHM_SHARING_CHUNK) {
		CUDASHM_CUDA(cuMemUnmap, mapping->address, mapping->size);
		CUDASHM_CUDA(cuMemAddressFree, mapping->address, mapping->size);
	} else {
		CUDASHM_CUDA(cuMemFree, mapping->address);
		CUDASHM_CUDA(cuMemPoolDestroy, mapping->pool);
	}
}
