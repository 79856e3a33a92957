/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Chooses between CMA and staging for long host collectives by timing the real
 * ones, because either can be twice as fast as the other on some machine.
 *
 * CMA needs every member's consent. So one member times each collective and
 * decides, while the others always consent.
 */
#ifndef CUDASHM_OPS_COLL_SHM_TUNER_H
#define CUDASHM_OPS_COLL_SHM_TUNER_H

#include "base/contest.h"
#include "ops/coll/coll.h"

/* With fewer bytes for each member, two staged copies beat one by CMA. */
#define CUDASHM_MIN_CMA_BLOCK (16U << 10)

/* Each class holds blocks of up to twice the size of the previous one's. */
#define CUDASHM_COLL_TUNER_CLASSES 12

struct cudashm_coll_tuner {
	/* It is NULL unless we are timing the current collective. */
	struct cudashm_contest *timed;
	size_t block;
	uint64_t start;
	/* Each begins with CMA, and its costs are nanoseconds per byte. */
	struct cudashm_contest contests[CUDASHM_COLL_REDUCE_SCATTERV + 1]
				       [CUDASHM_COLL_TUNER_CLASSES];
};

/* `block` is the most that one CMA call would move, and at least the above. */
bool cudashm_coll_tuner_allows_cma(struct cudashm_coll_tuner *tuner,
				   const struct cudashm_coll *coll,
				   size_t block);

/* Call this once all members have arrived, so that waiting does not count. */
static inline void cudashm_coll_tuner_start(struct cudashm_coll_tuner *tuner)
{
	if (tuner->timed)
		tuner->start = cudashm_now_ns();
}

/* Call this at the end of every collective, timed or not. */
static inline void cudashm_coll_tuner_end(struct cudashm_coll_tuner *tuner,
					  bool succeeded, bool by_cma)
{
	struct cudashm_contest *contest = tuner->timed;

	tuner->timed = NULL;
	/* Another member may have ruled CMA out. */
	if (contest && succeeded && by_cma != contest->switched)
		cudashm_contest_record(
			contest, (float)(cudashm_now_ns() - tuner->start) /
					 (float)tuner->block);
}

#endif
