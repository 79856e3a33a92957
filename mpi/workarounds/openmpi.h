/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Workarounds for faults that Open MPI's pml cm and mtl ofi have over any
 * provider. cudashm-run chooses those, and must not break a program by it. This
 * library sits between mpi/lib and Open MPI, and stays when mpi/lib is off.
 */
#ifndef CUDASHM_MPI_WORKAROUNDS_OPENMPI_H
#define CUDASHM_MPI_WORKAROUNDS_OPENMPI_H

#include <mpi.h>
#include <stdbool.h>

#define SENDS(X) \
	X(Isend) \
	X(Ibsend) X(Irsend) X(Issend) X(Send_init) X(Rsend_init) X(Ssend_init)

/* The functions that this library defines. */
#define REPLACED(X)         \
	X(Bsend_init)       \
	X(Cancel)           \
	X(Improbe)          \
	X(Imrecv)           \
	X(Irecv)            \
	X(Mprobe)           \
	X(Mrecv)            \
	X(Recv)             \
	X(Request_free)     \
	X(Sendrecv)         \
	X(Sendrecv_replace) \
	X(Start)            \
	X(Startall)         \
	SENDS(X)

#define MEMBER(name) __typeof__(MPI_##name) *(name);

/*
 * These are Open MPI's own functions. Calling them by their PMPI_ names would
 * lead back to this library.
 */
extern struct openmpi {
	bool is_version_4;
	REPLACED(MEMBER)
	MEMBER(Send)
	MEMBER(Wait)

	/* Version 4 lacks these, and we may have been built with its header. */
	int (*Session_init)(MPI_Info, MPI_Errhandler, void **session);
	int (*Session_finalize)(void **session);
	int (*Group_from_session_pset)(void *session, const char *,
				       MPI_Group *);
	int (*Comm_create_from_group)(MPI_Group, const char *, MPI_Info,
				      MPI_Errhandler, MPI_Comm *);
} openmpi;

/* Lends a communicator of only this process, to one thread at a time. */
MPI_Comm self_lock(void);
void self_unlock(void);

/* The tags of messages on that communicator. */
enum {
	TAG_RECORD,
	TAG_DATA,
};

/* No other thread posts a receive between these two calls. */
void receives_exclude(void);
void receives_admit(void);
/* This is MPI_Startall under that rule, as any request may be a receive. */
int start_requests(int count, MPI_Request requests[]);

/* `arrival` is the status of the receive that filled `data`. */
int unpack(const void *data, const MPI_Status *arrival, void *buffer, int count,
	   MPI_Datatype type, MPI_Status *status);

/* Stands in for the program's buffer in a receive. */
struct host_copy {
	/* Receive one element of `bytes` into `data`, with this status. */
	void *data;
	MPI_Datatype bytes;
	MPI_Status arrival;
	/* These describe the program's buffer, and where errors go. */
	int count;
	MPI_Datatype type;
	MPI_Comm comm;
};

int host_copy_begin(struct host_copy *copy, int count, MPI_Datatype type,
		    MPI_Comm comm);
/* Unpacks into `buffer`, unless the receive gave an `error`. */
int host_copy_end(struct host_copy *copy, int error, void *buffer,
		  MPI_Status *status);

static inline bool is_valid(int count, MPI_Datatype type)
{
	return count >= 0 && type && type != MPI_DATATYPE_NULL;
}

static inline int fail(MPI_Comm comm, int error)
{
	PMPI_Comm_call_errhandler(comm, error);
	return error;
}

#endif
