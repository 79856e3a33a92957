/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the driver says of a pointer. */
#ifndef CUDASHM_MEM_ALLOCATION_H
#define CUDASHM_MEM_ALLOCATION_H

#include "mem/buffer.h"
#include "mem/driver.h"

struct cudashm_allocation {
	enum cudashm_memory memory;
	/* NULL for memory that belongs to a device rather than a context. */
	CUcontext context;
	int ordinal;
	/* Never reused in this process, unlike the address. */
	unsigned long long buffer_id;
	CUdeviceptr base;
	size_t size;
	CUmemoryPool pool;
	enum cudashm_sharing sharing;
	/* Whether SYNC_MEMOPS is in force. */
	bool ordered;
};

/* For VMM memory, describes the physical chunk. Fails unless CUDA knows it. */
int cudashm_allocation_inspect(struct cudashm_allocation *found,
			       uint64_t address);

/* Both are 0 if `address` is not CUDA's. */
unsigned long long cudashm_allocation_attribute(CUpointer_attribute name,
						uint64_t address);
unsigned long long cudashm_allocation_id(uint64_t address);

#endif
