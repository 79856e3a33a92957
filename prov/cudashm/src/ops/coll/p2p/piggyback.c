/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A share is the data that one member adds to the agreement. Shares are kept
 * and reduced in host memory, so a GPU only copies the input out and the result
 * back.
 */
#include "ops/coll/p2p/piggyback.h"

#include "mem/reduce.h"

/* Inputs are carried if a member has to hold no more than this. */
#define MOST_CARRIED ((size_t)64 << 10)

static char *scratch_of(const struct cudashm_step *step)
{
	return (char *)step->scratch.spans[0].address;
}

static bool is_alltoall(const struct cudashm_step *step)
{
	return step->coll->signature.kind == CUDASHM_COLL_ALLTOALL;
}

static uint64_t digest_of(uint64_t from, uint64_t to, size_t length)
{
	return cudashm_coll_digest(cudashm_coll_digest(0, from << 32 | to),
				   length);
}

/* The members' sums add up to 0 if each block is as long at both ends. */
static void share_lengths(struct cudashm_piggyback *piggyback,
			  struct cudashm_step *step)
{
	const struct cudashm_coll *coll = step->coll;
	const uint32_t size = coll->group->size, rank = coll->group->rank;
	uint64_t sum = 0;

	for (uint32_t i = 0; i < size; i++)
		sum += digest_of(rank, i, coll->sends[i].length) -
		       digest_of(i, rank, coll->receives[i].length);
	piggyback->share = sizeof(sum);
	if (cudashm_step_get_scratch(step, CUDASHM_MEMORY_PINNED,
				     size * sizeof(sum)))
		((uint64_t *)scratch_of(step))[rank] = sum;
}

static bool lengths_agree(const struct cudashm_step *step)
{
	uint64_t sum = 0;

	for (uint32_t i = 0; i < step->coll->group->size; i++)
		sum += ((const uint64_t *)scratch_of(step))[i];
	return !sum;
}

/*
 * An all-to-all receives into the room for the result. Each round sends from a
 * place of its own after that, as the next does not wait for the send.
 */
static size_t outbox_of(const struct cudashm_piggyback *piggyback,
			uint32_t round)
{
	return 2 * piggyback->total + round * (piggyback->total / 2);
}

void cudashm_piggyback_begin(struct cudashm_piggyback *piggyback,
			     struct cudashm_step *step)
{
	const struct cudashm_coll *coll = step->coll;
	const struct cudashm_group *group = coll->group;
	const enum cudashm_coll_kind kind = coll->signature.kind;
	const size_t bytes = coll->signature.bytes;
	const size_t total = kind == CUDASHM_COLL_BROADCAST ?
				     bytes :
				     bytes * group->size;
	const bool from_root = kind == CUDASHM_COLL_BROADCAST ||
			       kind == CUDASHM_COLL_SCATTER;
	const struct cudashm_place ours = {
		&step->scratch,
		from_root || is_alltoall(step) ? 0 : group->rank * bytes};

	if (kind == CUDASHM_COLL_ALLTOALLV) {
		share_lengths(piggyback, step);
		return;
	}
	/*
	 * A join always piggybacks. A member that has left it does not refuse
	 * messages with the join's tag, so a rendezvous would hang.
	 */
	if (total > MOST_CARRIED && !group->join_tag)
		return;
	*piggyback = (struct cudashm_piggyback){
		true, from_root, from_root ? total : bytes, total};
	if (cudashm_step_get_scratch(step, CUDASHM_MEMORY_PINNED,
				     is_alltoall(step) ?
					     outbox_of(piggyback,
						       ofi_msb(group->size)) :
					     total + coll->recv.length))
		cudashm_step_copy(step, ours,
				  (struct cudashm_place){&coll->send, 0},
				  coll->send.length);
}

/* Appends the shares of `count` members from `first` on, cyclically. */
static void append_shares(const struct cudashm_piggyback *piggyback,
			  const struct cudashm_step *step, uint32_t first,
			  uint32_t count, struct cudashm_buffer *message)
{
	const uint32_t size = step->coll->group->size;
	const uint32_t before_end = MIN(count, size - first);
	const size_t share = piggyback->share;

	if (!piggyback->from_root) {
		cudashm_buffer_append(message, scratch_of(step) + first * share,
				      before_end * share);
		cudashm_buffer_append(message, scratch_of(step),
				      (count - before_end) * share);
	} else if ((step->coll->signature.root + size - first) % size < count) {
		cudashm_buffer_append(message, scratch_of(step), share);
	}
}

