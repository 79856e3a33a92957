/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The cache of imports, shared by all endpoints of the process. */
#include "mem/cuda/ipc/import.h"

#include "base/params.h"
#include "mem/cuda/driver/service_thread.h"
#include "mem/cuda/ipc/directories.h"
#include "mem/cuda/ipc/export_record.h"
#include "mem/cuda/ipc/fd_client.h"
#include "mem/cuda/ipc/peer_access.h"

#include <ofi_tree.h>

/* A new import looks at this many recent ones for memory to give back first. */
#define RECENT 64

/* A mapping that fails costs as much as one that succeeds. */
#define RETRY_DELAY (500 * CUDASHM_MS)

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int compare_imports(struct ofi_rbmap *map, void *key, void *data)
{
	const struct cudashm_import *a = key, *b = data;

	if (a->export_id != b->export_id)
		return COMPARE(a->export_id, b->export_id);
	if (a->exporter != b->exporter)
		return COMPARE(a->exporter->process, b->exporter->process);
	return COMPARE(a->module->context.id, b->module->context.id);
}

/* Held while mapping, so that a hit never waits for the driver. */
static pthread_mutex_t mapping_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static struct ofi_rbmap table;
/* Least recently used first. */
static DEFINE_LIST(imports);
static size_t count;
/*
 * These have left the table, but are still mapped. Only the service thread, or
 * whoever stopped it, uses the list.
 */
static DEFINE_LIST(evicted);
static _Atomic uint64_t opened, still_open;

static bool has_mapping(const struct cudashm_import *import)
{
	return import->mapped && !import->exporter->is_self;
}

/* Tells the exporter that we may map its exports. Needs the mapping lock. */
static int join_importers(struct cudashm_process *exporter)
{
	struct cudashm_importer_record *importers =
		exporter->directory->importers;

	for (size_t i = 0; !exporter->importer; i++) {
		uint64_t vacant = 0;

		if (i == CUDASHM_MAX_IMPORTERS)
			return -FI_EACCES;
		if (atomic_compare_exchange_strong(
			    &importers[i].process, &vacant,
			    cudashm_own_directory()->process))
			exporter->importer = &importers[i];
	}
	exporter->import_count++;
	return 0;
}

static void leave_importers(struct cudashm_process *exporter)
{
	assert(exporter->importer && exporter->import_count);
	if (--exporter->import_count)
		return;
	exporter->importer->process = 0;
	exporter->importer = NULL;
}

/* VMM and pool mappings outlive their context, and end without one. */
static void unmap(const struct cudashm_import *import)
{
	CUstreamCaptureMode saved;

	if (!cudashm_context_enter(&import->module->context, &saved)) {
		cudashm_service_begin_blocking();
		cudashm_handle_unmap(&import->mapping);
		cudashm_service_end_blocking();
		cudashm_context_leave(saved);
	} else if (import->mapping.sharing != CUDASHM_SHARING_IPC) {
		saved = cudashm_capture_relax();
		cudashm_handle_unmap(&import->mapping);
		cudashm_capture_restore(saved);
	}
	still_open--;
}

static void destroy_evicted(struct cudashm_import *import)
{
	assert(!import->users);
	dlist_remove(&import->entry);
	if (has_mapping(import)) {
		unmap(import);
		pthread_mutex_lock(&mapping_lock);
		leave_importers(import->exporter);
		pthread_mutex_unlock(&mapping_lock);
	}
	cudashm_process_put(import->exporter);
	free(import);
}

static bool is_stale(struct cudashm_import *import)
{
	/*
	 * The count is read first. If the export is still live afterwards, only
	 * a later retirement can end it.
	 */
	const uint64_t retirements = import->exporter->directory->retirements;

	if (cudashm_load_acquire(&import->record->id) != import->export_id ||
	    cudashm_thread_has_ended(&import->exporter->directory->liveness))
		return true;
	import->retirements_seen = retirements;
	return false;
}

/* Only closing a legacy IPC handle waits for kernels. */
static bool closing_blocks(const struct cudashm_import *import)
{
	return has_mapping(import) &&
	       import->mapping.sharing == CUDASHM_SHARING_IPC &&
	       cudashm_context_is_alive(&import->module->context);
}

static bool is_unwanted(struct cudashm_import *import, uint64_t now)
{
	return is_stale(import) || count > cudashm_params.import_limit ||
	       (!import->mapped && now > import->retry_at);
}

