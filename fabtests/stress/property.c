/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Seeded property tests. One thread drives two endpoints through a random order
 * of posts, polls, cancellations, clock steps, refusals, and a close or death.
 * Each accepted operation must end exactly once, with the right bytes and in
 * the order of matching, and nothing may be left over.
 *
 * A failure names its seed, which `--seed` runs first. Host runs then repeat
 * step for step. Device runs repeat their posts, but the driver keeps its own
 * time.
 */
#include "property.h"

#include "../../prov/cudashm/test/sim/cuda_sim.h"
#include "heap.h"
#include "stalls.h"

#include <inttypes.h>
#include <sched.h>

#define STEPS 300
/* A run has hung once it has used up both of these. */
#define MOST_ROUNDS 10000
#define PATIENCE_US (20 * 1000000ULL)

struct run run;

/* Each kind of trouble comes and goes, in the runs that have it at all. */
static struct trouble {
	bool possible, now;
} heap_trouble, cma_trouble, gpu_trouble;

static __typeof__(cudasim_fail) *fail_driver_call;
static struct fi_info *info;
static __thread bool is_test_thread;
static const int cma_errors[] = {EPERM, EFAULT, ENOMEM};
/* Refusals draw from a stream of their own. */
static uint64_t refusal_random;

/*
 * Single objects are spared, because libfabric needs one for each error entry
 * of a queue. The shortage cases refuse those.
 */
static bool refuses_heap(bool one_object)
{
	if (!is_test_thread || !run.exposed || !heap_trouble.now ||
	    one_object || random_below(&refusal_random, 2))
		return false;
	run.heap_was_refused = true;
	errno = ENOMEM;
	return true;
}

static bool refuses_cma(void)
{
	if (!cma_trouble.now || random_below(&refusal_random, 2))
		return false;
	errno = cma_errors[random_below(&refusal_random, COUNT_OF(cma_errors))];
	return true;
}

#define UNRELIABLE(call)                                                       \
	static ssize_t unreliable_##call(pid_t pid, const struct iovec *local, \
					 unsigned long count,                  \
					 const struct iovec *remote,           \
					 unsigned long remote_count,           \
					 unsigned long flags)                  \
	{                                                                      \
		return refuses_cma() ? -1 :                                    \
				       call(pid, local, count, remote,         \
					    remote_count, flags);              \
	}
UNRELIABLE(process_vm_readv)
UNRELIABLE(process_vm_writev)

static void change_trouble(bool allowed)
{
	heap_trouble.now = allowed && heap_trouble.possible && one_in(2);
	cma_trouble.now = allowed && cma_trouble.possible && one_in(2);
	gpu_trouble.now = allowed && gpu_trouble.possible && one_in(2);
	if (fail_driver_call)
		fail_driver_call("cuIpcGetMemHandle", 0,
				 gpu_trouble.now ? UINT32_MAX : 0, 0);
}

/* These reach past the takeovers, the deferred sends, the relay and a tick. */
static void pass_time(void)
{
	static const uint64_t most[] = {10 * US, 100 * US, 100 * US, 5 * MS,
					400 * MS};

	clock_advance(draw(most[draw(COUNT_OF(most))]));
}

/* A dead process's GPU copies would have ended, which cannot be simulated. */
static void leave(struct side *side)
{
	if (memory == MEMORY_HOST && one_in(2))
		clock_kill_node(side->node);
	else
		node_close_endpoint(side->node);
	side->gone = true;
	take_back_buffers(side);
}

static void cancel_recent(struct side *side)
{
	const size_t age = draw(8);

	if (age < side->count)
		cancel(side, &side->actions[side->count - 1 - age]);
}

static void close_busy_region(struct side *side)
{
	FOR_EACH_ACTION(action, side->other) {
		if (action->far && !action->ended && !action->revoked) {
			revoke_region(action);
			return;
		}
	}
}

static void take_step(struct side *side)
{
	static const enum action_kind kinds[] = {
		SEND,	 SEND,	SEND, SEND,   RECEIVE,	     RECEIVE, RECEIVE,
		RECEIVE, WRITE, READ, ATOMIC, MULTI_RECEIVE, PEEK};
	const uint64_t choice = draw(100);

	if (choice < 35)
		post_random(side, kinds[draw(COUNT_OF(kinds))]);
	else if (choice < 70)
		poll_side(side);
	else if (choice < 76)
		while (poll_side(side))
			;
	else if (choice < 88)
		pass_time();
	else if (choice < 90)
		close_busy_region(side);
	else if (choice < 94)
		cancel_recent(side);
	else if (choice < 96)
		post_claims(side);
	else if (choice < 99)
		change_trouble(true);
	else
		post_burst(side);
}

/* One side often has several steps in a row, while the other is absent. */
static void take_steps(void)
{
	const uint64_t steps = 1 + draw(STEPS), stay = 1ULL << draw(6);
	const uint64_t departure = one_in(2) ? draw(steps) : steps;
	struct side *side = run.sides;

	for (uint64_t step = 0; step < steps; step++) {
		if (step == departure)
			leave(&run.sides[draw(2)]);
		if (one_in(stay + 1))
			side = side->other;
		take_step(side->gone ? side->other : side);
		clock_advance(0);
	}
}

static bool is_owed(const struct action *message)
{
	return message->kind == SEND && message->ended && !message->error &&
	       !message->taker;
}

/* Whether all has ended, but for receives that no message is left for. */
static bool has_delivered(struct side *side)
{
	FOR_EACH_ACTION(action, side) {
		if (is_transmit(action) && !action->ended)
			return false;
	}
	FOR_EACH_ACTION(message, side->other) {
		if (is_owed(message))
			return false;
	}
	return true;
}

