/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Decides which allocations are exported, and for how long.
 *
 * An export ends when another allocation turns up at its address, when it is
 * found to have been freed, or when the budget needs its bytes. Importers see
 * that in the directory, so they need no message.
 *
 * A peer takes 600 us to open and close a mapping. So once allocations are
 * being freed before they repay that, the next ones take the slower paths until
 * they have been used a few times.
 */
#include "mem/cuda/ipc/export.h"

#include "mem/cuda/driver/service_thread.h"
#include "mem/cuda/ipc/budget.h"
#include "mem/cuda/ipc/export_record.h"
#include "mem/cuda/ipc/export_table.h"
#include "mem/cuda/ipc/handle.h"
#include "mem/gpu.h"

/* A new export checks whether this many recent ones have been freed. */
#define RECENT 64

/* Without MPS, this many uses of the relay cost more than a mapping. */
#define USES_TO_REPAY 4
/*
 * Without MPS, each chunk of the relay also waits for two turns on the GPU. So
 * an operation of this length already repays a mapping by itself.
 */
#define EXPORT_AT_ONCE_WITHOUT_MPS (48U << 20)
/* One buffer that is freed early says little about the next. */
#define TEMPORARIES_IN_A_ROW 2

#define REVIEW_PERIOD (250 * CUDASHM_MS)
/* An export that has been idle for this long makes way for others. */
#define IDLE_TIME (10000 * CUDASHM_MS)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Newest first. */
static DEFINE_LIST(exports);
/* How many allocations in a row were freed before they repaid a mapping. */
static uint64_t temporaries;

/* A long operation counts as several uses. */
static uint64_t uses_in(const struct cudashm_context *context, size_t length)
{
	const uint64_t share = length * (USES_TO_REPAY - 1);

	return 1 + (context->uses_mps ? share / CUDASHM_EXPORT_AT_ONCE :
					share / EXPORT_AT_ONCE_WITHOUT_MPS);
}

bool cudashm_export_use(uint64_t id, const struct cudashm_context *context,
			size_t length)
{
	return cudashm_record_add_uses(id, uses_in(context, length));
}

/* Returns whether the export has been used since the last call. */
static bool collect_uses(struct cudashm_export *export)
{
	const uint64_t before = export->uses;

	if (export->id)
		export->uses = cudashm_record_uses(export->id);
	return export->uses != before;
}

static void withdraw(struct cudashm_export *export)
{
	struct cudashm_export *neighbour;
	uint64_t retirement;

	if (!export->id)
		return;
	collect_uses(export);
	retirement = cudashm_record_withdraw(export->id);
	export->id = 0;
	if (!export->charge)
		return;
	neighbour = cudashm_export_table_neighbour(&export->allocation);
	if (neighbour && !neighbour->charge)
		neighbour->charge = export->charge;
	else
		cudashm_budget_retire(export->charge, retirement);
	export->charge = NULL;
}

static void retire(struct cudashm_export *export)
{
	withdraw(export);
	temporaries = export->uses < USES_TO_REPAY ? temporaries + 1 : 0;
	cudashm_export_table_remove(export);
	dlist_remove(&export->entry);
	free(export);
}

static bool is_freed(const struct cudashm_export *export)
{
	return cudashm_buffer_id(export->allocation.base) !=
	       export->allocation.buffer_id;
}

static void retire_freed(size_t most_to_check)
{
	struct dlist_entry *next;
	struct cudashm_export *export;

	dlist_foreach_container_safe(&exports, struct cudashm_export, export,
				     entry, next) {
		if (!most_to_check--)
			break;
		if (is_freed(export))
			retire(export);
	}
}

void cudashm_gpu_retire_freed(void)
{
	pthread_mutex_lock(&lock);
	retire_freed(SIZE_MAX);
	pthread_mutex_unlock(&lock);
}

static void publish(struct cudashm_export *export)
{
	const uint64_t id = cudashm_record_publish(
		&export->allocation, &export->context, export->uses);

	if (!id)
		return;
	export->id = id;
	export->last_used = cudashm_now_ns();
}

static void publish_within_budget(struct cudashm_export *export)
{
	assert(!export->id && !export->charge);
	if (!cudashm_export_table_neighbour(&export->allocation)) {
		export->charge = cudashm_budget_charge(
			&export->context,
			cudashm_blocks_size(&export->allocation));
		if (!export->charge)
			return;
	}
	publish(export);
	if (!export->id && export->charge) {
		cudashm_budget_retire(export->charge, 0);
		export->charge = NULL;
	}
}

/* Returns NULL for want of memory. */
static struct cudashm_export *
find_or_add(const struct cudashm_allocation *allocation,
	    const struct cudashm_context *context)
{
	struct cudashm_export *export;

	while ((export = cudashm_export_table_find(allocation->base,
						   allocation->size))) {
		if (export->allocation.buffer_id == allocation->buffer_id &&
		    export->allocation.base == allocation->base) {
			/* Pool and VMM memory outlives a reset. */
			export->context = *context;
			return export;
		}
		retire(export);
	}
	retire_freed(RECENT);

	export = malloc(sizeof(*export));
	if (!export)
		return NULL;
	*export = (struct cudashm_export){.allocation = *allocation,
					  .context = *context};
	if (cudashm_export_table_insert(export)) {
		free(export);
		return NULL;
	}
	dlist_insert_head(&export->entry, &exports);
	return export;
}

