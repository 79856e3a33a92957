/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Rendezvous by cross-memory attach, between two buffers in host memory.
 *
 *   target     MOVING  copies chunks from the back. For a large transfer it
 *                      first sends a CTS. It sends the FIN.
 *   initiator  MOVING  after a CTS, copies chunks from the front, and sends a
 *                      DONE for each
 */
#include "proto/rndv_cma.h"

#include "mem/cma.h"
#include "proto/claim.h"
#include "transport/shared_memory.h"

/* Up to this size, asking for help takes longer than copying alone. */
#define SOLO_LIMIT (16U << 10)
/* This limit applies instead while a transfer of ours keeps the peer busy. */
#define EXCHANGE_SOLO_LIMIT (256U << 10)

/*
 * Short chunks waste the microsecond or two that each CMA call costs. Long ones
 * leave one side idle while the other copies the last.
 */
#define MIN_CHUNK (8U << 10)
#define MAX_CHUNK (512U << 10)

/* One chunk each of several transfers, which share the cost of a call. */
struct batch {
	size_t count, bytes;
	struct cudashm_op *ops[CUDASHM_CMA_COPIES];
	struct cudashm_copy copies[CUDASHM_CMA_COPIES];
};

/* A bad address concerns this transfer alone. */
void cudashm_cma_note_failure(struct cudashm_peer *peer, int error)
{
	if (error == -FI_EFAULT)
		return;
	peer->refused |= 1U << CUDASHM_RNDV_CMA;
	CUDASHM_WARN_ONCE(
		"cross-memory attach failed (%s); large host messages take the ring\n",
		strerror(-error));
}

static void on_refusal(struct cudashm_op *op, int error)
{
	cudashm_rndv_refuse(op, CUDASHM_RNDV_CMA);
	cudashm_cma_note_failure(op->peer, error);
}

/*
 * Each side takes half of each transfer, even with more in line. Taking whole
 * transfers by turns drags a reused buffer from one core's cache to the
 * other's.
 */
static size_t chunk_size(const struct cudashm_op *op)
{
	const size_t sides = op->initiator || op->rx.sent_cts ? 2 : 1;
	const size_t share =
		ofi_get_aligned_size(ofi_div_ceil(op->length, sides), 4096);

	return MIN(MAX(share, MIN_CHUNK), MAX_CHUNK);
}

static bool has_room_for(const struct batch *batch, const struct cudashm_op *op)
{
	return !batch->count || (batch->count < CUDASHM_CMA_COPIES &&
				 batch->bytes + chunk_size(op) <= MAX_CHUNK &&
				 op->peer == batch->ops[0]->peer &&
				 op->source == batch->ops[0]->source);
}

static void stop_copying(struct cudashm_op *op)
{
	cudashm_op_dequeue(op);
	cudashm_rndv_account(op);
	cudashm_op_advance(op);
}

static void add_chunk(struct batch *batch, struct cudashm_op *op)
{
	struct cudashm_copy *copy = &batch->copies[batch->count];

	if (op->initiator ? op->tx.refusal != 0 : op->rx.retry) {
		/* The rest is claimed only to end the round. */
		if (cudashm_rndv_begin_copy(op, CUDASHM_ACCESS_CMA, op->length,
					    copy))
			cudashm_rndv_end_copy(op, CUDASHM_ACCESS_CMA);
		stop_copying(op);
	} else if (cudashm_rndv_begin_copy(op, CUDASHM_ACCESS_CMA,
					   chunk_size(op), copy)) {
		batch->ops[batch->count++] = op;
		batch->bytes += copy->length;
	} else {
		stop_copying(op);
	}
}

static void end_chunk(struct cudashm_op *op, size_t length, int error)
{
	cudashm_rndv_end_copy(op, CUDASHM_ACCESS_CMA);
	if (!error)
		cudashm_count(&op->peer->ep->stats, FI_CUDASHM_PATH_CMA,
			      op->claim.bytes == length, length);
	else if (op->initiator)
		op->tx.refusal = error;
	else
		on_refusal(op, error);

	/* Each chunk gets a DONE, as the next poll may be a long way off. */
	if (op->claim.bytes == op->length || cudashm_claim_is_exhausted(op))
		stop_copying(op);
	else
		cudashm_rndv_account(op);
}

static void copy_batch(const struct batch *batch)
{
	const pid_t pid = cudashm_channel_pid(&batch->ops[0]->peer->channel);
	const int error = cudashm_cma_copy(pid, batch->copies, batch->count);

	/* One transfer's bad address must not count against the others. */
	for (size_t i = 0; i < batch->count; i++)
		end_chunk(batch->ops[i], batch->copies[i].length,
			  error && batch->count > 1 ?
				  cudashm_cma_copy(pid, &batch->copies[i], 1) :
				  error);
}

