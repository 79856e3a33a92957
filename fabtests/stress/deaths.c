/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Peers that are killed, stopped or restarted, go mad, or close under traffic.
 */
#include "traffic.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/wait.h>

/* The promise is one second; the rest is for a loaded machine. */
#define NOTICE_PATIENCE_US (10 * 1000000)
/* Longer than it takes to notice a death. */
#define STOP_US 1200000

/* The last rank only starts victims, which all have its name and address. */
#define NURSERY (rank_count - 1)

static char victim_service[32];
static struct address addresses[MAX_RANKS];

/* Collective. The name is unique even if another job shares our process IDs. */
static void name_victim(void)
{
	uint64_t mine = now_us() << 22 ^ getpid(), all[MAX_RANKS];

	job_allgather(&mine, all, sizeof(mine), NULL);
	snprintf(victim_service, sizeof(victim_service), "%" PRIx64, all[0]);
}

static void start_traffic_among_survivors(struct node *node)
{
	for (int i = 0; i < NURSERY; i++)
		node->peers[i] = node_insert(node, &addresses[i]);
	traffic_start(node);
}

/* Collective. Survivors get a node with traffic. */
static void prepare_survivors(void)
{
	struct node *node = rank == NURSERY ? NULL : node_open(NULL);
	const struct address mine = node ? node_address(node) :
					   (struct address){0};

	job_allgather(&mine, addresses, sizeof(mine), NULL);
	if (node) {
		CHECK_EQ(fi_av_insertsvc(node->av, NULL, victim_service,
					 &node->peers[NURSERY], 0, NULL),
			 1);
		start_traffic_among_survivors(node);
		traffic.unreliable = ONLY(NURSERY);
	}
	/* Every survivor's window is registered after this. */
	barrier_idle();
}

/*
 * Flips single bits, which leaves frames plausible enough to get far. It races
 * with every thread of the provider, on purpose.
 */
__attribute__((no_sanitize("thread"))) static void scribble(uint64_t *choices)
{
	struct iovec segments[16];
	size_t count = find_mappings("/memfd:cudashm", segments,
				     COUNT_OF(segments));

	count = MIN(count, COUNT_OF(segments));
	CHECK(count > 0);
	for (int i = 0; i < 20000; i++) {
		const struct iovec *segment =
			&segments[random_below(choices, count)];
		const size_t wanted = 4 * KIB << random_below(choices, 7);
		const size_t reach = MIN(segment->iov_len, wanted);
		/* Headers start on cache lines. */
		const size_t at = random_below(choices, reach / 64) * 64 +
				  random_below(choices, 64);

		((volatile char *)segment->iov_base)[at] ^=
			1 << random_below(choices, 8);
	}
}

enum fate {
	DIE_EARLY,
	DIE_CONNECTED,
	SCRIBBLE,
};

/* Closes `ready` when the kill may come. */
static _Noreturn void be_victim(enum fate fate, int ready, uint64_t choices)
{
	start_memory();
	if (fate == DIE_EARLY)
		close(ready);
	start_traffic_among_survivors(
		node_open(&(struct node_options){.service = victim_service}));
	/* A survivor may take us for our predecessor at first. */
	traffic.unreliable = EVERYBODY;
	if (fate != DIE_EARLY)
		traffic_prove(EVERYBODY);
	if (fate == SCRIBBLE) {
		/*
		 * The survivor has stopped polling, so frames pile up for us to
		 * spoil.
		 */
		barrier_idle();
		traffic_pump_for_us(2000);
		scribble(&choices);
		barrier_idle();
		scribble(&choices);
	}
	if (fate != DIE_EARLY)
		close(ready);
	for (;;)
		fate == SCRIBBLE ? (void)pause() : traffic_pump();
}

static void raise_and_kill(enum fate fate, uint64_t *choices)
{
	const uint64_t delay = random_below(choices,
					    100 << random_below(choices, 10));
	int ready[2], status;
	pid_t victim;

	CHECK_OK(pipe(ready));
	victim = job_fork();
	if (!victim)
		be_victim(fate, ready[1], *choices);
	close(ready[1]);
	CHECK_OK(read(ready[0], &status, 1));
	close(ready[0]);
	usleep(delay);
	kill(victim, SIGKILL);
	CHECK_EQ(waitpid(victim, &status, 0), victim);
	if (WIFEXITED(status))
		_exit(WEXITSTATUS(status));
	/* A scribbler may ask for a copy that ruins it. */
	CHECK(WTERMSIG(status) == SIGKILL || fate == SCRIBBLE);
}

static void meet(void)
{
	job_barrier(rank == NURSERY ? NULL : traffic_pump);
}

/* Returns how long the operations aimed at the victim outlasted it. */
static uint64_t survive_kill(void)
{
	uint64_t start;

	traffic.targets = EVERYBODY;
	meet();
	start = now_us();
	traffic_drain(ONLY(NURSERY));
	return now_us() - start;
}

/* Collective. Returns survive_kill()'s worst. */
static uint64_t kill_many(uint64_t count)
{
	static uint64_t serial;
	uint64_t slowest = 0;

	for (; count; count--, serial++) {
		uint64_t choices = random_stream(MAX_RANKS + serial), delay = 0;

		note("seed %" PRIu64 ", kill %" PRIu64, settings.seed, serial);
		job_still_alive();
		meet();
		if (rank == NURSERY) {
			raise_and_kill(serial % 2 ? DIE_EARLY : DIE_CONNECTED,
				       &choices);
			meet();
		} else {
			delay = survive_kill();
		}
		slowest = MAX(slowest, delay);
	}
	return slowest;
}

