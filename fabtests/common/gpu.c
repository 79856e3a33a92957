/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Loads libcuda.so.1 at run time, so that one binary serves every machine. */
#include "config.h"

#include "gpu.h"
#include "job.h"

#include <stdlib.h>
#include <string.h>

static bool mode_is(const char *mode)
{
	const char *given = getenv("CUDASHM_TEST_GPUS");

	return given && !strcmp(given, mode);
}

bool gpus_are_isolated(void)
{
	return mode_is("isolated");
}

bool gpus_are_separate(void)
{
	return gpus_are_isolated() || mode_is("hidden") || mode_is("peers");
}

#if CUDASHM_HAVE_CUDA

#include "gpu_driver.h"

#include <dlfcn.h>
#include <stdio.h>

#define SLOW_COPY_US 20000
#define MAX_DEVICES 16
/* Larger VMM allocations are one chunk, to spare thousands of calls. */
#define MOST_GRANULES 64

static void *driver;

void *gpu_function(const char *name)
{
	void *function = dlsym(driver, name);

	if (!function)
		FAIL("the driver has no %s", name);
	return function;
}

static void load_driver(void)
{
	char number[16];

	/* The test driver gives each rank its GPU by this. */
	snprintf(number, sizeof(number), "%d", rank);
	if (!driver)
		setenv("CUDASHM_TEST_RANK", number, true);
	driver = dlopen("libcuda.so.1", RTLD_NOW);
	if (!driver)
		skip("no CUDA driver");
}

bool gpu_is_simulated(void)
{
	load_driver();
	return dlsym(driver, "cudasim_fail");
}

void gpu_need_simulator(void)
{
	if (!gpu_is_simulated())
		skip("only the simulated driver can show this");
}

void gpu_init(void)
{
	load_driver();
	if (DRIVER(cuInit)(0))
		skip("no CUDA device");
}

void gpu_start_on(CUdevice device)
{
	CUcontext context;

	gpu_init();
	CU(cuDevicePrimaryCtxRetain, &context, device);
	CU(cuCtxSetCurrent, context);
}

void gpu_start(void)
{
	gpu_start_on(0);
}

bool gpu_has_context(CUdevice device)
{
	unsigned flags;
	int active;

	CU(cuDevicePrimaryCtxGetState, device, &flags, &active);
	return active;
}

static CUmemLocation current_device(void)
{
	CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE};

	CU(cuCtxGetDevice, &location.id);
	return location;
}

void gpu_map_chunk(enum memory_kind kind, CUdeviceptr at, size_t size)
{
	const CUmemAllocationProp properties = {
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.requestedHandleTypes =
			kind == MEMORY_SHARED_VMM ?
				CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR :
				CU_MEM_HANDLE_TYPE_NONE,
		.location = current_device(),
	};
	const CUmemAccessDesc access = {
		.location = properties.location,
		.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
	};
	CUmemGenericAllocationHandle chunk;

	CU(cuMemCreate, &chunk, size, &properties, 0);
	CU(cuMemMap, at, size, 0, chunk, 0);
	CU(cuMemRelease, chunk);
	CU(cuMemSetAccess, at, size, &access, 1);
}

static size_t vmm_size(size_t size)
{
	return (size + VMM_GRANULE - 1) / VMM_GRANULE * VMM_GRANULE;
}

/* Small, so that transfers cross chunks. */
static size_t chunk_size(size_t size)
{
	return size > MOST_GRANULES * VMM_GRANULE ? size : VMM_GRANULE;
}

static CUdeviceptr vmm_alloc(enum memory_kind kind, size_t size)
{
	CUdeviceptr base;

	CU(cuMemAddressReserve, &base, size, 0, 0, 0);
	for (size_t at = 0; at < size; at += chunk_size(size))
		gpu_map_chunk(kind, base + at, chunk_size(size));
	return base;
}

