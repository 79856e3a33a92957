/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The application's GPU memory stays its own, whatever its peers have mapped.
 */
#include "gpu_common.h"

#if CUDASHM_HAVE_CUDA
#define GIB (KIB * MIB)
#define MESSAGE (64 * KIB)
#define MOST_HOGS 64

static size_t total_memory(void)
{
	size_t left, total;

	CU(cuMemGetInfo, &left, &total);
	return total;
}

/* Collective: one message from the start of rank 0's allocation. */
static struct fi_cudashm_stats send_from(struct node *node, void *data)
{
	static void *destination;

	if (rank == 1 && !destination)
		destination = gpu_alloc(MEMORY_PRIVATE, MESSAGE);
	node_take_stats(node);
	pass_sampled(node, rank ? destination : data, MESSAGE, 0, MESSAGE);
	return node_take_stats(node);
}

static bool is_direct(const struct fi_cudashm_stats *stats)
{
	return stats->path[FI_CUDASHM_PATH_GPU_KERNEL].bytes == MESSAGE &&
	       !stats->fallbacks;
}

static void *allocate_in_rank_0(size_t size)
{
	return rank ? NULL : gpu_alloc(memory, size);
}

static void free_in_rank_0(void *data, size_t size)
{
	if (rank == 0)
		gpu_free(memory, data, size);
}

/* The peer's kernel keeps it from closing any mapping. */
static void reallocate_most(void)
{
	struct node *node = node_connect(NULL);
	const struct waiter waiter = waiter_new(CU_STREAM_NON_BLOCKING);
	const size_t size = total_memory() / 4 * 3;
	struct buffer whole = {.kind = memory, .size = size};

	for (int registered = 0; registered < 2; registered++) {
		whole.data = allocate_in_rank_0(size);
		if (rank == 0 && registered)
			node_register(node, &whole, ALL_ACCESS);
		for (int i = 0; i < 40; i++)
			send_from(node, whole.data);
		if (rank == 1)
			waiter_start(&waiter, false);
		barrier();
		if (whole.mr)
			buffer_deregister(&whole);
		free_in_rank_0(whole.data, size);
		free_in_rank_0(allocate_in_rank_0(size), size);
		barrier();
		if (rank == 1)
			waiter_end(&waiter);
	}
}

static void limit_gives_direct_path(void)
{
	struct fi_cudashm_stats stats;
	struct node *node;

	need_mappable_peers();
	setenv("FI_CUDASHM_EXPORT_LIMIT", " 1 TiB", 1);
	node = node_connect(NULL);
	stats = send_from(node, allocate_in_rank_0(total_memory() / 4 * 3));
	CHECK(is_direct(&stats));
}

/* Each allocation is used enough to be worth mapping, and then freed. */
static void bounded_while_peer_is_busy(void)
{
	struct node *node = node_connect(NULL);
	const struct waiter waiter = waiter_new(CU_STREAM_NON_BLOCKING);
	const size_t size = total_memory() / 32, bound = total_memory() / 8;
	size_t baseline, imports = 0;
	struct fi_cudashm_stats stats;
	void *all[10], *data;

	need_mappable_peers();
	send_from(node, rank ? NULL : gpu_alloc(MEMORY_PRIVATE, MESSAGE));
	for (size_t i = 0; i < COUNT_OF(all); i++)
		all[i] = allocate_in_rank_0(size);
	barrier();
	baseline = free_memory();
	if (rank == 1)
		waiter_start(&waiter, false);
	for (size_t freed = 1; freed <= COUNT_OF(all); freed++) {
		for (int i = 0; i < 8; i++)
			imports += send_from(node, all[freed - 1]).imports;
		free_in_rank_0(all[freed - 1], size);
		barrier();
		CHECK(free_memory() + bound + 16 * MIB >=
		      baseline + freed * size);
		barrier();
	}
	CHECK(imports >= 3);
	if (rank == 1)
		waiter_end(&waiter);

	note("waiting for the direct path to come back");
	data = allocate_in_rank_0(size);
	do {
		stats = send_from(node, data);
	} while (!is_direct(&stats));
}

/* Rank 2 dies while it maps all that rank 0 may export. */
static void refunded_when_importer_dies(void)
{
	struct buffer *buf = buffer_new(rank ? MEMORY_PRIVATE : memory, MIB);
	struct node *node;

	need_mappable_peers();
	setenv("FI_CUDASHM_EXPORT_LIMIT", "2M", 1);
	node = node_connect(NULL);
	if (rank == 0)
		send_pattern(node, buf, node->peers[2], 0, 0);
	if (rank == 2)
		recv_pattern(node, buf, node->peers[0], 0, 0);
	CHECK_EQ(node_take_stats(node).imports, 1);
	job_kill(2);

	buffer_free(buf);
	buf = buffer_new(rank ? MEMORY_PRIVATE : memory, MIB);
	note("waiting for the direct path to come back");
	do {
		if (rank == 0)
			send_pattern(node, buf, node->peers[1], 1, 1);
		else
			recv_pattern(node, buf, node->peers[0], 1, 1);
	} while (node_take_stats(node).fallbacks);
}

static void temporaries_are_not_mapped(void)
{
	struct node *node = node_connect(NULL);
	struct fi_cudashm_stats stats;
	size_t exports = 0;
	void *data;

	need_mappable_peers();
	for (int round = 0; round < 30; round++) {
		data = allocate_in_rank_0(4 * MIB);
		exports += send_from(node, data).exports;
		free_in_rank_0(data, 4 * MIB);
	}
	/* The first two temporaries, and the relay area. */
	CHECK_EQ(exports, 3);

	note("one that stays");
	data = allocate_in_rank_0(4 * MIB);
	for (int i = 0; i < 20; i++)
		stats = send_from(node, data);
	CHECK(is_direct(&stats));
}

