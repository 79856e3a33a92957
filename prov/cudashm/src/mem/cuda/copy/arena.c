/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Allocates arenas, and buffers inside them. */
#include "mem/cuda/copy/arena.h"

#include "base/bitmap.h"

#define UNITS CUDASHM_BITMAP_UNITS
/* The driver takes device memory, and peers map it, in blocks of this size. */
#define SMALLEST_ARENA (2U << 20)
/* An arena of up to this size has room for several buffers. */
#define LARGEST_SHARED_ARENA (32U << 20)
#define BUFFERS_PER_SHARED_ARENA 4
/* With more than this in idle arenas, a new one replaces them. */
#define MOST_IDLE (128U << 20)

#define foreach_arena(engine, arena, next)                                    \
	dlist_foreach_container_safe(&(engine)->arenas, struct cudashm_arena, \
				     arena, entry, next)

static size_t size_of(const struct cudashm_arena *arena)
{
	return UNITS * arena->unit_size;
}

/* Sizes grow in steps, so that ever longer buffers need few arenas. */
static size_t size_for(size_t length)
{
	const size_t power = roundup_power_of_two(length);

	if (power <= LARGEST_SHARED_ARENA)
		return MAX(MIN(power * BUFFERS_PER_SHARED_ARENA,
			       LARGEST_SHARED_ARENA),
			   SMALLEST_ARENA);
	return ofi_get_aligned_size(length, power / 8);
}

static int allocate_pinned(struct cudashm_engine *engine,
			   struct cudashm_arena *arena)
{
	CUdeviceptr on_device;
	void *pages;
	int error;

	if (ofi_mmap_anon_pages(&pages, size_of(arena), 0))
		return -FI_ENOMEM;
	error = cudashm_engine_pin(engine, pages, size_of(arena), &on_device);
	if (!error && on_device != (uintptr_t)pages) {
		CUDASHM_WARN_ONCE(
			"the GPU cannot use host addresses for pinned memory\n");
		cudashm_engine_unpin(engine, pages);
		error = -FI_EOPNOTSUPP;
	}
	if (error)
		ofi_unmap_anon_pages(pages, size_of(arena));
	arena->address = (uintptr_t)pages;
	return error;
}

static int allocate(struct cudashm_engine *engine, struct cudashm_arena *arena)
{
	CUstreamCaptureMode saved;
	CUdeviceptr base = 0;
	int error;

	if (arena->memory == CUDASHM_MEMORY_PINNED)
		return allocate_pinned(engine, arena);
	error = cudashm_context_enter(&engine->context, &saved);
	if (error)
		return error;
	error = CUDASHM_CUDA(cuMemAlloc, &base, size_of(arena));
	cudashm_context_leave(saved);
	arena->address = base;
	return error;
}

static void destroy(struct cudashm_engine *engine, struct cudashm_arena *arena)
{
	CUstreamCaptureMode saved;

	if (arena->memory == CUDASHM_MEMORY_PINNED) {
		cudashm_engine_unpin(engine, (void *)arena->address);
		ofi_unmap_anon_pages((void *)arena->address, size_of(arena));
	} else if (!cudashm_context_enter(&engine->context, &saved)) {
		cudashm_driver.cuMemFree(arena->address);
		cudashm_context_leave(saved);
	}
	dlist_remove(&arena->entry);
	free(arena);
}

/* Frees the idle arenas if they hold more than `limit`, and says if it did. */
static bool shed(struct cudashm_engine *engine, enum cudashm_memory memory,
		 size_t limit)
{
	struct cudashm_arena *arena;
	struct dlist_entry *next;
	size_t idle = 0;

	foreach_arena(engine, arena, next)
	{
		if (arena->memory == memory && !arena->taken)
			idle += size_of(arena);
	}
	if (idle <= limit || cudashm_gpu_may_wait_for_us())
		return false;
	foreach_arena(engine, arena, next)
	{
		if (arena->memory == memory && !arena->taken)
			destroy(engine, arena);
	}
	return true;
}

static int grow(struct cudashm_engine *engine, enum cudashm_memory memory,
		size_t length, struct cudashm_arena **grown)
{
	struct cudashm_arena *arena = calloc(1, sizeof(*arena));
	int error;

	if (!arena)
		return -FI_ENOMEM;
	arena->memory = memory;
	arena->unit_size = size_for(length) / UNITS;
	shed(engine, memory, MOST_IDLE);
	error = allocate(engine, arena);
	if (error == -FI_ENOMEM && shed(engine, memory, 0))
		error = allocate(engine, arena);
	if (error) {
		free(arena);
		return error;
	}
	dlist_insert_tail(&arena->entry, &engine->arenas);
	*grown = arena;
	return 0;
}

/* Returns 0 if there is no room, or if most of a unit would go to waste. */
static uint64_t take_units(struct cudashm_arena *arena, size_t length)
{
	uint64_t units;

	if (length > size_of(arena) ||
	    arena->unit_size > MAX(length, SMALLEST_ARENA / UNITS))
		return 0;
	units = cudashm_bitmap_find(arena->taken,
				    ofi_div_ceil(length, arena->unit_size));
	if (!units)
		return 0;
	arena->taken |= units;
	arena->firsts |= units & -units;
	return arena->address + __builtin_ctzll(units) * arena->unit_size;
}

int cudashm_arena_take(struct cudashm_engine *engine,
		       enum cudashm_memory memory, size_t length,
		       struct cudashm_arena **arena, uint64_t *address)
{
	struct dlist_entry *next;
	int error;

	if (length > SIZE_MAX / 4)
		return -FI_ENOMEM;
	length = MAX(length, 1);
	foreach_arena(engine, *arena, next)
	{
		if ((*arena)->memory == memory &&
		    (*address = take_units(*arena, length)))
			return 0;
	}
	error = grow(engine, memory, length, arena);
	if (!error)
		*address = take_units(*arena, length);
	return error;
}

bool cudashm_arena_give_back(struct cudashm_engine *engine, uint64_t address)
{
	struct cudashm_arena *arena;
	struct dlist_entry *next;

	foreach_arena(engine, arena, next)
	{
		const uint64_t offset = address - arena->address;
		uint64_t unit;

		if (offset >= size_of(arena))
			continue;
		unit = 1ULL << offset / arena->unit_size;
		if (offset % arena->unit_size || !(arena->firsts & unit))
			return false;
		arena->firsts &= ~unit;
		for (; unit & arena->taken & ~arena->firsts; unit <<= 1)
			arena->taken &= ~unit;
		return true;
	}
	return false;
}

void cudashm_arenas_reclaim(struct cudashm_engine *engine)
{
	struct cudashm_arena *arena;
	struct dlist_entry *next;

	foreach_arena(engine, arena, next) arena->taken = arena->firsts = 0;
}

void cudashm_arenas_close(struct cudashm_engine *engine)
{
	struct cudashm_arena *arena;
	struct dlist_entry *next;

	foreach_arena(engine, arena, next) destroy(engine, arena);
}
