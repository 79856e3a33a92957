/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What each program supplies: libfabric, MPI, or the bare hardware. */
#ifndef BENCH_NET_H
#define BENCH_NET_H

#include "run.h"

/* As a receive's peer: any source and, where tags have masks, masked bits. */
#define NET_ANY (-1)
/* The most operations that are ever outstanding. */
#define NET_DEPTH 20000

/* Collective. Gives the run's pattern, or one with no step to leave it out. */
struct pattern net_prepare(struct run *run);

/* Collective, and keeps messages moving. */
void net_allgather(const void *mine, void *all, size_t size);

/* These only post; net_wait() completes all that are not parked. */
void net_send(int peer, int tag, struct span data);
void net_recv(int peer, int tag, struct span data);
void net_wait(void);
/* Sets aside what is outstanding, or takes it back. */
void net_park(bool park);

/* These return when they are complete. */
void net_send_now(int peer, int tag, struct span data);
void net_recv_now(int peer, int tag, struct span data);

static inline void net_barrier(void)
{
	net_allgather("", NULL, 0);
}

#endif
