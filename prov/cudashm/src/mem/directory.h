/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The shared segment in which a process lists the GPU allocations that its
 * peers may map, and the memory regions that they may read and write. The rules
 * at the top of base/shared.h hold here too.
 */
#ifndef CUDASHM_MEM_DIRECTORY_H
#define CUDASHM_MEM_DIRECTORY_H

#include "base/shared.h"

#define CUDASHM_MAX_EXPORTS (1U << 16)

struct cudashm_gpu_uuid {
	uint8_t bytes[16];
};

enum cudashm_sharing {
	CUDASHM_SHARING_NONE,
	/* By the legacy IPC handle. */
	CUDASHM_SHARING_IPC,
	/* One physical chunk of a VMM range, by descriptor. */
	CUDASHM_SHARING_CHUNK,
	/* By the pool's descriptor, and the handle of the allocation in it. */
	CUDASHM_SHARING_POOL,
};

/*
 * Memory from cuMemAlloc lies on the GPU, where every reader sees what a fence
 * for that GPU has ordered. Managed, pool and VMM memory may lie on the host.
 */
static inline bool cudashm_needs_system_scope(enum cudashm_sharing sharing)
{
	return sharing != CUDASHM_SHARING_IPC;
}

/* One GPU allocation that peers may map. Only the exporter writes it. */
struct cudashm_export_record {
	/* Stored last, and never reused; 0 once the export has ended. */
	_Atomic uint64_t id;
	/*
	 * The id of the VMM chunk that follows, once a transfer has spanned
	 * both.
	 */
	_Atomic uint64_t next;

	/* The rest does not change while the export lasts. */
	uint64_t base;
	uint64_t size;
	struct cudashm_gpu_uuid gpu;
	uint8_t handle[64];
	/* The exporter's CUDA context. */
	uint64_t context;
	uint32_t sharing;
	/*
	 * This covers the fields from `base` on. They bound the importer's
	 * copies, so a stray write must not go unnoticed.
	 */
	uint32_t checksum;
};

#define CUDASHM_MAX_IMPORTERS 1024

/* A process that maps some of the exports claims a record, and writes it. */
struct cudashm_importer_record {
	/* 0 if the record is free. */
	_Atomic uint64_t process;
	/*
	 * The importer no longer maps any export that had ended when the
	 * directory's `retirements` had this value.
	 */
	_Atomic uint64_t retirements_seen;
};

#define CUDASHM_MAX_REGIONS (1U << 20)
#define CUDASHM_REGION_CHAINS (1U << 14)

/* A region's flags are these, with its rights. */
enum {
	CUDASHM_REGION_ON_DEVICE = 1 << 0,
	/*
	 * The region may have gaps and mix kinds of memory, and only its owner
	 * can tell which is where.
	 */
	CUDASHM_REGION_SPARSE = 1 << 1,
	CUDASHM_REGION_COUNTS_WRITES = 1 << 2,
};

/* One memory region; see mem/regions.h. Links are record numbers, or 0. */
struct cudashm_region_record {
	/* Stored last, and never reused; 0 once the region has closed. */
	_Atomic uint64_t id;
	_Atomic uint64_t key, address, length, base;
	_Atomic uint32_t domain, flags;
	/* These link the hash chain. `previous` also links the free records. */
	_Atomic uint32_t next, previous;
	/* Peers: whether any has pinned it. */
	_Atomic uint32_t visited;
	/* Peers: the export in which an access last fell, as a first guess. */
	_Atomic uint32_t export_slot;
};

/* A process's segment. Every peer maps its start, and the rest as needed. */
struct cudashm_directory {
	/* A random id, as process IDs repeat across namespaces and time. */
	_Alignas(CUDASHM_LINE_PAIR) uint64_t process;
	cudashm_liveness liveness;
	/* How many exports have ended. It rises after their ids are cleared. */
	_Atomic uint64_t retirements;
	/* No export has had this slot, or a later one. */
	_Atomic uint32_t export_slots;

	/* It rises before a region's record is used again. */
	_Alignas(CUDASHM_LINE) _Atomic uint64_t regions_recycled;
	/* How many open regions have found no record. */
	_Atomic uint64_t regions_unpublished;

	_Alignas(CUDASHM_LINE_PAIR) struct cudashm_importer_record
		importers[CUDASHM_MAX_IMPORTERS];
	/* Indexed by id modulo CUDASHM_MAX_EXPORTS. */
	struct cudashm_export_record exports[CUDASHM_MAX_EXPORTS];

	_Atomic uint32_t region_chains[CUDASHM_REGION_CHAINS];
	/* As many as the segment has room for. The first is not used. */
	struct cudashm_region_record regions[];
};

#define CUDASHM_LARGEST_DIRECTORY           \
	(sizeof(struct cudashm_directory) + \
	 CUDASHM_MAX_REGIONS * sizeof(struct cudashm_region_record))

_Static_assert(sizeof(struct cudashm_export_record) == 128, "wire layout");
_Static_assert(sizeof(struct cudashm_region_record) == 64, "wire layout");
_Static_assert(offsetof(struct cudashm_directory, exports) == 129 * 128,
	       "wire layout");

#endif
