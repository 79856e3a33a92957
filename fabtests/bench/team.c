/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Starts the ranks, and lets them swap notes. */
#include "team.h"
#include "options.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

/* A rank can be one meeting ahead of another, so notes alternate. */
static struct seat {
	_Alignas(128) _Atomic uint64_t meetings;
	char notes[2][TEAM_NOTE_SIZE];
} * seats;

static void (*rank_body)(void);

void *team_share(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
			    MAP_ANONYMOUS | MAP_SHARED, -1, 0);

	CHECK(memory != MAP_FAILED);
	return memory;
}

static void enter_rank(const void *unused)
{
	/* Lets siblings use CMA under Yama, as MPI libraries do. */
	prctl(PR_SET_PTRACER, getppid());
	options_apply(rank);
	rank_body();
}

int team_run(int ranks, void (*body)(void))
{
	seats = team_share(ranks * sizeof(*seats));
	rank_body = body;
	return job_run(ranks, enter_rank, NULL);
}

void team_allgather(const void *mine, void *all, size_t size,
		    void (*idle)(void))
{
	const uint64_t meeting = seats[rank].meetings + 1;

	CHECK(size <= TEAM_NOTE_SIZE);
	memcpy(seats[rank].notes[meeting % 2], mine, size);
	seats[rank].meetings = meeting;
	for (int i = 0; i < rank_count; i++) {
		while (seats[i].meetings < meeting)
			if (idle)
				idle();
		if (size)
			memcpy((char *)all + i * size,
			       seats[i].notes[meeting % 2], size);
	}
}