static void select_victims(bool all)
{
	const uint64_t now = cudashm_now_ns();
	struct cudashm_import *import;
	struct dlist_entry *next;

	pthread_mutex_lock(&table_lock);
	dlist_foreach_container_safe(&imports, struct cudashm_import, import,
				     entry, next) {
		const bool goes = all || (is_unwanted(import, now) &&
					  !(cudashm_gpu_may_wait_for_us() &&
					    closing_blocks(import)));

		if (!goes || import->users)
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
}

static void close_evicted_in(struct cudashm_module *module)
{
	struct cudashm_import *import;
	struct dlist_entry *next;

	cudashm_module_await_kernels(module);
	dlist_foreach_container_safe(&evicted, struct cudashm_import, import,
				     entry, next) {
		if (import->module == module)
			destroy_evicted(import);
	}
	cudashm_module_renew_spare(module);
}

/* Lets each exporter refund the exports that we no longer map. */
static void report_to_exporters(void)
{
	struct cudashm_import *import;

	pthread_mutex_lock(&mapping_lock);
	pthread_mutex_lock(&table_lock);
	dlist_foreach_container(&imports, struct cudashm_import, import, entry)
		import->exporter->retirements_seen = UINT64_MAX;
	dlist_foreach_container(&imports, struct cudashm_import, import,
				entry) {
		if (has_mapping(import))
			import->exporter->retirements_seen =
				MIN(import->exporter->retirements_seen,
				    import->retirements_seen);
	}
	dlist_foreach_container(&imports, struct cudashm_import, import,
				entry) {
		if (has_mapping(import))
			cudashm_store_release(
				&import->exporter->importer->retirements_seen,
				import->exporter->retirements_seen);
	}
	pthread_mutex_unlock(&table_lock);
	pthread_mutex_unlock(&mapping_lock);
}

void cudashm_imports_evict(bool all)
{
	struct cudashm_import *import;
	struct dlist_entry *next;

	select_victims(all);
	dlist_foreach_container_safe(&evicted, struct cudashm_import, import,
				     entry, next) {
		if (all || !closing_blocks(import))
			destroy_evicted(import);
	}
	while ((import = cudashm_first(&evicted, struct cudashm_import, entry)))
		/* NOLINTNEXTLINE(*.Malloc): what is freed was unlinked first */
		close_evicted_in(import->module);
	report_to_exporters();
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

/* A program that frees and allocates quickly would outrun periodic rounds. */
static bool needs_eviction(void)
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
		fd = cudashm_fd_request(import->exporter, import->export_id);
		if (fd < 0)
			return fd;
	}
	error = cudashm_context_enter(context, &saved);
	if (!error) {
		error = cudashm_handle_map(record, fd, context->device,
					   &import->mapping);
		cudashm_context_leave(saved);
		if (!error || (error == -FI_EIO && !is_stale(import)))
			cudashm_peer_access_note(context, record, !error);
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

	import->record = cudashm_process_record(import->exporter,
						import->export_id);
	if (!import->record)
		return -FI_ENOENT;
	memcpy(&record, import->record, sizeof(record));
	atomic_thread_fence(memory_order_acquire);
	if (!import->export_id || is_stale(import))
		return -FI_ENOENT;
	if (record.checksum != cudashm_record_checksum(&record)) {
		CUDASHM_WARN_ONCE(
			"a process has overwritten the shared record of a GPU allocation; its transfers take a slower path\n");
		return -FI_EIO;
	}
	import->base = record.base;
	import->size = record.size;
	import->on_own_gpu = cudashm_context_is_on(context, &record.gpu);

	import->system_scope = !import->on_own_gpu ||
			       cudashm_needs_system_scope(record.sharing);
	/*
	 * A process cannot open its own handles. Nor may we enable peer access
	 * for it: the application's own call would then fail. The driver copies
	 * without that, except for pool and VMM memory.
	 */
	if (import->exporter->is_self) {
		import->is_foreign = !import->on_own_gpu &&
				     record.sharing == CUDASHM_SHARING_IPC;
		if (record.context == context->id || import->is_foreign)
			import->mapped = record.base;
		return 0;
	}
	if (!cudashm_peer_access_is_worth_trying(context, &record))
		return -FI_EACCES;
	error = open_handle(import, &record);
	if (error)
		return error;
	import->mapped = import->mapping.address;
	opened++;
	still_open++;
	return 0;
}

/* If the driver fails, an unmapped entry keeps us from retrying too soon. */
static int add(const struct cudashm_import *key, struct cudashm_import **added)
{
	struct cudashm_import *import = mem_dup(key, sizeof(*key));
	int error = import ? join_importers(import->exporter) : -FI_ENOMEM;

	if (error) {
		free(import);
		return error;
	}
	cudashm_process_get(import->exporter);
	error = map(import);
	import->retry_at = cudashm_now_ns() + RETRY_DELAY;
	if (!has_mapping(import))
		leave_importers(import->exporter);
	if ((!error || error == -FI_EIO || error == -FI_EACCES ||
	     error == -FI_ENOMEM) &&
	    !insert(import)) {
		*added = import;
		return 0;
	}
	if (has_mapping(import)) {
		unmap(import);
		leave_importers(import->exporter);
	}
	cudashm_process_put(import->exporter);
	free(import);
	return error ?: -FI_ENOMEM;
}

static int find_or_add(struct cudashm_import *key,
		       struct cudashm_import **import)
{
	int error;

	pthread_mutex_lock(&mapping_lock);
	*import = find(key);
	error = *import ? 0 : add(key, import);
	pthread_mutex_unlock(&mapping_lock);
	return error;
}

struct cudashm_import *cudashm_import_get_any(struct cudashm_process *exporter,
					      uint64_t export_id,
					      struct cudashm_module *module)
{
	struct cudashm_import key = {
		.exporter = exporter,
		.export_id = export_id,
		.module = module,
		.users = 1,
	};
	struct cudashm_import *import = find(&key);

	if (!import && !cudashm_service_start()) {
		if (needs_eviction())
			cudashm_service_wake();
		if (find_or_add(&key, &import) == -FI_EBUSY) {
			cudashm_service_wake_and_wait();
			find_or_add(&key, &import);
		}
	}
	if (!import || import->mapped)
		return import;
	cudashm_import_put(import);
	return NULL;
}

struct cudashm_import *cudashm_import_get(struct cudashm_process *exporter,
					  uint64_t export_id,
					  struct cudashm_module *module)
{
	struct cudashm_import *import =
		cudashm_import_get_any(exporter, export_id, module);

	if (!import || !import->is_foreign)
		return import;
	cudashm_import_put(import);
	return NULL;
}

void cudashm_imports_stats(struct fi_cudashm_stats *stats)
{
	stats->imports = opened;
	stats->imports_open = still_open;
}
