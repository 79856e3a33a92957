/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The selector: the only file that knows all of the protocols. */
#include "proto/select.h"

#include "proto/claim.h"
#include "proto/payload.h"
#include "proto/rndv_cma.h"
#include "proto/rndv_rdma.h"

/* Behind this many requests, a long message would only use up credit. */
#define MOST_QUEUED_LONG_EAGER 32

#define ADDRESS_OF(name, id) &cudashm_##name,
static const struct cudashm_protocol *const rndv_protocols[] = {
	CUDASHM_RNDV_PROTOCOLS(ADDRESS_OF)};

int cudashm_protocols_init(struct cudashm_ep *ep)
{
	struct cudashm_protocol_state *state = calloc(1, sizeof(*state));

	if (!state)
		return -FI_ENOMEM;
	dlist_init(&state->cma_queue);
	cudashm_timer_init(&state->cma_timer);
	state->timers = &ep->timers;
	dlist_init(&state->relay_queue);
	dlist_init(&state->direct.queue);
	cudashm_timer_init(&state->direct.timer);
	ep->protocols = state;
	return 0;
}

void cudashm_protocols_cleanup(struct cudashm_ep *ep)
{
	free(ep->protocols);
}

static size_t eager_limit(const struct cudashm_op *op)
{
	if (cudashm_buffer_on_device(op->buffer) ||
	    op->peer->tx.request_count >= MOST_QUEUED_LONG_EAGER)
		return cudashm_params.eager_limit;
	return MAX(cudashm_params.eager_limit,
		   cudashm_channel_eager_limit(&op->peer->channel));
}

/* Whether the payload may be sent without waiting for a CTS. */
static bool is_small(struct cudashm_op *op, uint64_t flags)
{
	if (!op->source || op->length > eager_limit(op))
		return false;
	/* An atomic comes here only if it is too large to be eager. */
	if (op->request.kind != CUDASHM_KIND_MESSAGE)
		return !cudashm_kind_is_atomic(op->request.kind);
	return !(flags & FI_MATCH_COMPLETE);
}

/* Copies an inject's payload, so that the user may reuse the buffer at once. */
static int keep_copy(struct cudashm_op *op)
{
	int error = -FI_ENOMEM;

	if (cudashm_op_make_copy(op, op->length))
		error = cudashm_payload_capture(op->buffer, op->copy);
	cudashm_buffer_wrap_host(&op->own, op->copy, op->length);
	return error;
}

int cudashm_select_request(struct cudashm_op *op, uint64_t flags)
{
	const bool small = is_small(op, flags);

	if (flags & FI_INJECT &&
	    (!small || cudashm_buffer_on_device(op->buffer) ||
	     !cudashm_peer_has_credit(op->peer) ||
	     op->request.flags & CUDASHM_FLAG_WITHDRAWABLE)) {
		const int error = keep_copy(op);

		if (error)
			return error;
	}

	if (small && !cudashm_buffer_on_device(op->buffer) &&
	    !cudashm_cma_beats_eager(op)) {
		op->protocol = &cudashm_eager;
		op->request.eager = true;
	} else if (small && op->request.kind == CUDASHM_KIND_MESSAGE) {
		op->protocol = &cudashm_eager_deferred;
		op->request.flags |= CUDASHM_FLAG_DEFERRED;
	} else if (cudashm_channel_has(&op->peer->channel, CUDASHM_CAP_RDMA) &&
		   cudashm_rndv_is_worth_offering(op) &&
		   cudashm_rdma_register(op)) {
		op->protocol = &cudashm_rndv_rdma;
	} else {
		op->protocol = &cudashm_rts;
	}
	return 0;
}

/* Returns the mask of needs that the operation meets. */
static unsigned int needs_met(const struct cudashm_op *op)
{
	const bool gpu = op->buffer->memory != CUDASHM_MEMORY_HOST ||
			 op->remote.memory != CUDASHM_MEMORY_HOST;

	return cudashm_channel_caps(&op->peer->channel) |
	       (op->remote.count ? CUDASHM_NEEDS_OFFER : 0) |
	       (gpu ? CUDASHM_NEEDS_GPU : 0);
}

static void begin_round(struct cudashm_op *op)
{
	const uint32_t refused = op->rx.refused | op->peer->refused;
	const unsigned int unmet = ~needs_met(op);

/* Unrolled, the loop calls each protocol directly. */
#pragma GCC unroll 16
	for (size_t id = 0; id < ARRAY_SIZE(rndv_protocols); id++) {
		const struct cudashm_protocol *protocol = rndv_protocols[id];

		if (protocol->needs & unmet || refused >> id & 1)
			continue;
		op->protocol = protocol;
		if (protocol->start(op))
			return;
	}
	assert(!"the last protocol always applies");
}

static void begin_next_round(struct cudashm_op *op)
{
	cudashm_claim_reopen(op);
	begin_round(op);
}

void cudashm_select_rndv(struct cudashm_op *op)
{
	cudashm_op_set_state(op, CUDASHM_OP_MOVING);
	op->rx.restart = begin_next_round;
	if (!op->length || op->status) {
		op->done = op->length;
		cudashm_op_advance(op);
		return;
	}
	if (op->request.flags & CUDASHM_FLAG_DEFERRED) {
		/*
		 * A peer that shares no claims with us is sending the bytes
		 * already.
		 */
		op->claim.shared = cudashm_peer_is_local(op->peer);
		if (!op->claim.shared)
			return;
	}
	begin_round(op);
}

int cudashm_select_on_cts(struct cudashm_op *op, struct cudashm_frame frame,
			  struct cudashm_cursor *cursor)
{
	const struct cudashm_protocol *protocol;
	struct cudashm_cts_frame cts;

	/* The CTS has crossed a payload that is on its way unsolicited. */
	if (op->protocol == &cudashm_eager_deferred &&
	    op->state == CUDASHM_OP_MOVING)
		return 0;
	/* The target may have taken back a copy that we still await. */
	if (op->gpu_copies)
		return -FI_EAGAIN;
	if (op->request.eager || !cudashm_take_rest(cursor, &cts) ||
	    !cudashm_take_spans(cursor, &op->remote, cts.span_count,
				cts.memory) ||
	    cts.length > op->buffer->length ||
	    cts.protocol >= ARRAY_SIZE(rndv_protocols))
		return -FI_EIO;
	protocol = rndv_protocols[cts.protocol];
	if (!protocol->on_cts || protocol->needs & ~needs_met(op))
		return -FI_EIO;

	cudashm_op_switch_protocol(op, protocol);
	cudashm_op_clear_pending(op, op->pending);
	cudashm_op_set_state(op, CUDASHM_OP_MOVING);
	op->remote_name = (struct cudashm_op_name){cts.target_index,
						   cts.target_generation};
	op->length = cts.length;
	op->claim.round = cts.round;
	op->claim.shared = cudashm_peer_is_local(op->peer);
	op->claim.bytes = op->done = frame.flags & CUDASHM_FLAG_CONTINUES ?
					     MIN(op->claim.bytes, op->length) :
					     0;
	op->tx.refusal = 0;
	return protocol->on_cts(op);
}
