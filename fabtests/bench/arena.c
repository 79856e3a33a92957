/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Fills and compares arenas a tile at a time, which is quick on a GPU too. */
#include "arena.h"
#include "../common/gpu.h"
#include "device.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* A prime, so that no misplaced block looks right. */
#define TILE ((size_t)1048573)
#define RANK_SHIFT 7919
#define PAGE 4096

/* Two periods, so that a whole one starts at every phase. Never zero. */
static char tiles[2 * TILE];
static char zeros[TILE], fetched[TILE];

static const char *expected(int owner, size_t offset)
{
	if (!tiles[0]) {
		uint64_t state = 1;

		for (size_t i = 0; i < TILE; i++) {
			state = state * 6364136223846793005 + 1;
			tiles[i] = tiles[TILE + i] = (char)(state >> 56 | 1);
		}
	}
	return tiles + (offset + (size_t)owner * RANK_SHIFT) % TILE;
}

static void store(const struct arena *arena, char *to, const char *from,
		  size_t size)
{
	if (arena->kind == ARENA_HOST)
		memcpy(to, from, size);
	else
		gpu_write(to, from, size);
}

static char *allocate(enum arena_kind kind)
{
	char *memory = kind == ARENA_HOST ? aligned_alloc(PAGE, ARENA_SIZE) :
					    device_alloc(kind, ARENA_SIZE);

	CHECK(memory);
	return memory;
}

struct arena *arena_get(enum arena_kind kind, size_t extent)
{
	static struct arena arenas[ARENA_KIND_COUNT];
	struct arena *arena = &arenas[kind];

	CHECK(extent <= ARENA_SIZE);
	if (!arena->out) {
		arena->kind = kind;
		arena->out = allocate(kind);
		arena->in = allocate(kind);
	}
	while (arena->ready < extent) {
		const size_t at = arena->ready;
		const size_t step = MIN(TILE, ARENA_SIZE - at);

		store(arena, arena->out + at, expected(rank, at), step);
		/* Takes the page faults now. */
		if (kind == ARENA_HOST)
			arena_erase(arena, at, step);
		arena->ready += step;
	}
	return arena;
}

void arena_erase(const struct arena *arena, size_t to, size_t size)
{
	for (size_t at = 0; at < size; at += TILE)
		store(arena, arena->in + to + at, zeros, MIN(TILE, size - at));
}

bool arena_holds(const struct arena *arena, size_t to, size_t size, int owner,
		 size_t from)
{
	for (size_t at = 0; at < size; at += TILE) {
		const size_t step = MIN(TILE, size - at);
		const char *actual = arena->in + to + at;

		if (arena->kind != ARENA_HOST) {
			gpu_read(fetched, actual, step);
			actual = fetched;
		}
		if (memcmp(actual, expected(owner, from + at), step))
			return false;
	}
	return true;
}
