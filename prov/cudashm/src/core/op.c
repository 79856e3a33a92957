/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An operation's life: its states, its lookup and its end. */
#include "core/op.h"

const char *cudashm_op_state_name(enum cudashm_op_state state)
{
	static const char *const names[] = {
		[CUDASHM_OP_QUEUED] = "queued",
		[CUDASHM_OP_SENDING] = "sending",
		[CUDASHM_OP_WAITING] = "waiting",
		[CUDASHM_OP_NEW] = "new",
		[CUDASHM_OP_UNMATCHED] = "unmatched",
		[CUDASHM_OP_MOVING] = "moving",
		[CUDASHM_OP_ENDED] = "ended",
		[CUDASHM_OP_FINISHED] = "finished",
	};

	return names[state];
}

/* Only an assertion calls this, so it is unused under NDEBUG. */
__attribute__((unused)) static bool is_legal(const struct cudashm_op *op,
					     enum cudashm_op_state next)
{
#define TO(state) (1U << CUDASHM_OP_##state)
	static const uint8_t successors[] = {
		[CUDASHM_OP_QUEUED] = TO(SENDING) | TO(WAITING) | TO(ENDED) |
				      TO(FINISHED),
		[CUDASHM_OP_SENDING] = TO(WAITING) | TO(ENDED),
		[CUDASHM_OP_WAITING] = TO(MOVING) | TO(ENDED),
		[CUDASHM_OP_NEW] = TO(UNMATCHED) | TO(MOVING) | TO(FINISHED),
		[CUDASHM_OP_UNMATCHED] = TO(MOVING) | TO(ENDED),
		[CUDASHM_OP_MOVING] = TO(QUEUED) | TO(MOVING) | TO(ENDED),
		[CUDASHM_OP_ENDED] = TO(MOVING) | TO(FINISHED),
		[CUDASHM_OP_FINISHED] = 0,
	};

	return successors[op->state] >> next & 1;
}

void cudashm_op_trace(const struct cudashm_op *op, enum cudashm_op_state next)
{
	CUDASHM_TRACE("%s %u.%u (%s): %s -> %s, %zu of %zu bytes, status %d\n",
		      op->initiator ? "initiator" : "target", op->name.index,
		      op->name.generation,
		      op->protocol ? op->protocol->name : "no protocol",
		      cudashm_op_state_name(op->state),
		      cudashm_op_state_name(next), op->done, op->length,
		      op->status);
	assert(is_legal(op, next));
}

bool cudashm_op_reserve(struct cudashm_ep *ep, bool initiator)
{
	return cudashm_op_pool_reserve(
		&ep->ops[initiator], sizeof(struct cudashm_op),
		initiator ? CUDASHM_MAX_INITIATED : INT32_MAX);
}

CUDASHM_HOT struct cudashm_op *create(struct cudashm_peer *peer, bool initiator,
				      uint64_t key)
{
	struct cudashm_op_name name;
	struct cudashm_op *op;

	if (!cudashm_op_reserve(peer->ep, initiator))
		return NULL;
	op = cudashm_op_pool_get(&peer->ep->ops[initiator], &name);
	/* Whoever uses the last members of the target's part sets them. */
	_Static_assert(sizeof(op->tx) <=
			       offsetof(struct cudashm_op_rx, message),
		       "tx starts as zero");
	memset(op, 0, offsetof(struct cudashm_op, rx.message));
	op->peer = peer;
	op->state = initiator ? CUDASHM_OP_QUEUED : CUDASHM_OP_NEW;
	op->initiator = initiator;
	op->name = name;
	op->buffer = &op->own;
	cudashm_buffer_clear(&op->own);
	dlist_insert_tail(&op->entry,
			  initiator ? &peer->tx.ops : &peer->rx.ops);
	cudashm_index_node_init(&op->key, key);
	dlist_init(&op->queue_entry);
	cudashm_timer_init(&op->timer);
	cudashm_peer_mark_awaited(peer);
	return op;
}

static uint64_t key_of(struct cudashm_op_name name)
{
	return (uint64_t)name.generation << 32 | name.index;
}

