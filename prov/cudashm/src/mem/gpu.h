/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * All that the layers above know of CUDA. Copies are queued, launched together
 * by cudashm_gpus_progress, and made in no particular order. Their waits finish
 * in order, except that later ones overtake those for copies of 1 MiB or more.
 */
#ifndef CUDASHM_MEM_GPU_H
#define CUDASHM_MEM_GPU_H

#include "base/lock.h"
#include "mem/buffer.h"
#include "mem/host.h"
#include "mem/process.h"
#include "mem/registration.h"

/*
 * Makes the driver calls that wait for running kernels now, if this thread has
 * a CUDA context. If GPU buffers are `expected`, it also takes the device
 * memory that copies need. An endpoint must be open.
 */
void cudashm_gpu_prepare(bool expected);
void cudashm_gpu_process_stats(struct fi_cudashm_stats *stats);

/* What an endpoint has learned of an allocation, or of one VMM chunk. */
struct cudashm_memtype {
	unsigned long long buffer_id;
	uint64_t base;
	size_t size;
	uint64_t export_id;
	struct cudashm_engine *engine;
	uint8_t memory;
	uint8_t sharing;
	bool is_chunk;
	/* Whether it survives a reset, which its engine does not. */
	bool outlives_context;
};

#define CUDASHM_MEMTYPE_CACHE_SIZE 256

/* An endpoint has an engine for each CUDA context whose memory it has seen. */
struct cudashm_gpus {
	struct dlist_entry engines;
	/* Guards the engines against cudashm_gpus_drain on another thread. */
	struct cudashm_lock lock;
	unsigned int lock_depth;
	/* Waits that have not finished. */
	size_t waiting;
	/*
	 * A drain counts too, so `lock` guards the launches, the fallbacks and
	 * the paths by kernel and by driver.
	 */
	struct fi_cudashm_stats *stats;
	/* Of struct cudashm_layout. */
	struct dlist_entry layouts;
	/* Each drain calls this, unless it is NULL; see ops/stream/. */
	void (*recall)(struct cudashm_gpus *gpus);

	/* Indexed by buffer ID. It spares most operations a full query. */
	struct cudashm_memtype memtype_cache[CUDASHM_MEMTYPE_CACHE_SIZE];
};

static inline void cudashm_gpus_init(struct cudashm_gpus *gpus,
				     struct fi_cudashm_stats *stats)
{
	dlist_init(&gpus->engines);
	dlist_init(&gpus->layouts);
	cudashm_lock_init(&gpus->lock, true);
	gpus->stats = stats;
}

/* For the thread that holds the endpoint. These calls nest. */
CUDASHM_HOT void cudashm_gpus_lock(struct cudashm_gpus *gpus)
{
	if (!gpus->lock_depth++)
		cudashm_lock(&gpus->lock);
}

CUDASHM_HOT void cudashm_gpus_unlock(struct cudashm_gpus *gpus)
{
	assert(gpus->lock_depth);
	if (!--gpus->lock_depth)
		cudashm_unlock(&gpus->lock);
}

static inline void cudashm_count_fallback(struct cudashm_gpus *gpus)
{
	cudashm_gpus_lock(gpus);
	gpus->stats->fallbacks++;
	cudashm_gpus_unlock(gpus);
}

/*
 * For a thread that does not hold the endpoint. Makes every queued copy, waits
 * for its end, and sets `*drained` before another can be queued. It finishes no
 * wait.
 */
void cudashm_gpus_drain(struct cudashm_gpus *gpus, _Atomic uint32_t *drained);

struct cudashm_gpu_wait {
	struct dlist_entry entry;
	uint64_t first_job, end_job;
	int error;
	/* Runs in cudashm_gpus_progress, once the bytes have arrived. */
	void (*finished)(struct cudashm_gpu_wait *wait, int error);
};

/* Finds out what memory the spans are, and exports them if it can. */
int cudashm_gpus_classify(struct cudashm_gpus *gpus,
			  struct cudashm_buffer *buffer);

/* Exports the allocation at the start of a region, with its further chunks. */
void cudashm_gpus_export_region(struct cudashm_gpus *gpus, uint64_t address,
				size_t length);
/* Ends the exports of memory that has been freed. An endpoint must be open. */
void cudashm_gpu_retire_freed(void);

/* Finds the engine of this thread's CUDA context, if the thread has one. */
bool cudashm_gpus_current_engine(struct cudashm_gpus *gpus,
				 struct cudashm_engine **engine);

void cudashm_gpus_progress(struct cudashm_gpus *gpus);
/* Launches what is queued, unless a running batch gives time to gather more. */
void cudashm_gpus_kick(struct cudashm_gpus *gpus);
/* Finishes the waits that are left. Waits for no kernel of the application. */
void cudashm_gpus_close(struct cudashm_gpus *gpus);

