/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An application's kernel that waits, and what an H100 cannot do meanwhile. */
#include "sim.h"

struct wait {
	struct cudasim_waiter *flags;
	uint64_t threads, deadline_ns;
};

static CUresult begin_wait(CUcontext context, const void *arguments)
{
	const struct wait *wait = arguments;

	if (!sim_accessible(context, (uintptr_t)wait->flags,
			    sizeof(*wait->flags)))
		return CUDA_ERROR_ILLEGAL_ADDRESS;
	context->waiting_threads += wait->threads;
	wait->flags->running = 1;
	return CUDA_SUCCESS;
}

static CUresult end_wait(CUcontext context, const void *arguments)
{
	const struct wait *wait = arguments;

	if (!wait->flags->released) {
		if (sim_now_ns() < wait->deadline_ns)
			return CUDA_ERROR_NOT_READY;
		wait->flags->timed_out = 1;
	}
	context->waiting_threads -= wait->threads;
	return CUDA_SUCCESS;
}

void sim_launch_waiter(CUstream stream, uint64_t threads, void **parameters)
{
	const struct wait wait = {
		.flags = *(struct cudasim_waiter **)parameters[0],
		.threads = threads,
		.deadline_ns = sim_now_ns() + *(uint64_t *)parameters[1],
	};

	sim_enqueue_kernel(stream, begin_wait, &wait, sizeof(wait));
	sim_enqueue(stream, end_wait, &wait, sizeof(wait));
}

bool sim_multiprocessors_full(CUcontext context)
{
	return context->waiting_threads >=
	       (uint64_t)SIM_MULTIPROCESSORS * SIM_THREADS_PER_MULTIPROCESSOR;
}

void sim_stall_behind(CUcontext stalled, CUcontext running)
{
	stalled->stuck_calls++;
	while (running->waiting_threads && !running->sticky_error)
		sim_pause();
	stalled->stuck_calls--;
}
