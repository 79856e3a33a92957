/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The CUDA driver, loaded at run time. */
#ifndef CUDASHM_MEM_CUDA_DRIVER_DRIVER_H
#define CUDASHM_MEM_CUDA_DRIVER_DRIVER_H

#include "base/library.h"

#include <cuda.h>

/*
 * cuda.h turns these names into the versioned ones that match its prototypes.
 */
#define CUDASHM_DRIVER_CALLS(X)               \
	X(cuCtxGetCurrent)                    \
	X(cuCtxGetDevice)                     \
	X(cuCtxGetFlags)                      \
	X(cuCtxGetStreamPriorityRange)        \
	X(cuCtxPopCurrent)                    \
	X(cuCtxPushCurrent)                   \
	X(cuDeviceCanAccessPeer)              \
	X(cuDeviceGet)                        \
	X(cuDeviceGetAttribute)               \
	X(cuDeviceGetCount)                   \
	X(cuDeviceGetPCIBusId)                \
	X(cuDeviceGetUuid_v2)                 \
	X(cuDevicePrimaryCtxGetState)         \
	X(cuDevicePrimaryCtxRelease)          \
	X(cuDevicePrimaryCtxRetain)           \
	X(cuDevicePrimaryCtxSetFlags)         \
	X(cuFlushGPUDirectRDMAWrites)         \
	X(cuGetErrorName)                     \
	X(cuIpcCloseMemHandle)                \
	X(cuIpcGetMemHandle)                  \
	X(cuIpcOpenMemHandle)                 \
	X(cuLaunchKernel)                     \
	X(cuMemAddressFree)                   \
	X(cuMemAddressReserve)                \
	X(cuMemAlloc)                         \
	X(cuMemExportToShareableHandle)       \
	X(cuMemFree)                          \
	X(cuMemGetAccess)                     \
	X(cuMemGetHandleForAddressRange)      \
	X(cuMemGetInfo)                       \
	X(cuMemHostGetDevicePointer)          \
	X(cuMemHostRegister)                  \
	X(cuMemHostUnregister)                \
	X(cuMemImportFromShareableHandle)     \
	X(cuMemMap)                           \
	X(cuMemPoolDestroy)                   \
	X(cuMemPoolExportPointer)             \
	X(cuMemPoolExportToShareableHandle)   \
	X(cuMemPoolImportFromShareableHandle) \
	X(cuMemPoolImportPointer)             \
	X(cuMemPoolSetAccess)                 \
	X(cuMemRelease)                       \
	X(cuMemRetainAllocationHandle)        \
	X(cuMemSetAccess)                     \
	X(cuMemUnmap)                         \
	X(cuMemcpyAsync)                      \
	X(cuModuleGetFunction)                \
	X(cuModuleLoadData)                   \
	X(cuModuleUnload)                     \
	X(cuPointerSetAttribute)              \
	X(cuStreamCreateWithPriority)         \
	X(cuStreamDestroy)                    \
	X(cuStreamQuery)                      \
	X(cuStreamSynchronize)                \
	X(cuStreamWriteValue32)               \
	X(cuThreadExchangeStreamCaptureMode)

/* CU_DEVICE_ATTRIBUTE_MPS_ENABLED, which early CUDA 12 headers lack. */
#define CUDASHM_ATTRIBUTE_MPS_ENABLED ((CUdevice_attribute)133)

/* Every driver has this, so device memory is never taken for the host's. */
#define CUDASHM_DRIVER_QUERY(X) X(cuPointerGetAttributes)
/* CUDA 12.1 added this. Only pool and VMM memory needs it. */
#define CUDASHM_DRIVER_FLAGS(X) X(cuCtxSetFlags)

#if CUDA_VERSION >= 13000
/* Every driver has this version, but newer headers hide it. */
CUresult cuStreamGetCaptureInfo_v2(CUstream stream,
				   CUstreamCaptureStatus *status,
				   cuuint64_t *id, CUgraph *graph,
				   const CUgraphNode **dependencies,
				   size_t *dependency_count);
#endif

/* Only work in the application's streams needs these. */
#define CUDASHM_DRIVER_STREAMS(X)    \
	X(cuGraphRetainUserObject)   \
	X(cuFuncGetAttribute)        \
	X(cuLaunchKernelEx)          \
	X(cuStreamGetCaptureInfo_v2) \
	X(cuStreamWaitValue64)       \
	X(cuStreamWriteValue64)      \
	X(cuUserObjectCreate)        \
	X(cuUserObjectRelease)

/*
 * Each group of calls is loaded separately. If the driver lacks a call, that
 * member and the later ones of its group are NULL.
 */
struct cudashm_driver {
	CUDASHM_DRIVER_QUERY(CUDASHM_LIBRARY_MEMBER)
	CUDASHM_DRIVER_FLAGS(CUDASHM_LIBRARY_MEMBER)
	CUDASHM_DRIVER_STREAMS(CUDASHM_LIBRARY_MEMBER)
	CUDASHM_DRIVER_CALLS(CUDASHM_LIBRARY_MEMBER)
};

extern struct cudashm_driver cudashm_driver;

/* Logs a failure, once for each place. Returns 0, -FI_ENOMEM or -FI_EIO. */
#define CUDASHM_CUDA(call, ...)                                                \
	({                                                                     \
		static atomic_flag logged_ = ATOMIC_FLAG_INIT;                 \
		const CUresult result_ = cudashm_driver.call(__VA_ARGS__);     \
                                                                               \
		result_ ? cudashm_driver_failed(#call, result_, &logged_) : 0; \
	})

int cudashm_driver_failed(const char *call, CUresult result,
			  atomic_flag *logged);

/* Why the driver is not loaded. */
const char *cudashm_driver_absence(void);

/*
 * Keeps this thread's calls from failing a graph capture. Returns the old mode.
 */
static inline CUstreamCaptureMode cudashm_capture_relax(void)
{
	CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;

	cudashm_driver.cuThreadExchangeStreamCaptureMode(&mode);
	return mode;
}

static inline void cudashm_capture_restore(CUstreamCaptureMode mode)
{
	cudashm_driver.cuThreadExchangeStreamCaptureMode(&mode);
}

/* Both are 0 if `address` is not CUDA's. */
unsigned long long cudashm_pointer_attribute(CUpointer_attribute name,
					     uint64_t address);
unsigned long long cudashm_buffer_id(uint64_t address);

#endif
