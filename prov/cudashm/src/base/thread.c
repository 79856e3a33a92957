/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Starts background threads. */
#include "base/thread.h"

#include <semaphore.h>
#include <signal.h>
#include <sys/syscall.h>

struct start {
	const char *name;
	void (*run)(void *argument);
	void *argument;
	cudashm_lifeline *lifeline;
	sem_t started;
};

/*
 * A robust futex without the mutex around it: a pthread mutex would keep list
 * pointers in memory that peers can write. Our threads lock no robust mutex,
 * so they can do without the list that libc registered.
 */
static void hold(cudashm_lifeline *lifeline)
{
	static __thread struct robust_list_head head;
	static __thread struct robust_list entry;

	head.list.next = &entry;
	entry.next = &head.list;
	head.futex_offset = (long)((uintptr_t)lifeline - (uintptr_t)&entry);
	cudashm_store(lifeline, (uint32_t)gettid());
	syscall(SYS_set_robust_list, &head, sizeof(head));
}

static void *begin(void *pointer)
{
	struct start *start = pointer;
	void (*run)(void *) = start->run;
	void *argument = start->argument;

	pthread_setname_np(pthread_self(), start->name);
	if (start->lifeline)
		hold(start->lifeline);
	sem_post(&start->started);
	run(argument);
	return NULL;
}

int cudashm_thread_start(pthread_t *thread, const char *name,
			 void (*run)(void *argument), void *argument,
			 cudashm_lifeline *lifeline)
{
	struct start start = {
		.name = name,
		.run = run,
		.argument = argument,
		.lifeline = lifeline,
	};
	sigset_t all, previous;
	int error;

	sem_init(&start.started, 0, 0);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &previous);
	error = pthread_create(thread, NULL, begin, &start);
	if (!error)
		sem_wait(&start.started);
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	sem_destroy(&start.started);
	if (error)
		CUDASHM_WARN("cannot start a thread: %s\n", strerror(error));
	return -error;
}