static void vmm_free(CUdeviceptr base, size_t size)
{
	for (size_t at = 0; at < size; at += chunk_size(size))
		CU(cuMemUnmap, base + at, chunk_size(size));
	CU(cuMemAddressFree, base, size);
}

static CUmemoryPool pools[MAX_DEVICES];

static CUmemoryPool shared_pool(void)
{
	const CUmemPoolProps properties = {
		.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
		.handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
		.location = current_device(),
	};
	CUmemoryPool *pool = &pools[properties.location.id];

	if (!*pool)
		CU(cuMemPoolCreate, pool, &properties);
	return *pool;
}

void *gpu_alloc(enum memory_kind kind, size_t size)
{
	CUdeviceptr base;
	void *pinned;

	switch (kind) {
	case MEMORY_PINNED:
		CU(cuMemHostAlloc, &pinned, size, 0);
		return pinned;
	case MEMORY_MANAGED:
		CU(cuMemAllocManaged, &base, size, CU_MEM_ATTACH_GLOBAL);
		break;
	case MEMORY_POOL:
		CU(cuMemAllocAsync, &base, size, NULL);
		CU(cuStreamSynchronize, NULL);
		break;
	case MEMORY_SHARED_POOL:
		CU(cuMemAllocFromPoolAsync, &base, size, shared_pool(), NULL);
		CU(cuStreamSynchronize, NULL);
		break;
	case MEMORY_VMM:
	case MEMORY_SHARED_VMM:
		base = vmm_alloc(kind, vmm_size(size));
		break;
	default:
		CU(cuMemAlloc, &base, size);
	}
	return (void *)(uintptr_t)base;
}

void gpu_free(enum memory_kind kind, void *base, size_t size)
{
	switch (kind) {
	case MEMORY_PINNED:
		CU(cuMemFreeHost, base);
		break;
	case MEMORY_POOL:
	case MEMORY_SHARED_POOL:
		CU(cuMemFreeAsync, address_of(base), NULL);
		CU(cuStreamSynchronize, NULL);
		break;
	case MEMORY_VMM:
	case MEMORY_SHARED_VMM:
		vmm_free(address_of(base), vmm_size(size));
		break;
	default:
		CU(cuMemFree, address_of(base));
	}
}

void gpu_free_for_good(enum memory_kind kind, void *base, size_t size)
{
	gpu_free(kind, base, size);
	if (kind == MEMORY_SHARED_POOL) {
		CU(cuMemPoolDestroy, shared_pool());
		pools[current_device().id] = NULL;
	}
}

void gpu_write(void *device, const void *host, size_t size)
{
	CU(cuMemcpyHtoD, address_of(device), host, size);
	CU(cuStreamSynchronize, NULL);
}

void gpu_read(void *host, const void *device, size_t size)
{
	CU(cuMemcpyDtoH, host, address_of(device), size);
}

void gpu_break(const char *call)
{
	gpu_need_simulator();
	DRIVER(cudasim_fail)(call, 0, UINT32_MAX, CUDA_ERROR_OUT_OF_MEMORY);
}

void gpu_slow_down(void)
{
	if (gpu_is_simulated())
		DRIVER(cudasim_set_delay_us)(SLOW_COPY_US);
}

#else

static _Noreturn void unsupported(void)
{
	skip("built without CUDA");
}

void gpu_start(void)
{
	unsupported();
}

void gpu_need_simulator(void)
{
	unsupported();
}

void *gpu_alloc(enum memory_kind kind, size_t size)
{
	unsupported();
}

void gpu_free(enum memory_kind kind, void *base, size_t size)
{
	unsupported();
}

void gpu_write(void *device, const void *host, size_t size)
{
	unsupported();
}

void gpu_read(void *host, const void *device, size_t size)
{
	unsupported();
}

void gpu_break(const char *call)
{
	unsupported();
}

void gpu_slow_down(void)
{
	unsupported();
}

#endif