static void copy_next_batch(struct cudashm_timer *timer)
{
	struct cudashm_protocol_state *state =
		container_of(timer, struct cudashm_protocol_state, cma_timer);
	struct dlist_entry *next;
	struct cudashm_op *op;
	struct batch batch;

	batch.count = batch.bytes = 0;
	dlist_foreach_container_safe(&state->cma_queue, struct cudashm_op, op,
				     queue_entry, next) {
		if (!has_room_for(&batch, op))
			break;
		add_chunk(&batch, op);
	}
	if (batch.count)
		copy_batch(&batch);
	if (!dlist_empty(&state->cma_queue))
		cudashm_timer_start(state->timers, timer, CUDASHM_AT_ONCE,
				    copy_next_batch);
}

void cudashm_cma_copy_rest(struct cudashm_op *op)
{
	struct cudashm_protocol_state *state = op->peer->ep->protocols;

	dlist_insert_tail(&op->queue_entry, &state->cma_queue);
	cudashm_timer_start(state->timers, &state->cma_timer, CUDASHM_AT_ONCE,
			    copy_next_batch);
}

bool cudashm_cma_suits(const struct cudashm_op *op)
{
	return op->remote.count && !cudashm_buffer_on_device(op->buffer) &&
	       !cudashm_buffer_on_device(&op->remote) &&
	       cudashm_params.host_copy != CUDASHM_HOST_COPY_RING;
}

bool cudashm_cma_works(const struct cudashm_op *op)
{
	return cudashm_cma_suits(op) &&
	       cudashm_channel_pid(&op->peer->channel) &&
	       !cudashm_rndv_is_refused(op, CUDASHM_RNDV_CMA);
}

static bool beats_pipeline(struct cudashm_op *op)
{
	if (cudashm_params.host_copy == CUDASHM_HOST_COPY_CMA)
		return true;
	op->rx.round_start = cudashm_now_ns();
	return cudashm_tuner_choose(&op->peer->ep->protocols->transfer_tuner,
				    op->length) == CUDASHM_BY_CMA;
}

void cudashm_cma_record(struct cudashm_op *op, enum cudashm_host_path path)
{
	if (op->rx.round_start && !op->rx.retry && !op->status)
		cudashm_tuner_record(&op->peer->ep->protocols->transfer_tuner,
				     op->length, path, op->rx.round_start,
				     cudashm_now_ns());
	op->rx.round_start = 0;
}

bool cudashm_cma_beats_eager(struct cudashm_op *op)
{
	struct cudashm_peer *peer = op->peer;

	return op->length >= CUDASHM_MIN_CMA_SEND &&
	       op->request.kind == CUDASHM_KIND_MESSAGE &&
	       cudashm_params.host_copy == CUDASHM_HOST_COPY_AUTO &&
	       !(peer->refused >> CUDASHM_RNDV_CMA & 1) &&
	       cudashm_peer_is_local(peer) &&
	       cudashm_tuner_pace(&peer->ep->protocols->send_tuner,
				  op->length) == CUDASHM_BY_CMA;
}

static bool start(struct cudashm_op *op)
{
	if (!cudashm_cma_works(op))
		return false;
	if (op->length >
	    (op->peer->tx.outstanding ? EXCHANGE_SOLO_LIMIT : SOLO_LIMIT)) {
		if (!beats_pipeline(op))
			return false;
		cudashm_rndv_send_cts(op);
	}
	cudashm_cma_copy_rest(op);
	return true;
}

static int on_cts(struct cudashm_op *op)
{
	if (op->length > op->remote.length ||
	    cudashm_buffer_on_device(op->buffer))
		return -FI_EIO;
	cudashm_cma_copy_rest(op);
	return 0;
}

static void release(struct cudashm_op *op)
{
	if (!op->initiator)
		cudashm_cma_record(op, CUDASHM_BY_CMA);
}

const struct cudashm_protocol cudashm_rndv_cma = {
	.name = "CMA",
	.id = CUDASHM_RNDV_CMA,
	.needs = CUDASHM_CAP_SHARED_MEMORY | CUDASHM_NEEDS_OFFER,
	.initiator_may_end = true,
	.start = start,
	.on_cts = on_cts,
	.on_refusal = on_refusal,
	.write = cudashm_rndv_write,
	.abort = cudashm_rndv_abort,
	.release = release,
};
