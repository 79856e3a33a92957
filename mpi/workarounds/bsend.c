/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * In Open MPI 4, a request from MPI_Bsend_init sends the data of its first
 * start at every later one. So the program gets a request that sends nothing,
 * and each start of it calls MPI_Bsend, which is just as local.
 */
#include "openmpi.h"

#include <pthread.h>
#include <stdlib.h>

struct bsend {
	struct bsend *next;
	MPI_Request request;
	/* It never starts, but keeps `type` and `comm` alive. */
	MPI_Request unused;
	const void *buffer;
	int count, destination, tag;
	MPI_Datatype type;
	MPI_Comm comm;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct bsend *_Atomic list;

int MPI_Bsend_init(const void *buffer, int count, MPI_Datatype type,
		   int destination, int tag, MPI_Comm comm,
		   MPI_Request *request)
{
	const int error = openmpi.Bsend_init(buffer, count, type, destination,
					     tag, comm, request);
	struct bsend *bsend;

	if (error || !openmpi.is_version_4)
		return error;
	bsend = malloc(sizeof(*bsend));
	if (!bsend) {
		openmpi.Request_free(request);
		return fail(comm, MPI_ERR_NO_MEM);
	}
	*bsend = (struct bsend){
		.unused = *request,
		.buffer = buffer,
		.count = count,
		.destination = destination,
		.tag = tag,
		.type = type,
		.comm = comm,
	};
	PMPI_Send_init(NULL, 0, MPI_BYTE, MPI_PROC_NULL, 0, comm, request);
	bsend->request = *request;
	pthread_mutex_lock(&lock);
	bsend->next = list;
	list = bsend;
	pthread_mutex_unlock(&lock);
	return MPI_SUCCESS;
}

static struct bsend *find(const MPI_Request *request, bool remove)
{
	struct bsend *bsend, *before = NULL;

	if (!list || !request)
		return NULL;
	pthread_mutex_lock(&lock);
	for (bsend = list; bsend && bsend->request != *request;
	     bsend = bsend->next)
		before = bsend;
	if (bsend && remove && before)
		before->next = bsend->next;
	else if (bsend && remove)
		list = bsend->next;
	pthread_mutex_unlock(&lock);
	return bsend;
}

int MPI_Start(MPI_Request *request)
{
	const struct bsend *bsend;
	int error = MPI_SUCCESS;

	if (!openmpi.is_version_4)
		return openmpi.Start(request);
	bsend = find(request, false);
	if (bsend)
		error = PMPI_Bsend(bsend->buffer, bsend->count, bsend->type,
				   bsend->destination, bsend->tag, bsend->comm);
	return error ?: start_requests(1, request);
}

int MPI_Startall(int count, MPI_Request requests[])
{
	int error = MPI_SUCCESS;

	if (!list || !requests || count < 0)
		return start_requests(count, requests);
	for (int i = 0; i < count && !error; i++)
		error = MPI_Start(&requests[i]);
	return error;
}

int MPI_Request_free(MPI_Request *request)
{
	struct bsend *bsend = find(request, true);

	if (bsend) {
		openmpi.Request_free(&bsend->unused);
		free(bsend);
	}
	return openmpi.Request_free(request);
}
