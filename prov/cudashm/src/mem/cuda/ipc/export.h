/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The GPU allocations that this process lists in its directory. */
#ifndef CUDASHM_MEM_CUDA_IPC_EXPORT_H
#define CUDASHM_MEM_CUDA_IPC_EXPORT_H

#include "mem/cuda/driver/allocation.h"

/* An operation of this length always repays a mapping by itself. */
#define CUDASHM_EXPORT_AT_ONCE (256U << 20)

/*
 * To be called for each operation that moves `length` bytes of the allocation.
 * Returns the id of its export, or 0 if peers may not map it, or not yet.
 */
uint64_t cudashm_export(const struct cudashm_allocation *allocation,
			const struct cudashm_context *context, size_t length);

/* Counts an operation by id, without a lock. False if the export has ended. */
bool cudashm_export_use(uint64_t id, const struct cudashm_context *context,
			size_t length);

/* Exports memory of our own, which we do not free while peers map it. */
uint64_t cudashm_export_internal(const struct cudashm_allocation *allocation,
				 const struct cudashm_context *context);

/* Returns a new descriptor for a VMM chunk or a pool, or an error. */
int cudashm_export_fd(uint64_t id);

/* Ends the exports whose memory has been freed, or that the budget needs. */
void cudashm_exports_review(void);
void cudashm_exports_retire_all(void);

#endif
