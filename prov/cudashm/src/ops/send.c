/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Admits a transmit, checks it, and queues its request. */
#include "ops/send.h"

#include "core/pending.h"
#include "ops/held.h"
#include "ops/rma.h"
#include "proto/select.h"
#include "proto/withdraw.h"
#include "transport/network.h"

#define LONGEST_INJECT (CUDASHM_LONGEST_REQUEST + CUDASHM_INJECT_SIZE)

/* A peer that has taken no frame for this long is busy with something else. */
#define STALL_TIME (100 * CUDASHM_US)

_Static_assert(LONGEST_INJECT <= CUDASHM_SMALL_FRAME, "an inject is one frame");

/* A failure that had no operation to land on is returned once. */
static int take_error(struct cudashm_peer *peer, uint64_t flags)
{
	struct cudashm_peer_failure *failure = &peer->failure;
	int error = failure->loss;

	if (!error && flags & FI_INJECT &&
	    !cudashm_channel_can_send(&peer->channel))
		error = failure->inject_error;
	failure->loss = failure->inject_error = 0;
	failure->loss_in_doubt = false;
	return error;
}

/*
 * -FI_EAGAIN keeps a sender in step with a peer that is reading. A post must
 * not wait for one that is computing, so we then spend memory instead.
 */
static bool is_stalled(struct cudashm_peer *peer)
{
	const uint64_t taken = cudashm_channel_taken(&peer->channel);
	const uint64_t now = cudashm_now_ns();

	if (taken != peer->tx.taken || !peer->tx.taken_time) {
		peer->tx.taken = taken;
		peer->tx.taken_time = now;
	}
	return now - peer->tx.taken_time > STALL_TIME;
}

static int reach(struct cudashm_peer *peer, uint64_t flags)
{
	int error;

	/* Once the peer is dropped, the next post tries its address afresh. */
	if (OFI_UNLIKELY(peer->failure.error ||
			 cudashm_channel_is_lost(&peer->channel))) {
		peer->ep->peers.suspect = true;
		return -FI_EAGAIN;
	}
	if (OFI_UNLIKELY(peer->failure.loss || peer->failure.inject_error)) {
		error = take_error(peer, flags);
		if (error)
			return error;
	}
	if (peer->tx.request_count >= CUDASHM_QUEUE_DEPTH &&
	    !peer->tx.flow.congested && !is_stalled(peer))
		return -FI_EAGAIN;
	return cudashm_channel_can_send(&peer->channel) ?
		       0 :
		       cudashm_channel_connect(&peer->channel);
}

static bool make_room_for_inject(struct cudashm_peer *peer)
{
	while (!dlist_empty(&peer->tx.requests) ||
	       !cudashm_channel_reserve(&peer->channel, LONGEST_INJECT)) {
		if (!is_stalled(peer) ||
		    !cudashm_channel_extend(&peer->channel))
			return false;
		cudashm_pending_flush(peer);
	}
	return true;
}

/*
 * Nothing makes the user poll after an inject, so it goes to the transport at
 * once or not at all. Only a congested peer has it held, because that peer may
 * be waiting for this very message.
 */
static bool admit_inject(struct cudashm_peer *peer, enum cudashm_kind kind,
			 bool fence)
{
	const struct cudashm_flow_tx *flow = &peer->tx.flow;
	const bool passes_fence = !cudashm_peer_has_credit(peer) &&
				  cudashm_held_has_fence(peer);

	if ((fence && (peer->tx.outstanding || peer->tx.request_count)) ||
	    (passes_fence && kind != CUDASHM_KIND_MESSAGE) ||
	    (peer->tx.atomic && cudashm_kind_is_atomic(kind)))
		return false;
	if (kind != CUDASHM_KIND_MESSAGE || cudashm_peer_has_credit(peer))
		return make_room_for_inject(peer);
	if (!flow->congested)
		cudashm_held_announce(peer);
	return flow->congested && flow->injects < CUDASHM_MAX_HELD_INJECTS;
}

