/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A seeded random workload. Every rank draws the same plan for each round, and
 * so knows what each byte of its arenas must hold afterwards. The steps of a
 * round use separate ranges, so the result does not depend on their timing.
 */
#include "../functional/topics.h"

#include <inttypes.h>
#include <pthread.h>

#define MAX_STEPS 64
#define MAX_THREADS 4
#define MAX_ATOMIC 256
#define ROUNDS_PER_EPOCH 40
/* Bits of a tag that receives ignore. */
#define TAG_NOISE 0xffffULL

enum action {
	SEND,
	TAGGED_SEND,
	WRITE,
	READ,
	ATOMIC,
	FETCH,
	COMPARE,
	ACTIONS,
};

struct range {
	enum memory_kind kind;
	size_t offset, size, pieces;
	bool described;
};

struct step {
	enum action action;
	int initiator, target, thread;
	struct range local, remote, result, compare;
	uint64_t seed, tag, flags;
	bool directed;
	struct op sent, received;
};

static struct {
	struct node *node;
	int kinds, threads;
	size_t arena_size;
	struct buffer *arenas[MEMORY_KIND_COUNT];
	struct window windows[MAX_RANKS][MEMORY_KIND_COUNT];
	size_t used[MAX_RANKS][MEMORY_KIND_COUNT];
	struct step steps[MAX_STEPS], *end;
	uint64_t random, rounds, operations, bytes;
} world;

#define FOR_EACH_STEP(step) \
	for (struct step * (step) = world.steps; (step) < world.end; (step)++)

static uint64_t draw(uint64_t bound)
{
	return random_below(&world.random, bound);
}

/* As likely to be tiny as huge, and often next to a threshold. */
static size_t draw_size(void)
{
	const size_t power = (size_t)1
			     << draw(__builtin_ctzl(world.arena_size));

	return draw(3) ? draw(power + 1) : power + draw(3) - 1;
}

static bool draw_range(struct range *range, int owner, size_t size)
{
	const size_t alignment = draw(2) ? 256 : 1;
	size_t *used;

	range->kind = draw(2) ? memory : draw(world.kinds);
	range->pieces = draw(2) ? 1 : 1 + draw(IOV_LIMIT);
	range->described = draw(4);
	range->size = size;
	used = &world.used[owner][range->kind];
	range->offset = roundup(*used + draw(64), alignment);
	if (range->offset + size > world.arena_size)
		return false;
	*used = range->offset + size;
	return true;
}

static bool is_message(const struct step *step)
{
	return step->action <= TAGGED_SEND;
}

static void draw_flags(struct step *step, size_t size)
{
	if (!draw(4))
		step->flags |= FI_DELIVERY_COMPLETE;
	if (step->action <= WRITE && size <= INJECT_SIZE && !draw(3))
		step->flags |= FI_INJECT;
	if (is_message(step) && draw(2))
		step->flags |= FI_REMOTE_CQ_DATA;
}

static bool draw_step(struct step *step)
{
	size_t size = draw_size(), room;

	memset(step, 0, sizeof(*step));
	step->action = draw(3) ? draw(ATOMIC) : draw(ACTIONS);
	step->initiator = draw(rank_count);
	step->target = draw(rank_count);
	/* Order is all that tells untagged messages apart. */
	step->thread = step->action == SEND ? 0 : draw(world.threads);
	step->directed = step->action == SEND || draw(2);
	step->seed = draw(1ULL << 55);
	/* Few tags, so that order decides many matches. */
	step->tag = (uint64_t)step->thread << 40 |
		    (uint64_t)step->initiator << 32 | draw(2 * (TAG_NOISE + 1));
	if (step->action >= ATOMIC)
		size = 1 + size % MAX_ATOMIC;
	room = is_message(step) && !draw(4) ? draw_size() : size;
	draw_flags(step, size);
	if (!draw_range(&step->local, step->initiator, size) ||
	    !draw_range(&step->remote, step->target, room))
		return false;
	if (step->action >= ATOMIC)
		step->local.pieces = 1;
	if (!is_message(step))
		step->remote.pieces = step->local.pieces == 1 ? 1 : IOV_LIMIT;
	if (step->action < FETCH)
		return true;
	if (!draw_range(&step->result, step->initiator, size) ||
	    !draw_range(&step->compare, step->initiator, size))
		return false;
	step->result.pieces = step->compare.pieces = 1;
	return true;
}

static void draw_round(void)
{
	memset(world.used, 0, sizeof(world.used));
	world.end = world.steps;
	for (int left = 1 + draw(MAX_STEPS); left; left--) {
		if (!draw_step(world.end))
			continue;
		world.operations++;
		world.bytes += world.end++->local.size;
	}
}

