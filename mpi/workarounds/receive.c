/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * In Open MPI 4, mprobe.c takes a message by a probe and a receive. Another
 * thread's receive could take the message between the two. So every receive is
 * posted under a lock that such a probe excludes, and a blocking one waits only
 * after it has released the lock.
 */
#include "openmpi.h"

#include <pthread.h>

static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;

static bool may_race(void)
{
	int level = MPI_THREAD_SINGLE;

	if (openmpi.is_version_4)
		PMPI_Query_thread(&level);
	return level == MPI_THREAD_MULTIPLE;
}

void receives_exclude(void)
{
	pthread_rwlock_wrlock(&lock);
}

void receives_admit(void)
{
	pthread_rwlock_unlock(&lock);
}

/* The lock fails with EDEADLK in a callback of the thread that is probing. */
static bool posting_begin(void)
{
	return may_race() && !pthread_rwlock_rdlock(&lock);
}

static void posting_end(bool locked)
{
	if (locked)
		pthread_rwlock_unlock(&lock);
}

static int post(void *buffer, int count, MPI_Datatype type, int source, int tag,
		MPI_Comm comm, MPI_Request *request)
{
	const bool locked = posting_begin();
	const int error = openmpi.Irecv(buffer, count, type, source, tag, comm,
					request);

	posting_end(locked);
	return error;
}

int start_requests(int count, MPI_Request requests[])
{
	const bool locked = posting_begin();
	const int error = openmpi.Startall(count, requests);

	posting_end(locked);
	return error;
}

int MPI_Irecv(void *buffer, int count, MPI_Datatype type, int source, int tag,
	      MPI_Comm comm, MPI_Request *request)
{
	return post(buffer, count, type, source, tag, comm, request);
}

int MPI_Recv(void *buffer, int count, MPI_Datatype type, int source, int tag,
	     MPI_Comm comm, MPI_Status *status)
{
	MPI_Request request;

	if (!may_race())
		return openmpi.Recv(buffer, count, type, source, tag, comm,
				    status);
	return post(buffer, count, type, source, tag, comm, &request) ?:
		       openmpi.Wait(&request, status);
}

int MPI_Sendrecv(const void *out, int out_count, MPI_Datatype out_type,
		 int destination, int out_tag, void *in, int in_count,
		 MPI_Datatype in_type, int source, int in_tag, MPI_Comm comm,
		 MPI_Status *status)
{
	MPI_Request request;
	int error, error_of_wait;

	if (!may_race())
		return openmpi.Sendrecv(out, out_count, out_type, destination,
					out_tag, in, in_count, in_type, source,
					in_tag, comm, status);
	error = post(in, in_count, in_type, source, in_tag, comm, &request);
	if (error)
		return error;
	error = openmpi.Send(out, out_count, out_type, destination, out_tag,
			     comm);
	if (error)
		openmpi.Cancel(&request);
	error_of_wait = openmpi.Wait(&request, status);
	return error ?: error_of_wait;
}

/* Bad arguments go to Open MPI too, which reports them. */
int MPI_Sendrecv_replace(void *buffer, int count, MPI_Datatype type,
			 int destination, int out_tag, int source, int in_tag,
			 MPI_Comm comm, MPI_Status *status)
{
	struct host_copy copy;
	int error;

	if (!may_race() || source == MPI_PROC_NULL || !is_valid(count, type))
		return openmpi.Sendrecv_replace(buffer, count, type,
						destination, out_tag, source,
						in_tag, comm, status);
	error = host_copy_begin(&copy, count, type, comm);
	if (error)
		return error;
	error = MPI_Sendrecv(buffer, count, type, destination, out_tag,
			     copy.data, 1, copy.bytes, source, in_tag, comm,
			     &copy.arrival);
	return host_copy_end(&copy, error, buffer, status);
}
