/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Retires freed exports, unmaps retired imports, and holds their lifeline. */
#include "mem/sweeper.h"

#include "mem/export.h"
#include "mem/gpu.h"
#include "mem/import.h"
#include "mem/lender.h"

/* The owner and then the importer may each take this long to notice a free. */
#define PERIOD (50 * CUDASHM_MS)
#define PERIOD_WHILE_LOADING CUDASHM_MS

/* Enough for a round on an idle GPU. */
#define HURRY_PATIENCE (20 * CUDASHM_MS)

static pthread_mutex_t lifecycle = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool running;
static pthread_t thread;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static bool stopping;
/* Wake-ups so far, and how many of them a finished round has served. */
static uint64_t asked, served;

/* Returns false at the deadline. */
static bool await_change(uint64_t deadline)
{
	const struct timespec at = {
		.tv_sec = (time_t)(deadline / (1000 * CUDASHM_MS)),
		.tv_nsec = (long)(deadline % (1000 * CUDASHM_MS)),
	};

	return !pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &at);
}

static void sweep(void *unused)
{
	pthread_mutex_lock(&lock);
	while (!stopping) {
		const uint64_t serving = asked;
		uint64_t next;

		pthread_mutex_unlock(&lock);
		cudashm_exports_retire(false);
		next = cudashm_modules_load_wanted() ? PERIOD_WHILE_LOADING :
						       PERIOD;
		cudashm_imports_evict(false);
		next += cudashm_now_ns();
		pthread_mutex_lock(&lock);

		served = serving;
		pthread_cond_broadcast(&changed);
		while (!stopping && asked == served && await_change(next))
			;
	}
	pthread_mutex_unlock(&lock);
}

static void stop(void)
{
	cudashm_lender_stop();
	pthread_mutex_lock(&lifecycle);
	if (running) {
		pthread_mutex_lock(&lock);
		stopping = true;
		pthread_cond_broadcast(&changed);
		pthread_mutex_unlock(&lock);
		pthread_join(thread, NULL);
		running = false;
	}
	pthread_mutex_unlock(&lifecycle);
}

static void forget_after_fork(void)
{
	pthread_mutex_init(&lifecycle, NULL);
	running = false;
	/* CUDA does not survive a fork. */
	cudashm_gpu_driver_loaded = false;
}

/* Registered after CUDA started, so `stop` runs before the driver shuts down.
 */
static void watch_process(void)
{
	atexit(stop);
	pthread_atfork(NULL, NULL, forget_after_fork);
}

int cudashm_sweeper_start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int error = 0;

	if (running)
		return 0;
	pthread_once(&once, watch_process);
	pthread_mutex_lock(&lifecycle);
	if (!running) {
		stopping = false;
		error = cudashm_thread_start(
			&thread, "cudashm-sweeper", sweep, NULL,
			&cudashm_owner_own_directory()->lifeline);
		running = !error;
	}
	pthread_mutex_unlock(&lifecycle);
	return error;
}

static void ask(uint64_t patience)
{
	const uint64_t deadline = cudashm_now_ns() + patience;
	uint64_t ours;
	bool behind;

	if (cudashm_sweeper_start())
		return;
	pthread_mutex_lock(&lock);
	behind = asked - served > 1;
	ours = ++asked;
	pthread_cond_broadcast(&changed);
	while (patience && !behind && served < ours && await_change(deadline))
		;
	pthread_mutex_unlock(&lock);
}

void cudashm_sweeper_wake(void)
{
	ask(0);
}

void cudashm_sweeper_hurry(void)
{
	ask(HURRY_PATIENCE);
}

void cudashm_gpu_stop_sharing(void)
{
	if (!cudashm_gpu_driver_loaded)
		return;
	stop();
	cudashm_exports_retire(true);
	cudashm_imports_evict(true);
}

void cudashm_gpu_process_stats(struct fi_cudashm_stats *stats)
{
	stats->exports = cudashm_exports_made();
	cudashm_imports_stats(stats);
}
