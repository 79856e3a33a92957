/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Looks at this process, and reaches into the provider and driver that it
 * loads. */
#ifndef TEST_PROCESS_H
#define TEST_PROCESS_H

#include "../functional/topics.h"

struct holdings {
	size_t descriptors;
	/* Of memfds: the provider's segments, and simulated GPU memory. */
	size_t mappings;
};

struct holdings holdings_now(void);
/* Polls until the process holds no more than this, or fails the case. */
void holdings_await(struct holdings most);

/* Lists the mappings whose names contain `name`. Returns how many there are. */
size_t find_mappings(const char *name, struct iovec *found, size_t room);

/* The number after `label` in a file such as /proc/self/status. */
size_t read_figure(const char *path, const char *label);

/* Redirects the provider's calls of a libc function, and nobody else's. */
void interpose(const char *name, void *replacement);

/* A control of the simulated driver. Skips the case on a real one. */
void *find_simulator_control(const char *name);
#define SIMULATOR(name) ((__typeof__(&(name)))find_simulator_control(#name))

#endif
