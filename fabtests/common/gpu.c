/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Loads libcuda.so.1 at run time, so that one binary serves every machine. */
#include "config.h"

#include "gpu.h"
#include "job.h"

#if CUDASHM_HAVE_CUDA

#include "../../prov/cudashm/test/sim/cuda_sim.h"

#include <cuda.h>
#include <dlfcn.h>

#define VMM_GRANULE (2 * MIB)
#define SLOW_COPY_US 20000

/* The second step lets cuda.h turn cuMemAlloc into cuMemAlloc_v2 first. */
#define QUOTE(name) #name
#define FIND(name) ((__typeof__(&(name)))dlsym(driver, QUOTE(name)))
#define CU(name, ...)                                                         \
	check_equal(__FILE__, __LINE__, #name,                                \
		    ((__typeof__(&(name)))require(QUOTE(name)))(__VA_ARGS__), \
		    CUDA_SUCCESS)

static void *driver;

static void *require(const char *name)
{
	void *function = dlsym(driver, name);

	if (!function)
		FAIL("the driver has no %s", name);
	return function;
}

static CUdeviceptr address_of(const void *pointer)
{
	return (uintptr_t)pointer;
}

void gpu_start(void)
{
	CUcontext context;
	CUdevice device;

	driver = dlopen("libcuda.so.1", RTLD_NOW);
	if (!driver || FIND(cuInit)(0) || FIND(cuDeviceGet)(&device, 0))
		skip("no CUDA device");
	CU(cuDevicePrimaryCtxRetain, &context, device);
	CU(cuCtxSetCurrent, context);
}

static size_t vmm_size(size_t size)
{
	return (size + VMM_GRANULE - 1) / VMM_GRANULE * VMM_GRANULE;
}

/* One physical chunk per granule, so that transfers cross chunks. */
static CUdeviceptr vmm_alloc(size_t size)
{
	const CUmemLocation device = {.type = CU_MEM_LOCATION_TYPE_DEVICE};
	const CUmemAllocationProp properties = {
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.location = device,
	};
	const CUmemAccessDesc access = {
		.location = device,
		.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
	};
	CUmemGenericAllocationHandle chunk;
	CUdeviceptr base;

	CU(cuMemAddressReserve, &base, size, 0, 0, 0);
	for (size_t at = 0; at < size; at += VMM_GRANULE) {
		CU(cuMemCreate, &chunk, VMM_GRANULE, &properties, 0);
		CU(cuMemMap, base + at, VMM_GRANULE, 0, chunk, 0);
		CU(cuMemRelease, chunk);
	}
	CU(cuMemSetAccess, base, size, &access, 1);
	return base;
}

static void vmm_free(CUdeviceptr base, size_t size)
{
	for (size_t at = 0; at < size; at += VMM_GRANULE)
		CU(cuMemUnmap, base + at, VMM_GRANULE);
	CU(cuMemAddressFree, base, size);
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
	case MEMORY_VMM:
		base = vmm_alloc(vmm_size(size));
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
		CU(cuMemFreeAsync, address_of(base), NULL);
		CU(cuStreamSynchronize, NULL);
		break;
	case MEMORY_VMM:
		vmm_free(address_of(base), vmm_size(size));
		break;
	default:
		CU(cuMemFree, address_of(base));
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
	if (!FIND(cudasim_fail))
		skip("only the simulated driver can be made to fail");
	FIND(cudasim_fail)(call, 0, UINT32_MAX, CUDA_ERROR_OUT_OF_MEMORY);
}

void gpu_slow_down(void)
{
	if (FIND(cudasim_set_delay_us))
		FIND(cudasim_set_delay_us)(SLOW_COPY_US);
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