/*
 * Returns where we keep the all-to-all block that travels this distance in all.
 */
static char *block_of(const struct cudashm_piggyback *piggyback,
		      const struct cudashm_step *step, uint32_t distance)
{
	const struct cudashm_group *group = step->coll->group;

	return scratch_of(step) + (group->rank + group->size - distance) %
					  group->size * piggyback->share;
}

/* Packs or unpacks the blocks that hop in a round. Returns their length. */
static size_t move_blocks(const struct cudashm_piggyback *piggyback,
			  const struct cudashm_step *step, uint32_t round,
			  bool unpack)
{
	char *packed = scratch_of(step) + (unpack ?
						   piggyback->total :
						   outbox_of(piggyback, round));
	size_t length = 0;

	for (uint32_t i = 0; i < step->coll->group->size; i++) {
		char *block = block_of(piggyback, step, i);

		if (!(i >> round & 1))
			continue;
		memcpy(unpack ? block : packed + length,
		       unpack ? packed + length : block, piggyback->share);
		length += piggyback->share;
	}
	return length;
}

void cudashm_piggyback_load(const struct cudashm_piggyback *piggyback,
			    struct cudashm_step *step, uint32_t round,
			    struct cudashm_buffer *sent,
			    struct cudashm_buffer *received)
{
	const uint32_t size = step->coll->group->size;
	const uint32_t rank = step->coll->group->rank, distance = 1U << round;
	const uint32_t count = MIN(distance, size - distance);
	size_t length;

	if (!piggyback->share)
		return;
	if (!is_alltoall(step)) {
		append_shares(piggyback, step, rank, count, sent);
		append_shares(piggyback, step, (rank + distance) % size, count,
			      received);
		return;
	}
	if (round)
		move_blocks(piggyback, step, round - 1, true);
	length = move_blocks(piggyback, step, round, false);
	cudashm_buffer_append(
		sent, scratch_of(step) + outbox_of(piggyback, round), length);
	cudashm_buffer_append(received, scratch_of(step) + piggyback->total,
			      length);
}

static void reduce_shares(const struct cudashm_piggyback *piggyback,
			  struct cudashm_step *step,
			  struct cudashm_place result)
{
	const struct cudashm_group *group = step->coll->group;
	const struct fi_cudashm_block range =
		cudashm_coll_result_range(step->coll, group->rank);
	struct cudashm_operands operands = {
		.offset = range.offset,
		.stride = piggyback->share,
		.length = range.length,
		.count = group->size,
		.target = result,
		/* Earlier rounds may still be sending the shares. */
		.read_only = true,
	};

	while (operands.count)
		cudashm_step_reduce(step, &operands);
}

static void pick_blocks(const struct cudashm_piggyback *piggyback,
			const struct cudashm_step *step, char *result)
{
	const struct cudashm_coll_signature *signature = &step->coll->signature;
	const uint32_t size = step->coll->group->size;
	const uint32_t rank = step->coll->group->rank;

	if (!is_alltoall(step)) {
		memcpy(result,
		       scratch_of(step) + cudashm_coll_sent(signature,
							    signature->root,
							    rank)
						  .offset,
		       step->coll->recv.length);
		return;
	}
	for (uint32_t distance = 0; distance < size; distance++)
		memcpy(result + (rank + distance) % size * piggyback->share,
		       block_of(piggyback, step, distance), piggyback->share);
}

bool cudashm_piggyback_end(const struct cudashm_piggyback *piggyback,
			   struct cudashm_step *step, uint32_t rounds)
{
	const struct cudashm_coll *coll = step->coll;
	const struct cudashm_place recv = {&coll->recv, 0};
	const struct cudashm_place place =
		cudashm_buffer_on_device(&coll->recv) ?
			(struct cudashm_place){&step->scratch,
					       piggyback->total} :
			recv;

	if (coll->signature.kind == CUDASHM_COLL_ALLTOALLV)
		return lengths_agree(step);
	if (!piggyback->has_inputs || !coll->recv.length)
		return true;
	if (is_alltoall(step) && rounds)
		move_blocks(piggyback, step, rounds - 1, true);
	if (cudashm_coll_reduces(coll->signature.kind))
		reduce_shares(piggyback, step, place);
	else
		pick_blocks(piggyback, step,
			    (char *)cudashm_place_address(place));
	cudashm_step_copy(step, recv, place, coll->recv.length);
	return true;
}
