/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Usage: library single|multiple [CASE...]
 *
 * The first argument is the thread level. Each case runs on host memory, on GPU
 * memory, and with the two on alternate ranks.
 */
#include "test.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int rank, size, left, right, rounds;
bool on_gpu;
_Atomic int served;

static const struct {
	const char *name;
	void (*run)(void);
	bool only_if_named;
} cases[] = {
	{"exchanges", test_exchanges, false},
	{"communicators", test_communicators, false},
	{"reductions", test_reductions, false},
	{"other-reductions", test_other_reductions, false},
	{"collective-errors", test_collective_errors, false},
	{"progress", test_progress, false},
	{"types", test_types, false},
	{"absolute-addresses", test_absolute_addresses, false},
	{"modes", test_modes, false},
	{"lengths", test_lengths, false},
	{"completion", test_completion, false},
	{"repeats", test_repeats, false},
	{"lifetimes", test_lifetimes, false},
	{"windows", test_windows, false},
	{"threads", test_threads, true},
	{"window-threads", test_window_threads, true},
	{"faces", test_faces, true},
	{"huge", test_huge, true},
};

static const char *const placements[] = {
	"host",
#ifdef WITH_CUDA
	"GPU",
	"mixed",
#endif
};

static const char *running = "", *placement = "";

void check(bool holds, const char *text, const char *file, int line)
{
	if (holds)
		return;
	fprintf(stderr, "%s:%d: rank %d, %s on %s memory: not so: %s\n", file,
		line, rank, running, placement, text);
	MPI_Abort(MPI_COMM_WORLD, 1);
	abort();
}

int class_of(int code)
{
	int class;

	MPI_Error_class(code, &class);
	return class;
}

static bool is_named(const char *name, char **names)
{
	while (*names && strcmp(*names, name))
		names++;
	return *names;
}

static void run_cases(char **names)
{
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		if (*names ? !is_named(cases[i].name, names) :
			     cases[i].only_if_named)
			continue;
		running = cases[i].name;
		for (size_t j = 0; j < ARRAY_SIZE(placements); j++) {
			placement = placements[j];
			on_gpu = j == 1 || (j == 2 && rank % 2);
			cases[i].run();
		}
	}
}

/* A call from MPI_Finalize may match another rank's call before it. */
static int last_collective(MPI_Comm comm, int keyval, void *value, void *extra)
{
	int sum = 1;

	MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	CHECK(sum == size);
	return MPI_SUCCESS;
}

int main(int argc, char **argv)
{
	const int wanted = argc > 1 && !strcmp(argv[1], "multiple") ?
				   MPI_THREAD_MULTIPLE :
				   MPI_THREAD_SINGLE;
	int level, keyval;

	memory_start();
	MPI_Init_thread(&argc, &argv, wanted, &level);
	CHECK(argc > 1 && level >= wanted);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	left = (rank + size - 1) % size;
	right = (rank + 1) % size;
	rounds = *(getenv("CUDASHM_TEST_FULL") ?: "") ? 20 : 1;

	run_cases(argv + 2);
	printf("served: %d\n", served);

	MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, last_collective, &keyval,
			       NULL);
	if (rank)
		MPI_Comm_set_attr(MPI_COMM_SELF, keyval, NULL);
	else
		last_collective(MPI_COMM_SELF, keyval, NULL, NULL);
	MPI_Comm_free_keyval(&keyval);
	return MPI_Finalize();
}
