/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Which way the collectives of one node go, and where they turn if refused. */
#include "cma.h"
#include "coll_model.h"
#include "gpu_common.h"

static struct group *join_on_one_node(void)
{
	struct group *group;

	if (uses_network())
		skip("the members share no memory");
	group = JOIN();
	node_take_stats(group->node);
	return group;
}

/* Checks that all members took this path for the call, and no other. */
static struct fi_cudashm_stats run_on_path(struct group *group,
					   const struct call *call,
					   enum fi_cudashm_path path)
{
	struct fi_cudashm_stats stats;

	call_run(group, call);
	stats = node_take_stats(group->node);
	for (unsigned other = FI_CUDASHM_PATH_COLL_HOST;
	     other <= FI_CUDASHM_PATH_COLL_P2P; other++)
		CHECK_EQ(stats.path[other].operations,
			 other == path ? rank_count : 0);
	return stats;
}

/* Returns the fallbacks. The size is several chunks of a staging area. */
static uint64_t run_long_on_host(struct group *group, enum coll_kind kind,
				 bool in_place)
{
	return run_on_path(group,
			   CALL(kind, SUM_OF(300 * KIB + 4), .root = 1,
				.seed = kind, .in_place = in_place,
				.misalignment = rank),
			   FI_CUDASHM_PATH_COLL_HOST)
		.fallbacks;
}

static void run_all_on_host(void)
{
	struct group *group = join_on_one_node();

	for (enum coll_kind kind = 0; kind < COLL_KINDS; kind++) {
		CHECK_EQ(run_long_on_host(group, kind, false), 0);
		CHECK_EQ(run_long_on_host(group, kind, true), 0);
	}
}

/* One member's choice binds all, as it alone could not make a CMA call. */
static void staged(void)
{
	if (rank == 1) {
		setenv("FI_CUDASHM_HOST_COPY", "ring", 1);
		deny_cma();
	}
	run_all_on_host();
}

static void by_cma(void)
{
	require_cma();
	run_all_on_host();
}

/*
 * After its first turns by CMA, each kind tries staging, and so does not notice
 * that CMA has gone.
 */
static void tries_both_ways(void)
{
	enum {
		FIRST_TURNS = 7
	};
	struct group *group;

	require_cma();
	group = join_on_one_node();
	for (int turn = 0; turn <= FIRST_TURNS; turn++) {
		if (turn == FIRST_TURNS)
			deny_cma();
		for (enum coll_kind kind = 0; kind < COLL_KINDS; kind++) {
			/* The provider counts this as an alltoallv. */
			if (kind == COLL_ALLGATHERV)
				continue;
			CHECK_EQ(run_long_on_host(group, kind, false), 0);
		}
	}
}

static void streamed(void)
{
	struct group *group = join_on_one_node();

	run_on_path(group,
		    CALL(COLL_ALLREDUCE, SUM_OF(4 * MIB + 4),
			 .misalignment = rank),
		    FI_CUDASHM_PATH_COLL_HOST);
	run_on_path(group,
		    CALL(COLL_ALLTOALL, SUM_OF(MIB + 4), .misalignment = rank),
		    FI_CUDASHM_PATH_COLL_HOST);
}

/* The others have written part of the result by then, unless it is in place. */
static void cma_denied(void)
{
	require_cma();
	if (rank == 1)
		deny_cma();
	for (int in_place = 0; in_place < 2; in_place++) {
		struct group *group = join_on_one_node();

		CHECK_EQ(run_long_on_host(group, COLL_ALLREDUCE, in_place),
			 rank_count);
		CHECK_EQ(run_long_on_host(group, COLL_ALLTOALL, false), 0);
	}
}

#if CUDASHM_HAVE_CUDA
/*
 * The buffers stay until the case ends, as the exports of those that are freed
 * after one use would stop.
 */
