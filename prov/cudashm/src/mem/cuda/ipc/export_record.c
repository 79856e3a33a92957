/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Gives out the directory's slots, and writes the records that peers read. */
#include "mem/cuda/ipc/export_record.h"

#include "mem/cuda/ipc/handle.h"

#include <uthash.h>

#define OFFSET(field) offsetof(struct cudashm_export_record, field)

/* No slot before this one is free. */
static uint64_t first_free;
static _Atomic uint64_t published;
/* Threads may lose each other's counts, which does no harm. */
static _Atomic uint64_t slot_uses[CUDASHM_MAX_EXPORTS];

static struct cudashm_export_record *record_of(uint64_t id)
{
	return &cudashm_own_directory()->exports[id % CUDASHM_MAX_EXPORTS];
}

/* The lowest free slot keeps down the pages that we touch and peers map. */
static struct cudashm_export_record *find_free_record(void)
{
	for (; first_free < CUDASHM_MAX_EXPORTS; first_free++) {
		if (!cudashm_load(&record_of(first_free)->id))
			return record_of(first_free);
	}
	CUDASHM_WARN_ONCE(
		"%u GPU allocations are shared already; more take a slower path\n",
		CUDASHM_MAX_EXPORTS);
	return NULL;
}

uint32_t cudashm_record_checksum(const struct cudashm_export_record *record)
{
	unsigned int hash;

	HASH_VALUE((const char *)record + OFFSET(base),
		   OFFSET(checksum) - OFFSET(base), hash);
	return hash;
}

uint64_t cudashm_record_publish(const struct cudashm_allocation *allocation,
				const struct cudashm_context *context,
				uint64_t uses)
{
	struct cudashm_export_record *record = find_free_record();
	struct cudashm_export_record draft = {
		.base = allocation->base,
		.size = allocation->size,
		.gpu = context->gpu,
		.context = context->id,
		.sharing = allocation->sharing,
	};
	CUstreamCaptureMode saved;
	uint64_t id;
	int error;

	assert(allocation->sharing != CUDASHM_SHARING_NONE);
	if (!record || cudashm_context_enter(context, &saved))
		return 0;
	error = cudashm_handle_export(allocation, &draft);
	cudashm_context_leave(saved);
	if (error)
		return 0;

	draft.checksum = cudashm_record_checksum(&draft);
	memcpy((char *)record + OFFSET(base), (char *)&draft + OFFSET(base),
	       sizeof(draft) - OFFSET(base));
	cudashm_store(&record->next, 0);
	cudashm_store(&slot_uses[first_free], uses);
	if (first_free >= cudashm_load(&cudashm_own_directory()->export_slots))
		cudashm_store(&cudashm_own_directory()->export_slots,
			      first_free + 1);
	id = ++published * CUDASHM_MAX_EXPORTS + first_free;
	cudashm_store_release(&record->id, id);
	return id;
}

uint64_t cudashm_record_withdraw(uint64_t id)
{
	assert(id);
	record_of(id)->id = 0;
	first_free = MIN(first_free, id % CUDASHM_MAX_EXPORTS);
	return ++cudashm_own_directory()->retirements;
}

bool cudashm_record_add_uses(uint64_t id, uint64_t uses)
{
	_Atomic uint64_t *count = &slot_uses[id % CUDASHM_MAX_EXPORTS];

	if (!id || cudashm_load(&record_of(id)->id) != id)
		return false;
	cudashm_store(count, cudashm_load(count) + uses);
	return true;
}

uint64_t cudashm_record_uses(uint64_t id)
{
	return cudashm_load(&slot_uses[id % CUDASHM_MAX_EXPORTS]);
}

uint64_t cudashm_record_base(uint64_t id)
{
	return record_of(id)->base;
}

void cudashm_record_chain(uint64_t id, uint64_t next)
{
	_Atomic uint64_t *link = &record_of(id)->next;

	/* A store would take the line from the peers that have cached it. */
	if (cudashm_load(link) != next)
		cudashm_store_release(link, next);
}

uint64_t cudashm_records_published(void)
{
	return published;
}
