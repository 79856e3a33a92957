/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Chooses the launcher's protocol, turns items into text, and limits waits. */
#include "launcher.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* This is longer than any step of another rank's can take. */
#define PATIENCE_SECONDS 180

#define KEY_SIZE 64
#define CHUNK (LAUNCHER_VALUE_SIZE / 2)

struct launcher launcher;

static int number(const char *name, int otherwise)
{
	const char *text = getenv(name);

	return text ? (int)strtol(text, NULL, 10) : otherwise;
}

/* mpirun may itself run under srun, so Slurm's variables count last. */
void launcher_detect(void)
{
	const int tasks = number("SLURM_STEP_NUM_TASKS", 1);

	if (getenv("PMI_FD") && !getenv("OMPI_COMM_WORLD_SIZE"))
		launcher = (struct launcher){number("PMI_RANK", 0),
					     number("PMI_SIZE", 1),
					     &launcher_pmi};
	else if (getenv("PMIX_RANK"))
		launcher = (struct launcher){
			number("PMIX_RANK", 0),
			number("OMPI_COMM_WORLD_SIZE", tasks), &launcher_pmix};
	else
		launcher = (struct launcher){number("SLURM_PROCID", 0),
					     number("PMI_SIZE", tasks), NULL};
	if (launcher.rank < 0 || launcher.rank >= launcher.size)
		launcher = (struct launcher){.size = 1};
}

void launcher_fail(const char *what, const char *why)
{
	dprintf(STDERR_FILENO, "cudashm-info: rank %d: %s: %s\n", launcher.rank,
		what, why);
	_exit(EXIT_FAILURE);
}

static void give_up(int number)
{
	static const char text[] =
		"cudashm-info: the launcher or another rank does not answer; every rank must run cudashm-info --check\n";

	(void)!write(STDERR_FILENO, text, strlen(text));
	_exit(EXIT_FAILURE);
}

#define PATIENTLY(call) (alarm(PATIENCE_SECONDS), launcher.ops->call, alarm(0))

void launcher_open(void)
{
	signal(SIGALRM, give_up);
	PATIENTLY(open());
}

void launcher_close(void)
{
	PATIENTLY(close());
}

void launcher_barrier(bool exchange)
{
	PATIENTLY(barrier(exchange));
}

/* Under PMI, the keys of all ranks share one space. */
static const char *key_of(int rank, const char *name, size_t index,
			  size_t offset)
{
	static char key[KEY_SIZE];

	snprintf(key, sizeof(key), "cudashm-%s-%d-%zu-%zu", name, rank, index,
		 offset);
	return key;
}

void launcher_put(const char *name, size_t index, const void *item, size_t size)
{
	const unsigned char *bytes = item;
	char value[LAUNCHER_VALUE_SIZE + 1];

	for (size_t at = 0; at < size; at += CHUNK) {
		for (size_t i = 0; i < MIN(CHUNK, size - at); i++)
			snprintf(value + 2 * i, 3, "%02x", bytes[at + i]);
		PATIENTLY(put(key_of(launcher.rank, name, index, at), value));
	}
}

void launcher_get(int rank, const char *name, size_t index, void *item,
		  size_t size)
{
	unsigned char *bytes = item;
	char value[LAUNCHER_VALUE_SIZE + 1];

	for (size_t at = 0; at < size; at += CHUNK) {
		const size_t count = MIN(CHUNK, size - at);

		PATIENTLY(get(rank, key_of(rank, name, index, at), value));
		if (strlen(value) != 2 * count)
			launcher_fail(
				name,
				"another rank has another version of this tool");
		for (size_t i = 0; i < count; i++)
			bytes[at + i] = strtoul((char[]){value[2 * i],
							 value[2 * i + 1], 0},
						NULL, 16);
	}
}
