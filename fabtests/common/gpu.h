/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The tests' own use of the CUDA driver, be it real or simulated. */
#ifndef TEST_GPU_H
#define TEST_GPU_H

#include <stdbool.h>
#include <stddef.h>

enum memory_kind {
	MEMORY_HOST,
	MEMORY_PINNED,
	MEMORY_DEVICE,
	MEMORY_MANAGED,
	/* The default pool, and chunks without a handle type. */
	MEMORY_POOL,
	MEMORY_VMM,
	/* The same, but made to be exported as file descriptors. */
	MEMORY_SHARED_POOL,
	MEMORY_SHARED_VMM,
	MEMORY_KIND_COUNT,
};

/* Makes device 0's primary context current, or skips the case. */
void gpu_start(void);

/* Skips the case on a real driver, and does not initialize the driver. */
void gpu_need_simulator(void);

/* Whether the test driver gives each rank a GPU that the others cannot map. */
bool gpus_are_isolated(void);
/* Whether it gives each a GPU of its own, isolated or not. */
bool gpus_are_separate(void);

/* For every kind but MEMORY_HOST, on the current device. */
void *gpu_alloc(enum memory_kind kind, size_t size);
void gpu_free(enum memory_kind kind, void *base, size_t size);

/*
 * These wait for their own copy only, never for the whole device, which would
 * hide a completion that the provider reported too early.
 */
void gpu_write(void *device, const void *host, size_t size);
void gpu_read(void *host, const void *device, size_t size);

/* Makes a driver call fail from now on. Skips the case on a real driver. */
void gpu_break(const char *call);

/* Makes the simulator's copies finish late; a real GPU needs no help. */
void gpu_slow_down(void);

#endif