struct cudashm_op *cudashm_op_create_initiator(struct cudashm_peer *peer,
					       void *context)
{
	struct cudashm_op *op = create(peer, true, (uintptr_t)context);

	if (op)
		dlist_insert_tail(&op->transmit_entry, &peer->ep->transmits);
	return op;
}

struct cudashm_op *cudashm_op_create_target(struct cudashm_peer *peer,
					    struct cudashm_op_name remote_name)
{
	struct cudashm_op *op = create(peer, false, key_of(remote_name));

	if (op)
		op->remote_name = remote_name;
	return op;
}

/*
 * A peer can name an operation only after our request or CTS has told it the
 * name.
 */
struct cudashm_op *cudashm_op_find(struct cudashm_peer *peer, bool initiator,
				   struct cudashm_op_name name)
{
	struct cudashm_op *op = cudashm_op_pool_find(&peer->ep->ops[initiator],
						     name);

	if (!op || op->peer != peer || cudashm_op_has_ended(op))
		return NULL;
	return (initiator ? op->state >= CUDASHM_OP_WAITING : op->rx.sent_cts) ?
		       op :
		       NULL;
}

struct cudashm_op *cudashm_op_find_by_remote_name(struct cudashm_peer *peer,
						  struct cudashm_op_name name)
{
	struct cudashm_op *op =
		cudashm_index_find(&peer->rx.index, &peer->rx.ops,
				   struct cudashm_op, entry, key, key_of(name));

	return op && !cudashm_op_has_ended(op) ? op : NULL;
}

struct cudashm_op *cudashm_op_find_by_context(struct cudashm_ep *ep,
					      void *context)
{
	struct cudashm_op *op = cudashm_index_find(
		&ep->transmit_index, &ep->transmits, struct cudashm_op,
		transmit_entry, key, (uintptr_t)context);

	return op && !cudashm_op_has_ended(op) ? op : NULL;
}

bool cudashm_op_make_copy(struct cudashm_op *op, size_t size)
{
	op->copy = size <= sizeof(op->small_copy) ? op->small_copy :
						    malloc(size);
	return op->copy;
}

void cudashm_op_add_pending(struct cudashm_op *op, enum cudashm_pending frame)
{
	struct cudashm_peer *peer = op->peer;

	if (!op->pending)
		dlist_insert_tail(&op->pending_entry,
				  frame == CUDASHM_PENDING_REQUEST ?
					  &peer->tx.requests :
					  &peer->replies);
	op->pending |= frame;
	cudashm_peer_mark_pending(peer);
}

void cudashm_op_clear_pending(struct cudashm_op *op, uint8_t frames)
{
	if (op->pending && !(op->pending & ~frames))
		dlist_remove(&op->pending_entry);
	op->pending &= ~frames;
}

CUDASHM_HOT void release_protocol(struct cudashm_op *op)
{
	assert(!op->gpu_copies);
	cudashm_op_stop_waiting(op);
	if (op->protocol && op->protocol->release)
		op->protocol->release(op);
}

void cudashm_op_switch_protocol(struct cudashm_op *op,
				const struct cudashm_protocol *next)
{
	release_protocol(op);
	op->protocol = next;
}

CUDASHM_HOT void forget_context(struct cudashm_op *op)
{
	cudashm_index_forget(&op->peer->ep->transmit_index, &op->key);
	dlist_remove(&op->transmit_entry);
}

void cudashm_op_finish(struct cudashm_op *op)
{
	struct cudashm_peer *peer = op->peer;

	assert(!op->gpu_copies && dlist_empty(&op->queue_entry) &&
	       !cudashm_timer_is_running(&op->timer));
	if (op->state != CUDASHM_OP_FINISHED)
		cudashm_op_set_state(op, CUDASHM_OP_FINISHED);
	if (op->pending)
		return;
	if (op->copy && op->copy != op->small_copy)
		free(op->copy);
	if (!op->initiator)
		cudashm_index_forget(&peer->rx.index, &op->key);
	else if (OFI_UNLIKELY(!op->tx.reported))
		forget_context(op);
	dlist_remove(&op->entry);
	cudashm_op_pool_put(&peer->ep->ops[op->initiator], op->name);
}

