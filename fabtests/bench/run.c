/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Lays a case's messages out in advance, the same way in every rank. */
#include "run.h"

#include <stdlib.h>
#include <sys/param.h>
#include <time.h>

#define SPACING 256
#define BLOCK (4 * KIB)
#define SCATTERED_PIECES 100000
/* Keeps a window of large host messages within a few milliseconds. */
#define HOST_WINDOW_BYTES (16 * MIB)

/* Where the last rotation stopped. What lies before it may still be cached. */
static size_t rotated_to;

double precise_us(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return 1e6 * time.tv_sec + 1e-3 * time.tv_nsec;
}

static size_t spaced(size_t size)
{
	return roundup(size, SPACING) + SPACING;
}

static size_t stride_of(const struct run *run)
{
	switch (run->spec->layout) {
	case LAYOUT_HOT:
		return 0;
	case LAYOUT_PACKED:
		return run->size;
	default:
		return spaced(run->size);
	}
}

/* Each slot lands in a part of its own, so a window never overlaps itself. */
static struct piece scattered(const struct run *run, size_t index,
			      unsigned *seed)
{
	const size_t spare = run->size / BLOCK;
	const size_t blocks = ARENA_SIZE / BLOCK, part = blocks / run->slots;
	struct piece piece;

	piece.from = rand_r(seed) % (blocks - spare) * BLOCK;
	piece.to = (index % run->slots * part + rand_r(seed) % (part - spare)) *
		   BLOCK;
	piece.size = (1 + rand_r(seed) % spare) * BLOCK;
	return piece;
}

/* Returns how much of the arenas the pieces reach. */
static size_t lay_out(struct run *run)
{
	const enum layout layout = run->spec->layout;
	const size_t stride = stride_of(run), skew = run->spec->unaligned;
	size_t first = 0;
	unsigned seed = 1;

	run->piece_count = run->slots;
	if (layout == LAYOUT_ROTATING) {
		const size_t step = spaced(run->size) * run->slots;
		const size_t steps = ARENA_SIZE / step;

		run->piece_count *= steps;
		first = rotated_to / step % steps * run->slots;
	} else if (layout == LAYOUT_SCATTERED) {
		run->piece_count *= SCATTERED_PIECES / run->slots;
	}
	run->pieces = must_calloc(run->piece_count, sizeof(*run->pieces));
	run->slot = run->pieces + first;
	for (size_t i = 0; i < run->piece_count; i++) {
		const struct piece regular = {i * stride + skew,
					      i * stride + 3 * skew, run->size};

		run->pieces[i] = layout == LAYOUT_SCATTERED ?
					 scattered(run, i, &seed) :
					 regular;
	}
	if (layout == LAYOUT_SCATTERED)
		return ARENA_SIZE;
	return run->pieces[run->piece_count - 1].to + run->size;
}

void run_open(struct run *run, const struct bench_case *spec, size_t size)
{
	const bool on_host = spec->from_host && rank == 0;

	*run = (struct run){.spec = spec, .size = size};
	run->window = MAX(spec->window, 1);
	if (spec->memory == ARENA_HOST)
		run->window = MIN(run->window,
				  (int)MAX(HOST_WINDOW_BYTES / size, 2));
	run->slots = spec->pattern == PATTERN_ALLTOALL ?
			     rank_count :
			     run->window * MAX(rank_count - 1, 1);
	run->arena = arena_get(on_host ? ARENA_HOST : spec->memory,
			       lay_out(run));
}

void run_close(struct run *run)
{
	if (run->spec->layout == LAYOUT_ROTATING)
		rotated_to = run->slot->from;
	free(run->pieces);
}
