/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The target's steps through a relayed transfer; the initiator needs none. */
#include "proto/relay.h"

#include "proto/claim.h"
#include "proto/transfer.h"

static void copy_window(struct cudashm_op *op);

static void begin_window(struct cudashm_op *op)
{
	op->relay_start = op->relay_end;
	op->relay_end = MIN(op->relay_start + op->relay.length, op->length);
	if (op->source)
		copy_window(op);
	else
		cudashm_transfer_ask(op, CUDASHM_WAY_GPU);
}

/* Each window has our copy and the initiator's, the source's first. */
static void after_copy(struct cudashm_op *op, bool ours)
{
	size_t offset;

	if (op->status || op->must_retry)
		op->settled += cudashm_claim(op, op->length, &offset);
	else if (ours && op->source)
		cudashm_transfer_ask(op, CUDASHM_WAY_GPU);
	else if (!ours && !op->source)
		copy_window(op);
	else if (op->relay_end < op->length)
		begin_window(op);
	cudashm_op_advance(op);
}

static void copied(struct cudashm_gpu_wait *wait, int error)
{
	struct cudashm_op *op = container_of(wait, struct cudashm_op, copy);

	op->gpu_pending--;
	cudashm_op_fail(op, error ?: op->peer->error);
	after_copy(op, true);
}

static void copy_window(struct cudashm_op *op)
{
	const struct cudashm_copy copy = {
		.local = op->buffer,
		.offset = op->relay_start,
		.length = op->relay_end - op->relay_start,
		.to_remote = op->source,
	};

	op->gpu_pending++;
	op->copy.finished = copied;
	cudashm_relay_copy(&copy, &op->relay, &op->copy);
}

int cudashm_relay_begin(struct cudashm_op *op)
{
	const int error = cudashm_relay_get(op->buffer, op->length, &op->relay);

	if (error)
		return error;
	CUDASHM_WARN_ONCE(
		"neither process can map the other's GPU buffer; such copies go through "
		"a relay area on the GPU\n");
	op->peer->ep->stats.fallbacks++;
	op->shared = true;
	dlist_remove_init(&op->work);
	begin_window(op);
	return 0;
}

void cudashm_relay_on_done(struct cudashm_op *op)
{
	after_copy(op, false);
}

void cudashm_relay_end(struct cudashm_op *op)
{
	struct dlist_entry *waiting =
		&op->peer->ep->timers[CUDASHM_TIMER_AWAIT_RELAY];
	struct cudashm_op *next;

	cudashm_relay_put(op->buffer, &op->relay);
	op->relay.length = op->relay_start = op->relay_end = 0;
	/* The operations of a peer that is being dropped must start no copy. */
	while ((next = cudashm_first(waiting, struct cudashm_op, work)) &&
	       !next->peer->error && !cudashm_relay_begin(next))
		;
}

/* Placed so that the window's offsets in the transfer fall into our room. */
const struct cudashm_buffer *cudashm_relay_window(const struct cudashm_op *op,
						  struct cudashm_buffer *window)
{
	window->count = 1;
	window->spans[0] =
		(struct cudashm_span){op->relay.address - op->relay_start,
				      op->relay_end, op->relay.export_id};
	return window;
}
