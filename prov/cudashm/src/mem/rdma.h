/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What a NIC needs in order to reach a buffer, and CUDA memory above all. */
#ifndef CUDASHM_MEM_RDMA_H
#define CUDASHM_MEM_RDMA_H

#include "base/params.h"
#include "mem/gpu.h"

#define CUDASHM_PCI_ADDRESS_SIZE 16

/* Copying a smaller host buffer is quicker than registering it for one use. */
#define CUDASHM_RDMA_MIN_PINNED_ONCE (128U << 10)

/*
 * Whether cached registrations have remote rights. `engine` is NULL for host
 * memory.
 */
static inline bool cudashm_rdma_keeps_keys(const struct cudashm_engine *engine)
{
	return engine && cudashm_params.verbs_keep_gpu_keys;
}

/* The address of the GPU with this ordinal, or "". */
void cudashm_rdma_locate_device(int device,
				char address[CUDASHM_PCI_ADDRESS_SIZE]);

/* The GPU whose memory was seen, else the current context's, else "". */
void cudashm_rdma_locate_gpu(struct cudashm_gpus *gpus,
			     char address[CUDASHM_PCI_ADDRESS_SIZE]);

/* The rest are for device memory, and the engine of its buffer. */

/* The ordinal of the GPU. */
int cudashm_rdma_device(const struct cudashm_engine *engine);

/* These bracket a library's calls that need the GPU's context. */
int cudashm_rdma_enter(struct cudashm_engine *engine, int *saved);
void cudashm_rdma_leave(int saved);

/* Whether a NIC may read the span, or write it so that the GPU sees that. */
bool cudashm_rdma_is_allowed(struct cudashm_engine *engine,
			     const struct cudashm_span *span, bool write);

/* Returns a dma-buf, for the caller to close, with the span at `offset`. */
int cudashm_rdma_export(struct cudashm_engine *engine,
			const struct cudashm_span *span, uint64_t *offset);

/* Makes what a NIC has written visible to the GPU. */
void cudashm_rdma_flush(struct cudashm_engine *engine);

#endif