enum cudashm_gpu_relation {
	/* Either side can copy at any time, as under MPS or in one process. */
	CUDASHM_GPU_CONCURRENT,
	/* The two processes take turns on one GPU. */
	CUDASHM_GPU_TIME_SLICED,
	CUDASHM_GPU_SEPARATE,
};

/* How the GPU of a peer's exported buffer relates to the one of `local`. */
enum cudashm_gpu_relation
cudashm_gpu_relation_to(const struct cudashm_buffer *local,
			struct cudashm_process *exporter,
			const struct cudashm_buffer *remote);

/* Notes that a peer has been offered a GPU buffer, and may soon answer. */
void cudashm_gpus_note_offer(struct cudashm_gpus *gpus);

/* `wait` always finishes, with an error if the peer's memory is unreachable. */
void cudashm_gpu_copy_direct(const struct cudashm_copy *copy,
			     struct cudashm_process *exporter,
			     struct cudashm_gpu_wait *wait);

/* The same bytes in two of our own buffers, which must not overlap. */
struct cudashm_local_copy {
	const struct cudashm_buffer *to, *from;
	size_t to_offset, from_offset, length;
};

/*
 * The buffers may be of any kind, but one at least must have an engine. `wait`
 * always finishes.
 */
void cudashm_gpu_copy_local(const struct cudashm_local_copy *copy,
			    struct cudashm_gpu_wait *wait);

/* Fills a buffer from host memory before it returns. Finishes no wait. */
int cudashm_gpu_fill_now(const struct cudashm_buffer *buffer,
			 const void *bytes);

struct cudashm_pattern;

/* Where all of a pattern is: in one engine's memory, or the CPU's for NULL. */
struct cudashm_gpu_place {
	struct cudashm_engine *engine;
	bool system_scope;
};

/*
 * Finds the memory that holds the pattern. If no single engine, nor the CPU,
 * reaches all of it, this logs why and fails. The driver must be loaded.
 */
int cudashm_gpus_place(struct cudashm_gpus *gpus,
		       const struct cudashm_pattern *pattern,
		       struct cudashm_gpu_place *place);

struct cudashm_gpu_pack {
	/* It must last until the wait finishes. */
	const struct cudashm_pattern *pattern;
	/*
	 * These are device addresses. `table` is 0 if the table is short enough
	 * to travel in the kernel's parameters.
	 */
	uint64_t table, packed;
	bool unpacks, system_scope;
};

/* Queues the pack, which may share a launch. `wait` always finishes. */
void cudashm_gpu_pack(struct cudashm_engine *engine,
		      const struct cudashm_gpu_pack *pack,
		      struct cudashm_gpu_wait *wait);

/*
 * Gets room for up to `length` bytes in device memory that the peer can map.
 * Returns -FI_EAGAIN while other transfers have it, or another error if there
 * is none.
 */
int cudashm_relay_get(const struct cudashm_buffer *buffer, size_t length,
		      struct cudashm_span *room);
void cudashm_relay_put(const struct cudashm_buffer *buffer,
		       const struct cudashm_span *room);
/*
 * Copies between copy->local and the start of `room`, which takes the place of
 * copy->remote.
 */
void cudashm_relay_copy(const struct cudashm_copy *copy,
			const struct cudashm_span *room,
			struct cudashm_gpu_wait *wait);

#define CUDASHM_BOUNCE_SIZE (32U << 10)

/* Pinned memory through which bytes pass between the CPU and a GPU buffer. */
struct cudashm_bounce {
	struct cudashm_gpu_wait wait;
	/* The range of the buffer. */
	size_t offset;
	size_t length;

	/* These are the caller's to use. */
	struct dlist_entry entry;
	void *user;
	bool filled;

	_Alignas(CUDASHM_LINE) char bytes[];
};

/* `length` is at most CUDASHM_BOUNCE_SIZE. Returns NULL for want of memory. */
struct cudashm_bounce *cudashm_bounce_get(const struct cudashm_buffer *buffer,
					  size_t offset, size_t length);
/* Queues the copy, and then bounce->wait. */
void cudashm_bounce_copy(struct cudashm_bounce *bounce,
			 const struct cudashm_buffer *buffer, bool into_buffer);

/* This is cudashm_gpu_copy_direct, with the bounce buffer for `local`. */
void cudashm_bounce_copy_direct(struct cudashm_bounce *bounce,
				const struct cudashm_copy *copy,
				struct cudashm_process *exporter,
				struct cudashm_gpu_wait *wait);

static inline void cudashm_bounce_put(struct cudashm_bounce *bounce)
{
	ofi_buf_free(bounce);
}

/*
 * Copies a buffer's first bytes, at most CUDASHM_BOUNCE_SIZE, before it
 * returns. Finishes no wait.
 */
int cudashm_gpu_copy_now(const struct cudashm_buffer *buffer, void *bytes,
			 size_t length, bool into_buffer);

#endif
