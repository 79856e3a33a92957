/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The cache of imports, shared by all endpoints of the process. */
#include "mem/import.h"

#include "mem/sweeper.h"

#include <ofi_tree.h>

#define MAX_IMPORTS 4096

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int compare_imports(struct ofi_rbmap *map, void *key, void *data)
{
	const struct cudashm_import *a = key, *b = data;

	if (a->export_id != b->export_id)
		return COMPARE(a->export_id, b->export_id);
	if (a->owner != b->owner)
		return COMPARE(a->owner->process, b->owner->process);
	return COMPARE(a->context.id, b->context.id);
}

/* Held around the driver's slow calls, so that a hit never waits for them. */
static pthread_mutex_t mapping_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static struct ofi_rbmap table;
/* Least recently used first. */
static DEFINE_LIST(imports);
static size_t count;
static _Atomic uint64_t opened, still_open;

static bool is_mapped_by_us(const struct cudashm_import *import)
{
	return import->mapped && !import->owner->is_self;
}

static void destroy(struct cudashm_import *import)
{
	CUstreamCaptureMode saved;

	if (is_mapped_by_us(import) &&
	    cudashm_context_is_alive(&import->context) &&
	    !cudashm_context_enter(&import->context, &saved)) {
		CUDASHM_CUDA(cuIpcCloseMemHandle, import->mapped);
		cudashm_context_leave(saved);
	}
	still_open -= is_mapped_by_us(import);
	cudashm_owner_put(import->owner);
	free(import);
}

static void evict_locked(bool all)
{
	struct cudashm_import *import;
	struct dlist_entry *next;
	DEFINE_LIST(evicted);

	pthread_mutex_lock(&table_lock);
	dlist_foreach_container_safe(&imports, struct cudashm_import, import,
				     entry, next) {
		if (import->users ||
		    (!all && count < MAX_IMPORTS &&
		     cudashm_owner_still_exports(import->owner,
						 import->export_id)))
			continue;
		ofi_rbmap_find_delete(&table, import);
		dlist_remove(&import->entry);
		dlist_insert_tail(&import->entry, &evicted);
		count--;
	}
	if (!count && table.compare) {
		ofi_rbmap_cleanup(&table);
		table.compare = NULL;
	}
	pthread_mutex_unlock(&table_lock);

	dlist_foreach_container_safe(&evicted, struct cudashm_import, import,
				     entry, next)
		destroy(import);
}

void cudashm_imports_evict(bool all)
{
	pthread_mutex_lock(&mapping_lock);
	evict_locked(all);
	pthread_mutex_unlock(&mapping_lock);
}

static struct cudashm_import *find(struct cudashm_import *key)
{
	struct cudashm_import *import = NULL;
	struct ofi_rbnode *node;

	pthread_mutex_lock(&table_lock);
	node = count ? ofi_rbmap_find(&table, key) : NULL;
	if (node) {
		import = node->data;
		import->users++;
		dlist_remove(&import->entry);
		dlist_insert_tail(&import->entry, &imports);
	}
	pthread_mutex_unlock(&table_lock);
	return import;
}

static int insert(struct cudashm_import *import)
{
	int error;

	pthread_mutex_lock(&table_lock);
	if (!table.compare)
		ofi_rbmap_init(&table, compare_imports);
	error = ofi_rbmap_insert(&table, import, import, NULL);
	if (!error) {
		dlist_insert_tail(&import->entry, &imports);
		count++;
	}
	pthread_mutex_unlock(&table_lock);
	return error;
}

/* Leaves import->mapped 0 on failure. */
static void map(struct cudashm_import *import)
{
	const struct cudashm_export_record *shared = cudashm_directory_slot(
		import->owner->directory, import->export_id);
	const struct cudashm_gpu_uuid gpu = shared->gpu;
	CUstreamCaptureMode saved;
	CUipcMemHandle handle;

	import->base = shared->base;
	import->size = shared->size;
	memcpy(&handle, shared->handle, sizeof(handle));
	atomic_thread_fence(memory_order_acquire);
	if (!cudashm_owner_still_exports(import->owner, import->export_id))
		return;

	import->on_own_gpu = cudashm_context_is_on(&import->context, &gpu);
	/* A process cannot open its own handle, and has no need to. */
	if (import->owner->is_self) {
		import->mapped = import->base;
		return;
	}
	if (!cudashm_context_reaches(&import->context, &gpu)) {
		CUDASHM_WARN_ONCE("a peer's GPU is hidden from this process or "
				  "gives no peer access\n");
		return;
	}
	if (cudashm_context_enter(&import->context, &saved))
		return;
	if (CUDASHM_CUDA(cuIpcOpenMemHandle, &import->mapped, handle,
			 CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS))
		import->mapped = 0;
	cudashm_context_leave(saved);
	opened += is_mapped_by_us(import);
	still_open += is_mapped_by_us(import);
}

/* A failure is cached too: each try would cost as much as a success. */
static struct cudashm_import *add(const struct cudashm_import *key)
{
	struct cudashm_import *import = mem_dup(key, sizeof(*key));

	if (!import)
		return NULL;
	/* The driver refuses a handle that overlaps a stale import. */
	evict_locked(false);
	cudashm_owner_get(import->owner);
	map(import);
	if (!insert(import))
		return import;
	destroy(import);
	return NULL;
}

struct cudashm_import *cudashm_import_get(struct cudashm_owner *owner,
					  uint64_t export_id,
					  const struct cudashm_context *context)
{
	struct cudashm_import key = {
		.owner = owner,
		.export_id = export_id,
		.context = *context,
		.users = 1,
	};
	struct cudashm_import *import = find(&key);

	if (!import && !cudashm_sweeper_start()) {
		pthread_mutex_lock(&mapping_lock);
		import = find(&key);
		if (!import)
			import = add(&key);
		pthread_mutex_unlock(&mapping_lock);
	}
	if (!import || import->mapped)
		return import;
	cudashm_import_put(import);
	return NULL;
}

void cudashm_imports_stats(struct fi_cudashm_stats *stats)
{
	stats->imports = opened;
	stats->imports_open = still_open;
}
