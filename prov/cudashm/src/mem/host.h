/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Host memory that we know to be such without asking the driver. Asking takes
 * 0.04 to 0.14 us, and its lock makes us wait for our stores to the ring.
 */
#ifndef CUDASHM_MEM_HOST_H
#define CUDASHM_MEM_HOST_H

#include "base/base.h"

/* UINTPTR_MAX until it is located. */
extern _Atomic uintptr_t cudashm_heap_start;

/* What sbrk(0) returns; UCX patches that into a system call. */
extern void *__curbrk;

void cudashm_heap_locate(void);

CUDASHM_HOT bool cudashm_is_on_heap(const void *address)
{
	return (uintptr_t)address >= cudashm_load(&cudashm_heap_start) &&
	       (uintptr_t)address < (uintptr_t)__curbrk;
}

/*
 * Any other page may be unmapped and its address given to the GPU, but not at
 * once. That takes three system calls and a change to the GPU's page tables: at
 * least 39 us on an H100. So the driver's answer holds for this many ticks,
 * which are at most a nanosecond each.
 */
#define CUDASHM_HOST_LEASE 8192

#define CUDASHM_LEASED_PAGE 4096
#define CUDASHM_LEASE_BITS 3

struct cudashm_lease {
	uintptr_t page;
	uint64_t start;
	/* The driver's answer. */
	bool on_host;
};

/* For one thread at a time. Starts as zero. */
struct cudashm_leases {
	struct cudashm_lease leases[1 << CUDASHM_LEASE_BITS];
};

CUDASHM_HOT uint64_t cudashm_ticks(void)
{
#ifdef __x86_64__
	/* The clock would add a call and a fence. */
	return __builtin_ia32_rdtsc();
#else
	return cudashm_now_ns();
#endif
}

/* Asks the driver. `now` is from before that. */
void cudashm_lease_renew(struct cudashm_lease *lease, const void *address,
			 uint64_t now);

/*
 * Whether the CPU may touch a buffer that is not empty. A no may be out of
 * date, and is to be followed by a full look-up.
 */
CUDASHM_HOT bool cudashm_leases_say_host(struct cudashm_leases *leases,
					 const void *address)
{
	const uintptr_t page = (uintptr_t)address / CUDASHM_LEASED_PAGE;
	const uint64_t now = cudashm_ticks();
	struct cudashm_lease *lease =
		&leases->leases[page * CUDASHM_HASH_FACTOR >>
				(64 - CUDASHM_LEASE_BITS)];

	if (lease->page != page || now - lease->start >= CUDASHM_HOST_LEASE)
		cudashm_lease_renew(lease, address, now);
	return lease->on_host;
}

#endif
