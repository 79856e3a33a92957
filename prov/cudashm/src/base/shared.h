/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The layout of the rings and pages that other processes map. Nothing here is a
 * pointer, and whatever a peer can write is checked before use. Any change to
 * this file or to core/wire.h needs a new CUDASHM_WIRE_VERSION.
 */
#ifndef CUDASHM_BASE_SHARED_H
#define CUDASHM_BASE_SHARED_H

#include "base/thread.h"

#define CUDASHM_WIRE_VERSION 4

/* The names of the memfds, by which a peer can find them. */
#define CUDASHM_PAGE_LABEL "cudashm-endpoint"
#define CUDASHM_PROCESS_LABEL "cudashm-process"
#define CUDASHM_DIRECTORY_LABEL "cudashm-directory"

#define CUDASHM_LINE 64
/* Prefetchers fetch lines in pairs, so writers keep this far apart. */
#define CUDASHM_LINE_PAIR 128

/* How a direct copy accesses a peer's buffers. */
enum cudashm_access {
	CUDASHM_ACCESS_CMA,
	CUDASHM_ACCESS_GPU,
	CUDASHM_ACCESS_KINDS,
};

/* How many regions of a ring's reader its writer can be copying in at once. */
#define CUDASHM_PINS 16
/* A copy by CMA ends within its call, so all share this pin. */
#define CUDASHM_CMA_PIN 0

/*
 * Whether a ring's writer has work in CUDA streams that reaches the reader's
 * regions. A reader that has closed some takes the step to WANTED, and waits.
 * The writer's CM thread takes the next, disables that work, and steps back.
 */
enum cudashm_recall {
	CUDASHM_RECALL_NEEDLESS,
	CUDASHM_RECALL_POSSIBLE,
	CUDASHM_RECALL_WANTED,
	CUDASHM_RECALL_UNDER_WAY,
};

/* The start of a ring's segment. A ring has one writer and one reader. */
struct cudashm_ring_control {
	/* Reader: where in the segment its first unfinished frame is. */
	_Alignas(CUDASHM_LINE_PAIR) _Atomic uint32_t tail;
	/* Reader: whether it has copies under way in the writer's buffers. */
	_Atomic uint32_t accessing[CUDASHM_ACCESS_KINDS];
	/* How many requests the reader has taken, or the writer withdrawn. */
	_Atomic uint64_t requests_settled;
	/* An enum cudashm_recall. */
	_Atomic uint32_t recall;

	/* CUDASHM_RING_* requests; rarely written, and then by either side. */
	_Alignas(CUDASHM_LINE_PAIR) _Atomic uint32_t to_writer;
	_Atomic uint32_t to_reader;
	/* Reader: which of its doorbells stands for this ring. */
	_Atomic uint32_t doorbell;
	/* Writer: whether the reader is to make the pair's GPU copies. */
	_Atomic uint32_t reader_copies;
	/* Writer: whether it may have requests that are not in the ring. */
	_Atomic uint32_t backlog;
	/* Writer: whether it is still copying injects that it has withdrawn. */
	_Atomic uint32_t withdrawing;
	/* Writer: all the credit that it has taken from the reader's pool. */
	_Atomic uint64_t borrowed;

	/* Writer: the numbers of the reader's regions that it is copying in. */
	_Alignas(CUDASHM_LINE) _Atomic uint32_t pins[CUDASHM_PINS];
};

enum {
	/* Its setter wants a wake-up at the next frame, or at new room. */
	CUDASHM_RING_WAKE = 1 << 0,
	/* Its setter may sleep, so the other side must fence first. */
	CUDASHM_RING_FENCE = 1 << 1,
	/* Its setter has left the ring. */
	CUDASHM_RING_GONE = 1 << 2,
};

#define CUDASHM_RING_START ((uint32_t)sizeof(struct cudashm_ring_control))
#define CUDASHM_RING_MIN (4U << 10)
/* A segment is up to CUDASHM_RING_BLOCKS blocks of this size. */
#define CUDASHM_RING_MAX (256U << 10)
#define CUDASHM_RING_BLOCKS 1024

