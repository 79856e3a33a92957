/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Starts, wakes and stops the thread, and keeps it out of the driver at exit.
 */
#include "mem/cuda/driver/service_thread.h"

/* A round, or a driver call, takes less than this on an idle GPU. */
#define LONGEST_WAIT (5 * CUDASHM_MS)

static const struct cudashm_service_ops *ops;
static struct cudashm_thread_liveness liveness;

static pthread_mutex_t lifecycle = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool running;
static pthread_t thread;
/* The thread sets this itself, as it may run before `thread` is stored. */
static _Atomic pid_t thread_id;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static enum {
	WORKING,
	/* It is in a call that may wait for kernels. */
	BLOCKING,
	/* It will call the driver no more. */
	ENDED,
} state;
static bool stopping, exiting;
/* Wake-ups so far, and how many of them a finished round has served. */
static uint64_t asked, served;

/* Returns false at the deadline. */
static bool await_change(uint64_t deadline)
{
	const struct timespec at = cudashm_timespec(deadline);

	return !pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &at);
}

static void run(void *unused)
{
	thread_id = gettid();
	pthread_mutex_lock(&lock);
	while (!stopping) {
		const uint64_t serving = asked;
		uint64_t next;

		pthread_mutex_unlock(&lock);
		next = ops->make_round();
		next += cudashm_now_ns();
		pthread_mutex_lock(&lock);
		served = serving;
		pthread_cond_broadcast(&changed);
		while (!stopping && asked == served && await_change(next))
			;
	}
	thread_id = 0;
	state = ENDED;
	pthread_cond_broadcast(&changed);
	pthread_mutex_unlock(&lock);
}

/* The driver shuts down at exit, so the thread then goes no further. */
static void change_state(int next)
{
	if (gettid() != thread_id)
		return;
	pthread_mutex_lock(&lock);
	state = exiting ? ENDED : next;
	pthread_cond_broadcast(&changed);
	while (state == ENDED)
		pthread_cond_wait(&changed, &lock);
	pthread_mutex_unlock(&lock);
}

void cudashm_service_begin_blocking(void)
{
	change_state(BLOCKING);
}

void cudashm_service_end_blocking(void)
{
	change_state(WORKING);
}

void cudashm_service_stop(void)
{
	pthread_mutex_lock(&lifecycle);
	if (running && !exiting) {
		pthread_mutex_lock(&lock);
		stopping = true;
		pthread_cond_broadcast(&changed);
		pthread_mutex_unlock(&lock);
		pthread_join(thread, NULL);
		running = false;
	}
	pthread_mutex_unlock(&lifecycle);
}

/* Registered after CUDA started, so it runs before the driver shuts down. */
static void stop_at_exit(void)
{
	const uint64_t deadline = cudashm_now_ns() + LONGEST_WAIT;

	ops->at_exit();
	pthread_mutex_lock(&lifecycle);
	pthread_mutex_lock(&lock);
	stopping = exiting = true;
	pthread_cond_broadcast(&changed);
	while (running && state == WORKING)
		pthread_cond_wait(&changed, &lock);
	while (running && state == BLOCKING && await_change(deadline))
		;
	if (running)
		pthread_detach(thread);
	pthread_mutex_unlock(&lock);
	pthread_mutex_unlock(&lifecycle);
}

static void forget_after_fork(void)
{
	pthread_mutex_init(&lifecycle, NULL);
	pthread_mutex_init(&lock, NULL);
	pthread_cond_init(&changed, NULL);
	running = false;
	thread_id = 0;
}

static void watch_process(void)
{
	atexit(stop_at_exit);
	pthread_atfork(NULL, NULL, forget_after_fork);
}

static int start(void)
{
	int error = exiting ? -FI_ESHUTDOWN : ops->before_start();

	if (error)
		return error;
	stopping = false;
	state = WORKING;
	error = cudashm_thread_start(&thread, "cudashm-service", run, NULL,
				     &liveness);
	running = !error;
	return error;
}

void cudashm_service_init(const struct cudashm_service_ops *work,
			  cudashm_liveness *held)
{
	ops = work;
	liveness.word = held;
}

int cudashm_service_start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int error;

	if (running)
		return 0;
	assert(ops);
	pthread_once(&once, watch_process);
	pthread_mutex_lock(&lifecycle);
	error = running ? 0 : start();
	pthread_mutex_unlock(&lifecycle);
	return error;
}

/* Returns the number of a round that starts after this call. Needs the lock. */
static uint64_t request_round(void)
{
	pthread_cond_broadcast(&changed);
	return ++asked;
}

static void ask(uint64_t timeout)
{
	const uint64_t deadline = cudashm_now_ns() + timeout;
	uint64_t ours;
	bool behind;

	if (cudashm_service_start())
		return;
	pthread_mutex_lock(&lock);
	behind = asked - served > 1;
	ours = request_round();
	while (timeout && !behind && served < ours && await_change(deadline))
		;
	pthread_mutex_unlock(&lock);
}

void cudashm_service_wake(void)
{
	ask(0);
}

void cudashm_service_wake_and_wait(void)
{
	ask(LONGEST_WAIT);
}

void cudashm_service_finish_round(void)
{
	uint64_t ours;

	if (cudashm_service_start())
		return;
	pthread_mutex_lock(&lock);
	ours = request_round();
	while (served < ours && state != ENDED)
		pthread_cond_wait(&changed, &lock);
	pthread_mutex_unlock(&lock);
}