static void end_round(struct cudashm_op *op)
{
	release_protocol(op);
	op->protocol = NULL;
	cudashm_op_clear_pending(op,
				 CUDASHM_PENDING_CTS | CUDASHM_PENDING_DATA);
	if (OFI_UNLIKELY(op->rx.retry && !op->status)) {
		op->rx.retry = false;
		op->rx.restart(op);
		return;
	}
	cudashm_op_set_state(op, CUDASHM_OP_ENDED);
	op->rx.on_end(op);
}

void cudashm_op_advance(struct cudashm_op *op)
{
	/* A peer that has corrupted the claim word makes bytes count twice. */
	if (OFI_UNLIKELY(op->done > op->length)) {
		cudashm_op_fail(op, -FI_EIO);
		op->done = op->length;
	}
	if (op->gpu_copies)
		return;
	if (!op->initiator) {
		if (!cudashm_op_has_ended(op) && op->done == op->length)
			end_round(op);
	} else if (op->state == CUDASHM_OP_ENDED) {
		release_protocol(op);
		cudashm_op_report(op);
		cudashm_op_finish(op);
	}
}

void cudashm_op_request_sent(struct cudashm_op *op)
{
	op->peer->tx.request_count--;
	op->peer->tx.flow.injects -= op->tx.held_inject;
	op->peer->tx.outstanding++;
	cudashm_op_clear_pending(op, CUDASHM_PENDING_REQUEST);
	cudashm_op_set_state(op, CUDASHM_OP_WAITING);
}

void cudashm_op_request_again(struct cudashm_op *op)
{
	struct cudashm_peer_tx *tx = &op->peer->tx;
	struct dlist_entry *place = &tx->requests;

	tx->request_count++;
	tx->flow.injects += op->tx.held_inject;
	tx->outstanding--;
	cudashm_op_set_state(op, CUDASHM_OP_QUEUED);
	cudashm_op_add_pending(op, CUDASHM_PENDING_REQUEST);
	if (!tx->fences)
		return;
	/* It must stay ahead of the fence, but not pass an eager payload. */
	if (container_of(place->next, struct cudashm_op, pending_entry)
		    ->state == CUDASHM_OP_SENDING)
		place = place->next;
	dlist_remove(&op->pending_entry);
	dlist_insert_after(&op->pending_entry, place);
}

void cudashm_op_report(struct cudashm_op *op)
{
	void *context = cudashm_op_context(op);

	if (op->tx.reported)
		return;
	op->tx.reported = true;
	assert(op->peer->tx.outstanding);
	op->peer->tx.outstanding--;
	op->peer->tx.fences -= op->tx.is_fence;
	if (OFI_UNLIKELY(op->peer->tx.atomic == op))
		op->peer->tx.atomic = NULL;
	/* The user may give the context to another operation now. */
	forget_context(op);
	cudashm_complete_transmit(op->peer->ep, context,
				  op->tx.completion_flags, op->status);
}

void cudashm_op_conclude(struct cudashm_op *op, int status)
{
	cudashm_op_fail(op, status);
	cudashm_op_clear_pending(op, op->pending);
	cudashm_op_stop_waiting(op);
	cudashm_op_set_state(op, CUDASHM_OP_ENDED);
	cudashm_op_advance(op);
}

void cudashm_op_acknowledge(struct cudashm_op *op)
{
	if (op->rx.wants_fin)
		cudashm_op_add_pending(op, CUDASHM_PENDING_FIN);
	cudashm_op_finish(op);
}

void cudashm_op_abort(struct cudashm_op *op, int error)
{
	cudashm_op_fail(op, error);
	if (op->protocol->abort)
		op->protocol->abort(op);
}

void cudashm_op_abandon(struct cudashm_op *op, int error)
{
	if (op->initiator) {
		if (op->state < CUDASHM_OP_WAITING)
			cudashm_op_request_sent(op);
		cudashm_op_conclude(op, error);
		return;
	}
	cudashm_op_clear_pending(op, op->pending);
	op->rx.wants_fin = false;
	if (cudashm_op_has_ended(op)) {
		cudashm_op_finish(op);
		return;
	}
	cudashm_op_fail(op, error);
	op->done = op->length;
	cudashm_op_advance(op);
}