/* Sends, reads, writes and atomics that one endpoint can have unfinished. */
#define CUDASHM_MAX_INITIATED (1U << 20)

/* Every local peer of a process maps this. */
struct cudashm_process_page {
	/* The kernel marks this word when the CM thread ends. */
	cudashm_liveness liveness;
	/* The name of the socket that wakes the CM thread. */
	uint64_t socket_id[2];
	/* Every send reads the liveness word, so writes keep away from it. */
	char gap[CUDASHM_LINE_PAIR];
	/* A futex. Peers and the owner add to it; see transport/nudge.h. */
	_Atomic uint32_t nudges;
};

/* The bits of a presence word; see core/async.h. */
enum {
	/* The application is in a poll. No other bit is then set. */
	CUDASHM_PRESENCE_POLLING = 1 << 0,
	/* It has asked to be woken by the next frame. */
	CUDASHM_PRESENCE_ASLEEP = 1 << 1,
	/* It has left a collective, or work on the network. */
	CUDASHM_PRESENCE_UNFINISHED = 1 << 2,
	/* The remaining bits count its calls. */
	CUDASHM_PRESENCE_CALL = 1 << 3,
};

/*
 * Whether a peer has waited in vain for an endpoint's application since its
 * last poll. Unlike a count of polls, this seldom changes, so every post can
 * afford to read it. Each poll sets the first value, and every other step is a
 * compare-and-swap to the next.
 */
enum cudashm_absence {
	CUDASHM_ABSENCE_NONE,
	/* A peer has waited for it in vain. */
	CUDASHM_ABSENCE_DECLARED,
	/* The CM thread is to end the exports of memory that has been freed. */
	CUDASHM_ABSENCE_REVIEW_WANTED,
	CUDASHM_ABSENCE_IN_REVIEW,
	CUDASHM_ABSENCE_REVIEWED,
};

/* Every local peer of an endpoint maps this, as far as it needs to. */
struct cudashm_endpoint_page {
	/* Peers set a bit after writing to a ring that is not being polled. */
	_Alignas(CUDASHM_LINE_PAIR) _Atomic uint64_t doorbells;
	/* Set by the owner; whoever clears it must wake the owner. */
	_Atomic uint32_t asleep;

	/* Owner: tells an orderly close from a death. */
	_Alignas(CUDASHM_LINE_PAIR) _Atomic uint32_t closed;
	/* Set by a peer, to have the CM thread finish the GPU copies. */
	_Atomic uint32_t drain_wanted;
	/* Owner: whether every GPU copy that it has claimed has ended. */
	_Atomic uint32_t drained;
	/* Owner: its domain in the directory, or 0 while peers may not copy. */
	_Atomic uint32_t domain;
	/*
	 * Owner: the FI_REMOTE_* accesses that it allows, and that it counts.
	 */
	_Atomic uint32_t rights, counted;

	/* Set by a peer that has mapped this before its request was read. */
	_Atomic uint32_t has_early_peers;
	/* Owner: its reply to any request; see transport/shm/unanswered.h. */
	uint64_t address_id[2], page_id[2];
	int32_t process_fd, directory_fd;

	/* An enum cudashm_absence. */
	_Alignas(CUDASHM_LINE_PAIR) _Atomic uint32_t absence;

	/* Owner: changes at each poll, while it has GPU copies under way. */
	_Alignas(CUDASHM_LINE_PAIR) _Atomic uint32_t heartbeat;
	/* Owner: changes at each of the application's calls. */
	_Atomic uint32_t presence;
	/* Whoever needs a poll sets this, and the owner's thread clears it. */
	_Atomic uint32_t nudged;

	/* Peers borrow this, the unused part of the unexpected limit. */
	_Alignas(CUDASHM_LINE_PAIR) _Atomic uint64_t credit_pool;

	/* Each operation that the owner initiates has one; see claim.h. */
	_Alignas(CUDASHM_LINE_PAIR) _Atomic uint64_t
		claims[CUDASHM_MAX_INITIATED];
};

_Static_assert(CUDASHM_RING_START == 256, "wire layout");
_Static_assert(offsetof(struct cudashm_endpoint_page, claims) == 640,
	       "wire layout");
#endif