/* Survivors map each other's GPU buffers only when they take over a copy. */
static struct holdings holdings_when_warm(void)
{
	struct holdings held;

	traffic.targets = ~ONLY(NURSERY);
	traffic_pump_for_us(STOP_US);
	traffic_prove(~ONLY(NURSERY));
	held = holdings_now();
	if (memory != MEMORY_HOST)
		held.mappings += (NURSERY - 1) * traffic_buffers_per_peer();
	return held;
}

static void kills(void)
{
	struct holdings before = {0};
	uint64_t slowest;

	name_victim();
	if (rank != NURSERY)
		start_memory();
	prepare_survivors();
	kill_many(1);
	if (rank != NURSERY)
		before = holdings_when_warm();
	slowest = kill_many(settings.kills);
	if (rank != NURSERY)
		traffic_prove(~ONLY(NURSERY));
	meet();
	if (rank == NURSERY) {
		meet();
		meet();
		return;
	}
	traffic_drain(EVERYBODY);
	meet();
	holdings_await(before);
	traffic_finish();
	CHECK(slowest < NOTICE_PATIENCE_US);
	if (rank == 0)
		printf("  %" PRIu64 " kills, each noticed within %" PRIu64
		       " ms\n",
		       settings.kills, slowest / 1000);
}

/* The endpoint's own page is spoilt too, so each round needs a new one. */
static void scribbler(void)
{
	uint64_t choices = random_stream(MAX_RANKS);

	name_victim();
	if (rank != NURSERY)
		start_memory();
	for (int round = 0; round < (settings.full ? 200 : 8); round++) {
		note("seed %" PRIu64 ", round %d", settings.seed, round);
		job_still_alive();
		prepare_survivors();
		if (rank == NURSERY) {
			raise_and_kill(SCRIBBLE, &choices);
			meet();
			continue;
		}
		meet();
		traffic.lying = EVERYBODY;
		barrier_idle();
		meet();
		traffic_free();
	}
}

/*
 * Finds the base and size that this process publishes for the buffer's
 * allocation, and makes the allocation seem to start 1 TiB earlier. The search
 * also reads words that the provider's threads write.
 */
__attribute__((no_sanitize("thread"))) static void
spoil_export(const struct buffer *buf)
{
	const uint64_t data = (uintptr_t)buf->data, shift = UINT64_C(1) << 40;
	struct iovec segments[16];
	const size_t count = find_mappings("/memfd:cudashm-directory", segments,
					   COUNT_OF(segments));

	for (size_t i = 0; i < MIN(count, COUNT_OF(segments)); i++) {
		const size_t reach = MIN(segments[i].iov_len, 64 * KIB);
		uint64_t *word = segments[i].iov_base;

		for (size_t left = reach / 8 - 1; left; left--, word++) {
			if (word[0] >= data || data - word[0] >= word[1] ||
			    word[1] >= 2 * buf->size)
				continue;
			word[0] -= shift;
			word[1] += shift;
			return;
		}
	}
	FAIL("the buffer has not been exported");
}

/* A copy that believed either export would fault, and ruin its context. */
static void spoilt_export(void)
{
	struct node *node = node_connect(NULL);
	struct buffer *buf = node_buffer(node, memory, 1024 * KIB);

	if (uses_network())
		skip("only a local peer maps exports");
	spoil_export(buf);
	barrier();
	(rank ? recv_pattern : send_pattern)(node, buf, node->other, 0, 1);
}

static void stopped(void)
{
	const pid_t sleeper = job_pid_of(2);

	traffic_start_together(node_connect(NULL));
	traffic_prove(EVERYBODY);
	traffic_barrier();
	if (rank == 0) {
		CHECK_OK(kill(sleeper, SIGSTOP));
		traffic_pump_for_us(STOP_US);
		traffic_prove(ONLY(1));
		CHECK_OK(kill(sleeper, SIGCONT));
	}
	traffic_barrier();
	traffic_prove(EVERYBODY);
	traffic_barrier();
	traffic_finish();
}

/* Rank 1 calls `close_it` at a random moment; rank 0 goes on regardless. */
static void close_under_traffic(void (*close_it)(void))
{
	uint64_t choices = random_stream(0);

	for (int round = 0; round < (settings.full ? 100 : 5); round++) {
		note("seed %" PRIu64 ", round %d", settings.seed, round);
		job_still_alive();
		traffic_start(node_connect(NULL));
		traffic.unreliable = EVERYBODY;
		if (rank == 1) {
			traffic_pump_for_us(random_below(&choices, 50000));
			close_it();
			barrier();
		} else {
			traffic_barrier();
			traffic_pump_for_us(10000);
			traffic_close_endpoint();
		}
		barrier();
		traffic_free();
	}
}

static void endpoint_closed(void)
{
	close_under_traffic(traffic_close_endpoint);
}

static void close_region_and_go_on(void)
{
	traffic_close_region();
	traffic_pump_for_us(20000);
}

static void region_closed(void)
{
	close_under_traffic(close_region_and_go_on);
}

const struct test_case death_cases[] = {
	{"stress/kills", kills, 3, ON_BOTH | LATE_START},
	{"stress/scribbler", scribbler, 2,
	 ON_BOTH | LATE_START | NO_ASYNC_PROGRESS},
	{"stress/spoilt-export", spoilt_export, 2,
	 ON_DEVICE | NO_ASYNC_PROGRESS},
	{"stress/stopped-peer", stopped, 3, ON_BOTH},
	{"stress/endpoint-closed", endpoint_closed, 2, ON_BOTH},
	{"stress/region-closed", region_closed, 2, ON_BOTH},
	{0},
};
