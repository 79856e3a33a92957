/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The GPU allocations that this process lists in its directory. */
#ifndef CUDASHM_MEM_EXPORT_H
#define CUDASHM_MEM_EXPORT_H

#include "mem/allocation.h"

/* Exports an allocation unless that is done. Returns its id, or 0 if it cannot.
 */
uint64_t cudashm_export(const struct cudashm_allocation *allocation,
			const struct cudashm_context *context);

/* Says which export holds the VMM chunk after this one. */
void cudashm_export_chain(uint64_t id, uint64_t next);

/* A new descriptor for a VMM chunk or a pool, or an error. */
int cudashm_export_fd(uint64_t id);

/* Retires the exports whose memory has been freed, or else all of them. */
void cudashm_exports_retire(bool all);

uint64_t cudashm_exports_made(void);

#endif
