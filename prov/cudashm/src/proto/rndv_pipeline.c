/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Rendezvous through the channel, in pieces. It works for any two buffers.
 *
 * To the target:
 *   target     MOVING   sends a CTS, places each piece, and sends the FIN. If
 *                       the initiator stops polling, the target takes the
 *                       rest by CMA if it can.
 *   initiator  MOVING   writes DATA frames, or a DONE if it fails
 *
 * From the target:
 *   target     MOVING   writes READ_DATA frames; the last stands for the FIN
 *   initiator  WAITING  places each piece
 */
#include "core/takeover.h"
#include "proto/claim.h"
#include "proto/payload.h"
#include "proto/rndv_cma.h"

static void take_by_cma(struct cudashm_op *op)
{
	if (!cudashm_claim_is_exhausted(op))
		cudashm_cma_copy_rest(op);
}

/* After the time of a few pieces, the sender has plainly stopped polling. */
static const struct cudashm_takeover takeover = {20 * CUDASHM_US, NULL,
						 take_by_cma};

/* The ring is no fallback for a process that does not use the GPU. */
static bool misses_direct_copy(const struct cudashm_op *op)
{
	if (cudashm_cma_suits(op) ||
	    cudashm_rndv_is_refused(op, CUDASHM_RNDV_IPC_BY_TARGET))
		return true;
	return op->remote.memory != CUDASHM_MEMORY_HOST &&
	       (op->rx.refused || (cudashm_buffer_on_device(op->buffer) &&
				   cudashm_buffer_on_device(&op->remote)));
}

static void count_fallback(struct cudashm_op *op)
{
	cudashm_count_fallback(&op->peer->ep->gpus);
	if (!cudashm_cma_suits(op))
		CUDASHM_WARN_ONCE(
			"neither process can map the other's GPU buffer; such copies go through host memory\n");
}

static void begin_sending(struct cudashm_op *op)
{
	cudashm_payload_begin(op, (struct cudashm_payload_style){
					  FI_CUDASHM_PATH_STREAM, false});
	cudashm_op_add_pending(op, CUDASHM_PENDING_DATA);
}

static bool start(struct cudashm_op *op)
{
	const bool local = cudashm_peer_is_local(op->peer);
	const bool cma_works = local && cudashm_cma_works(op);

	if (local && !cma_works && misses_direct_copy(op))
		count_fallback(op);
	if (op->source) {
		op->claim.shared = false;
		begin_sending(op);
		return true;
	}
	cudashm_rndv_send_cts(op);
	if (cma_works)
		cudashm_takeover_watch(op, &takeover);
	return true;
}

static int on_cts(struct cudashm_op *op)
{
	if (!op->source)
		return -FI_EIO;
	begin_sending(op);
	return 0;
}

static int write_frame(struct cudashm_op *op, enum cudashm_pending frame)
{
	if (frame == CUDASHM_PENDING_CTS)
		return cudashm_rndv_write_cts(op, NULL, op->length, 0);
	if (frame != CUDASHM_PENDING_DATA)
		return cudashm_rndv_write(op, frame);
	if (cudashm_payload_write(op))
		return -FI_EAGAIN;
	cudashm_op_advance(op);
	return 0;
}

/* A source finds out that it has failed when it next tries to write. */
static void abort_transfer(struct cudashm_op *op)
{
	if (!op->source) {
		cudashm_rndv_abort(op);
		return;
	}
	cudashm_op_dequeue(op);
	cudashm_op_add_pending(op, CUDASHM_PENDING_DATA);
}

static void release(struct cudashm_op *op)
{
	if (op->source)
		cudashm_payload_release(op);
	if (!op->initiator)
		cudashm_cma_record(op, CUDASHM_BY_RING);
}

const struct cudashm_protocol cudashm_rndv_pipeline = {
	.name = "pipeline",
	.id = CUDASHM_RNDV_PIPELINE,
	.start = start,
	.on_cts = on_cts,
	.write = write_frame,
	.abort = abort_transfer,
	.release = release,
};
