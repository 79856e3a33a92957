/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "engine.h"

#include <rdma/fi_errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/*
 * A short collective on host memory completes within this many polls. A longer
 * wait drives the MPI at every poll, because the rank that we wait for may need
 * our answers to its messages and one-sided calls.
 */
#define POLLS_WITHOUT_MPI 256

#define TICK_NS 100000
#define POLLS_PER_TICK 256
/* The thread keeps ticking for a while, as waking it costs a system call. */
#define IDLE_TICKS 100

struct engine engine = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static struct fid_fabric *fabric;
static struct fid_cq *cq;
static struct fid_eq *eq;
static unsigned int joins;
/*
 * Asking about this request drives the MPI, as it is never complete. A probe
 * would cost more, and MPICH answers one on MPI_COMM_SELF without polling.
 */
static MPI_Request endless;

static struct {
	pthread_t thread;
	pthread_cond_t wake;
	int operations;
	bool started, stopping;
	/* Whether anyone has polled since the last tick. */
	bool polled;
} background = {.wake = PTHREAD_COND_INITIALIZER};

static int query_status(void *state, MPI_Status *status)
{
	status->MPI_SOURCE = MPI_ANY_SOURCE;
	status->MPI_TAG = MPI_ANY_TAG;
	PMPI_Status_set_cancelled(status, 0);
	return PMPI_Status_set_elements(status, MPI_BYTE, 0);
}

static int free_nothing(void *state)
{
	return MPI_SUCCESS;
}

static int cancel_nothing(void *state, int complete)
{
	return MPI_SUCCESS;
}

int generalized_request_start(MPI_Request *handle)
{
	return PMPI_Grequest_start(query_status, free_nothing, cancel_nothing,
				   NULL, handle);
}

static int get_info(struct fi_info **info)
{
	struct fi_info *hints = fi_allocinfo();
	int error;

	if (!hints)
		return -FI_ENOMEM;
	hints->caps = FI_COLLECTIVE | FI_MSG | FI_RMA | FI_ATOMIC | FI_HMEM;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->progress = FI_PROGRESS_CONTROL_UNIFIED;
	hints->fabric_attr->prov_name = "cudashm";
	error = fi_getinfo(FI_VERSION(2, 1), NULL, NULL, 0, hints, info);
	hints->fabric_attr->prov_name = NULL;
	fi_freeinfo(hints);
	return error;
}

static int open_endpoint(struct fi_info *info)
{
	struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
	struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_CONTEXT};
	struct fi_eq_attr eq_attr = {.wait_obj = FI_WAIT_NONE};
	int error = fi_fabric(info->fabric_attr, &fabric, NULL);

	error = error ?: fi_eq_open(fabric, &eq_attr, &eq, NULL);
	error = error ?: fi_domain(fabric, info, &engine.domain, NULL);
	error = error ?: fi_av_open(engine.domain, &av_attr, &engine.av, NULL);
	error = error ?: fi_cq_open(engine.domain, &cq_attr, &cq, NULL);
	error = error ?: fi_endpoint(engine.domain, info, &engine.ep, NULL);
	error = error ?: fi_ep_bind(engine.ep, &eq->fid, 0);
	error = error ?: fi_ep_bind(engine.ep, &engine.av->fid, 0);
	error = error ?: fi_ep_bind(engine.ep, &cq->fid, FI_TRANSMIT | FI_RECV);
	return error ?: fi_enable(engine.ep);
}

static int open_extension(const char *name, void *ops)
{
	return fi_open_ops(&engine.ep->fid, name, 0, ops, NULL);
}

int engine_open(void *name, size_t size)
{
	struct fi_info *info;
	int level, error = get_info(&info);

	if (error)
		return error;
	error = open_endpoint(info);
	fi_freeinfo(info);
	error = error ?: open_extension(FI_CUDASHM_COLL_OPS, &engine.coll);
	error = error ?: open_extension(FI_CUDASHM_PACK_OPS, &engine.pack);

	PMPI_Query_thread(&level);
	engine.sharers = level == MPI_THREAD_MULTIPLE;
	generalized_request_start(&endless);
	return error ?: fi_getname(&engine.ep->fid, name, &size);
}

#define CLOSE(object)                             \
	do {                                      \
		if (object)                       \
			fi_close(&(object)->fid); \
		(object) = NULL;                  \
	} while (0)

