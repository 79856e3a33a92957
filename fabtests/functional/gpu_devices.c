/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Machines with several GPUs, which only the simulated driver provides. */
#include "gpu_common.h"

#if CUDASHM_HAVE_CUDA

/* `visible` is this rank's CUDA_VISIBLE_DEVICES, out of two GPUs. */
static struct node *connect_on(const char *visible, CUdevice device,
			       bool peer_access)
{
	gpu_need_simulator();
	setenv("CUDASIM_DEVICES", "2", 1);
	setenv("CUDASIM_PEER_ACCESS", peer_access ? "1" : "0", 1);
	setenv("CUDA_VISIBLE_DEVICES", visible, 1);
	if (*visible)
		gpu_start_on(device);
	return node_connect(NULL);
}

static void pass_every_kind(struct node *node, bool direct)
{
	const enum memory_kind kinds[] = {MEMORY_DEVICE, MEMORY_SHARED_VMM,
					  MEMORY_SHARED_POOL, MEMORY_PRIVATE};

	for (size_t i = 0; i < COUNT_OF(kinds); i++) {
		struct buffer *buf = node_buffer(node, kinds[i], 2 * MIB + 77);
		const size_t bytes = EVERY_WAY * buf->size;
		struct fi_cudashm_stats stats;

		note("%s memory", memory_name(kinds[i]));
		stats = measure(node, buf);
		if (!direct) {
			CHECK_EQ(stats.path[FI_CUDASHM_PATH_STAGED].bytes,
				 2 * bytes);
			CHECK(stats.fallbacks > 0);
		} else if (kinds[i] == MEMORY_PRIVATE) {
			check_relayed(&stats, bytes);
		} else {
			check_direct(&stats, bytes);
		}
		buffer_free(buf);
	}
}

static void with_peer_access(void)
{
	pass_every_kind(connect_on("0,1", rank, true), true);
	CHECK(!gpu_has_context(!rank));
}

static void without_peer_access(void)
{
	pass_every_kind(connect_on("0,1", rank, false), false);
	CHECK(!gpu_has_context(!rank));
}

/* As with one GPU for each task: both are device 0. */
static void hidden(void)
{
	pass_every_kind(connect_on(rank ? "1" : "0", 0, true), true);
}

/* As with MIG instances. The refusal holds for allocations that come later. */
static void hidden_and_refused(void)
{
	struct node *node = connect_on(rank ? "1" : "0", 0, false);

	pass_every_kind(node, false);
	for (int i = 0; i < 10; i++)
		pass_every_way(node, node_buffer(node, MEMORY_DEVICE, LARGE));
	/* On a very slow machine, a retry or two may have come due. */
	CHECK(DRIVER(cudasim_calls)("cuIpcOpenMemHandle") <= 3);
}

/* A fault with one allocation does not spoil a pair that has worked. */
static void hidden_with_one_fault(void)
{
	struct node *node = connect_on(rank ? "1" : "0", 0, true);

	pass_every_kind(node, true);
	DRIVER(cudasim_fail)("cuIpcOpenMemHandle", 0, 1, 0);
	pass_every_way(node, node_buffer(node, MEMORY_DEVICE, LARGE));
	DRIVER(cudasim_fail)("cuIpcOpenMemHandle", 0, 0, 0);
	pass_every_kind(node, true);
}

static void hidden_from_host_peer(void)
{
	struct node *node = connect_on(rank ? "" : "0", 0, true);

	FOR_EACH_SIZE(size, protocol_sizes)
		pass_every_way(node,
			       node_buffer(node,
					   rank ? MEMORY_HOST : MEMORY_DEVICE,
					   size));
}

/* Different ordinals name the same GPU, so peer access does not matter. */
static void reversed(void)
{
	pass_every_kind(connect_on(rank ? "1,0" : "0,1", rank, false), true);
	CHECK(!gpu_has_context(!rank));
}

/* Rank 0 moves between two GPUs, of which only one reaches the peer's. */
static void two_in_one_process(void)
{
	struct node *node = connect_on("0,1", 0, false);

	for (int round = 0; round < 3; round++) {
		if (rank == 0)
			gpu_start_on(round % 2);
		pass_every_kind(node, round % 2 == 0);
	}
}

/* Without MPS, one of the two would make the copies in both directions. */
static void receiver_copies_under_mps(void)
{
	struct node *node;
	struct buffer *buf;

	setenv("CUDASIM_MPS", "1", 1);
	node = connect_on("0", 0, true);
	buf = node_buffer(node, MEMORY_DEVICE, LARGE);
	pass_every_way(node, buf);
	for (int round = 0; round < 20; round++) {
		const unsigned long before =
			DRIVER(cudasim_calls)("cuLaunchKernel");

		pass_message(node, buf, round % 2, EXPECTED);
		CHECK_EQ(DRIVER(cudasim_calls)("cuLaunchKernel") > before,
			 rank != round % 2);
	}
}

/* Whichever rank is the copier stages what it sends, and fetches the rest. */
static void copier_fills_pageable_buffers(void)
{
	const size_t size = EAGER_LIMIT - 77;
	struct node *node = connect_on("0", 0, true);
	struct buffer *device = node_buffer(node, MEMORY_DEVICE, size);
	struct buffer *host = node_buffer(node, MEMORY_HOST, size);
	struct fi_cudashm_stats stats;

	measure(node, device);
	for (int sender = 0; sender < 2; sender++) {
		struct buffer *buf = rank == sender ? device : host;
		struct op op = {0};

		buffer_fill(buf, rank == sender ? sender : 2);
		barrier_idle();
		(rank == sender ? post_send : post_recv)(node, buf, node->other,
							 0, &op);
		/*
		 * The receiver polls first, so the sender never tires of
		 * waiting.
		 */
		poll_once(!sender);
		WAIT(&op);
		barrier();
		buffer_check_holds(buf, sender);
	}
	stats = node_take_stats(node);
	CHECK_EQ(stats.path[FI_CUDASHM_PATH_STAGED].bytes, size);
	CHECK_EQ(stats.path[FI_CUDASHM_PATH_GPU_KERNEL].bytes, size);
}

