/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The contest between the ring and CMA. */
#include "proto/tuner.h"

/* A way's first transfers fault in pages and find the caches cold. */
#define WARM_UP 2

/* A winner's term grows while it keeps winning, so trials cost ever less. */
#define FIRST_TERM 64
#define LONGEST_TERM 16384

static struct cudashm_tuner_class *class_of(struct cudashm_tuner *tuner,
					    size_t length)
{
	return &tuner->classes[MIN(63 - __builtin_clzll(length),
				   CUDASHM_TUNER_CLASSES - 1)];
}

enum cudashm_way cudashm_tuner_choose(struct cudashm_tuner *tuner,
				      size_t length)
{
	return class_of(tuner, length)->cma ? CUDASHM_WAY_CMA :
					      CUDASHM_WAY_STREAM;
}

static int compare_costs(const void *left, const void *right)
{
	const float a = *(const float *)left, b = *(const float *)right;

	return (a > b) - (a < b);
}

static void end_turn(struct cudashm_tuner_class *class)
{
	float cost;

	qsort(class->samples, CUDASHM_TUNER_SAMPLES, sizeof(float),
	      compare_costs);
	cost = class->samples[CUDASHM_TUNER_SAMPLES / 2];

	if (!class->on_trial) {
		class->cost_to_beat = cost;
		class->cma = !class->cma;
	} else if (cost < class->cost_to_beat) {
		class->term = FIRST_TERM;
	} else {
		class->term = MIN(MAX(4 * class->term, FIRST_TERM),
				  LONGEST_TERM);
		class->cma = !class->cma;
	}
	class->on_trial = !class->on_trial;
	class->count = 0;
}

void cudashm_tuner_record(struct cudashm_tuner *tuner, size_t length,
			  enum cudashm_way way, uint64_t start, uint64_t end)
{
	struct cudashm_tuner_class *class = class_of(tuner, length);
	/* Time spent in line behind other transfers is theirs. */
	const uint64_t elapsed = end - MAX(start, tuner->last_end);

	tuner->last_end = end;
	if (way != cudashm_tuner_choose(tuner, length))
		return;
	class->samples[class->count++ % CUDASHM_TUNER_SAMPLES] =
		(float)elapsed / (float)length;
	if (class->count >= WARM_UP + CUDASHM_TUNER_SAMPLES +
				    (class->on_trial ? 0 : class->term))
		end_turn(class);
}
