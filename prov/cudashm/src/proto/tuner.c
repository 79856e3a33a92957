/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The contest between the ring and CMA. */
#include "proto/tuner.h"

/* From this size CMA usually wins, and a short job has no time to find out. */
#define CMA_FIRST (1U << 20)

/* Enough to even out a program that posts in bursts. */
#define SENDS_PER_LAP 64

/* Transfers that share a system call end together, so a lap holds them all. */
#define BYTES_PER_LAP (1U << 20)

static struct cudashm_tuner_class *class_of(struct cudashm_tuner *tuner,
					    size_t length)
{
	return &tuner->classes[MIN(cudashm_ilog2(length),
				   CUDASHM_TUNER_CLASSES - 1)];
}

static bool is_new(const struct cudashm_contest *contest)
{
	return !contest->count && !contest->term && !contest->on_trial;
}

/* Large transfers behave alike, and their trials take milliseconds. */
static void share_outcome(struct cudashm_tuner *tuner,
			  struct cudashm_contest *contest)
{
	if (is_new(contest) && tuner->large_judged) {
		contest->switched = tuner->large_switched;
		contest->term = CUDASHM_CONTEST_FIRST_TERM;
	} else if (contest->term && !contest->on_trial) {
		tuner->large_judged = true;
		tuner->large_switched = contest->switched;
	}
}

enum cudashm_host_path cudashm_tuner_choose(struct cudashm_tuner *tuner,
					    size_t length)
{
	struct cudashm_contest *contest = &class_of(tuner, length)->contest;

	if (length >= CMA_FIRST)
		share_outcome(tuner, contest);
	return contest->switched != (length >= CMA_FIRST) ? CUDASHM_BY_CMA :
							    CUDASHM_BY_RING;
}

static void end_lap(struct cudashm_tuner_class *class, uint64_t elapsed)
{
	cudashm_contest_record(&class->contest,
			       (float)elapsed / (float)class->lap_bytes);
	class->lap_time = class->lap_sends = class->lap_bytes = 0;
}

enum cudashm_host_path cudashm_tuner_pace(struct cudashm_tuner *tuner,
					  size_t length)
{
	struct cudashm_tuner_class *class = class_of(tuner, length);

	class->lap_bytes += length;
	if (++class->lap_sends == SENDS_PER_LAP) {
		const uint64_t now = cudashm_now_ns();

		end_lap(class, now - class->lap_start);
		class->lap_start = now;
	}
	return cudashm_tuner_choose(tuner, length);
}

void cudashm_tuner_record(struct cudashm_tuner *tuner, size_t length,
			  enum cudashm_host_path path, uint64_t start,
			  uint64_t end)
{
	/* Time spent in line behind other transfers is theirs. */
	const uint64_t elapsed = end - MAX(start, tuner->last_end);
	struct cudashm_tuner_class *class = class_of(tuner, length);

	tuner->last_end = end;
	if (path != cudashm_tuner_choose(tuner, length))
		return;
	class->lap_time += elapsed;
	class->lap_bytes += length;
	if (class->lap_bytes >= BYTES_PER_LAP)
		end_lap(class, class->lap_time);
}
