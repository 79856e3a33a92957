/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The deferred eager protocol, for a small send that a rendezvous would move
 * more quickly. It keeps the promise that such a send completes without a
 * receive.
 *
 *   initiator  QUEUED     writes an RTS that is marked as deferred
 *              WAITING    for a CTS or FIN, as in any rendezvous, or for its
 *                         timer
 *              MOVING     has claimed all the bytes, and sends them unasked.
 *                         It then completes, and stays only to take the FIN.
 *   target     UNMATCHED  waits for a receive, or for the first piece
 *              MOVING     gives up any rendezvous when the first piece comes,
 *                         and places each piece
 */
#include "proto/eager_deferred.h"

#include "core/blocked.h"
#include "core/pending.h"
#include "proto/claim.h"
#include "proto/payload.h"
#include "proto/rndv.h"

/* A receive that was already posted takes the bytes within this time. */
#define SHORT_WAIT (20 * CUDASHM_US)
/* A peer works through a window of sends within this time. */
#define WINDOW_WAIT (200 * CUDASHM_US)
/*
 * Sending from a GPU costs a time slice on it, and ranks that share a GPU are
 * often late by several slices.
 */
#define LONG_WAIT (3 * CUDASHM_MS)

static void send_payload(struct cudashm_op *op)
{
	cudashm_payload_begin(op, (struct cudashm_payload_style){
					  FI_CUDASHM_PATH_STREAM, true});
	cudashm_op_set_state(op, CUDASHM_OP_MOVING);
	cudashm_op_add_pending(op, CUDASHM_PENDING_DATA);
}

static void send_overdue(struct cudashm_timer *timer)
{
	struct cudashm_peer *peer = container_of(timer, struct cudashm_peer,
						 tx.overdue_timer);
	struct cudashm_op *op;

	while ((op = cudashm_first(&peer->tx.overdue, struct cudashm_op,
				   queue_entry))) {
		/* While there is no room, a receive may take the bytes. */
		if (!dlist_empty(&peer->replies) ||
		    !dlist_empty(&peer->awaiting_bounce)) {
			cudashm_timer_start(&peer->ep->timers, timer, LONG_WAIT,
					    send_overdue);
			return;
		}
		cudashm_op_dequeue(op);
		if (!cudashm_channel_peer_has_left(&peer->channel) &&
		    cudashm_claim_all(op)) {
			peer->tx.receives_late = true;
			send_payload(op);
			cudashm_pending_flush(peer);
		}
	}
}

static void on_deadline(struct cudashm_timer *timer)
{
	struct cudashm_op *op = container_of(timer, struct cudashm_op, timer);
	struct cudashm_peer *peer = op->peer;

	dlist_insert_tail(&op->queue_entry, &peer->tx.overdue);
	send_overdue(&peer->tx.overdue_timer);
}

/* With other sends under way, the program is not blocked on this one. */
static void on_short_wait(struct cudashm_timer *timer)
{
	struct cudashm_op *op = container_of(timer, struct cudashm_op, timer);
	struct cudashm_peer *peer = op->peer;
	const bool on_device = cudashm_buffer_on_device(op->buffer);

	if (peer->tx.outstanding > 1 && (on_device || !peer->tx.receives_late))
		cudashm_timer_start(&peer->ep->timers, timer,
				    on_device ? LONG_WAIT : WINDOW_WAIT,
				    on_deadline);
	else
		on_deadline(timer);
}

static void on_next_progress(struct cudashm_timer *timer)
{
	send_payload(container_of(timer, struct cudashm_op, timer));
}

static int write_rts(struct cudashm_op *op)
{
	struct cudashm_peer *peer = op->peer;
	struct cudashm_timers *timers = &peer->ep->timers;
	const bool peer_can_take = cudashm_peer_is_local(peer);

	/*
	 * Over a network the payload always follows the RTS, so no RTS is sent
	 * while earlier payloads wait for bounce buffers.
	 */
	if ((!peer_can_take && !dlist_empty(&peer->awaiting_bounce)) ||
	    cudashm_rndv_write(op, CUDASHM_PENDING_REQUEST))
		return -FI_EAGAIN;
	if (!peer_can_take)
		cudashm_timer_start(timers, &op->timer, CUDASHM_AT_ONCE,
				    on_next_progress);
	else if (cudashm_buffer_on_device(op->buffer) &&
		 !peer->tx.receives_late)
		cudashm_timer_start(timers, &op->timer, LONG_WAIT, on_deadline);
	else
		cudashm_timer_start(timers, &op->timer, SHORT_WAIT,
				    on_short_wait);
	return 0;
}

static int write_frame(struct cudashm_op *op, enum cudashm_pending frame)
{
	if (frame == CUDASHM_PENDING_REQUEST)
		return write_rts(op);
	if (frame == CUDASHM_PENDING_DONE)
		return cudashm_rndv_write_done(op, CUDASHM_FLAG_UNSOLICITED);

	if (cudashm_payload_write(op))
		return -FI_EAGAIN;
	if (op->done == op->length && !op->status &&
	    !(op->request.flags & CUDASHM_FLAG_WANTS_FIN))
		cudashm_op_complete_on_departure(op);
	return 0;
}

static void release(struct cudashm_op *op)
{
	if (!op->initiator)
		return;
	/* The next send reuses the word, if no others still share its line. */
	if (op->peer->tx.outstanding == 1)
		cudashm_claim_prefetch(op);
	if (op->claim.bytes)
		cudashm_payload_release(op);
	else
		op->peer->tx.receives_late = false;
}

bool cudashm_deferred_can_start(const struct cudashm_op *op)
{
	return op->request.kind == CUDASHM_KIND_MESSAGE && !op->request.eager &&
	       op->request.flags & CUDASHM_FLAG_DEFERRED && !op->done &&
	       !op->gpu_copies;
}

void cudashm_deferred_start(struct cudashm_op *op)
{
	cudashm_op_switch_protocol(op, &cudashm_eager_deferred);
	cudashm_op_clear_pending(op, CUDASHM_PENDING_CTS);
	cudashm_op_set_state(op, CUDASHM_OP_MOVING);
	/* The sender knows nothing of the receive, and sends everything. */
	op->length = op->request.length;
}

const struct cudashm_protocol cudashm_eager_deferred = {
	.name = "deferred eager",
	.write = write_frame,
	.release = release,
};
