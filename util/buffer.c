/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Allocates the self-test's buffers, with a CUDA driver loaded at run time. */
#include "buffer.h"

#include "pair.h"

#include "base/library.h"

#if CUDASHM_HAVE_CUDA
#include <cuda.h>
#include <unistd.h>

#define CALLS(X)                         \
	X(cuCtxSetCurrent)               \
	X(cuDeviceGetCount)              \
	X(cuDevicePrimaryCtxRetain)      \
	X(cuGetErrorName)                \
	X(cuInit)                        \
	X(cuMemAddressReserve)           \
	X(cuMemAlloc)                    \
	X(cuMemAllocAsync)               \
	X(cuMemAllocFromPoolAsync)       \
	X(cuMemAllocManaged)             \
	X(cuMemCreate)                   \
	X(cuMemGetAllocationGranularity) \
	X(cuMemHostAlloc)                \
	X(cuMemMap)                      \
	X(cuMemPoolCreate)               \
	X(cuMemSetAccess)                \
	X(cuMemcpyAsync)                 \
	X(cuStreamSynchronize)

#define CUDA(call, ...) check(cuda.call(__VA_ARGS__), #call)

static struct {
	CALLS(CUDASHM_LIBRARY_MEMBER)
} cuda;

static struct cudashm_library library = CUDASHM_LIBRARY("libcuda.so.1", CALLS,
							&cuda, "no GPUs");

static CUmemLocation gpu = {.type = CU_MEM_LOCATION_TYPE_DEVICE};

static void check(CUresult result, const char *call)
{
	const char *name = NULL;

	if (result == CUDA_SUCCESS)
		return;
	cuda.cuGetErrorName(result, &name);
	dprintf(STDERR_FILENO, "  rank %d: %s: %s (%d)\n", pair_rank, call,
		name ?: "an unknown error", result);
	_exit(result == CUDA_ERROR_NOT_SUPPORTED ? OUTCOME_UNSUPPORTED :
						   OUTCOME_FAILED);
}

int buffer_choose_gpu(int local_rank)
{
	CUresult result;
	int count;

	if (!cudashm_library_load(&library))
		return -1;
	result = cuda.cuInit(0);
	if (result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY)
		return -1;
	check(result, "cuInit");
	CUDA(cuDeviceGetCount, &count);
	return count ? (gpu.id = local_rank % count) : -1;
}

static void gpu_start(void)
{
	CUcontext context;

	if (!cudashm_library_load(&library) || cuda.cuInit(0))
		_exit(OUTCOME_NO_GPU);
	CUDA(cuDevicePrimaryCtxRetain, &context, gpu.id);
	CUDA(cuCtxSetCurrent, context);
}

static CUdeviceptr shared_pool_alloc(size_t size)
{
	const CUmemPoolProps properties = {
		.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
		.handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
		.location = gpu,
	};
	CUmemoryPool pool;
	CUdeviceptr base;

	CUDA(cuMemPoolCreate, &pool, &properties);
	CUDA(cuMemAllocFromPoolAsync, &base, size, pool, NULL);
	return base;
}

static CUdeviceptr vmm_alloc(size_t size, CUmemAllocationHandleType sharing)
{
	const CUmemAllocationProp properties = {
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.requestedHandleTypes = sharing,
		.location = gpu,
	};
	const CUmemAccessDesc access = {gpu,
					CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
	CUmemGenericAllocationHandle handle;
	CUdeviceptr base;
	size_t granularity;

	CUDA(cuMemGetAllocationGranularity, &granularity, &properties,
	     CU_MEM_ALLOC_GRANULARITY_MINIMUM);
	size = roundup(size, granularity);
	CUDA(cuMemAddressReserve, &base, size, 0, 0, 0);
	CUDA(cuMemCreate, &handle, size, &properties, 0);
	CUDA(cuMemMap, base, size, 0, handle, 0);
	CUDA(cuMemSetAccess, base, size, &access, 1);
	return base;
}

static void *gpu_alloc(enum memory_kind kind, size_t size)
{
	CUdeviceptr base;
	void *pinned;

	gpu_start();
	switch (kind) {
	case MEMORY_PINNED:
		CUDA(cuMemHostAlloc, &pinned, size, 0);
		return pinned;
	case MEMORY_MANAGED:
		CUDA(cuMemAllocManaged, &base, size, CU_MEM_ATTACH_GLOBAL);
		break;
	case MEMORY_POOL:
		CUDA(cuMemAllocAsync, &base, size, NULL);
		break;
	case MEMORY_SHARED_POOL:
		base = shared_pool_alloc(size);
		break;
	case MEMORY_VMM:
		base = vmm_alloc(size, CU_MEM_HANDLE_TYPE_NONE);
		break;
	case MEMORY_SHARED_VMM:
		base = vmm_alloc(size,
				 CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
		break;
	default:
		CUDA(cuMemAlloc, &base, size);
	}
	/* Pool memory exists only once the stream has reached the call. */
	CUDA(cuStreamSynchronize, NULL);
	return (void *)(uintptr_t)base;
}

static void gpu_copy(void *to, const void *from, size_t size)
{
	CUDA(cuMemcpyAsync, (uintptr_t)to, (uintptr_t)from, size, NULL);
	CUDA(cuStreamSynchronize, NULL);
}
#else
int buffer_choose_gpu(int local_rank)
{
	return -1;
}

static void *gpu_alloc(enum memory_kind kind, size_t size)
{
	_exit(OUTCOME_NO_GPU);
}

static void gpu_copy(void *to, const void *from, size_t size)
{
	_exit(OUTCOME_NO_GPU);
}
#endif

void *buffer_alloc(enum memory_kind kind, size_t size)
{
	void *buffer = kind == MEMORY_HOST ? malloc(size) :
					     gpu_alloc(kind, size);

	if (!buffer)
		pair_fail("malloc", strerror(errno));
	return buffer;
}

void buffer_copy(enum memory_kind kind, void *to, const void *from, size_t size)
{
	if (kind <= MEMORY_PINNED)
		memcpy(to, from, size);
	else
		gpu_copy(to, from, size);
}
