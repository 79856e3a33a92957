/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The REQUEST that begins an operation, and the MORE frames of its payload. */
#ifndef CUDASHM_PROTO_REQUEST_H
#define CUDASHM_PROTO_REQUEST_H

#include "proto/op.h"

/* Below this, a system call alone takes longer than the ring. */
#define CUDASHM_MIN_TUNED_SEND (6U << 10)

/* A user's buffer. `descriptors`, or any of them, may be NULL. */
struct cudashm_iov {
	const struct iovec *iov;
	void **descriptors;
	size_t count;
};

/* A transmit call's arguments. */
struct cudashm_post {
	fi_addr_t destination;
	struct cudashm_iov local;
	void *context;
	/* Operation flags. */
	uint64_t flags;
	/* FI_SEND | FI_TAGGED, or the like. */
	uint64_t completion_flags;
	uint64_t tag;
	uint64_t data;
	const struct fi_rma_iov *regions;
	size_t region_count;
};

CUDASHM_HOT int cudashm_check_count(size_t count)
{
	if (OFI_LIKELY(count <= CUDASHM_IOV_LIMIT))
		return 0;
	CUDASHM_WARN("%zu buffers in one call, but the limit is %d\n", count,
		     CUDASHM_IOV_LIMIT);
	return -FI_EINVAL;
}

int cudashm_buffer_describe(struct cudashm_ep *ep,
			    struct cudashm_buffer *buffer,
			    const struct cudashm_iov *iov);

/* Copies a buffer of up to a stage to host memory, before it returns. */
int cudashm_buffer_capture(const struct cudashm_buffer *buffer, void *to);

/* Makes the operation. It must be submitted, or else finished. */
int cudashm_request_prepare(struct cudashm_ep *ep,
			    const struct cudashm_post *post,
			    enum cudashm_kind kind, struct cudashm_op **op);
/* With `eager`, the payload is op->spill if there is one, else op->buffer. */
int cudashm_request_submit(struct cudashm_op *op, uint64_t flags, bool eager);

/* Posts a send, read or write. */
int cudashm_request_post(struct cudashm_ep *ep, const struct cudashm_post *post,
			 enum cudashm_kind kind);

/* Returns whether the request no longer waits for the application's copies. */
bool cudashm_request_end_order(struct cudashm_op *op, bool give_up);

/* Pays CUDASHM_OWES_REQUEST, or returns -FI_EAGAIN. May free the operation. */
int cudashm_request_write(struct cudashm_op *op);

int cudashm_request_on_request(struct cudashm_peer *peer,
			       struct cudashm_frame frame,
			       struct cudashm_cursor *cursor);
int cudashm_request_on_more(struct cudashm_peer *peer,
			    struct cudashm_cursor *cursor);

#endif
