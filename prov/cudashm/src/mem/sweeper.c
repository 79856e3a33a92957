/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Retires freed exports, unmaps retired imports, and holds their lifeline. */
#include "mem/sweeper.h"

#include "mem/export.h"
#include "mem/gpu.h"
#include "mem/import.h"

#include <semaphore.h>

/* The owner and then the importer may each take this long. */
#define PERIOD_MS 200

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool running;
static pthread_t thread;
static sem_t stopping;

static void sweep(void *unused)
{
	for (;;) {
		const uint64_t next = cudashm_now_ns() + PERIOD_MS * CUDASHM_MS;
		const struct timespec deadline = {
			.tv_sec = (time_t)(next / (1000 * CUDASHM_MS)),
			.tv_nsec = (long)(next % (1000 * CUDASHM_MS)),
		};

		if (!sem_clockwait(&stopping, CLOCK_MONOTONIC, &deadline))
			return;
		cudashm_exports_retire(false);
		cudashm_imports_evict(false);
	}
}

static void stop(void)
{
	pthread_mutex_lock(&lock);
	if (running) {
		sem_post(&stopping);
		pthread_join(thread, NULL);
		running = false;
	}
	pthread_mutex_unlock(&lock);
}

static void forget_after_fork(void)
{
	pthread_mutex_init(&lock, NULL);
	running = false;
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
	pthread_mutex_lock(&lock);
	if (!running) {
		sem_init(&stopping, 0, 0);
		error = cudashm_thread_start(
			&thread, "cudashm-sweeper", sweep, NULL,
			&cudashm_owner_own_directory()->lifeline);
		running = !error;
	}
	pthread_mutex_unlock(&lock);
	return error;
}

void cudashm_gpu_stop_sharing(void)
{
	stop();
	cudashm_exports_retire(true);
	cudashm_imports_evict(true);
}

void cudashm_gpu_process_stats(struct fi_cudashm_stats *stats)
{
	stats->exports = cudashm_exports_made();
	cudashm_imports_stats(stats);
}
