/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Chooses who makes a read or write between local processes. A target that
 * polls is the quicker: its ring beats a CMA call, it can share a long copy,
 * and it may have the turn on the GPU. So the request goes to the target, and
 * we withdraw it if the target does not take it soon. That marks the target as
 * away, and until its next poll all its peers copy at once (proto/direct.h).
 *
 * The requests in a ring are settled in order, by one word of the ring: the
 * target takes them one by one, and we withdraw all that are left.
 */
#ifndef CUDASHM_PROTO_WITHDRAW_H
#define CUDASHM_PROTO_WITHDRAW_H

#include "core/op.h"
#include "transport/one_sided.h"

/* Whether a read or write with these flags could do without its target. */
CUDASHM_HOT bool cudashm_withdraw_applies(const struct cudashm_op *op,
					  uint64_t flags)
{
	return !(flags & (FI_FENCE | FI_REMOTE_CQ_DATA)) &&
	       !op->peer->tx.fences && op->request.region_count &&
	       cudashm_peer_is_local(op->peer);
}

/* Makes a new operation without a request, if it can. The target is away. */
bool cudashm_withdraw_at_once(struct cudashm_op *op);

/* Watches an operation that was submitted with CUDASHM_FLAG_WITHDRAWABLE. */
void cudashm_withdraw_watch(struct cudashm_op *op);

/* Starts the timer, if there are requests to watch. */
void cudashm_withdraw_review(struct cudashm_peer *peer);

#endif
