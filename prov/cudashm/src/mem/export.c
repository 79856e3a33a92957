/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * An export lasts as long as its allocation. It is retired when another
 * allocation turns up at its address, or when it is found to have been freed.
 * Importers see that in the directory, so they need no message.
 */
#include "mem/export.h"

#include "mem/handle.h"
#include "mem/lender.h"
#include "mem/sweeper.h"

#include <ofi_tree.h>

/* A new export checks this many recent ones, as one may just have been freed.
 */
#define RECENT 64

struct export
{
	struct cudashm_allocation allocation;
	struct cudashm_context context;
	/* 0 if the driver refused; remembered, so that it is asked once. */
	uint64_t id;
	struct dlist_entry entry;
};

static int compare_ranges(struct ofi_rbmap *map, void *key, void *data)
{
	const struct cudashm_allocation *a = key, *b = &((struct export *)data)
								->allocation;

	return a->base + a->size <= b->base ? -1 : a->base >= b->base + b->size;
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Newest first. */
static DEFINE_LIST(exports);
static struct ofi_rbmap by_address;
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
	}
	ofi_rbmap_find_delete(&by_address, &export->allocation);
	dlist_remove(&export->entry);
	free(export);
}

static bool is_freed(const struct export *export)
{
	return cudashm_allocation_id(export->allocation.base) !=
	       export->allocation.buffer_id;
}

static void retire_freed(size_t most_to_check)
{
	struct dlist_entry *next;
	struct export *export;

	dlist_foreach_container_safe(&exports, struct export, export, entry,
				     next) {
		if (!most_to_check--)
			break;
		if (is_freed(export))
			retire(export);
	}
}

/* Takes the lowest free slot, to touch few pages, under an id never used
 * before. */
static void publish(struct export *export)
{
	const struct cudashm_allocation *allocation = &export->allocation;
	struct cudashm_export_record *record;
	CUstreamCaptureMode saved;
	int error;

	while (first_free < CUDASHM_MAX_EXPORTS &&
	       cudashm_load(&record_of(first_free)->id))
		first_free++;
	if (first_free == CUDASHM_MAX_EXPORTS) {
		CUDASHM_WARN_ONCE(
			"%u GPU allocations are shared already; more take a slower path\n",
			CUDASHM_MAX_EXPORTS);
		return;
	}
	if (cudashm_context_enter(&export->context, &saved))
		return;
	record = record_of(first_free);
	error = cudashm_handle_export(allocation, record);
	cudashm_context_leave(saved);
	if (error)
		return;

	record->base = allocation->base;
	record->size = allocation->size;
	record->gpu = export->context.gpu;
	record->context = export->context.id;
	record->sharing = allocation->sharing;
	cudashm_store(&record->next, 0);
	export->id = ++made * CUDASHM_MAX_EXPORTS + first_free;
	cudashm_store_release(&record->id, export->id);
}

static uint64_t find_or_add(const struct cudashm_allocation *allocation,
			    const struct cudashm_context *context)
{
	struct ofi_rbnode *node;
	struct export *export;

	if (!by_address.compare)
		ofi_rbmap_init(&by_address, compare_ranges);
	while ((node = ofi_rbmap_find(&by_address, (void *)allocation))) {
		export = node->data;
		if (export->allocation.buffer_id == allocation->buffer_id &&
		    export->allocation.base == allocation->base)
			return export->id;
		retire(export);
	}
	retire_freed(RECENT);

	export = malloc(sizeof(*export));
	if (!export)
		return 0;
	*export = (struct export){.allocation = *allocation,
				  .context = *context};
	if (ofi_rbmap_insert(&by_address, &export->allocation, export, NULL)) {
		free(export);
		return 0;
	}
	dlist_insert_head(&export->entry, &exports);
	publish(export);
	return export->id;
}

uint64_t cudashm_export(const struct cudashm_allocation *allocation,
			const struct cudashm_context *context)
{
	uint64_t id;

	if (allocation->sharing == CUDASHM_SHARING_NONE ||
	    cudashm_sweeper_start() ||
	    (allocation->sharing != CUDASHM_SHARING_IPC &&
	     cudashm_lender_start()))
		return 0;
	pthread_mutex_lock(&lock);
	id = find_or_add(allocation, context);
	pthread_mutex_unlock(&lock);
	return id;
}

void cudashm_export_chain(uint64_t id, uint64_t next)
{
	_Atomic uint64_t *link = &record_of(id)->next;

	/* A store would take the line from the peers that have cached it. */
	if (cudashm_load(link) != next)
		cudashm_store_release(link, next);
}

int cudashm_export_fd(uint64_t id)
{
	struct cudashm_allocation key = {.size = 1};
	const struct ofi_rbnode *node;
	struct export export = {0};
	CUstreamCaptureMode saved;
	int fd;

	pthread_mutex_lock(&lock);
	key.base = record_of(id)->base;
	node = by_address.compare ? ofi_rbmap_find(&by_address, &key) : NULL;
	if (node)
		export = *(struct export *)node->data;
	pthread_mutex_unlock(&lock);

	if (!id || export.id != id ||
	    export.allocation.sharing == CUDASHM_SHARING_IPC ||
	    is_freed(&export) || cudashm_context_enter(&export.context, &saved))
		return -FI_ENOENT;
	fd = cudashm_handle_export_fd(&export.allocation);
	cudashm_context_leave(saved);
	return fd;
}

void cudashm_exports_retire(bool all)
{
	struct dlist_entry *next;
	struct export *export;

	pthread_mutex_lock(&lock);
	if (!all) {
		retire_freed(SIZE_MAX);
	} else if (by_address.compare) {
		dlist_foreach_container_safe(&exports, struct export, export,
					     entry, next)
			retire(export);
		ofi_rbmap_cleanup(&by_address);
		by_address.compare = NULL;
	}
	pthread_mutex_unlock(&lock);
}

uint64_t cudashm_exports_made(void)
{
	return made;
}
