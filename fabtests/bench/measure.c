/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Warms a pattern up, repeats it for a fixed time, then checks its data. */
#include "measure.h"
#include "device.h"
#include "net.h"
#include "options.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define MAX_TEAM 64
#define GRACE_US 50000
/* A step this slow is its own result. */
#define SLOW_STEP_US 200e3

struct timing {
	double wall_us, own_us;
};

/* Every rank gets the same answer, and so makes the same decisions. */
static struct timing time_steps(struct run *run, const struct pattern *pattern,
				uint64_t steps)
{
	struct timing mine, all[MAX_TEAM], whole = {0};
	double start;

	alarm(options.timeout + (unsigned)(options.budget_us / 1e5));
	run->own_us = 0;
	net_barrier();
	start = precise_us();
	for (uint64_t i = 0; i < steps; i++) {
		pattern->step(run);
		run_advance(run);
	}
	mine = (struct timing){precise_us() - start, run->own_us};

	net_allgather(&mine, all, sizeof(mine));
	for (int i = 0; i < rank_count; i++) {
		whole.wall_us = MAX(whole.wall_us, all[i].wall_us / steps);
		whole.own_us += all[i].own_us / steps;
	}
	return whole;
}

static struct timing repeat(struct run *run, const struct pattern *pattern)
{
	/* Scattered cases need longer, to get through their many pieces. */
	const double budget = options.budget_us *
			      (run->spec->layout == LAYOUT_SCATTERED ? 4 : 1);
	struct timing timing = {0};
	double warmed = 0;

	for (uint64_t steps = 1; warmed < budget / 4; steps *= 2) {
		timing = time_steps(run, pattern, steps);
		warmed += timing.wall_us * steps;
	}
	if (timing.wall_us > 2 * budget)
		return timing;
	/* An even number, for the patterns in which ranks take turns. */
	return time_steps(run, pattern,
			  2 + 2 * (uint64_t)(budget / 2 / timing.wall_us));
}

/* The rank whose bytes a step leaves in our slot, or -1. */
static int origin(const struct run *run, enum flow flow, int slot)
{
	switch (flow) {
	case FLOW_INWARD:
		return rank ? -1 : 1 + slot / run->window;
	case FLOW_RETURN:
		return !rank;
	case FLOW_ALL:
		return slot;
	case FLOW_LOCAL:
		return rank;
	default:
		return -1;
	}
}

static int slots_to_check(const struct run *run)
{
	return run->spec->layout == LAYOUT_HOT ? 1 : run->slots;
}

static bool arrived(const struct run *run, const struct pattern *pattern)
{
	if (pattern->arrived)
		return pattern->arrived(run);
	for (int i = 0; i < slots_to_check(run); i++) {
		const int owner = origin(run, pattern->flow, i);
		struct piece piece = run->slot[i];

		if (pattern->flow == FLOW_ALL)
			piece.from = run->slot[rank].from;
		if (owner >= 0 && !arena_holds(run->arena, piece.to, piece.size,
					       owner, piece.from))
			return false;
	}
	return true;
}

/*
 * Some peers complete a GPU copy early. Their times still count, with a note.
 */
static void verify(const struct run *run, const struct pattern *pattern)
{
	if (arrived(run, pattern))
		return;
	usleep(GRACE_US);
	if (!arrived(run, pattern))
		FAIL("%s:%zu left wrong data", run->spec->name, run->size);
	fprintf(stderr, "%s:%zu completed before its data arrived\n",
		run->spec->name, run->size);
}

static struct timing checked_step(struct run *run,
				  const struct pattern *pattern)
{
	const struct run before = *run;
	struct timing timing;

	for (int i = 0; i < slots_to_check(run); i++)
		if (origin(run, pattern->flow, i) >= 0)
			arena_erase(run->arena, run->slot[i].to,
				    run->slot[i].size);
	if (pattern->preload)
		pattern->preload(run);
	timing = time_steps(run, pattern, 1);
	alarm(START_TIMEOUT);
	verify(&before, pattern);
	net_barrier();
	return timing;
}

static double measure(struct run *run, const struct pattern *pattern)
{
	/* The first step connects and imports, and so is never the result. */
	struct timing timing = time_steps(run, pattern, 1);
	const bool slow = timing.wall_us > SLOW_STEP_US;

	if (slow)
		timing = checked_step(run, pattern);
	if (!slow || timing.wall_us < SLOW_STEP_US) {
		timing = repeat(run, pattern);
		checked_step(run, pattern);
	}

	if (pattern->times_itself)
		return timing.own_us;
	if (pattern->flow == FLOW_RETURN)
		return timing.wall_us / 2;
	return timing.wall_us / (pattern->flow == FLOW_ALL ? 1 : run->slots);
}

static void measure_one(const struct bench_case *spec, size_t size)
{
	struct pattern pattern;
	struct run run;

	if (rank == 0)
		printf("# %s:%zu\n", spec->name, size);
	alarm(START_TIMEOUT);
	run_open(&run, spec, size);
	net_barrier();
	alarm(options.timeout);
	pattern = net_prepare(&run);
	if (pattern.step) {
		double us;

		if (pattern.begin)
			pattern.begin(&run);
		us = measure(&run, &pattern);
		if (pattern.end)
			pattern.end(&run);
		net_barrier();
		if (rank == 0)
			printf("%s,%zu,%.4f\n", spec->name, size, us);
	}
	run_close(&run);
}

/* Counts by UUID, as ordinals mean nothing outside their process. */
static void print_gpu_count(void)
{
	const struct device_uuid mine = device_uuid();
	struct device_uuid all[MAX_TEAM];
	int count = 0;

	net_allgather(&mine, all, sizeof(mine));
	for (int i = 0; i < rank_count; i++) {
		int first = 0;

		while (memcmp(&all[first], &all[i], sizeof(mine)) != 0)
			first++;
		count += first == i;
	}
	if (rank == 0)
		printf("# GPUs %d\n", count);
}

static void give_up(int signal)
{
	static const char text[] = "# unfinished\n";

	if (write(STDOUT_FILENO, text, sizeof(text) - 1) >= 0)
		raise(signal);
	_exit(OUTCOME_FAILED);
}

void measure_all(void)
{
	const struct sigaction on_alarm = {
		.sa_handler = give_up,
		.sa_flags = SA_RESETHAND | SA_NODEFER,
	};

	CHECK_OK(sigaction(SIGALRM, &on_alarm, NULL));
	CHECK(rank_count <= MAX_TEAM);
	setvbuf(stdout, NULL, _IOLBF, 0);
	if (options.gpu)
		print_gpu_count();
	for (const struct bench_case *spec = options.cases; spec->name; spec++)
		for (const size_t *size = options_sizes(spec); *size; size++)
			if (options_select(spec, *size))
				measure_one(spec, *size);
	if (rank == 0)
		puts("# done");
	alarm(START_TIMEOUT);
}
