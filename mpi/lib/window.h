/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Windows from MPI_Win_create that have GPU memory on some rank.
 *
 * An MPI accumulates into those through the host, in small pieces. The provider
 * does it in one launch at the target. Its atomics are not atomic against the
 * MPI's, so it gets all of a window's that have a datatype which it can reduce.
 * It also gets the puts and gets that put_get.c names.
 *
 * Each atomic returns once the target has applied it, and the puts and gets
 * complete in the next call that flushes or ends the epoch. A call that begins
 * an epoch must have done so when it returns.
 */
#ifndef CUDASHM_MPI_WINDOW_H
#define CUDASHM_MPI_WINDOW_H

#include "comm.h"

#include <limits.h>

/* What each rank tells the others of its part of a window. */
struct window_part {
	uint64_t key;
	int64_t unit;
	/* Its rank in MPI_COMM_WORLD, which is also its address. */
	int32_t address;
	int32_t error;
	/* Whether it is in GPU memory; once gathered, on our node too. */
	bool is_near_gpu;
	char host[HOST_NAME_MAX + 1];
};

struct window {
	/* A duplicate of the program's, for our own synchronization. */
	MPI_Comm comm;
	struct fid_mr *mr;
	/* The most bytes that one atomic may cover. */
	size_t limit;
	/* Whether a fence began the access epoch. */
	_Atomic bool in_fence;
	/*
	 * The puts and gets that are in flight, and the threads that await
	 * them.
	 */
	struct op transfers;
	atomic_uint flushers;
	/*
	 * The next fence must reach the MPI, because it has had an operation
	 * since its last fence, or is not in a fence epoch.
	 */
	_Atomic bool mpi_needs_fence;
	int size;
	struct window_part parts[];
};

void windows_open(void);
void windows_close(void);

/* Looks at a window that the MPI has just made, and returns an MPI code. */
int window_adopt(MPI_Win handle, void *base, MPI_Aint size, MPI_Aint unit,
		 MPI_Comm comm);

/* Notes that the MPI gets a call on the window, which may be NULL. */
static inline void window_leave_to_mpi(struct window *window)
{
	if (window)
		window->mpi_needs_fence = true;
}

/* Calls the error handler for an error of ours, and returns MPI's code. */
int window_raise(MPI_Win handle, int error);

/* Returns NULL unless the provider serves the window. */
struct window *window_find(MPI_Win handle);

#endif
