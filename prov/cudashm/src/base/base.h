/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What every layer uses: libfabric's utility headers, logging and the clock. */
#ifndef CUDASHM_BASE_BASE_H
#define CUDASHM_BASE_BASE_H

#include <ofi_util.h>
#include <rdma/fi_ext_cudashm.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

extern struct fi_provider cudashm_provider;

#define CUDASHM_WARN(...) FI_WARN(&cudashm_provider, FI_LOG_CORE, __VA_ARGS__)
#define CUDASHM_WARN_ONCE(...) \
	FI_WARN_ONCE(&cudashm_provider, FI_LOG_CORE, __VA_ARGS__)
#define CUDASHM_INFO(...) FI_INFO(&cudashm_provider, FI_LOG_CORE, __VA_ARGS__)

/* Only debug builds have this, at FI_LOG_LEVEL=debug. */
#define CUDASHM_TRACE(...) \
	FI_DBG(&cudashm_provider, FI_LOG_EP_DATA, __VA_ARGS__)

#define CUDASHM_HOT static inline __attribute__((always_inline))
#define CUDASHM_COLD __attribute__((cold, noinline))

#define cudashm_load(object) atomic_load_explicit(object, memory_order_relaxed)
#define cudashm_store(object, value) \
	atomic_store_explicit(object, value, memory_order_relaxed)
#define cudashm_load_acquire(object) \
	atomic_load_explicit(object, memory_order_acquire)
#define cudashm_store_release(object, value) \
	atomic_store_explicit(object, value, memory_order_release)

#define cudashm_first(list, type, member) \
	(dlist_empty(list) ? NULL : container_of((list)->next, type, member))

#ifdef __clang_analyzer__
/* The analyzer would take grown pools and new tables for empty. */
void *cudashm_opaque_buf_alloc(struct ofi_bufpool *pool);
void cudashm_opaque_insert(struct dlist_entry *item, struct dlist_entry *head);
#define ofi_buf_alloc cudashm_opaque_buf_alloc
#define dlist_insert_before cudashm_opaque_insert
#endif

/* 2^64 over the golden ratio: multiplying by it stirs the high bits. */
#define CUDASHM_HASH_FACTOR UINT64_C(0x9e3779b97f4a7c15)

/* `value` must not be zero. libfabric's ofi_msb loops over the bits. */
static inline int cudashm_ilog2(uint64_t value)
{
	return 63 - __builtin_clzll(value);
}

#define CUDASHM_US 1000ULL
#define CUDASHM_MS (1000 * CUDASHM_US)

/* Tests set the clock by redirecting the plugin's calls of clock_gettime. */
static inline uint64_t cudashm_now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 * CUDASHM_MS + now.tv_nsec;
}

static inline struct timespec cudashm_timespec(uint64_t ns)
{
	return (struct timespec){(time_t)(ns / (1000 * CUDASHM_MS)),
				 (long)(ns % (1000 * CUDASHM_MS))};
}

static inline const char *cudashm_path_name(enum fi_cudashm_path path)
{
	static const char *const names[FI_CUDASHM_PATH_COUNT] = {
		[FI_CUDASHM_PATH_EAGER] = "eager",
		[FI_CUDASHM_PATH_STREAM] = "stream",
		[FI_CUDASHM_PATH_CMA] = "cma",
		[FI_CUDASHM_PATH_GPU_KERNEL] = "gpu_kernel",
		[FI_CUDASHM_PATH_GPU_DRIVER] = "gpu_driver",
		[FI_CUDASHM_PATH_STAGED] = "staged",
		[FI_CUDASHM_PATH_GPU_RELAY] = "gpu_relay",
		[FI_CUDASHM_PATH_NET_FRAMES] = "net_frames",
		[FI_CUDASHM_PATH_NET_READ] = "net_read",
		[FI_CUDASHM_PATH_NET_WRITE] = "net_write",
		[FI_CUDASHM_PATH_COLL_HOST] = "coll_host",
		[FI_CUDASHM_PATH_COLL_GPU] = "coll_gpu",
		[FI_CUDASHM_PATH_COLL_P2P] = "coll_p2p",
		[FI_CUDASHM_PATH_PACK] = "pack",
		[FI_CUDASHM_PATH_GPU_ORDERED] = "gpu_ordered",
	};

	return names[path];
}

static inline void cudashm_count(struct fi_cudashm_stats *stats,
				 enum fi_cudashm_path path, bool first_piece,
				 size_t bytes)
{
	stats->path[path].operations += first_piece;
	stats->path[path].bytes += bytes;
}

#endif