static struct buffer view(const struct range *range)
{
	struct buffer part = *world.arenas[range->kind];

	part.data += range->offset;
	part.model += range->offset;
	part.size = range->size;
	if (!range->described)
		part.desc = NULL;
	return part;
}

static void expect(const struct range *range, size_t size, uint64_t seed)
{
	struct buffer part = view(range);
	struct segments pieces = buffer_split(&part, range->pieces);

	buffer_expect_split(&part, &pieces, MIN(size, range->size), seed);
}

/* The initiator's bytes are the step's seed; the target's, the next seed. */
static void model_before(const struct step *step)
{
	if (rank == step->initiator && step->action != READ)
		expect(&step->local, SIZE_MAX, step->seed);
	if (rank == step->initiator && step->action == COMPARE)
		expect(&step->compare, SIZE_MAX, step->seed + 1);
	if (rank == step->target && step->action >= READ)
		expect(&step->remote, SIZE_MAX, step->seed + 1);
}

static void model_after(const struct step *step)
{
	char operand[MAX_ATOMIC];

	if (rank == step->initiator && step->action == READ)
		expect(&step->local, SIZE_MAX, step->seed + 1);
	if (rank == step->initiator && step->action >= FETCH)
		expect(&step->result, SIZE_MAX, step->seed + 1);
	if (rank != step->target || step->action == READ)
		return;
	if (step->action != ATOMIC && step->action != FETCH) {
		expect(&step->remote, step->local.size, step->seed);
		return;
	}
	pattern(operand, step->local.size, step->seed, 0);
	for (size_t i = 0; i < step->local.size; i++)
		view(&step->remote).model[i] ^= operand[i];
}

static ssize_t try_atomic(struct step *step, const struct request *request)
{
	const struct buffer result = view(&step->result),
			    compare = view(&step->compare), *own = request->buf;
	const struct window at = request->window;
	struct fid_ep *ep = world.node->ep;

	if (step->action == ATOMIC)
		return fi_atomic(ep, own->data, own->size, own->desc,
				 request->addr, at.addr, at.key, FI_UINT8,
				 FI_BXOR, request->op);
	if (step->action == FETCH)
		return fi_fetch_atomic(ep, own->data, own->size, own->desc,
				       result.data, result.desc, request->addr,
				       at.addr, at.key, FI_UINT8, FI_BXOR,
				       request->op);
	return fi_compare_atomic(ep, own->data, own->size, own->desc,
				 compare.data, compare.desc, result.data,
				 result.desc, request->addr, at.addr, at.key,
				 FI_UINT8, FI_CSWAP, request->op);
}

static ssize_t try_initiate(struct step *step)
{
	struct buffer own = view(&step->local);
	struct request request = {
		.buf = &own,
		.pieces = step->local.pieces,
		.addr = world.node->peers[step->target],
		.tag = step->tag,
		.data = step->seed,
		.flags = step->flags,
		.window = world.windows[step->target][step->remote.kind],
		.op = &step->sent,
	};

	request.window.addr += step->remote.offset;
	if (step->action >= ATOMIC)
		return try_atomic(step, &request);
	if (step->action >= WRITE)
		return try_rmamsg(world.node,
				  step->action == READ ? FI_READ : FI_WRITE,
				  &request);
	return (step->action == SEND ? try_sendmsg : try_tsendmsg)(world.node,
								   &request);
}

static ssize_t try_receive(struct step *step)
{
	struct buffer own = view(&step->remote);
	const struct request request = {
		.buf = &own,
		.pieces = step->remote.pieces,
		.addr = step->directed ? world.node->peers[step->initiator] :
					 FI_ADDR_UNSPEC,
		.tag = step->tag & ~TAG_NOISE,
		.ignore = TAG_NOISE,
		.op = &step->received,
	};

	return (step->action == SEND ? try_recvmsg : try_trecvmsg)(world.node,
								   &request);
}

/* Shows up a provider that reads a source after it has given it back. */
static void reuse_source(const struct step *step)
{
	const struct buffer own = view(&step->local);

	if (step->action != READ && own.kind <= MEMORY_PINNED) {
		memset(own.data, '!', own.size);
		memset(own.model, '!', own.size);
	}
}

