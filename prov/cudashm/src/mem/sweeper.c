/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Loads kernels, retires freed exports, unmaps retired imports. */
#include "mem/sweeper.h"

#include "mem/engine.h"
#include "mem/export.h"
#include "mem/import.h"
#include "mem/lender.h"

/*
 * The owner and then the importer may each take this long to notice a free.
 * Creating a context must take longer, for us to catch the driver at it.
 */
#define PERIOD (25 * CUDASHM_MS)
#define PERIOD_WHILE_LOADING CUDASHM_MS

/* Enough for a round on an idle GPU. */
#define HURRY_PATIENCE (20 * CUDASHM_MS)

static pthread_mutex_t lifecycle = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool running;
static pthread_t thread;
static _Atomic bool cuda_started;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static bool stopping;
/* Wake-ups so far, and how many of them a finished round has served. */
static uint64_t asked, served;
static uint64_t excused_until;

/* Under the lock, so that a child of fork inherits none of the driver's. */
static bool has_cuda_started(void)
{
	CUresult result;
	int count;

	pthread_mutex_lock(&lock);
	result = cudashm_driver.cuDeviceGetCount(&count);
	pthread_mutex_unlock(&lock);
	return !result;
}

/* Returns false at the deadline. */
static bool await_change(uint64_t deadline)
{
	const struct timespec at = {
		.tv_sec = (time_t)(deadline / (1000 * CUDASHM_MS)),
		.tv_nsec = (long)(deadline % (1000 * CUDASHM_MS)),
	};

	return !pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &at);
}

static void stop(void);

/* Registered after CUDA started, so `stop` runs before the driver shuts down.
 */
static void watch_exit(void)
{
	cuda_started = true;
	atexit(stop);
}

static void note_cuda_started(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, watch_exit);
}

/* Returns how long to wait for the next. */
static uint64_t make_round(void)
{
	bool loading;

	if (!cuda_started && !has_cuda_started())
		return PERIOD;
	note_cuda_started();
	cudashm_modules_load_into_new();
	cudashm_exports_retire(false);
	loading = cudashm_modules_load_wanted();
	cudashm_imports_evict(false);
	return loading ? PERIOD_WHILE_LOADING : PERIOD;
}

static void sweep(void *unused)
{
	pthread_mutex_lock(&lock);
	while (!stopping) {
		const uint64_t serving = asked;
		uint64_t next;

		pthread_mutex_unlock(&lock);
		next = make_round();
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

static void before_fork(void)
{
	pthread_mutex_lock(&lock);
}

static void after_fork(void)
{
	pthread_mutex_unlock(&lock);
}

static void forget_after_fork(void)
{
	pthread_mutex_init(&lifecycle, NULL);
	pthread_cond_init(&changed, NULL);
	running = false;
	/* CUDA does not survive a fork. */
	if (cuda_started)
		cudashm_gpu_driver_loaded = false;
	after_fork();
}

static void watch_process(void)
{
	atexit(stop);
	pthread_atfork(before_fork, after_fork, forget_after_fork);
}

static int start(void)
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

int cudashm_sweeper_start(void)
{
	note_cuda_started();
	return start();
}

static void ask(uint64_t patience)
{
	const uint64_t began = cudashm_now_ns();
	uint64_t ours;
	bool behind;

	if (cudashm_sweeper_start())
		return;
	pthread_mutex_lock(&lock);
	behind = asked - served > 1;
	ours = ++asked;
	pthread_cond_broadcast(&changed);
	while (patience && !behind && served < ours &&
	       await_change(MAX(began, excused_until) + patience))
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

void cudashm_sweeper_excuse(uint64_t time)
{
	pthread_mutex_lock(&lock);
	excused_until = cudashm_now_ns() + time;
	pthread_cond_broadcast(&changed);
	pthread_mutex_unlock(&lock);
}

void cudashm_gpu_prepare(bool expected)
{
	if (cudashm_gpu_driver_loaded && !cudashm_module_load_current() &&
	    expected)
		start();
}

void cudashm_gpu_stop_sharing(void)
{
	if (!cudashm_gpu_driver_loaded)
		return;
	stop();
	cudashm_engines_destroy_idle();
	cudashm_exports_retire(true);
	cudashm_imports_evict(true);
}

void cudashm_gpu_process_stats(struct fi_cudashm_stats *stats)
{
	stats->exports = cudashm_exports_made();
	cudashm_imports_stats(stats);
}
