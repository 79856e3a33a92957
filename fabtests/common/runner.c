/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Picks cases by the command line, runs them, and prints a line for each. */
#include "test.h"

enum memory_kind memory;

struct run {
	char **prefixes;
	int prefix_count;
	bool list_only;
	int passed, failed, skipped;
};

static void run_rank(const void *arg)
{
	const struct test_case *test = arg;

	if (memory != MEMORY_HOST)
		gpu_start();
	test->run();
	note("closing");
	barrier();
	buffer_free_all();
	node_close_all();
}

static bool is_selected(const struct run *run, const char *name)
{
	for (int i = 0; i < run->prefix_count; i++)
		if (!strncmp(name, run->prefixes[i], strlen(run->prefixes[i])))
			return true;
	return run->prefix_count == 0;
}

static void run_case(struct run *run, const struct test_case *test)
{
	uint64_t start = now_us();
	const char *verdict;
	char name[80];

	snprintf(name, sizeof(name), "%s/%s", test->name, memory_name(memory));
	if (!(test->memories & 1U << memory) || !is_selected(run, name))
		return;
	if (run->list_only) {
		puts(name);
		return;
	}
	switch (job_run(test->ranks, run_rank, test)) {
	case OUTCOME_PASSED:
		verdict = "ok";
		run->passed++;
		break;
	case OUTCOME_SKIPPED:
		verdict = "skipped";
		run->skipped++;
		break;
	default:
		verdict = "FAILED";
		run->failed++;
	}
	printf("%-8s%-44s%6.2f s\n", verdict, name,
	       (double)(now_us() - start) / 1e6);
}

int run_cases(const struct test_case *const *topics, int argc, char **argv)
{
	struct run run = {.list_only = argc > 1 && !strcmp(argv[1], "--list")};

	run.prefixes = argv + 1 + run.list_only;
	run.prefix_count = argc - 1 - run.list_only;
	for (; *topics; topics++)
		for (const struct test_case *test = *topics; test->name; test++)
			for (memory = 0; memory < MEMORY_KIND_COUNT; memory++)
				run_case(&run, test);
	if (run.list_only)
		return OUTCOME_PASSED;
	if (!run.passed && !run.failed && !run.skipped) {
		fprintf(stderr, "usage: %s [--list] [NAME_PREFIX...]\n",
			argv[0]);
		return OUTCOME_FAILED;
	}
	printf("%d passed, %d failed, %d skipped\n", run.passed, run.failed,
	       run.skipped);
	if (run.failed)
		return OUTCOME_FAILED;
	return run.passed ? OUTCOME_PASSED : OUTCOME_SKIPPED;
}