static bool can_export(const struct cudashm_allocation *allocation)
{
	return allocation->sharing != CUDASHM_SHARING_NONE &&
	       !cudashm_service_start();
}

uint64_t cudashm_export(const struct cudashm_allocation *allocation,
			const struct cudashm_context *context, size_t length)
{
	struct cudashm_export *export;
	uint64_t id;

	if (!can_export(allocation))
		return 0;
	pthread_mutex_lock(&lock);
	export = find_or_add(allocation, context);
	if (export && !cudashm_export_use(export->id, context, length)) {
		/* If it is exported, a peer has overwritten its record. */
		withdraw(export);
		export->uses += uses_in(context, length);
		if (temporaries < TEMPORARIES_IN_A_ROW ||
		    export->uses >= USES_TO_REPAY)
			publish_within_budget(export);
	}
	id = export ? export->id : 0;
	pthread_mutex_unlock(&lock);
	return id;
}

uint64_t cudashm_export_internal(const struct cudashm_allocation *allocation,
				 const struct cudashm_context *context)
{
	struct cudashm_export *export;
	uint64_t id;

	if (!can_export(allocation))
		return 0;
	pthread_mutex_lock(&lock);
	export = find_or_add(allocation, context);
	if (export && !export->id)
		publish(export);
	id = export ? export->id : 0;
	pthread_mutex_unlock(&lock);
	return id;
}

int cudashm_export_fd(uint64_t id)
{
	const struct cudashm_export *found;
	struct cudashm_export export = {0};
	CUstreamCaptureMode saved;
	int fd;

	pthread_mutex_lock(&lock);
	found = cudashm_export_table_find(cudashm_record_base(id), 1);
	if (found)
		export = *found;
	pthread_mutex_unlock(&lock);

	if (!id || export.id != id ||
	    export.allocation.sharing == CUDASHM_SHARING_IPC ||
	    is_freed(&export) || cudashm_context_enter(&export.context, &saved))
		return -FI_ENOENT;
	fd = cudashm_handle_export_fd(&export.allocation);
	cudashm_context_leave(saved);
	return fd;
}

static void withdraw_idle(uint64_t now)
{
	const bool crowded = cudashm_budget_was_crowded();
	struct cudashm_export *export;

	dlist_foreach_container(&exports, struct cudashm_export, export,
				entry) {
		if (collect_uses(export))
			export->last_used = now;
		else if (crowded && export->charge &&
			 now - export->last_used > IDLE_TIME)
			withdraw(export);
	}
}

/* The largest go first, so that the fewest lose their direct path. */
static void withdraw_bytes(CUdevice device, size_t bytes)
{
	struct cudashm_export *export;

	for (size_t least = SIZE_MAX / 2 + 1; bytes && least; least /= 2) {
		dlist_foreach_container(&exports, struct cudashm_export, export,
					entry) {
			if (!bytes || !export->charge ||
			    export->context.device != device ||
			    cudashm_charge_bytes(export->charge) < least)
				continue;
			bytes -= MIN(bytes,
				     cudashm_charge_bytes(export->charge));
			withdraw(export);
		}
	}
}

/*
 * The application may have filled a GPU since its allocations were exported.
 * Only primary contexts are asked, as others may be destroyed under this
 * thread.
 */
static void withdraw_excess(void)
{
	uint64_t devices_asked = 0;
	struct cudashm_export *export;

	dlist_foreach_container(&exports, struct cudashm_export, export,
				entry) {
		const struct cudashm_context *context = &export->context;
		const uint64_t bit = 1ULL << context->device % 64;

		if (!export->charge || !context->is_primary ||
		    devices_asked & bit)
			continue;
		devices_asked |= bit;
		withdraw_bytes(context->device, cudashm_budget_excess(context));
	}
}

void cudashm_exports_review(void)
{
	static uint64_t reviewed;
	const uint64_t now = cudashm_now_ns();

	pthread_mutex_lock(&lock);
	retire_freed(SIZE_MAX);
	cudashm_budget_refund();
	if (now - reviewed > REVIEW_PERIOD) {
		reviewed = now;
		withdraw_idle(now);
		withdraw_excess();
	}
	pthread_mutex_unlock(&lock);
}

void cudashm_exports_retire_all(void)
{
	struct dlist_entry *next;
	struct cudashm_export *export;

	pthread_mutex_lock(&lock);
	dlist_foreach_container_safe(&exports, struct cudashm_export, export,
				     entry, next)
		retire(export);
	cudashm_export_table_clear();
	temporaries = 0;
	cudashm_budget_clear();
	pthread_mutex_unlock(&lock);
}
