/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Forked ranks that meet in shared memory, with no system call to wait for. */
#ifndef BENCH_TEAM_H
#define BENCH_TEAM_H

#include <stddef.h>

#define TEAM_NOTE_SIZE 256

/* Zeroed memory that ranks forked later share. */
void *team_share(size_t size);

/* Runs `body` in pinned ranks, and returns the program's exit status. */
int team_run(int ranks, void (*body)(void));

/* Calls `idle`, unless NULL, while it waits. */
void team_allgather(const void *mine, void *all, size_t size,
		    void (*idle)(void));

#endif