static struct fi_cudashm_stats run_on_gpu(struct group *group,
					  const struct call *call)
{
	struct part *part = part_new(group, call);
	struct fi_cudashm_stats stats;

	POST(part_post(part));
	WAIT(&part->op);
	part_check(part);
	part_forget(part);
	stats = node_take_stats(group->node);
	CHECK_EQ(stats.path[FI_CUDASHM_PATH_COLL_GPU].operations +
			 stats.path[FI_CUDASHM_PATH_COLL_P2P].operations,
		 rank_count);
	return stats;
}

static bool can_be_in_place(enum coll_kind kind)
{
	return kind == COLL_ALLREDUCE || kind == COLL_REDUCE ||
	       kind == COLL_ALLGATHER || kind == COLL_GATHER ||
	       kind == COLL_SCATTER;
}

static void one_launch(void)
{
	static const size_t sizes[] = {4, 1004, 400 * KIB + 4, SIZE_MAX};
	const uint64_t gpus = gpus_are_separate() ? rank_count : 1;
	struct group *group;

	need_mappable_peers();
	group = join_on_one_node();
	FOR_EACH_SIZE(size, sizes) {
		for (unsigned turn = 2; turn < 2 * COLL_KINDS; turn++) {
			const enum coll_kind kind = turn / 2;
			const struct fi_cudashm_stats stats = run_on_gpu(
				group,
				CALL(kind, SUM_OF(size),
				     .root = turn % rank_count, .seed = turn,
				     .in_place = turn % 2 &&
						 can_be_in_place(kind),
				     .misalignment = turn % 2 * (rank + size) %
						     16));

			CHECK_EQ(
				stats.path[FI_CUDASHM_PATH_COLL_GPU].operations,
				rank_count);
			CHECK(stats.kernel_launches <= gpus);
		}
	}
}

/* An element that straddles two of a peer's chunks must go by messages. */
static void vmm_chunks(void)
{
	struct group *group;

	need_mappable_peers();
	group = join_on_one_node();
	for (size_t misalignment = 0; misalignment <= 4; misalignment += 2) {
		const struct call *call =
			CALL(COLL_ALLREDUCE, SUM_OF(5 * MIB), .in_place = true,
			     .misalignment = rank ? misalignment : 0);

		CHECK_EQ(run_on_gpu(group, call)
				 .path[FI_CUDASHM_PATH_COLL_GPU]
				 .operations,
			 misalignment % 4 ? 0 : rank_count);
	}
	CHECK_EQ(run_on_gpu(group, CALL(COLL_ALLTOALL, SUM_OF(MIB + 4),
					.misalignment = rank))
			 .path[FI_CUDASHM_PATH_COLL_GPU]
			 .operations,
		 rank_count);
}

/* With a GPU each, the other workers must not have reduced in place by then. */
static void import_refused(void)
{
	struct fi_cudashm_stats stats;
	struct group *group = join_on_one_node();

	gpu_need_simulator();
	if (rank == 0)
		gpu_break("cuIpcOpenMemHandle");
	stats = run_on_gpu(group,
			   CALL(COLL_ALLREDUCE, SUM_OF(MIB), .in_place = true));
	CHECK_EQ(stats.path[FI_CUDASHM_PATH_COLL_P2P].operations, rank_count);
	CHECK(stats.fallbacks >= (uint64_t)rank_count);
}
#endif

const struct test_case coll_shm_cases[] = {
	{"coll/shm/staged", staged, 3, ON_HOST},
	{"coll/shm/cma", by_cma, 3, ON_HOST},
	{"coll/shm/both-ways", tries_both_ways, 3, ON_HOST},
	{"coll/shm/streamed", streamed, 4, ON_HOST},
	{"coll/shm/cma-denied", cma_denied, 3, ON_HOST},
#if CUDASHM_HAVE_CUDA
	{"gpu/coll/one-launch", one_launch, 3, ON_DEVICE},
	{"gpu/coll/vmm-chunks", vmm_chunks, 2, ON_SHARED_VMM},
	{"gpu/coll/import-refused", import_refused, 3, ON_DEVICE},
#endif
	{0},
};
