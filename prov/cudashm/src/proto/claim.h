/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Shares out a transfer's bytes between its two sides, so that each byte is
 * moved once and neither side waits for the other to turn up.
 *
 * One word in the initiator's page counts the bytes claimed so far. The
 * initiator takes its bytes from the front and the target from the back, so the
 * count is all that they share. The word also holds the operation's generation
 * and the round, which turn away a claim for an earlier use or an earlier plan.
 */
#ifndef CUDASHM_PROTO_CLAIM_H
#define CUDASHM_PROTO_CLAIM_H

#include "core/op.h"
#include "transport/shared_memory.h"

CUDASHM_HOT _Atomic uint64_t *cudashm_claim_word(const struct cudashm_op *op)
{
	return cudashm_channel_claim(
		&op->peer->channel, op->initiator,
		(op->initiator ? op->name : op->remote_name).index);
}

/* The word before anything is claimed. */
CUDASHM_HOT uint64_t cudashm_claim_none(const struct cudashm_op *op)
{
	const uint64_t generation =
		(op->initiator ? op->name : op->remote_name).generation;

	return (generation << 4 | op->claim.round) * (CUDASHM_MAX_LENGTH + 1);
}

/* Initiator: resets the word, before the request goes out. */
CUDASHM_HOT void cudashm_claim_open(struct cudashm_op *op)
{
	cudashm_store(cudashm_claim_word(op), cudashm_claim_none(op));
}

/* Fetches the word from the other side's cache, ahead of its next use. */
CUDASHM_HOT void cudashm_claim_prefetch(const struct cudashm_op *op)
{
	if (cudashm_peer_is_local(op->peer))
		cudashm_prefetch_to_write((const char *)cudashm_claim_word(op));
}

/* Target, when all is claimed and done: begins the next round. */
static inline void cudashm_claim_reopen(struct cudashm_op *op)
{
	const uint64_t ending = cudashm_claim_none(op);
	uint64_t word = cudashm_load(cudashm_claim_word(op));

	op->claim.round++;
	op->claim.bytes = op->done = 0;
	if ((word & ~CUDASHM_MAX_LENGTH) == ending)
		atomic_compare_exchange_strong(cudashm_claim_word(op), &word,
					       cudashm_claim_none(op));
}

CUDASHM_HOT size_t cudashm_claim_shared(struct cudashm_op *op, size_t wanted)
{
	_Atomic uint64_t *word = cudashm_claim_word(op);
	const uint64_t none = cudashm_claim_none(op);
	/*
	 * Guessing the value saves a load, which would fetch the cache line
	 * once for reading and again for the compare-and-swap.
	 */
	uint64_t seen = none + op->claim.bytes;
	size_t granted;

	do {
		/* Another generation or round looks like a huge count. */
		if (seen - none >= op->length)
			return 0;
		granted = MIN(wanted, op->length - (seen - none));
	} while (!atomic_compare_exchange_weak(word, &seen, seen + granted));
	return granted;
}

/* Claims up to `wanted` bytes. Returns how many, and where they start. */
CUDASHM_HOT size_t cudashm_claim(struct cudashm_op *op, size_t wanted,
				 size_t *offset)
{
	size_t granted = MIN(wanted, op->length - op->claim.bytes);

	if (op->claim.shared && granted)
		granted = cudashm_claim_shared(op, granted);
	*offset = op->claim.shared && !op->initiator ?
			  op->length - op->claim.bytes - granted :
			  op->claim.bytes;
	op->claim.bytes += granted;
	return granted;
}

CUDASHM_HOT bool cudashm_claim_is_exhausted(const struct cudashm_op *op)
{
	return op->claim.shared &&
	       cudashm_load(cudashm_claim_word(op)) - cudashm_claim_none(op) >=
		       op->length;
}

/*
 * A GPU copy outlasts the poll that began it. So either the initiator accounts
 * for its copy, or the target takes the claim back. The side whose seal
 * succeeds has won.
 */
static inline bool cudashm_claim_seal(struct cudashm_op *op)
{
	const uint64_t none = cudashm_claim_none(op);
	uint64_t all = none + op->length;

	return atomic_compare_exchange_strong(cudashm_claim_word(op), &all,
					      none + CUDASHM_MAX_LENGTH);
}

/* Target: seals the initiator's claim first, and begins a new round. */
static inline bool cudashm_claim_take_back(struct cudashm_op *op)
{
	if (!cudashm_claim_seal(op))
		return false;
	cudashm_claim_reopen(op);
	return true;
}

/* Initiator: takes all the bytes, provided that the target has taken none. */
static inline bool cudashm_claim_all(struct cudashm_op *op)
{
	uint64_t none = cudashm_claim_none(op);

	return atomic_compare_exchange_strong(cudashm_claim_word(op), &none,
					      none + CUDASHM_MAX_LENGTH);
}

#endif