static void await_receive(struct step *step)
{
	const struct fi_cq_err_entry *entry = &step->received.entry;
	const size_t sent = step->local.size, room = step->remote.size;

	CHECK_EQ(op_wait(&step->received), sent > room ? FI_ETRUNC : 0);
	CHECK_EQ(entry->len, MIN(sent, room));
	CHECK_EQ(entry->olen, sent - entry->len);
	if (step->action == TAGGED_SEND)
		CHECK_EQ(entry->tag, step->tag);
	CHECK_EQ(entry->flags & FI_REMOTE_CQ_DATA,
		 step->flags & FI_REMOTE_CQ_DATA);
	if (step->flags & FI_REMOTE_CQ_DATA)
		CHECK_EQ(entry->data, step->seed);
}

static bool initiates(const struct step *step, int thread)
{
	return step->thread == thread && step->initiator == rank;
}

static bool receives(const struct step *step, int thread)
{
	return step->thread == thread && step->target == rank &&
	       is_message(step);
}

/* Posts sends and receives each in order, but interleaved at random. */
static void post_all(int thread)
{
	uint64_t timing = world.random + rank * MAX_THREADS + thread;
	const uint64_t bias = 1 + random_below(&timing, 7);
	struct step *out = world.steps, *in = world.steps;

	while (out < world.end || in < world.end) {
		if (!random_below(&timing, 4))
			progress();
		if (random_below(&timing, 8) < bias) {
			if (in < world.end && receives(in++, thread))
				POST(try_receive(in - 1));
		} else if (out < world.end && initiates(out++, thread)) {
			POST(try_initiate(out - 1));
			if (out[-1].flags & FI_INJECT)
				reuse_source(out - 1);
		}
	}
}

static void *work(void *argument)
{
	const int thread = (int)(intptr_t)argument;

	post_all(thread);
	FOR_EACH_STEP(step) {
		if (initiates(step, thread)) {
			WAIT(&step->sent);
			reuse_source(step);
		}
		if (receives(step, thread))
			await_receive(step);
	}
	return NULL;
}

static void run_round(void)
{
	pthread_t threads[MAX_THREADS] = {0};

	note("seed %" PRIu64 ", round %" PRIu64, settings.seed, ++world.rounds);
	job_still_alive();
	draw_round();
	FOR_EACH_STEP(step)
		model_before(step);
	for (int kind = 0; kind < world.kinds; kind++)
		buffer_store(world.arenas[kind]);
	FOR_EACH_STEP(step)
		model_after(step);
	barrier();
	for (intptr_t i = 1; i < world.threads; i++)
		CHECK_OK(pthread_create(&threads[i], NULL, work, (void *)i));
	work(0);
	for (int i = 1; i < world.threads; i++)
		CHECK_OK(pthread_join(threads[i], NULL));
	barrier();
	for (int kind = 0; kind < world.kinds; kind++)
		buffer_check(world.arenas[kind]);
}

/* New arenas often have the addresses of the old, which caches must notice. */
static void replace_arenas(void)
{
	buffer_free_all();
	world.arena_size = (size_t)64 * KIB << draw(1 + draw(9));
	for (int kind = 0; kind < world.kinds; kind++) {
		world.arenas[kind] = node_buffer(world.node, kind,
						 world.arena_size);
		for (int i = 0; i < rank_count; i++)
			world.windows[i][kind] =
				node_window(world.node, world.arenas[kind], i);
	}
}

static void replace_node(void)
{
	struct node_options options = {.caps = FI_ATOMIC};

	buffer_free_all();
	node_close_all();
	world.threads = draw(3) ? 1 + draw(MAX_THREADS) : 1;
	if (world.threads > 1)
		options.threading = FI_THREAD_SAFE;
	if (!draw(4))
		options.progress = FI_PROGRESS_AUTO;
	if (draw(2))
		options.mr_mode = FI_MR_VIRT_ADDR;
	world.node = node_connect(&options);
}

static void workload(void)
{
	const uint64_t end = now_us() + settings.seconds * 1000000;
	bool over[MAX_RANKS] = {false};

	world.random = random_stream(0);
	world.kinds = memory == MEMORY_HOST ? 1 : MEMORY_KIND_COUNT;
	while (!over[0]) {
		if (world.rounds % ROUNDS_PER_EPOCH == 0) {
			if (!world.node || draw(2))
				replace_node();
			replace_arenas();
		}
		run_round();
		job_allgather(&(bool){now_us() > end}, over, sizeof(*over),
			      progress);
	}
	if (rank == 0)
		printf("  %" PRIu64 " rounds, %" PRIu64 " operations, %" PRIu64
		       " MiB\n",
		       world.rounds, world.operations, world.bytes / MIB);
}

const struct test_case workload_cases[] = {
	{"stress/workload", workload, 3, ON_BOTH},
	{0},
};
