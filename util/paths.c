/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Moves each kind of memory between two processes and reads the path counters,
 * so that the report shows the provider's own choices and not a prediction.
 */
#include "info.h"

#include "test.h"

#include <sys/mman.h>

/* How a failed check ends if the driver said CUDA_ERROR_NOT_SUPPORTED. */
#define UNSUPPORTED " is 801, not 0"

static const struct {
	const char *name;
	size_t size;
} sizes[] = {{"64 B", 64}, {"4 MiB", 4 * MIB}};

/* For the kinds that no other process can map. */
static const char *const remedies[MEMORY_KIND_COUNT] = {
	[MEMORY_MANAGED] = "communicate from cudaMalloc memory",
	[MEMORY_POOL] =
		"create a pool with cudaMemHandleTypePosixFileDescriptor",
	[MEMORY_VMM] = "request CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR",
};

/* Written by rank 0. */
static struct result {
	char paths[TEXT_SIZE];
	bool fell_back, relayed;
} * result;

static void note_paths(const struct fi_cudashm_stats *stats)
{
	const char *separator = " by ";

	for (int path = 0; path < FI_CUDASHM_PATH_COUNT; path++) {
		if (!stats->path[path].bytes)
			continue;
		append(result->paths, "%s%s", separator,
		       cudashm_path_name(path));
		separator = "+";
	}
	result->fell_back |= stats->fallbacks > 0;
	result->relayed |= stats->path[FI_CUDASHM_PATH_GPU_RELAY].bytes > 0;
}

static void transfer(const void *argument)
{
	const enum memory_kind kind = *(const enum memory_kind *)argument;
	struct node *node;

	if (kind != MEMORY_HOST)
		gpu_start();
	node = node_connect(NULL);
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		const struct fi_cudashm_stats stats =
			measure(node, node_buffer(node, kind, sizes[i].size));

		if (rank == 0) {
			append(result->paths, "%s%s", i ? ", " : "",
			       sizes[i].name);
			note_paths(&stats);
		}
	}
	barrier();
	buffer_free_all();
	node_close_all();
}

/* The provider's first warning, less libfabric's prefix. */
static const char *first_warning(char *log)
{
	char *line = strstr(log, ":" PACKAGE_NAME ":");
	char *warning = line ? strstr(line, "<warn> ") : NULL;

	if (!warning)
		return "a faster path was refused";
	warning[strcspn(warning, "\n")] = '\0';
	return warning + strlen("<warn> ");
}

static void report_verified(enum memory_kind kind, char *log)
{
	if (result->relayed && remedies[kind]) {
		report(STATUS_NOTE, memory_name(kind),
		       "%s; CUDA cannot share it, so it is copied twice",
		       result->paths);
		report_fix("in the program, %s", remedies[kind]);
	} else if (result->fell_back) {
		report(STATUS_NOTE, memory_name(kind), "%s; %s", result->paths,
		       first_warning(log));
	} else {
		report(STATUS_OK, memory_name(kind), "%s", result->paths);
	}
}

/* Returns false if this machine has no GPU memory. */
static bool probe(enum memory_kind kind)
{
	/* A device may lack pools, VMM or managed memory, and still be of use.
	 */
	const bool essential = kind <= MEMORY_DEVICE;
	char log[TEXT_SIZE];
	enum outcome outcome;

	*result = (struct result){0};
	capture_begin();
	outcome = job_run(2, transfer, &kind);
	capture_end(log);

	if (outcome == OUTCOME_SKIPPED) {
		report(STATUS_NOTE, "GPU memory",
		       "not tried: cudashm has no GPU to use");
	} else if (outcome == OUTCOME_PASSED) {
		report_verified(kind, log);
	} else if (!essential && strstr(log, UNSUPPORTED)) {
		report(STATUS_NOTE, memory_name(kind), "not on this GPU");
	} else {
		report(STATUS_PROBLEM, memory_name(kind),
		       "the transfer failed:\n%s", log);
		report_fix("mend what cudashm-info finds without --check; "
			   "FI_LOG_LEVEL=info tells more");
	}
	return outcome != OUTCOME_SKIPPED;
}

void examine_paths(void)
{
	result = mmap(NULL, sizeof(*result), PROT_READ | PROT_WRITE,
		      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(result != MAP_FAILED);
	setenv("FI_PROVIDER", cudashm_provider.name, 1);
	setenv("FI_LOG_PROV", cudashm_provider.name, 0);
	setenv("FI_LOG_LEVEL", "warn", 0);
	for (int kind = 0; kind < MEMORY_KIND_COUNT && probe(kind); kind++)
		;
}
