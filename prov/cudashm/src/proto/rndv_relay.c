/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Rendezvous between two GPU buffers of which neither can be mapped by the
 * other process. The bytes pass, a chunk at a time, through the target's relay
 * area, which the initiator maps as if it were the target's buffer.
 *
 *   target     MOVING  waits for room. Then, for each chunk, it sends a CTS and
 *                      makes its own copy, the source's side first.
 *   initiator  MOVING  copies each chunk that a CTS names, and sends a DONE
 */
#include "proto/claim.h"
#include "proto/rndv_ipc.h"

/*
 * A peer that is not polling may hold the area indefinitely, so an operation
 * waits this long for room and then takes another protocol.
 */
#define LONGEST_WAIT (200 * CUDASHM_MS)

/* Only the target has this state. */
struct relay {
	struct cudashm_gpu_wait wait;
	/* Empty while the operation waits for room. */
	struct cudashm_span room;
	/* The part of the transfer that is in the room now. */
	size_t start, end;
};

CUDASHM_PROTOCOL_STATE(struct relay);

static void copy_chunk(struct cudashm_op *op);

static void begin_chunk(struct cudashm_op *op)
{
	struct relay *relay = state_of(op);

	relay->start = relay->end;
	relay->end = MIN(relay->start + relay->room.length, op->length);
	if (op->source)
		copy_chunk(op);
	else
		cudashm_rndv_send_cts(op);
}

static void after_copy(struct cudashm_op *op, bool ours)
{
	size_t offset;

	if (op->status || op->rx.retry)
		op->done += cudashm_claim(op, op->length, &offset);
	else if (ours && op->source)
		cudashm_rndv_send_cts(op);
	else if (!ours && !op->source)
		copy_chunk(op);
	else if (state_of(op)->end < op->length)
		begin_chunk(op);
	cudashm_op_advance(op);
}

static void copied(struct cudashm_gpu_wait *wait, int error)
{
	struct cudashm_op *op = container_of((void *)wait, struct cudashm_op,
					     protocol_state);

	op->gpu_copies--;
	cudashm_op_fail(op, error ?: op->peer->failure.error);
	after_copy(op, true);
}

static void copy_chunk(struct cudashm_op *op)
{
	struct relay *relay = state_of(op);
	const struct cudashm_copy copy = {
		.local = op->buffer,
		.offset = relay->start,
		.length = relay->end - relay->start,
		.to_remote = op->source,
	};

	op->gpu_copies++;
	relay->wait.finished = copied;
	cudashm_relay_copy(&copy, &relay->room, &relay->wait);
}

static void on_done(struct cudashm_op *op)
{
	if (state_of(op)->room.length && !op->gpu_copies)
		after_copy(op, false);
	else
		cudashm_op_advance(op);
}

/* Returns -FI_EAGAIN while the area is full, or why there is no area. */
static int take_room(struct cudashm_op *op)
{
	const int error = cudashm_relay_get(op->buffer, op->length,
					    &state_of(op)->room);

	if (error)
		return error;
	CUDASHM_WARN_ONCE(
		"neither process can map the other's GPU buffer; such copies go through a relay area on the GPU\n");
	cudashm_count_fallback(&op->peer->ep->gpus);
	op->claim.shared = true;
	cudashm_op_stop_waiting(op);
	begin_chunk(op);
	return 0;
}

static void stop_waiting_for_room(struct cudashm_timer *timer)
{
	struct cudashm_op *op = container_of(timer, struct cudashm_op, timer);

	cudashm_rndv_refuse(op, CUDASHM_RNDV_RELAY);
	cudashm_rndv_abort(op);
}

/* A small message is as quick through the host, and may be sent unsolicited. */
static bool start(struct cudashm_op *op)
{
	struct cudashm_ep *ep = op->peer->ep;
	int error;

	if (!cudashm_buffer_on_device(op->buffer) ||
	    !cudashm_buffer_on_device(&op->remote) ||
	    op->length <= cudashm_params.eager_limit ||
	    op->request.flags & CUDASHM_FLAG_DEFERRED ||
	    cudashm_rndv_is_refused(op, CUDASHM_RNDV_IPC_BY_INITIATOR))
		return false;
	*state_of(op) = (struct relay){0};
	error = take_room(op);
	if (error == -FI_EAGAIN) {
		dlist_insert_tail(&op->queue_entry,
				  &ep->protocols->relay_queue);
		cudashm_timer_start(&ep->timers, &op->timer, LONGEST_WAIT,
				    stop_waiting_for_room);
	}
	return !error || error == -FI_EAGAIN;
}

static void release(struct cudashm_op *op)
{
	struct dlist_entry *queue = &op->peer->ep->protocols->relay_queue;
	struct cudashm_op *next;

	if (op->initiator || !state_of(op)->room.length)
		return;
	cudashm_relay_put(op->buffer, &state_of(op)->room);
	/* The operations of a peer that is being dropped must start no copy. */
	while ((next = cudashm_first(queue, struct cudashm_op, queue_entry)) &&
	       !next->peer->failure.error && !take_room(next))
		;
}

/* The CTS places the buffer so that the chunk's offsets fall into our room. */
static int write_frame(struct cudashm_op *op, enum cudashm_pending frame)
{
	const struct relay *relay = state_of(op);
	struct cudashm_buffer offered;

	if (frame != CUDASHM_PENDING_CTS)
		return cudashm_rndv_write(op, frame);
	offered.count = 1;
	offered.spans[0] =
		(struct cudashm_span){relay->room.address - relay->start,
				      relay->end, relay->room.export_id};
	return cudashm_rndv_write_cts(op, &offered, relay->end,
				      relay->start ? CUDASHM_FLAG_CONTINUES :
						     0);
}

static void on_refusal(struct cudashm_op *op, int error)
{
	cudashm_rndv_refuse(op, CUDASHM_RNDV_RELAY);
}

const struct cudashm_protocol cudashm_rndv_relay = {
	.name = "relay",
	.id = CUDASHM_RNDV_RELAY,
	.needs = CUDASHM_CAP_SHARED_MEMORY | CUDASHM_NEEDS_GPU,
	.start = start,
	.on_cts = cudashm_ipc_on_cts,
	.on_refusal = on_refusal,
	.on_done = on_done,
	.write = write_frame,
	.abort = cudashm_rndv_abort,
	.release = release,
};
