/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Exportable memory, raw copies and an application's kernel. */
#include "config.h"

#include "../common/gpu.h"
#include "device.h"

#if CUDASHM_HAVE_CUDA

#include <cuda.h>
#include <dlfcn.h>

/* As PyTorch's expandable segments have. */
#define VMM_CHUNK (20 * MIB)
#define WORK_BLOCKS 2048
#define WORK_THREADS 256
#define WORK_LOOPS 8000

/* Each call site looks its function up once, as some are timed. */
#define SYMBOL(name) #name
#define TRY_DRIVER(name, ...)                          \
	({                                             \
		static __typeof__(&(name)) function;   \
		if (!function)                         \
			function = find(SYMBOL(name)); \
		function(__VA_ARGS__);                 \
	})
#define DRIVER(name, ...) \
	check_equal(__FILE__, __LINE__, #name, TRY_DRIVER(name, __VA_ARGS__), 0)

/* The result decides on a trap that never comes, so the loop must be run. */
static const char kernel_text[] = ".version 6.0\n"
				  ".target sm_70\n"
				  ".address_size 64\n"
				  ".visible .entry work(.param .u32 loops) {\n"
				  "  .reg .u32 left, x;\n"
				  "  .reg .pred p;\n"
				  "  ld.param.u32 left, [loops];\n"
				  "  mov.u32 x, %tid.x;\n"
				  "  or.b32 x, x, 1;\n"
				  "again:\n"
				  "  mad.lo.u32 x, x, x, 2;\n"
				  "  sub.u32 left, left, 1;\n"
				  "  setp.ne.u32 p, left, 0;\n"
				  "  @p bra again;\n"
				  "  setp.eq.u32 p, x, 123456;\n"
				  "  @p trap;\n"
				  "  ret;\n"
				  "}\n";

static const CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE};
static CUfunction kernel;
static CUevent started, finished;

static void *find(const char *name)
{
	void *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);

	CHECK(function);
	return function;
}

static CUstream own_stream(void)
{
	static CUstream stream;

	if (!stream)
		DRIVER(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
	return stream;
}

static void *alloc_vmm(size_t size)
{
	const CUmemAccessDesc access = {location,
					CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
	const CUmemAllocationProp exportable = {
		.requestedHandleTypes =
			CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
		.location = location,
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
	};
	CUdeviceptr start;

	DRIVER(cuMemAddressReserve, &start, size, 0, 0, 0);
	for (CUdeviceptr at = start; at < start + size; at += VMM_CHUNK) {
		CUmemGenericAllocationHandle handle;

		DRIVER(cuMemCreate, &handle, VMM_CHUNK, &exportable, 0);
		DRIVER(cuMemMap, at, VMM_CHUNK, 0, handle, 0);
	}
	DRIVER(cuMemSetAccess, start, size, &access, 1);
	return (void *)start;
}

static void *alloc_from_pool(size_t size)
{
	const CUmemPoolProps exportable = {
		.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
		.handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
		.location = location,
	};
	static CUmemoryPool pool;
	CUdeviceptr start;

	if (!pool)
		DRIVER(cuMemPoolCreate, &pool, &exportable);
	DRIVER(cuMemAllocFromPoolAsync, &start, size, pool, own_stream());
	DRIVER(cuStreamSynchronize, own_stream());
	return (void *)start;
}

void *device_alloc(enum arena_kind kind, size_t size)
{
	if (kind == ARENA_VMM)
		return alloc_vmm(size);
	if (kind == ARENA_POOL)
		return alloc_from_pool(size);
	return gpu_alloc(kind == ARENA_DEVICE ? MEMORY_DEVICE : MEMORY_POOL,
			 size);
}

void device_copy(void *to, const void *from, size_t size)
{
	DRIVER(cuMemcpyDtoDAsync, (CUdeviceptr)to, (CUdeviceptr)from, size,
	       own_stream());
	DRIVER(cuStreamSynchronize, own_stream());
}

bool device_load_kernel(void)
{
	CUmodule module;

	if (kernel)
		return true;
	DRIVER(cuModuleLoadData, &module, kernel_text);
	if (TRY_DRIVER(cuModuleGetFunction, &kernel, module, "work"))
		return false;
	DRIVER(cuEventCreate, &started, 0);
	DRIVER(cuEventCreate, &finished, 0);
	return true;
}

static void launch(unsigned blocks, uint32_t loops)
{
	void *arguments[] = {&loops};

	DRIVER(cuLaunchKernel, kernel, blocks, 1, 1, WORK_THREADS, 1, 1, 0,
	       own_stream(), arguments, NULL);
}

void device_touch(void)
{
	launch(1, 1);
	DRIVER(cuCtxSynchronize);
}

void device_start_work(void)
{
	DRIVER(cuEventRecord, started, own_stream());
	launch(WORK_BLOCKS, WORK_LOOPS);
	DRIVER(cuEventRecord, finished, own_stream());
}

double device_finish_work(void)
{
	float ms;

	DRIVER(cuEventSynchronize, finished);
	DRIVER(cuEventElapsedTime, &ms, started, finished);
	return 1e3 * ms;
}

#else

/* gpu_start() ends the process before any of these is called. */

void *device_alloc(enum arena_kind kind, size_t size)
{
	return NULL;
}

void device_copy(void *to, const void *from, size_t size)
{
}

bool device_load_kernel(void)
{
	return false;
}

void device_touch(void)
{
}

void device_start_work(void)
{
}

double device_finish_work(void)
{
	return 0;
}

#endif
