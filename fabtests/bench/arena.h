/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The memory that messages leave from and arrive in, and checks on it. */
#ifndef BENCH_ARENA_H
#define BENCH_ARENA_H

#include "../common/job.h"

/* Holds a spaced window of 4 MiB messages, and is several times any cache. */
#define ARENA_SIZE (260 * MIB)

enum arena_kind {
	ARENA_HOST,
	ARENA_DEVICE,
	ARENA_VMM,
	ARENA_POOL,
	ARENA_DEFAULT_POOL,
	ARENA_KIND_COUNT,
};

struct arena {
	enum arena_kind kind;
	/* `out` never changes; its bytes depend on the offset and the rank. */
	char *out, *in;
	size_t ready;
};

/* The process's arena of that kind, with the first `extent` bytes ready. */
struct arena *arena_get(enum arena_kind kind, size_t extent);

void arena_erase(const struct arena *arena, size_t to, size_t size);
/* Whether `in` holds at `to` what the given rank's `out` does at `from`. */
bool arena_holds(const struct arena *arena, size_t to, size_t size, int owner,
		 size_t from);

#endif
