/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What a member keeps for its group's collectives through shared memory. */
#ifndef CUDASHM_OPS_COLL_SHM_STATE_H
#define CUDASHM_OPS_COLL_SHM_STATE_H

#include "ops/coll/shm/direct.h"
#include "ops/coll/shm/shm.h"
#include "ops/coll/shm/staged.h"
#include "ops/coll/shm/tuner.h"
#include "transport/shm/handout.h"

/*
 * The states of the oldest collective. Each that is named for what the members
 * have done waits for the round in which all say so.
 *
 *   IDLE -> DESCRIBED -> STAGED ... -> IDLE
 *                     -> [PREPARED] -> [LAUNCHED] -> WORKED -> IDLE
 *
 * A refusal of CMA leads from PREPARED or WORKED to STAGED, and a lost member
 * from any state to FAILING.
 */
enum cudashm_shm_state {
	CUDASHM_SHM_IDLE,
	CUDASHM_SHM_DESCRIBED,
	CUDASHM_SHM_STAGED,
	/* Workers have made sure that they reach the buffers. */
	CUDASHM_SHM_PREPARED,
	/* Our GPU is at work, and we have yet to publish the round. */
	CUDASHM_SHM_LAUNCHED,
	CUDASHM_SHM_WORKED,
	/* Other members' copies in our buffers have yet to end. */
	CUDASHM_SHM_FAILING,
};

struct cudashm_coll_shm {
	enum cudashm_shm_state state;
	/* Why no further collective can succeed, or 0. */
	int error;
	/* The flags that all members gave in the collective's first round. */
	uint64_t flags;
	/* Whether the others may copy straight in our buffers. */
	bool exposed;
	/* Whether our PID namespace sees every member. */
	bool sees_all;
	/* After a refusal, CMA is not offered for this many collectives. */
	uint32_t cma_pause;
	struct cudashm_staged staged;
	struct cudashm_table table;

	enum cudashm_access access;
	struct cudashm_coll_plan plan;
	struct cudashm_coll_direct_gpu gpu;
	struct cudashm_gpu_wait wait;

	struct cudashm_handout handout;
	struct cudashm_coll_tuner tuner;
};

/* Ends our part in any collective, and waits until nobody uses our buffers. */
void cudashm_coll_shm_leave(struct cudashm_coll_shm *shm);

#endif
