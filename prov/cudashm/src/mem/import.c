/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The cache of imports, shared by all endpoints of the process. */
#include "mem/import.h"

#include "base/params.h"
#include "mem/annex.h"
#include "mem/lender.h"
#include "mem/sweeper.h"

#include <ofi_tree.h>

/* A new import looks at this many recent ones for memory to give back first. */
#define RECENT 64

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int compare_imports(struct ofi_rbmap *map, void *key, void *data)
{
	const struct cudashm_import *a = key, *b = data;

	if (a->export_id != b->export_id)
		return COMPARE(a->export_id, b->export_id);
	if (a->owner != b->owner)
		return COMPARE(a->owner->process, b->owner->process);
	return COMPARE(a->module->context.id, b->module->context.id);
}

/* Held while mapping, so that a hit never waits for the driver. */
static pthread_mutex_t mapping_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static struct ofi_rbmap table;
/* Least recently used first. */
static DEFINE_LIST(imports);
static size_t count;
static _Atomic uint64_t opened, still_open;

static bool holds_mapping(const struct cudashm_import *import)
{
	return import->mapped && !import->owner->is_self;
}

/* Unmaps it from within `from`. */
static void destroy(struct cudashm_import *import,
		    const struct cudashm_context *from)
{
	CUstreamCaptureMode saved;

	if (holds_mapping(import)) {
		if (cudashm_context_is_alive(&import->module->context) &&
		    !cudashm_context_enter(from, &saved)) {
			cudashm_handle_unmap(&import->mapping);
			cudashm_context_leave(saved);
		}
		still_open--;
	}
	cudashm_owner_put(import->owner);
	free(import);
}

static bool is_stale(struct cudashm_import *import)
{
	return !cudashm_owner_still_exports(import->owner, import->export_id);
}

/* Moves the imports that are to go to `evicted`. */
static void select_victims(bool all, struct dlist_entry *evicted)
{
	struct cudashm_import *import;
	struct dlist_entry *next;

	pthread_mutex_lock(&table_lock);
	dlist_foreach_container_safe(&imports, struct cudashm_import, import,
				     entry, next) {
		if (import->users ||
		    !(all || count > cudashm_params.import_limit ||
		      is_stale(import)))
			continue;
		ofi_rbmap_find_delete(&table, import);
		dlist_remove(&import->entry);
		dlist_insert_tail(&import->entry, evicted);
		count--;
	}
	if (!count && table.compare) {
		ofi_rbmap_cleanup(&table);
		table.compare = NULL;
	}
	pthread_mutex_unlock(&table_lock);
}

/* Unmapping other kinds of memory waits for no kernel. */
static bool closing_blocks(const struct cudashm_import *import)
{
	return holds_mapping(import) &&
	       import->mapping.sharing == CUDASHM_SHARING_IPC &&
	       cudashm_context_is_alive(&import->module->context);
}

static void destroy_in(struct dlist_entry *list, struct cudashm_module *module,
		       const struct cudashm_context *closer)
{
	struct cudashm_import *import;
	struct dlist_entry *next;

	dlist_foreach_container_safe(list, struct cudashm_import, import, entry,
				     next) {
		if (import->module == module) {
			dlist_remove(&import->entry);
			destroy(import, closer);
		}
	}
}

/* Returns false if it must wait for a later round. */
static bool close_beside_kernels(struct dlist_entry *list,
				 struct cudashm_module *module)
{
	const struct cudashm_context *annex =
		cudashm_annex_beside(&module->context);

	if (annex) {
		destroy_in(list, module, annex);
		return true;
	}
	/* The next best thing: only a kernel queued from now on can be hit. */
	if (!cudashm_module_await_kernels(module))
		return false;
	destroy_in(list, module, &module->context);
	cudashm_module_renew_spare(module);
	return true;
}