/* Without MPS, a transfer of this length would be worth a mapping. */
static void long_temporaries_under_mps(void)
{
	struct node *node;
	size_t exports = 0;

	gpu_need_simulator();
	setenv("CUDASIM_MPS", "1", 1);
	gpu_start_on(0);
	node = node_connect(NULL);
	need_mappable_peers();
	for (int round = 0; round < 4; round++) {
		struct buffer *buf = buffer_new(
			rank ? MEMORY_PRIVATE : MEMORY_DEVICE, 50 * MIB);

		pass_message(node, buf, 0, EXPECTED);
		exports += node_take_stats(node).exports;
		buffer_free(buf);
	}
	/* The first two temporaries, and the relay area. */
	CHECK_EQ(exports, 3);
}

/* Takes all but `spare` bytes. */
static size_t hog(CUdeviceptr hogs[MOST_HOGS], size_t spare)
{
	size_t count = 0;

	for (size_t size = 256 * GIB; size >= 512; size /= 2) {
		while (count < MOST_HOGS &&
		       (!spare || free_memory() >= size + spare) &&
		       !DRIVER(cuMemAlloc)(&hogs[count], size))
			count++;
	}
	return count;
}

/* What was safe to export is not so any longer when the GPU has filled up. */
static void withdrawn_when_gpu_fills(void)
{
	struct node *node = node_connect(NULL);
	const size_t size = total_memory() / 16;
	void *data = allocate_in_rank_0(size);
	CUdeviceptr hogs[MOST_HOGS];

	need_mappable_peers();
	CHECK_EQ(send_from(node, data).imports_open, 1);
	if (rank == 0)
		hog(hogs, size / 2);
	await_imports(node, 0);
	send_from(node, data);
	free_in_rank_0(data, size);
	allocate_in_rank_0(size);
}

static void no_memory_for_a_peers_free(void)
{
	struct node *node = node_connect(NULL);
	void *data = allocate_in_rank_0(4 * MIB);
	size_t before;

	need_mappable_peers();
	send_from(node, data);
	before = free_memory();
	barrier();
	free_in_rank_0(data, 4 * MIB);
	do {
		CHECK(free_memory() + 16 * MIB >= before);
	} while (node_take_stats(node).imports_open);
	CHECK(free_memory() + 16 * MIB >= before);
	barrier();
}

/* With `late`, the provider first hears of CUDA when nothing is left. */
static void deliver_on_full_gpu(bool late)
{
	const size_t sizes[] = {368, LARGE, 3 * MIB};
	struct buffer *bufs[2 * COUNT_OF(sizes)];
	struct node *node = late ? node_connect(NULL) : NULL;
	CUdeviceptr hogs[MOST_HOGS];
	size_t hog_count = 0;
	CUstream stream;

	gpu_start();
	node = node ?: node_connect(NULL);
	for (size_t i = 0; i < COUNT_OF(bufs); i++)
		bufs[i] = buffer_new(i % 2 ? MEMORY_DEVICE : MEMORY_POOL,
				     sizes[i / 2]);
	for (int turn = 0; turn < rank_count; turn++) {
		barrier();
		if (turn == rank)
			hog_count = hog(hogs, 0);
	}
	barrier();
	for (int i = 0; i < 1000 && !DRIVER(cuStreamCreate)(&stream, 0); i++)
		;
	for (size_t i = 0; i < COUNT_OF(bufs); i++) {
		note("%zu bytes of %s memory", bufs[i]->size,
		     memory_name(bufs[i]->kind));
		node_register(node, bufs[i], ALL_ACCESS);
		pass_every_way(node, bufs[i]);
	}
	while (hog_count)
		CU(cuMemFree, hogs[--hog_count]);
	pass_until_by_kernel(node, bufs[3]);
}

static void full_gpu(void)
{
	deliver_on_full_gpu(false);
}

static void full_gpu_late(void)
{
	deliver_on_full_gpu(true);
}

/* Importing so large an allocation of a pool would crash the driver. */
static void large_pool_allocation(void)
{
	struct node *node;

	setenv("FI_CUDASHM_EXPORT_LIMIT", "1T", 1);
	node = node_connect(NULL);
	send_from(node, allocate_in_rank_0(6 * GIB));
}
#endif

const struct test_case gpu_budget_cases[] = {
#if CUDASHM_HAVE_CUDA
	{"gpu/budget/reallocate-most", reallocate_most, 2,
	 ON_DEVICE | ON_SHARED_VMM},
	{"gpu/budget/limit-gives-direct-path", limit_gives_direct_path, 2,
	 ON_DEVICE},
	{"gpu/budget/bounded-while-busy", bounded_while_peer_is_busy, 2,
	 ON_DEVICE},
	{"gpu/budget/importer-dies", refunded_when_importer_dies, 3, ON_DEVICE},
	{"gpu/budget/temporaries", temporaries_are_not_mapped, 2, ON_DEVICE},
	{"gpu/budget/temporaries-mps", long_temporaries_under_mps, 2,
	 BEFORE_CUDA},
	{"gpu/budget/withdrawn-when-full", withdrawn_when_gpu_fills, 2,
	 ON_DEVICE},
	{"gpu/budget/peer-frees", no_memory_for_a_peers_free, 2, ON_DEVICE},
	{"gpu/budget/full", full_gpu, 2, BEFORE_CUDA},
	{"gpu/budget/full-late", full_gpu_late, 2, BEFORE_CUDA},
	{"gpu/budget/large-pool", large_pool_allocation, 2,
	 1U << MEMORY_SHARED_POOL},
#endif
	{0},
};
