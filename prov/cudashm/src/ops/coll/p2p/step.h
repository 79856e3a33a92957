/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The general algorithm is a series of steps. A step posts sends, receives,
 * copies and reductions, on memory of any kind, and the next waits for them
 * all.
 */
#ifndef CUDASHM_OPS_COLL_P2P_STEP_H
#define CUDASHM_OPS_COLL_P2P_STEP_H

#include "ops/coll/p2p/transfer.h"

/* A collective that needs scratch memory takes this many bytes at a time. */
#define CUDASHM_COLL_CHUNK ((size_t)4 << 20)

/* Pieces of scratch memory start at multiples of this. */
#define CUDASHM_COLL_ALIGNMENT ((size_t)256)

/* A position in a buffer that has one span. */
struct cudashm_place {
	const struct cudashm_buffer *buffer;
	size_t offset;
};

static inline uint64_t cudashm_place_address(struct cudashm_place place)
{
	return place.buffer->spans[0].address + place.offset;
}

struct cudashm_step {
	const struct cudashm_coll *coll;
	struct cudashm_transfers transfers;
	struct cudashm_buffer scratch;
	/* What we have sent to ourselves, and are about to receive. */
	struct cudashm_place to_self;
};

/*
 * Makes step->scratch. If the collective has a GPU buffer, it is of this kind
 * of memory if possible, and otherwise plain. Returns false if the step fails.
 */
bool cudashm_step_get_scratch(struct cudashm_step *step,
			      enum cudashm_memory memory, size_t length);
void cudashm_step_put_scratch(struct cudashm_step *step);

/*
 * These do nothing if `length` is 0. A send to ourselves must be posted before
 * its receive, which makes the copy.
 */
void cudashm_step_send(struct cudashm_step *step, uint32_t to,
		       struct cudashm_place from, size_t length);
void cudashm_step_receive(struct cudashm_step *step, uint32_t from,
			  struct cudashm_place into, size_t length);
void cudashm_step_copy(struct cudashm_step *step, struct cudashm_place into,
		       struct cudashm_place from, size_t length);

/*
 * Whether the CPU or GPU that reduces the scratch can address this buffer too.
 */
bool cudashm_step_can_reach(const struct cudashm_step *step,
			    const struct cudashm_buffer *buffer);

/* The inputs of a reduction, which lie in step->scratch in their order. */
struct cudashm_operands {
	size_t offset, stride, length;
	uint32_t count;
	/* If `own` has a buffer, it replaces the operand at this offset. */
	size_t own_offset;
	struct cudashm_place own, target;
	/* Partial results then go to `target`. Such operands have no `own`. */
	bool read_only;
};

/*
 * Reduces up to CUDASHM_REDUCE_MAX_OPERANDS operands. Call it again until
 * operands->count is 0. A partial result overwrites an operand in the scratch,
 * unless they are read-only.
 */
void cudashm_step_reduce(struct cudashm_step *step,
			 struct cudashm_operands *operands);

#endif