static bool has_ended(struct side *side)
{
	FOR_EACH_ACTION(action, side) {
		if (!action->ended)
			return false;
	}
	return true;
}

#define FOR_EACH_SURVIVOR(each)                                        \
	for (struct side * (each) = run.sides; (each) < run.sides + 2; \
	     (each)++)                                                 \
		if (!(each)->gone)

static _Noreturn void explain_hang(void)
{
	FOR_EACH_SURVIVOR(side) {
		fprintf(stderr, "side %td:\n%s", side - run.sides,
			stalls_after(side->node, STALL_SECONDS));
	}
	FAIL("an operation never ended, or a message was lost");
}

static void poll_until(bool (*is_done)(struct side *side))
{
	const uint64_t deadline = now_us() + PATIENCE_US;

	for (int round = 0, done = false; !done; round++) {
		if (round > MOST_ROUNDS && now_us() > deadline)
			explain_hang();
		pass_time();
		FOR_EACH_SURVIVOR(side) {
			post_claims(side);
			while (poll_side(side))
				;
		}
		done = true;
		FOR_EACH_SURVIVOR(side)
			done &= is_done(side);
		if (memory != MEMORY_HOST)
			sched_yield();
	}
}

static void finish_operations(void)
{
	change_trouble(false);
	FOR_EACH_SURVIVOR(side) {
		FOR_EACH_ACTION(message, side->other) {
			if (message->kind == SEND && !message->taker)
				post_catch_all(side, message->tagged);
		}
	}
	poll_until(has_delivered);
	/* A tick shows a departure, and so brings in the peer's last frames. */
	clock_advance(SECOND);
	poll_until(has_delivered);
	FOR_EACH_SURVIVOR(side) {
		FOR_EACH_ACTION(action, side) {
			if (action->ended)
				continue;
			action->outlasted = !action->cancel_asked;
			cancel(side, action);
		}
	}
	poll_until(has_ended);
	FOR_EACH_SURVIVOR(side) {
		FOR_EACH_ACTION(action, side)
			action->outlasted &= action->error == FI_ECANCELED;
	}
}

static void open_sides(void)
{
	for (int i = 0; i < 2; i++) {
		struct side *side = &run.sides[i];

		side->node = clock_open_node(
			&(struct node_options){.info = fi_dupinfo(info)});
		side->other = &run.sides[!i];
		side->gone = false;
		side->count = 0;
		side->counters = node_buffer(side->node, memory,
					     COUNTERS * sizeof(uint64_t));
	}
	FOR_EACH_SURVIVOR(side) {
		const struct address address = node_address(side->other->node);

		side->node->other = node_insert(side->node, &address);
	}
}

static void run_seed(uint64_t seed)
{
	note("running seed %" PRIu64 "; --seed %" PRIu64 " repeats it", seed,
	     seed);
	job_still_alive();
	run.random = seed;
	run.heap_was_refused = false;
	refusal_random = ~seed;
	heap_trouble.possible = one_in(3);
	cma_trouble.possible = one_in(2);
	gpu_trouble.possible = one_in(2);

	open_sides();
	take_steps();
	finish_operations();
	/* The endpoints' own reports show what the API cannot. */
	FOR_EACH_SURVIVOR(side) {
		const char *left = stalls_after(side->node, STALL_SECONDS);

		if (*left)
			FAIL("something is left over: %s", left);
		CHECK(!poll_side(side));
	}
	for (int i = 0; i < 2; i++)
		check_against_model(&run.sides[i]);
	buffer_free_all();
	node_close_all();
}

/* Whatever is set up once in a process is no leak. */
static void warm_up(void)
{
	struct node *node = clock_open_node(&(struct node_options){
		.caps = FI_ATOMIC | FI_FENCE | FI_MULTI_RECV |
			FI_TAGGED_MULTI_RECV,
		.msg_order = ATOMIC_ORDER,
	});

	info = fi_dupinfo(node->info);
	node_close(node);
}

static void run_seeds(void)
{
	const uint64_t usual = memory == MEMORY_HOST ? 70 : 20;
	const uint64_t count = settings.full ? 30 * usual : usual;
	struct holdings before;

	is_test_thread = true;
	if (memory != MEMORY_HOST)
		fail_driver_call = SIMULATOR(cudasim_fail);
	clock_start();
	stalls_watch();
	heap_watch(refuses_heap);
	interpose("process_vm_readv", unreliable_process_vm_readv);
	interpose("process_vm_writev", unreliable_process_vm_writev);
	warm_up();
	before = holdings_now();
	heap_forgive();

	for (uint64_t i = 0; i < count; i++) {
		run_seed(settings.seed + i);
		/* The GPU's caches outlive an endpoint. */
		if (memory != MEMORY_HOST)
			continue;
		heap_check_no_leak(0);
		holdings_await(before);
	}
}

static void with_small_limit(void)
{
	setenv("FI_CUDASHM_UNEXPECTED_LIMIT", "16k", 1);
	run_seeds();
}

static void with_ring(void)
{
	setenv("FI_CUDASHM_HOST_COPY", "ring", 1);
	run_seeds();
}

static void with_cma(void)
{
	setenv("FI_CUDASHM_HOST_COPY", "cma", 1);
	run_seeds();
}

/* A process reads its settings once, so each has a case of its own. */
const struct test_case property_cases[] = {
	{"property/defaults", run_seeds, 1, ON_BOTH},
	{"property/small-limit", with_small_limit, 1, ON_BOTH},
	{"property/ring", with_ring, 1, ON_HOST},
	{"property/cma", with_cma, 1, ON_HOST},
	{0},
};
