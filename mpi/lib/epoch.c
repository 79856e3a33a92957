/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Begins, flushes and ends epochs on the windows that window.h describes. */
#include "window.h"

/*
 * Completes our puts and gets to every target, and returns their first error.
 */
static int flush_transfers(struct window *window)
{
	if (!window)
		return 0;
	window->flushers++;
	engine_wait(&window->transfers);
	window->flushers--;
	return atomic_exchange(&window->transfers.error, 0);
}

/*
 * The allreduce shows that every rank has completed its transfers of the old
 * epoch, and whether any rank needs the MPI's own fence. If one does, the
 * barrier keeps the new epoch from starting until every rank has left that
 * fence. The MPI gets neither MPI_MODE_NOSTORE nor MPI_MODE_NOPUT, because its
 * epoch may span several of the program's.
 */
static int fence(struct window *window, int assertions, MPI_Win handle)
{
	const int ends = assertions & MPI_MODE_NOSUCCEED;
	int needed = window->mpi_needs_fence || ends;
	const int code = MPI_Allreduce(MPI_IN_PLACE, &needed, 1, MPI_INT,
				       MPI_LOR, window->comm);

	if (code || !needed)
		return code;
	/* Code that is loaded late makes MPI 4's large-count calls unseen. */
	window->mpi_needs_fence = ends || MPI_VERSION >= 4;
	return PMPI_Win_fence(assertions & (MPI_MODE_NOPRECEDE | MPI_MODE_NOSUCCEED), handle) ?:
		       MPI_Barrier(window->comm);
}

int MPI_Win_fence(int assertions, MPI_Win handle)
{
	struct window *window = window_find(handle);
	int error, code;

	if (!window)
		return PMPI_Win_fence(assertions, handle);
	error = flush_transfers(window);
	code = fence(window, assertions, handle);
	window->in_fence = !code && !(assertions & MPI_MODE_NOSUCCEED);
	return code ?: window_raise(handle, error);
}

/* Notes an epoch of another kind. Returns whether we serve the window. */
static bool leave_fence(MPI_Win handle)
{
	struct window *window = window_find(handle);

	if (window)
		window->in_fence = false;
	window_leave_to_mpi(window);
	return window;
}

/*
 * An MPI may defer taking a lock until a flush. The provider's operations
 * bypass the MPI, so the lock must be held when this returns.
 */
int MPI_Win_lock(int type, int rank, int assertions, MPI_Win handle)
{
	const int code = PMPI_Win_lock(type, rank, assertions, handle);

	if (code || !leave_fence(handle) || assertions & MPI_MODE_NOCHECK ||
	    rank == MPI_PROC_NULL)
		return code;
	return PMPI_Win_flush(rank, handle);
}

int MPI_Win_lock_all(int assertions, MPI_Win handle)
{
	const int code = PMPI_Win_lock_all(assertions, handle);

	if (code || !leave_fence(handle) || assertions & MPI_MODE_NOCHECK)
		return code;
	return PMPI_Win_flush_all(handle);
}

/* The MPI's call follows even after an error, so that the epoch ends. */
#define AFTER_TRANSFERS(handle, call)                                   \
	({                                                              \
		const int error = flush_transfers(window_find(handle)); \
                                                                        \
		(call) ?: window_raise(handle, error);                  \
	})

int MPI_Win_flush(int rank, MPI_Win handle)
{
	return AFTER_TRANSFERS(handle, PMPI_Win_flush(rank, handle));
}

int MPI_Win_flush_all(MPI_Win handle)
{
	return AFTER_TRANSFERS(handle, PMPI_Win_flush_all(handle));
}

int MPI_Win_flush_local(int rank, MPI_Win handle)
{
	return AFTER_TRANSFERS(handle, PMPI_Win_flush_local(rank, handle));
}

int MPI_Win_flush_local_all(MPI_Win handle)
{
	return AFTER_TRANSFERS(handle, PMPI_Win_flush_local_all(handle));
}

int MPI_Win_unlock(int rank, MPI_Win handle)
{
	return AFTER_TRANSFERS(handle, PMPI_Win_unlock(rank, handle));
}

int MPI_Win_unlock_all(MPI_Win handle)
{
	return AFTER_TRANSFERS(handle, PMPI_Win_unlock_all(handle));
}

int MPI_Win_complete(MPI_Win handle)
{
	return AFTER_TRANSFERS(handle, PMPI_Win_complete(handle));
}

static int send_notice(int rank, MPI_Comm comm)
{
	MPI_Request request;

	return PMPI_Isend(NULL, 0, MPI_BYTE, rank, 0, comm, &request) ?:
		       PMPI_Request_free(&request);
}

static int await_notice(int rank, MPI_Comm comm)
{
	return PMPI_Recv(NULL, 0, MPI_BYTE, rank, 0, comm, MPI_STATUS_IGNORE);
}

/* MPI_Win_start need not wait for the posts, so we announce them ourselves. */
static int pass_notices(MPI_Group group, int assertions, MPI_Win handle,
			int (*pass)(int rank, MPI_Comm comm))
{
	const struct window *window = window_find(handle);
	int count, rank, code = MPI_SUCCESS;
	MPI_Group all;

	if (!window || assertions & MPI_MODE_NOCHECK)
		return MPI_SUCCESS;
	PMPI_Group_size(group, &count);
	PMPI_Comm_group(window->comm, &all);
	for (int i = 0; i < count && !code; i++)
		code = PMPI_Group_translate_ranks(group, 1, &i, all, &rank) ?:
			       pass(rank, window->comm);
	PMPI_Group_free(&all);
	return code;
}

int MPI_Win_post(MPI_Group group, int assertions, MPI_Win handle)
{
	window_leave_to_mpi(window_find(handle));
	return PMPI_Win_post(group, assertions, handle) ?:
		       pass_notices(group, assertions, handle, send_notice);
}

int MPI_Win_start(MPI_Group group, int assertions, MPI_Win handle)
{
	leave_fence(handle);
	return PMPI_Win_start(group, assertions, handle) ?:
		       pass_notices(group, assertions, handle, await_notice);
}

/* Polling here is quicker than the progress thread's ticks. */
int MPI_Win_wait(MPI_Win handle)
{
	int done = 0, code = MPI_SUCCESS;

	if (!window_find(handle))
		return PMPI_Win_wait(handle);
	for (unsigned int polls = 1; !code && !done; polls++) {
		engine_lock();
		engine_poll();
		engine_unlock();
		engine_relax(polls);
		code = PMPI_Win_test(handle, &done);
	}
	return code;
}
