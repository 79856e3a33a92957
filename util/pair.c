/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Forks two ranks, joins them by a socket, and waits for their outcome. */
#include "pair.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define TIMEOUT_SECONDS 60

int pair_rank;

/* Each rank keeps both open, so only the parent sees that a rank has ended. */
static int sockets[2];

void pair_fail(const char *what, const char *why)
{
	dprintf(STDERR_FILENO, "  rank %d: %s: %s\n", pair_rank, what, why);
	_exit(OUTCOME_FAILED);
}

void pair_swap(void *data, size_t size, void (*progress)(void))
{
	const int fd = sockets[pair_rank];

	if (send(fd, data, size, 0) < 0)
		pair_fail("send", strerror(errno));
	while (recv(fd, data, size, progress ? MSG_DONTWAIT : 0) < 0) {
		if (errno != EAGAIN && errno != EINTR)
			pair_fail("recv", strerror(errno));
		if (progress)
			progress();
	}
}

void pair_barrier(void (*progress)(void))
{
	char byte = 0;

	pair_swap(&byte, 1, progress);
}

static pid_t start_rank(int rank, void (*body)(void *), void *argument)
{
	const pid_t pid = fork();

	if (pid < 0)
		perror("  fork");
	if (pid)
		return pid;
	pair_rank = rank;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	alarm(TIMEOUT_SECONDS);
	body(argument);
	exit(OUTCOME_PASSED);
}

static void print_signal(int rank, int number)
{
	dprintf(STDERR_FILENO, "  rank %d: %s\n", rank,
		number == SIGALRM ? "timed out" : strsignal(number));
}

/* Waits for either rank, and clears its entry in `pids`. */
static enum outcome reap_rank(pid_t pids[2])
{
	int status = 0;
	const pid_t pid = wait(&status);
	const int rank = pid == pids[1];

	if (pid < 0) {
		perror("  wait");
		return OUTCOME_FAILED;
	}
	pids[rank] = 0;
	if (WIFEXITED(status))
		return WEXITSTATUS(status);
	print_signal(rank, WTERMSIG(status));
	return OUTCOME_FAILED;
}

/* The rank may be dying already, and so be the cause of its peer's failure. */
static void end_rank(int rank, pid_t pid)
{
	int status = 0;

	kill(pid, SIGKILL);
	waitpid(pid, &status, 0);
	if (WIFSIGNALED(status) && WTERMSIG(status) != SIGKILL)
		print_signal(rank, WTERMSIG(status));
}

enum outcome pair_run(void (*body)(void *argument), void *argument)
{
	enum outcome outcome = OUTCOME_PASSED;
	pid_t pids[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets)) {
		perror("  socketpair");
		return OUTCOME_FAILED;
	}
	for (int rank = 0; rank < 2; rank++) {
		pids[rank] = start_rank(rank, body, argument);
		if (pids[rank] < 0)
			outcome = OUTCOME_FAILED;
	}
	for (int i = 0; i < 2 && outcome == OUTCOME_PASSED; i++)
		outcome = reap_rank(pids);
	for (int rank = 0; rank < 2; rank++) {
		if (pids[rank] > 0)
			end_rank(rank, pids[rank]);
		close(sockets[rank]);
	}
	return outcome;
}
