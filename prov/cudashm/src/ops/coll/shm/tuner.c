/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The contest between CMA and staging. */
#include "ops/coll/shm/tuner.h"

/* A member that only sends cannot time staging, which it leaves early. */
static uint32_t timing_member(const struct cudashm_coll *coll)
{
	switch (coll->signature.kind) {
	case CUDASHM_COLL_GATHER:
	case CUDASHM_COLL_REDUCE:
		return coll->signature.root;
	case CUDASHM_COLL_BROADCAST:
	case CUDASHM_COLL_SCATTER:
		return coll->signature.root == 0 ? 1 : 0;
	default:
		return 0;
	}
}

bool cudashm_coll_tuner_allows_cma(struct cudashm_coll_tuner *tuner,
				   const struct cudashm_coll *coll,
				   size_t block)
{
	const int class = cudashm_ilog2(block / CUDASHM_MIN_CMA_BLOCK);
	struct cudashm_contest *contest =
		&tuner->contests[coll->signature.kind]
				[MIN(class, CUDASHM_COLL_TUNER_CLASSES - 1)];

	if (cudashm_params.host_copy == CUDASHM_HOST_COPY_CMA ||
	    coll->group->rank != timing_member(coll))
		return true;
	if (!cudashm_contest_skip_turn(contest)) {
		tuner->timed = contest;
		tuner->block = block;
	}
	return !contest->switched;
}