int cudashm_send_prepare(struct cudashm_ep *ep, const struct cudashm_post *post,
			 enum cudashm_kind kind, struct cudashm_op **made)
{
	struct cudashm_peer *peer = cudashm_peer_of(ep, post->destination);
	struct cudashm_request *request;
	struct cudashm_op *op;
	int error;

	if (!peer)
		return cudashm_peer_error(ep, post->destination);
	error = reach(peer, post->flags);
	if (error)
		return error;
	if (OFI_UNLIKELY(!cudashm_peer_has_credit(peer)))
		cudashm_held_release(peer);
	if (post->flags & FI_INJECT) {
		peer->failure.inject_waits =
			!admit_inject(peer, kind, post->flags & FI_FENCE);
		if (peer->failure.inject_waits) {
			cudashm_peer_mark_awaited(peer);
			return -FI_EAGAIN;
		}
	}
	op = cudashm_op_create_initiator(peer, post->context);
	if (!op)
		return -FI_EAGAIN;

	op->tx.completion_flags = post->completion_flags |
				  (post->flags & FI_COMPLETION);
	op->source = !(post->completion_flags & FI_READ);
	request = &op->request;
	request->kind = kind;
	request->flags =
		(post->completion_flags & FI_TAGGED ? CUDASHM_FLAG_TAGGED : 0) |
		(post->flags & FI_REMOTE_CQ_DATA ? CUDASHM_FLAG_CQ_DATA : 0);
	request->eager = false;
	request->datatype = request->atomic_op = 0;
	request->tag = post->tag;
	request->data = post->data;
	request->region_count = post->region_count;
	/* They are copied by member for the reason at cudashm_put_word. */
	for (size_t i = 0; i < post->region_count; i++)
		request->regions[i] = (struct fi_rma_iov){post->regions[i].addr,
							  post->regions[i].len,
							  post->regions[i].key};
	*made = op;
	return 0;
}

/* That a frame has left for another node does not show that it has arrived. */
static bool wants_fin(const struct cudashm_op *op, uint64_t flags)
{
	return op->request.kind != CUDASHM_KIND_MESSAGE ||
	       flags & FI_DELIVERY_COMPLETE ||
	       (flags & FI_TRANSMIT_COMPLETE &&
		cudashm_channel_has(&op->peer->channel,
				    CUDASHM_CAP_ASYNC_SEND));
}

static uint8_t fence_flags(const struct cudashm_op *op, uint64_t flags)
{
	if (flags & FI_MATCH_COMPLETE &&
	    op->request.kind == CUDASHM_KIND_MESSAGE)
		return CUDASHM_FLAG_FENCE | CUDASHM_FLAG_FENCE_MATCH;
	return CUDASHM_FLAG_FENCE;
}

/* An inject counts as complete once written, so its loss must be reported. */
static void note_injected(struct cudashm_channel *channel)
{
	if (cudashm_channel_has(channel, CUDASHM_CAP_ASYNC_SEND))
		cudashm_channel_note_completed(
			channel, cudashm_channel_committed(channel));
}

static void submit_behind_others(struct cudashm_op *op, uint64_t flags)
{
	struct cudashm_peer *peer = op->peer;

	if (!cudashm_held_submit(op)) {
		op->tx.held_inject = flags & FI_INJECT && op->request.eager;
		peer->tx.flow.injects += op->tx.held_inject;
	} else if (flags & FI_INJECT) {
		/* It goes before any reply can take the room that was found. */
		op->protocol->write(op, CUDASHM_PENDING_REQUEST);
		note_injected(&peer->channel);
	}
	cudashm_pending_flush(peer);
}

