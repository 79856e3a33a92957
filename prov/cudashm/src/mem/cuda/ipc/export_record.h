/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The export records in our own directory. Publishing and withdrawing need the
 * lock in export.c.
 */
#ifndef CUDASHM_MEM_CUDA_IPC_EXPORT_RECORD_H
#define CUDASHM_MEM_CUDA_IPC_EXPORT_RECORD_H

#include "mem/cuda/driver/allocation.h"

/* Lets peers map the allocation. Returns the export's id, or 0 if it cannot. */
uint64_t cudashm_record_publish(const struct cudashm_allocation *allocation,
				const struct cudashm_context *context,
				uint64_t uses);

/* What the checksum of a record, ours or a peer's, must be. */
uint32_t cudashm_record_checksum(const struct cudashm_export_record *record);

/* Returns the directory's count of retirements, with this one. */
uint64_t cudashm_record_withdraw(uint64_t id);

/* Adds to an export's uses. Returns false if `id` is 0, or has ended. */
bool cudashm_record_add_uses(uint64_t id, uint64_t uses);
uint64_t cudashm_record_uses(uint64_t id);

/* The address of the allocation that has, or last had, the id's slot. */
uint64_t cudashm_record_base(uint64_t id);

/* Says which export holds the VMM chunk after this one. */
void cudashm_record_chain(uint64_t id, uint64_t next);

uint64_t cudashm_records_published(void);

#endif
