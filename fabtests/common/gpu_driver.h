/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* For cases that call the CUDA driver themselves. Needs the toolkit. */
#ifndef TEST_GPU_DRIVER_H
#define TEST_GPU_DRIVER_H

#include "../../prov/cudashm/test/sim/cuda_sim.h"
#include "gpu.h"
#include "job.h"

#define VMM_GRANULE (2 * MIB)

/* The second step lets cuda.h turn cuMemAlloc into cuMemAlloc_v2 first. */
#define QUOTE(name) #name
#define DRIVER(name) ((__typeof__(&(name)))gpu_function(QUOTE(name)))
/* Makes a call that must succeed. */
#define CU(name, ...)                                                     \
	check_equal(__FILE__, __LINE__, #name, DRIVER(name)(__VA_ARGS__), \
		    CUDA_SUCCESS)

void *gpu_function(const char *name);

static inline CUdeviceptr address_of(const void *pointer)
{
	return (uintptr_t)pointer;
}

/* Loads the driver without initializing it, or skips the case. */
bool gpu_is_simulated(void);

/* Initializes the driver without making a context, or skips the case. */
void gpu_init(void);
void gpu_start_on(CUdevice device);
bool gpu_has_context(CUdevice device);

/* As gpu_free(), but also destroys the pool, which would keep the memory. */
void gpu_free_for_good(enum memory_kind kind, void *base, size_t size);

/* Backs part of a reservation with a new chunk of one of the VMM kinds. */
void gpu_map_chunk(enum memory_kind kind, CUdeviceptr at, size_t size);

#endif
