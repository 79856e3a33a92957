/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The library's own endpoint, and progress on it.
 *
 * One lock covers the endpoint and all of the library's tables. It is a mutex
 * only while a second thread may come. Its holder never calls the MPI, which
 * may call the library back.
 */
#ifndef CUDASHM_MPI_ENGINE_H
#define CUDASHM_MPI_ENGINE_H

#include "library.h"

#include <pthread.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_ext_cudashm.h>
#include <stdatomic.h>

/* The context of any number of libfabric operations. It starts as zeros. */
struct op {
	unsigned int pending;
	/* The first of their errors. */
	_Atomic int error;
	/* If set, this runs under the lock when the last one has completed. */
	void (*done)(struct op *op);
};

struct engine {
	struct fid_domain *domain;
	struct fid_ep *ep;
	struct fid_av *av;
	struct fi_cudashm_coll_ops *coll;
	struct fi_cudashm_pack_ops *pack;
	/*
	 * The mutex is taken only while this is nonzero. MPI_THREAD_MULTIPLE
	 * adds one, and so does each engine_share.
	 */
	atomic_uint sharers;
	pthread_mutex_t mutex;
};

extern struct engine engine;

/*
 * Starts a generalized request that has an empty status and cannot be
 * cancelled.
 */
int generalized_request_start(MPI_Request *handle);

/* Opens the endpoint, and stores its address. */
int engine_open(void *name, size_t size);
/* This also undoes an engine_open that failed. */
void engine_close(void);

static inline void engine_lock(void)
{
	if (atomic_load_explicit(&engine.sharers, memory_order_relaxed))
		pthread_mutex_lock(&engine.mutex);
}

static inline void engine_unlock(void)
{
	if (atomic_load_explicit(&engine.sharers, memory_order_relaxed))
		pthread_mutex_unlock(&engine.mutex);
}

static inline void op_fail(struct op *op, int error)
{
	if (error && !op->error)
		op->error = error;
}

/* The caller of the next three functions must hold the lock. */
void engine_poll(void);
/* Takes the result of a post. Returns false if it must be repeated. */
bool engine_posted(struct op *op, ssize_t result);
void engine_join(struct op *op, struct fid_av_set *set, struct fid_mc **mc);

/* Evaluates `call`, whose context is `op`, until the provider accepts it. */
#define ENGINE_POST(op, call)                    \
	do {                                     \
		engine_lock();                   \
		while (!engine_posted(op, call)) \
			;                        \
		engine_unlock();                 \
	} while (0)

/* Polls once, unless `op` has completed. Returns whether it has. */
bool engine_test(struct op *op);
/* Returns the error of `op`. The MPI makes progress meanwhile. */
int engine_wait(struct op *op);
/* Lets the MPI make progress. The caller must not hold the lock. */
void engine_poll_mpi(void);
/*
 * A waiting loop calls this after each poll, with its count of polls, so that
 * the MPI makes progress unless the wait is short.
 */
void engine_relax(unsigned int polls);

/*
 * Makes the lock a mutex until the matching engine_unshare, and starts the
 * progress thread if there is none. The caller must not hold the lock.
 */
int engine_share(void);
void engine_unshare(void);
/*
 * Adjusts the count of operations for which the progress thread polls when
 * nobody else does. The caller must hold the lock, and the engine must be
 * shared.
 */
void engine_count_background(int change);

#endif