/* The receiver polls only once, so it never takes the copy over. */
static void sender_pushes_long_messages(void)
{
	struct node *node = connect_on("0,1", rank, true);
	struct buffer *buf = node_buffer(node, MEMORY_DEVICE, 2 * MIB);
	struct op op = {0};

	pass_message(node, node_buffer(node, MEMORY_HOST, 8), 0, EXPECTED);
	buffer_fill(buf, rank);
	barrier_idle();
	(rank ? post_recv : post_send)(node, buf, node->other, 0, &op);
	poll_once(1);
	if (rank == 0)
		WAIT(&op);
	barrier_idle();
	if (rank == 1)
		WAIT(&op);
	buffer_check_holds(buf, 0);
	CHECK_EQ(DRIVER(cudasim_calls)("cuIpcOpenMemHandle"), rank == 0);
}

/* Two endpoints of one process, each with its buffer on another GPU. */
static void between_two_of_ours(void)
{
	struct node *nodes[2];
	struct buffer *bufs[2];

	gpu_need_simulator();
	setenv("CUDASIM_DEVICES", "2", 1);
	for (int i = 0; i < 2; i++) {
		gpu_start_on(i);
		nodes[i] = node_open(NULL);
		bufs[i] = node_buffer(nodes[i], MEMORY_DEVICE, LARGE);
	}
	for (int from = 0; from < 2; from++) {
		const struct address address = node_address(nodes[!from]);
		struct fi_cudashm_stats stats;
		struct op send = {0}, receive = {0};

		buffer_fill(bufs[from], from);
		post_recv(nodes[!from], bufs[!from], FI_ADDR_UNSPEC, 0,
			  &receive);
		post_send(nodes[from], bufs[from],
			  node_insert(nodes[from], &address), 0, &send);
		WAIT(&receive);
		WAIT(&send);
		buffer_check_holds(bufs[!from], from);
		stats = node_take_stats(nodes[!from]);
		CHECK_EQ(stats.path[FI_CUDASHM_PATH_GPU_DRIVER].bytes, LARGE);
		CHECK_EQ(stats.path[FI_CUDASHM_PATH_STAGED].bytes, 0);
	}
	CHECK_EQ(DRIVER(cudasim_calls)("cuCtxEnablePeerAccess"), 0);
}

/* The first chunk's GPU copies the buffer, and would fault without access. */
static void chunks_on_two_gpus(void)
{
	struct node *node = connect_on("0,1", 0, true);
	const size_t size = 2 * VMM_GRANULE;
	const CUmemAccessDesc access = {
		.location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 0},
		.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
	};
	CUdeviceptr base;

	CU(cuMemAddressReserve, &base, size, 0, 0, 0);
	gpu_start_on(1);
	gpu_map_chunk(MEMORY_SHARED_VMM, base + VMM_GRANULE, VMM_GRANULE);
	gpu_start_on(0);
	gpu_map_chunk(MEMORY_SHARED_VMM, base, VMM_GRANULE);
	CHECK_EQ(fi_tsend(node->ep, (void *)base, size, NULL, node->other, 0,
			  NULL),
		 -FI_EINVAL);
	CU(cuMemSetAccess, base, size, &access, 1);
	for (int sender = 0; sender < 2; sender++)
		pass_message(node,
			     buffer_within(MEMORY_SHARED_VMM, (char *)base,
					   size),
			     sender, EXPECTED);
}

#endif

const struct test_case gpu_device_cases[] = {
#if CUDASHM_HAVE_CUDA
	{"gpu/devices/peer-access", with_peer_access, 2, BEFORE_CUDA},
	{"gpu/devices/no-peer-access", without_peer_access, 2, BEFORE_CUDA},
	{"gpu/devices/hidden", hidden, 2, BEFORE_CUDA},
	{"gpu/devices/hidden-and-refused", hidden_and_refused, 2, BEFORE_CUDA},
	{"gpu/devices/hidden-with-one-fault", hidden_with_one_fault, 2,
	 BEFORE_CUDA},
	{"gpu/devices/hidden-from-host-peer", hidden_from_host_peer, 2,
	 BEFORE_CUDA},
	{"gpu/devices/reversed", reversed, 2, BEFORE_CUDA},
	{"gpu/devices/two-in-one-process", two_in_one_process, 2, BEFORE_CUDA},
	{"gpu/devices/mps", receiver_copies_under_mps, 2, BEFORE_CUDA},
	{"gpu/devices/pageable", copier_fills_pageable_buffers, 2,
	 BEFORE_CUDA | NO_ASYNC_PROGRESS},
	{"gpu/devices/push", sender_pushes_long_messages, 2,
	 BEFORE_CUDA | NO_ASYNC_PROGRESS},
	{"gpu/devices/between-two-of-ours", between_two_of_ours, 1,
	 BEFORE_CUDA},
	{"gpu/devices/chunks-on-two", chunks_on_two_gpus, 2, BEFORE_CUDA},
#endif
	{0},
};
