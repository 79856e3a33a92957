/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Stands in for the provider's calls of the allocator. */
#include "heap.h"

#include <pthread.h>

#define MAX_BLOCKS 4096

static bool (*refuses)(bool one_object);
static pthread_mutex_t blocks_lock = PTHREAD_MUTEX_INITIALIZER;
/* What the provider has allocated and not freed. */
static struct {
	void *address;
	size_t size;
} blocks[MAX_BLOCKS];
static size_t block_count;

static void *remember(void *address, size_t size)
{
	pthread_mutex_lock(&blocks_lock);
	if (address && block_count < MAX_BLOCKS) {
		blocks[block_count].address = address;
		blocks[block_count++].size = size;
	}
	pthread_mutex_unlock(&blocks_lock);
	return address;
}

static void forget(void *address)
{
	pthread_mutex_lock(&blocks_lock);
	for (size_t i = 0; i < block_count; i++)
		if (blocks[i].address == address)
			blocks[i] = blocks[--block_count];
	pthread_mutex_unlock(&blocks_lock);
}

static void watched_free(void *address)
{
	forget(address);
	free(address);
}

static void *scarce_realloc(void *old, size_t size)
{
	if (refuses(false))
		return NULL;
	forget(old);
	return remember(realloc(old, size), size);
}

static void *scarce_reallocarray(void *old, size_t count, size_t size)
{
	return scarce_realloc(old, count * size);
}

static void *scarce_malloc(size_t size)
{
	return scarce_realloc(NULL, size);
}

static void *scarce_calloc(size_t count, size_t size)
{
	return refuses(count == 1) ?
		       NULL :
		       remember(calloc(count, size), count * size);
}

static int scarce_posix_memalign(void **address, size_t alignment, size_t size)
{
	if (refuses(false) || posix_memalign(address, alignment, size))
		return ENOMEM;
	remember(*address, size);
	return 0;
}

void heap_watch(bool (*hook)(bool one_object))
{
	refuses = hook;
	interpose("malloc", scarce_malloc);
	interpose("calloc", scarce_calloc);
	interpose("realloc", scarce_realloc);
	interpose("reallocarray", scarce_reallocarray);
	interpose("posix_memalign", scarce_posix_memalign);
	interpose("free", watched_free);
}

void heap_forgive(void)
{
	block_count = 0;
}

void heap_check_no_leak(size_t lasting_blocks)
{
	if (block_count > lasting_blocks)
		FAIL("%zu blocks remain, one of %zu bytes", block_count,
		     blocks[0].size);
}
