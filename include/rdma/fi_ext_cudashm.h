/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Extensions of the cudashm provider. To see which way the data went:
 *
 *	struct fi_cudashm_ep_ops *ops;
 *	struct fi_cudashm_stats stats;
 *
 *	fi_open_ops(&ep->fid, FI_CUDASHM_EP_OPS, 0, (void **)&ops, NULL);
 *	ops->get_stats(ep, &stats, sizeof(stats));
 */
#ifndef FI_EXT_CUDASHM_H
#define FI_EXT_CUDASHM_H

#include <rdma/fabric.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FI_CUDASHM_EP_OPS "cudashm ep ops"

/*
 * Bytes are counted by the endpoint that moves them, which may be either end
 * of a transfer: add up both ends to see the whole.
 */
enum fi_cudashm_path {
	/* Through the shared ring, together with the request. */
	FI_CUDASHM_PATH_EAGER,
	/* Through the shared ring, after the request. */
	FI_CUDASHM_PATH_STREAM,
	/* Straight between two host buffers, by cross-memory attach. */
	FI_CUDASHM_PATH_CMA,
	/* Straight between two GPU buffers, by the copy kernel. */
	FI_CUDASHM_PATH_GPU_KERNEL,
	/* Straight between two GPU buffers, by the driver's copy. */
	FI_CUDASHM_PATH_GPU_DRIVER,
	/* Between a GPU buffer and the ring; also counted as eager or stream.
	 */
	FI_CUDASHM_PATH_STAGED,
	/* Between a GPU buffer and an area that the peer maps and copies too.
	 */
	FI_CUDASHM_PATH_GPU_RELAY,
	/* Frames to other nodes; their payload is also eager or stream. */
	FI_CUDASHM_PATH_NET_FRAMES,
	/* Straight between two nodes' buffers, by a read or by a write. */
	FI_CUDASHM_PATH_NET_READ,
	FI_CUDASHM_PATH_NET_WRITE,
	FI_CUDASHM_PATH_COUNT,
};

/* Leaves room for more paths without moving the other counters. */
#define FI_CUDASHM_PATH_MAX 16

struct fi_cudashm_path_stats {
	uint64_t operations;
	uint64_t bytes;
};

struct fi_cudashm_stats {
	struct fi_cudashm_path_stats path[FI_CUDASHM_PATH_MAX];
	/* Times that the usual path was refused, and a slower one taken. */
	uint64_t fallbacks;
	uint64_t kernel_launches;

	/* The rest count for the whole process. */
	uint64_t exports;
	uint64_t imports;
	uint64_t imports_open;
};

struct fi_cudashm_ep_ops {
	size_t size;
	/* Fills the first `size` bytes of `stats`. Returns 0. */
	int (*get_stats)(struct fid_ep *ep, struct fi_cudashm_stats *stats,
			 size_t size);
};

#ifdef __cplusplus
}
#endif

#endif