void engine_close(void)
{
	if (background.started) {
		pthread_mutex_lock(&engine.mutex);
		background.stopping = true;
		pthread_cond_signal(&background.wake);
		pthread_mutex_unlock(&engine.mutex);
		pthread_join(background.thread, NULL);
	}
	CLOSE(engine.ep);
	CLOSE(cq);
	CLOSE(engine.av);
	CLOSE(engine.domain);
	CLOSE(eq);
	CLOSE(fabric);
	if (endless) {
		PMPI_Grequest_complete(endless);
		PMPI_Request_free(&endless);
		endless = 0;
	}
}

static void complete(struct op *op, int error)
{
	op_fail(op, error);
	if (!--op->pending && op->done)
		op->done(op);
}

static void poll_joins(void)
{
	struct fi_eq_err_entry failure = {0};
	struct fi_eq_entry entry;
	uint32_t event;
	const ssize_t result = fi_eq_read(eq, &event, &entry, sizeof(entry), 0);

	if (result > 0) {
		joins--;
		complete(entry.context, 0);
	} else if (result == -FI_EAVAIL && fi_eq_readerr(eq, &failure, 0) > 0) {
		joins--;
		complete(failure.context, -failure.err);
	}
}

static void read_failure(void)
{
	struct fi_cq_err_entry failure = {0};

	/* An error without a context also fails the operations that it hits. */
	if (fi_cq_readerr(cq, &failure, 0) > 0 && failure.op_context)
		complete(failure.op_context, -failure.err);
}

void engine_poll(void)
{
	struct fi_cq_entry entries[16];
	const ssize_t count = fi_cq_read(cq, entries,
					 sizeof(entries) / sizeof(*entries));

	for (ssize_t i = 0; i < count; i++)
		complete(entries[i].op_context, 0);
	if (count == -FI_EAVAIL)
		read_failure();
	if (joins)
		poll_joins();
	background.polled = true;
}

bool engine_posted(struct op *op, ssize_t result)
{
	if (result == -FI_EAGAIN) {
		engine_poll();
		return false;
	}
	if (result)
		op_fail(op, result);
	else
		op->pending++;
	return true;
}

void engine_join(struct op *op, struct fid_av_set *set, struct fid_mc **mc)
{
	while (!engine_posted(op,
			      fi_join_collective(engine.ep, FI_ADDR_NOTAVAIL,
						 set, 0, mc, op)))
		;
	joins += op->pending;
}

bool engine_test(struct op *op)
{
	bool done;

	engine_lock();
	if (op->pending)
		engine_poll();
	done = !op->pending;
	engine_unlock();
	return done;
}

void engine_poll_mpi(void)
{
	int done;

	if (endless)
		PMPI_Request_get_status(endless, &done, MPI_STATUS_IGNORE);
}

void engine_relax(unsigned int polls)
{
	if (polls > POLLS_WITHOUT_MPI)
		engine_poll_mpi();
}

int engine_wait(struct op *op)
{
	for (unsigned int polls = 1; !engine_test(op); polls++)
		engine_relax(polls);
	return op->error;
}

/* Releases the mutex for a tick, and for longer if another thread needs it. */
static void sleep_a_tick(void)
{
	pthread_mutex_unlock(&engine.mutex);
	do
		nanosleep(&(struct timespec){.tv_nsec = TICK_NS}, NULL);
	while (pthread_mutex_trylock(&engine.mutex));
}

static void poll_unless_others_do(void)
{
	if (!background.polled)
		for (int i = 0; i < POLLS_PER_TICK && background.operations;
		     i++)
			engine_poll();
	background.polled = false;
}

/* It never calls the MPI, so the program's thread level does not matter. */
static void *progress_thread(void *unused)
{
	unsigned int idle = 0;

	pthread_setname_np(pthread_self(), "cudashm-mpi");
	pthread_mutex_lock(&engine.mutex);
	while (!background.stopping) {
		if (background.operations) {
			poll_unless_others_do();
			idle = 0;
		} else if (++idle == IDLE_TICKS) {
			pthread_cond_wait(&background.wake, &engine.mutex);
			idle = 0;
		}
		sleep_a_tick();
	}
	pthread_mutex_unlock(&engine.mutex);
	return NULL;
}

/* The program's signals must go to its own threads. */
static int start_thread(void)
{
	sigset_t all, before;
	int error;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	error = pthread_create(&background.thread, NULL, progress_thread, NULL);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	background.started = !error;
	return -error;
}

int engine_share(void)
{
	int error;

	engine.sharers++;
	engine_lock();
	error = background.started ? 0 : start_thread();
	engine_unlock();
	return error;
}

void engine_unshare(void)
{
	engine.sharers--;
}

void engine_count_background(int change)
{
	background.operations += change;
	if (change > 0)
		pthread_cond_signal(&background.wake);
}
