/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The copy kernels, loaded once into each context.
 *
 * Loading a module waits for every running kernel, and meanwhile blocks all
 * other work in the context. If one of those kernels awaits a message, that is
 * a deadlock. So we load when an endpoint is enabled, or else as a primary
 * context is created, before it can have a kernel. Failing both, the copy
 * engines carry the first messages, and the sweeper loads once they have paused
 * and the default stream is idle.
 */
#ifndef CUDASHM_MEM_MODULE_H
#define CUDASHM_MEM_MODULE_H

#include "mem/driver.h"

enum cudashm_module_state {
	CUDASHM_MODULE_ABSENT,
	CUDASHM_MODULE_READY,
	CUDASHM_MODULE_BROKEN,
};

/* Lasts as long as the process. */
struct cudashm_module {
	_Atomic enum cudashm_module_state state;
	CUfunction few, many, resident;

	struct cudashm_context context;
	/* When copies were first and last made without it; 0 if never. */
	_Atomic uint64_t first_missed, last_missed;
	pthread_mutex_t lock;
	/* A second copy, kept for cudashm_module_await_kernels to unload. */
	CUmodule spare;
	struct cudashm_module *next;
};

/* NULL for want of memory. */
struct cudashm_module *cudashm_module_of(const struct cudashm_context *context);

/* Returns whether this thread has a context, and the module is now in it. */
bool cudashm_module_load_current(void);

/* For the sweeper: loads into primary contexts that are being created now. */
void cudashm_modules_load_into_new(void);

/* Notes that copies are being made without the module. */
void cudashm_module_miss(struct cudashm_module *module);

/* For the sweeper. Returns whether some module is still wanted. */
bool cudashm_modules_load_wanted(void);

/*
 * For the sweeper, around calls that block the context. The first waits for the
 * kernels that are running now, and blocks nobody; false if it cannot do so
 * yet.
 */
bool cudashm_module_await_kernels(struct cudashm_module *module);
void cudashm_module_renew_spare(struct cudashm_module *module);

#endif
