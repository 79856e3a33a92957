/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A library on MPI's profiling interface, which hands collectives and the
 * packing of GPU memory to the provider. docs/collectives.md gives its rules.
 *
 * Inside it, errors are negative libfabric codes. comm_raise turns them into
 * MPI's.
 */
#ifndef CUDASHM_MPI_LIBRARY_H
#define CUDASHM_MPI_LIBRARY_H

/* The library exports MPI's names, and no others. */
#pragma GCC visibility push(default)
#include <mpi.h>
#pragma GCC visibility pop

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

/* These do not change between MPI_Init and MPI_Finalize. */
struct library {
	/* The same on all ranks. If false, every call goes to the MPI. */
	bool on;
	/* Whether the MPI's own code can copy device memory. */
	bool mpi_has_cuda;
	/* Whether the MPI can send and receive contiguous device memory. */
	bool mpi_sends_device;
	/* Whether repeated calls use request_cache.h. */
	bool caches_requests;
	int rank;
};

extern struct library library;

#define CONTAINER_OF(pointer, type, member) \
	((type *)((char *)(pointer)-offsetof(type, member)))

#define SAY(format, ...)                                                       \
	dprintf(STDERR_FILENO, "cudashm: rank %d: " format "\n", library.rank, \
		__VA_ARGS__)

/* Files that take counts are compiled a second time by large_count.c. */
#ifdef LARGE_COUNT
#define FORM(name) name##_c
typedef MPI_Count form_count;
typedef MPI_Aint form_displacement;
#else
#define FORM(name) name
typedef int form_count;
typedef int form_displacement;
#endif

#endif
