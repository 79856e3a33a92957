/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * libcudart.so for the simulator: just the calls that libfabric and fabtests
 * make. The runtime's error codes have the same values as the driver's.
 */
#include <stdint.h>
#include <string.h>

#pragma GCC visibility push(default)
#include <cuda.h>
#include <cuda_runtime_api.h>
#pragma GCC visibility pop

#define ADDRESS(pointer) ((CUdeviceptr)(uintptr_t)(pointer))

/* Makes a driver call in the thread's context, or else in device 0's. */
#define IN_CONTEXT(call)                                  \
	({                                                \
		const cudaError_t error_ = use_context(); \
		error_ ? error_ : (cudaError_t)(call);    \
	})

/* Never releases the context, which so lasts as long as the process. */
cudaError_t cudaSetDevice(int device)
{
	CUresult error = cuInit(0);
	CUcontext context;

	if (!error)
		error = cuDevicePrimaryCtxRetain(&context, device);
	return (cudaError_t)(error ? error : cuCtxSetCurrent(context));
}

static cudaError_t use_context(void)
{
	CUcontext context;

	return cuCtxGetCurrent(&context) || !context ? cudaSetDevice(0) :
						       cudaSuccess;
}

cudaError_t cudaGetDevice(int *device)
{
	if (cuCtxGetDevice(device))
		*device = 0;
	return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count)
{
	const CUresult error = cuInit(0);

	*count = 0;
	return (cudaError_t)(error ? error : cuDeviceGetCount(count));
}

const char *cudaGetErrorName(cudaError_t error)
{
	const char *name;

	return cuGetErrorName((CUresult)error, &name) ? "unknown error" : name;
}

const char *cudaGetErrorString(cudaError_t error)
{
	return cudaGetErrorName(error);
}

cudaError_t cudaDeviceSynchronize(void)
{
	return IN_CONTEXT(cuCtxSynchronize());
}

cudaError_t cudaMalloc(void **memory, size_t size)
{
	CUdeviceptr address = 0;
	const cudaError_t error = IN_CONTEXT(size ? cuMemAlloc(&address, size) :
						    CUDA_SUCCESS);

	*memory = (void *)(uintptr_t)address;
	return error;
}

cudaError_t cudaFree(void *memory)
{
	return IN_CONTEXT(cuMemFree(ADDRESS(memory)));
}

cudaError_t cudaMallocHost(void **memory, size_t size)
{
	*memory = NULL;
	return IN_CONTEXT(size ? cuMemAllocHost(memory, size) : CUDA_SUCCESS);
}

cudaError_t cudaFreeHost(void *memory)
{
	return IN_CONTEXT(cuMemFreeHost(memory));
}

cudaError_t cudaHostRegister(void *memory, size_t size, unsigned flags)
{
	return IN_CONTEXT(cuMemHostRegister(memory, size, flags));
}

cudaError_t cudaHostUnregister(void *memory)
{
	return IN_CONTEXT(cuMemHostUnregister(memory));
}

cudaError_t cudaMemcpy(void *dst, const void *src, size_t length,
		       enum cudaMemcpyKind kind)
{
	return IN_CONTEXT(cuMemcpy(ADDRESS(dst), ADDRESS(src), length));
}

cudaError_t cudaMemset(void *dst, int value, size_t length)
{
	return IN_CONTEXT(cuMemsetD8(ADDRESS(dst), value, length));
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *memory)
{
	return IN_CONTEXT(
		cuIpcGetMemHandle((CUipcMemHandle *)handle, ADDRESS(memory)));
}

cudaError_t cudaIpcOpenMemHandle(void **memory, cudaIpcMemHandle_t handle,
				 unsigned flags)
{
	CUipcMemHandle driver_handle;
	CUdeviceptr address = 0;
	cudaError_t error;

	memcpy(&driver_handle, &handle, sizeof(driver_handle));
	error = IN_CONTEXT(cuIpcOpenMemHandle(&address, driver_handle, flags));
	*memory = (void *)(uintptr_t)address;
	return error;
}

cudaError_t cudaIpcCloseMemHandle(void *memory)
{
	return IN_CONTEXT(cuIpcCloseMemHandle(ADDRESS(memory)));
}