void cudashm_send_submit(struct cudashm_op *op, uint64_t flags)
{
	struct cudashm_peer *peer = op->peer;

	if (wants_fin(op, flags))
		op->request.flags |= CUDASHM_FLAG_WANTS_FIN;
	if (flags & FI_FENCE) {
		op->request.flags |= fence_flags(op, flags);
		op->tx.is_fence = true;
		peer->tx.fences++;
	}
	peer->tx.request_count++;
	if (!cudashm_peer_has_credit(peer) ||
	    !dlist_empty(&peer->pending_entry)) {
		submit_behind_others(op, flags);
	} else {
		cudashm_held_pay(op);
		cudashm_pending_write_or_queue(op);
		if (flags & FI_INJECT)
			note_injected(&peer->channel);
		cudashm_channel_flush(&peer->channel);
	}
	if (OFI_UNLIKELY(peer->tx.request_count))
		cudashm_channel_set_backlog(&peer->channel, true);
}

static int check_length(const struct cudashm_op *op, uint64_t flags)
{
	const size_t limit = flags & FI_INJECT ? CUDASHM_INJECT_SIZE :
						 CUDASHM_MAX_LENGTH;

	if (op->length > limit) {
		CUDASHM_WARN("%zu bytes, but the limit for this call is %zu\n",
			     op->length, limit);
		return -FI_EMSGSIZE;
	}
	return op->request.kind == CUDASHM_KIND_MESSAGE ?
		       0 :
		       cudashm_rma_check_request(&op->request);
}

/* A read or write awaits its FIN, and so outlasts cudashm_send_submit. */
static void submit_withdrawable(struct cudashm_op *op, uint64_t flags)
{
	if (OFI_UNLIKELY(cudashm_channel_peer_is_away(&op->peer->channel)) &&
	    cudashm_withdraw_at_once(op))
		return;
	cudashm_send_submit(op, flags);
	if (op->request.flags & CUDASHM_FLAG_WITHDRAWABLE)
		cudashm_withdraw_watch(op);
}

int cudashm_send_post(struct cudashm_ep *ep, const struct cudashm_post *post,
		      enum cudashm_kind kind)
{
	struct cudashm_op *op;
	int error = cudashm_send_prepare(ep, post, kind, &op);

	if (error)
		return error;
	error = cudashm_buffer_describe(ep, &op->own, &post->local);
	op->length = op->request.length = op->own.length;
	if (!error)
		error = check_length(op, post->flags);
	if ((kind == CUDASHM_KIND_READ || kind == CUDASHM_KIND_WRITE) &&
	    cudashm_withdraw_applies(op, post->flags))
		op->request.flags |= CUDASHM_FLAG_WITHDRAWABLE;
	if (!error)
		error = cudashm_select_request(op, post->flags);
	if (error)
		cudashm_op_finish(op);
	else if (op->request.flags & CUDASHM_FLAG_WITHDRAWABLE)
		submit_withdrawable(op, post->flags);
	else
		cudashm_send_submit(op, post->flags);
	return error;
}

/* Only the target knows whether a send that is waiting has been matched. */
static void ask_to_cancel(struct cudashm_op *op)
{
	struct cudashm_peer *peer = op->peer;

	if (op->request.kind != CUDASHM_KIND_MESSAGE || op->request.eager ||
	    op->state != CUDASHM_OP_WAITING ||
	    (op->request.flags & CUDASHM_FLAG_DEFERRED &&
	     !cudashm_peer_is_local(peer)))
		return;
	/* A deferred payload must not follow a message that was dropped. */
	cudashm_op_stop_waiting(op);
	cudashm_op_add_pending(op, CUDASHM_PENDING_CANCEL);
	cudashm_pending_flush(peer);
}

void cudashm_send_cancel(struct cudashm_ep *ep, void *context)
{
	struct cudashm_op *op = cudashm_op_find_by_context(ep, context);

	if (op && op->state == CUDASHM_OP_QUEUED)
		cudashm_held_cancel(op);
	else if (op)
		ask_to_cancel(op);
}