void cudashm_imports_evict(bool all)
{
	/* Only the sweeper, or whoever has stopped it, comes here. */
	static DEFINE_LIST(evicted);
	struct cudashm_import *import;
	struct dlist_entry *next;

	select_victims(all, &evicted);
	dlist_foreach_container_safe(&evicted, struct cudashm_import, import,
				     entry, next) {
		if (all || !closing_blocks(import)) {
			dlist_remove(&import->entry);
			destroy(import, &import->module->context);
		}
	}
	while ((import = cudashm_first(&evicted, struct cudashm_import,
				       entry)) &&
	       /* NOLINTNEXTLINE(*.Malloc): what is freed was unlinked first */
	       close_beside_kernels(&evicted, import->module))
		;
	cudashm_annex_expire(all);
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

/* A program that frees and allocates quickly would outrun the sweeper's rounds.
 */
static bool needs_sweeping(void)
{
	struct cudashm_import *import;
	size_t looked = 0;
	bool needed;

	pthread_mutex_lock(&table_lock);
	needed = count >
		 cudashm_params.import_limit + cudashm_params.import_limit / 8;
	dlist_foreach_container_reverse(&imports, struct cudashm_import, import,
					entry) {
		if (needed || looked++ == RECENT)
			break;
		needed = !import->users && is_stale(import);
	}
	pthread_mutex_unlock(&table_lock);
	return needed;
}

static int open_handle(struct cudashm_import *import,
		       const struct cudashm_export_record *record)
{
	const struct cudashm_context *context = &import->module->context;
	CUstreamCaptureMode saved;
	int error, fd = -1;

	if (record->sharing != CUDASHM_SHARING_IPC) {
		fd = cudashm_lender_borrow(import->owner, import->export_id);
		if (fd < 0)
			return fd;
	}
	error = cudashm_context_enter(context, &saved);
	if (!error) {
		error = cudashm_handle_map(record, fd, context->device,
					   &import->mapping);
		cudashm_context_leave(saved);
	}
	if (fd >= 0)
		close(fd);
	return error;
}

static int map(struct cudashm_import *import)
{
	const struct cudashm_context *context = &import->module->context;
	struct cudashm_export_record record;
	int error;

	memcpy(&record,
	       cudashm_directory_slot(import->owner->directory,
				      import->export_id),
	       sizeof(record));
	atomic_thread_fence(memory_order_acquire);
	if (!import->export_id || is_stale(import))
		return -FI_ENOENT;
	import->base = record.base;
	import->size = record.size;
	import->on_own_gpu = cudashm_context_is_on(context, &record.gpu);

	/* A process cannot open its own handles; one context has no need to. */
	if (import->owner->is_self) {
		import->mapped = record.context == context->id ? record.base :
								 0;
		return 0;
	}
	if (!cudashm_context_reaches(context, &record.gpu)) {
		CUDASHM_WARN_ONCE(
			"a peer's GPU is hidden from this process or gives no peer access\n");
		return -FI_EACCES;
	}
	error = open_handle(import, &record);
	if (error == -FI_EBUSY) {
		cudashm_sweeper_hurry();
		error = open_handle(import, &record);
	}
	if (error)
		return error;
	import->mapped = import->mapping.address;
	opened++;
	still_open++;
	return 0;
}

/* A lasting failure is cached too: each try would cost as much as a success. */
static struct cudashm_import *add(const struct cudashm_import *key)
{
	struct cudashm_import *import = mem_dup(key, sizeof(*key));
	int error;

	if (!import)
		return NULL;
	if (needs_sweeping())
		cudashm_sweeper_hurry();
	cudashm_owner_get(import->owner);
	error = map(import);
	if ((!error || error == -FI_EIO || error == -FI_EACCES) &&
	    !insert(import))
		return import;
	destroy(import, &import->module->context);
	return NULL;
}

struct cudashm_import *cudashm_import_get(struct cudashm_owner *owner,
					  uint64_t export_id,
					  struct cudashm_module *module)
{
	struct cudashm_import key = {
		.owner = owner,
		.export_id = export_id,
		.module = module,
		.users = 1,
	};
	struct cudashm_import *import = find(&key);

	if (!import && !cudashm_sweeper_start()) {
		pthread_mutex_lock(&mapping_lock);
		import = find(&key) ?: add(&key);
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
