/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The provider leaves the application's contexts, threads and captures be. */
#include "gpu_common.h"

#if CUDASHM_HAVE_CUDA

#include <pthread.h>

static void context_only_when_used(void)
{
	struct buffer *buf;
	struct node *node;

	gpu_init();
	node = node_connect(NULL);
	FOR_EACH_SIZE(size, protocol_sizes) {
		buf = node_buffer(node, MEMORY_HOST, size);
		pass_every_way(node, buf);
		buf->desc = NULL;
		pass_every_way(node, buf);
	}
	note("only the peer uses the GPU");
	if (rank == 0)
		gpu_start();
	pass_every_way(node,
		       node_buffer(node, rank ? MEMORY_HOST : MEMORY_DEVICE,
				   LARGE));
	CHECK_EQ(gpu_has_context(0), rank == 0);
}

static void no_calls_for_host_memory(void)
{
	struct node *node;

	gpu_need_simulator();
	node = node_connect(NULL);
	FOR_EACH_SIZE(size, protocol_sizes) {
		struct buffer *buf = node_buffer(node, MEMORY_HOST, size);
		const unsigned long before = DRIVER(cudasim_calls)(NULL);

		note("%zu bytes", size);
		pass_every_way(node, buf);
		CHECK_EQ(DRIVER(cudasim_calls)(NULL), before);
	}
}

/* The driver makes the copies until the kernels have been loaded. */
static void pass_until_by_kernel(struct node *node)
{
	struct buffer *buf = node_buffer(node, MEMORY_DEVICE, LARGE);
	struct fi_cudashm_stats stats;

	note("waiting for the copy kernel to take over");
	do {
		stats = measure(node, buf);
		progress_for_ms(10);
	} while (stats.path[FI_CUDASHM_PATH_GPU_KERNEL].bytes !=
		 EVERY_WAY * LARGE);
	buffer_free(buf);
}

static void started_late(void)
{
	struct node *node = node_connect(NULL);

	pass_every_way(node, node_buffer(node, MEMORY_HOST, LARGE));
	gpu_start();
	pass_until_by_kernel(node);
}

/* The last round leaves the endpoint to be closed after a reset. */
static void reset(void)
{
	struct node *node = node_connect(NULL);

	for (int round = 0; round < 2; round++) {
		struct buffer *small = node_buffer(node, memory, 1001);

		pass_every_way(node, small);
		buffer_free(small);
		pass_until_by_kernel(node);
		barrier();
		CU(cuDevicePrimaryCtxReset, 0);
		if (round == 0)
			gpu_start();
	}
}

/* Rank 0 closes after the driver's own exit handler, and rank 1 never. */
static void gone_at_exit(void)
{
	struct flight flight = {0};

	if (rank == 0)
		atexit(node_close_all);
	gpu_start();
	flight.node = node_connect(NULL);
	FOR_EACH_SIZE(size, protocol_sizes) {
		flight_add(&flight, buffer_new(MEMORY_DEVICE, size));
		flight_add(&flight, buffer_new(MEMORY_SHARED_VMM, size));
	}
	flight_pass(&flight);
	barrier();
	exit(OUTCOME_PASSED);
}

/* Every path, both ways: each kind of memory is sent to its like. */
static void prepare_every_kind(struct flight *flight)
{
	for (enum memory_kind kind = 0; kind < MEMORY_KIND_COUNT; kind++)
		for (int i = 0; i < 4; i++)
			flight_add(flight,
				   buffer_new(kind, i < 2 ? LARGE : 1001));
	flight_fill(flight);
}

/* Needs no context: opens, registers, transfers and closes. */
static void *live_a_whole_life(void *argument)
{
	struct flight *flight = argument;
	CUcontext before, after;

	CU(cuCtxGetCurrent, &before);
	flight->node = node_connect(NULL);
	for (size_t i = 0; i < flight->count; i++)
		node_register(flight->node, flight->bufs[i], ALL_ACCESS);
	flight_run(flight);
	for (size_t i = 0; i < flight->count; i++)
		buffer_deregister(flight->bufs[i]);
	node_close(flight->node);
	CU(cuCtxGetCurrent, &after);
	CHECK(after == before);
	return NULL;
}

static void *live_in_another_context(void *flight)
{
	CUcontext context;

	CU(cuCtxCreate_v2, &context, 0, 0);
	return live_a_whole_life(flight);
}

static void in_thread(void *(*body)(void *), struct flight *flight)
{
	pthread_t thread;

	CHECK_OK(pthread_create(&thread, NULL, body, flight));
	CHECK_OK(pthread_join(thread, NULL));
}

static void foreign_threads(void)
{
	struct flight flight = {0};

	note("a thread with no context");
	prepare_every_kind(&flight);
	in_thread(live_a_whole_life, &flight);
	flight_check(&flight);

	note("a thread with another context");
	flight_fill(&flight);
	in_thread(live_in_another_context, &flight);
	flight_check(&flight);
}

static void pass_during_capture(struct flight *flight, unsigned stream_flags,
				bool same_thread)
{
	CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
	CUstream stream;
	CUgraph graph;

	note("capturing a stream with flags %u", stream_flags);
	CU(cuStreamCreate, &stream, stream_flags);
	CU(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
	if (same_thread)
		live_a_whole_life(flight);
	else
		in_thread(live_a_whole_life, flight);
	CU(cuThreadExchangeStreamCaptureMode, &mode);
	CHECK_EQ(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
	CU(cuStreamEndCapture, stream, &graph);
	flight_check(flight);
}

/* The ranks take the kinds of stream in turn, so each meets a first use. */
static void capture(bool same_thread)
{
	struct flight flight = {0};

	prepare_every_kind(&flight);
	for (int round = 0; round < 2; round++) {
		pass_during_capture(&flight,
				    round == rank ? CU_STREAM_DEFAULT :
						    CU_STREAM_NON_BLOCKING,
				    same_thread);
		flight_fill(&flight);
	}
}

static void capture_in_this_thread(void)
{
	capture(true);
}

static void capture_in_another_thread(void)
{
	capture(false);
}

#endif

const struct test_case gpu_guest_cases[] = {
#if CUDASHM_HAVE_CUDA
	{"gpu/guest/context-only-when-used", context_only_when_used, 2,
	 BEFORE_CUDA},
	{"gpu/guest/no-calls-for-host", no_calls_for_host_memory, 2, ON_DEVICE},
	{"gpu/guest/started-late", started_late, 2, BEFORE_CUDA},
	{"gpu/guest/reset", reset, 2, ON_DEVICE},
	{"gpu/guest/gone-at-exit", gone_at_exit, 2, BEFORE_CUDA},
	{"gpu/guest/foreign-threads", foreign_threads, 2, ON_DEVICE},
	{"gpu/guest/capture-here", capture_in_this_thread, 2, ON_DEVICE},
	{"gpu/guest/capture-elsewhere", capture_in_another_thread, 2,
	 ON_DEVICE},
#endif
	{0},
};
