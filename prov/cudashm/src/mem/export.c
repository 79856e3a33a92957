/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * An export lasts as long as its allocation. It is retired when another
 * allocation turns up at its address, or when the sweeper finds it freed.
 * Importers see that in the directory, so they need no message.
 */
#include "mem/export.h"

#include "mem/owner.h"
#include "mem/sweeper.h"

#include <ofi_tree.h>

struct export
{
	CUdeviceptr base;
	size_t size;
	unsigned long long buffer_id;
	/* 0 if the driver refused; remembered, so that it is asked once. */
	uint64_t id;
	struct dlist_entry entry;
};

static int compare_ranges(struct ofi_rbmap *map, void *key, void *data)
{
	const struct export *a = key, *b = data;

	return a->base + a->size <= b->base ? -1 : a->base >= b->base + b->size;
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static DEFINE_LIST(exports);
static struct ofi_rbmap by_address;
static size_t listed;
/* No slot before this one is free. */
static uint64_t first_free;
static _Atomic uint64_t made;

static struct cudashm_export_record *record_of(uint64_t id)
{
	return cudashm_directory_slot(cudashm_owner_own_directory(), id);
}

static void retire(struct export *export)
{
	if (export->id) {
		cudashm_store_release(&record_of(export->id)->id, 0);
		first_free = MIN(first_free, export->id % CUDASHM_MAX_EXPORTS);
		listed--;
	}
	ofi_rbmap_find_delete(&by_address, export);
	dlist_remove(&export->entry);
	free(export);
}

/* The lowest free slot, to touch few pages, under a number never used before.
 */
static uint64_t new_id(void)
{
	while (cudashm_load(&record_of(first_free)->id))
		first_free++;
	return ++made * CUDASHM_MAX_EXPORTS + first_free;
}

static void publish(struct export *export,
		    const struct cudashm_context *context)
{
	struct cudashm_export_record *record;
	CUstreamCaptureMode saved;
	CUipcMemHandle handle;
	int error;

	if (listed == CUDASHM_MAX_EXPORTS) {
		CUDASHM_WARN_ONCE("%u GPU allocations are shared already; more "
				  "take a slower path\n",
				  CUDASHM_MAX_EXPORTS);
		return;
	}
	if (cudashm_context_enter(context, &saved))
		return;
	error = CUDASHM_CUDA(cuIpcGetMemHandle, &handle, export->base);
	cudashm_context_leave(saved);
	if (error)
		return;

	export->id = new_id();
	record = record_of(export->id);
	record->base = export->base;
	record->size = export->size;
	record->gpu = context->gpu;
	memcpy(record->handle, &handle, sizeof(record->handle));
	cudashm_store_release(&record->id, export->id);
	listed++;
}

static uint64_t find_or_add(const struct cudashm_allocation *allocation,
			    const struct cudashm_context *context)
{
	struct export key = {
		.base = allocation->base,
		.size = allocation->size,
		.buffer_id = allocation->buffer_id,
	};
	struct ofi_rbnode *node;
	struct export *export;

	if (!by_address.compare)
		ofi_rbmap_init(&by_address, compare_ranges);
	while ((node = ofi_rbmap_find(&by_address, &key))) {
		export = node->data;
		if (export->buffer_id == key.buffer_id)
			return export->id;
		retire(export);
	}

	export = mem_dup(&key, sizeof(key));
	if (!export || ofi_rbmap_insert(&by_address, export, export, NULL)) {
		free(export);
		return 0;
	}
	dlist_insert_tail(&export->entry, &exports);
	publish(export, context);
	return export->id;
}

uint64_t cudashm_export(const struct cudashm_allocation *allocation,
			const struct cudashm_context *context)
{
	uint64_t id;

	if (cudashm_sweeper_start())
		return 0;
	pthread_mutex_lock(&lock);
	id = find_or_add(allocation, context);
	pthread_mutex_unlock(&lock);
	return id;
}

void cudashm_exports_retire(bool all)
{
	struct dlist_entry *next;
	struct export *export;

	pthread_mutex_lock(&lock);
	dlist_foreach_container_safe(&exports, struct export, export, entry,
				     next) {
		if (all ||
		    cudashm_allocation_id(export->base) != export->buffer_id)
			retire(export);
	}
	if (all && by_address.compare) {
		ofi_rbmap_cleanup(&by_address);
		by_address.compare = NULL;
	}
	pthread_mutex_unlock(&lock);
}

uint64_t cudashm_exports_made(void)
{
	return made;
}
