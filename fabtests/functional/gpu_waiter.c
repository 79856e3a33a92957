/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A kernel of the application runs until messages have been received. */
#include "gpu_common.h"

#if CUDASHM_HAVE_CUDA

#define THREADS 512
#define TIMEOUT_NS UINT64_C(10000000000)
/* Long enough for both processes to notice a free. */
#define EVICTION_MS 150

/* Thread 0 polls, and the rest of its block keep their places meanwhile. */
static const char waiter_ptx[] =
	".version 6.3\n"
	".target sm_75\n"
	".address_size 64\n"
	".visible .entry " CUDASIM_WAITER "(\n"
	"	.param .u64 flags_param, .param .u64 timeout_param)\n"
	"{\n"
	"	.reg .pred yes;\n"
	"	.reg .u32 index, count, word;\n"
	"	.reg .u64 flags, deadline, now;\n"
	"	mov.u32 index, %tid.x;\n"
	"	setp.ne.u32 yes, index, 0;\n"
	"	@yes bra done;\n"
	"	ld.param.u64 flags, [flags_param];\n"
	"	ld.param.u64 deadline, [timeout_param];\n"
	"	mov.u64 now, %globaltimer;\n"
	"	add.u64 deadline, deadline, now;\n"
	"	mov.u32 index, %ctaid.x;\n"
	"	mov.u32 count, %nctaid.x;\n"
	"	add.u32 index, index, 1;\n"
	"	setp.eq.u32 yes, index, count;\n"
	"	@yes st.volatile.u32 [flags + 4], 1;\n"
	"	membar.sys;\n"
	"poll:\n"
	"	nanosleep.u32 200000;\n"
	"	ld.volatile.u32 word, [flags];\n"
	"	setp.ne.u32 yes, word, 0;\n"
	"	@yes bra done;\n"
	"	mov.u64 now, %globaltimer;\n"
	"	setp.lt.u64 yes, now, deadline;\n"
	"	@yes bra poll;\n"
	"	st.volatile.u32 [flags + 8], 1;\n"
	"done:\n"
	"	barrier.sync 0;\n"
	"}\n";

enum {
	FULL = 1,
	/* CUDA starts after the endpoint, so no copy kernel is loaded. */
	LATE = 2,
	FROM_HOST = 4,
};

static const size_t sizes[] = {LARGE, 8, EAGER_LIMIT, 2 * MIB + 77};

static unsigned blocks_to_fill_gpu(void)
{
	int multiprocessors, threads;

	CU(cuDeviceGetAttribute, &multiprocessors,
	   CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0);
	CU(cuDeviceGetAttribute, &threads,
	   CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 0);
	return multiprocessors * (threads / THREADS);
}

static struct cudasim_waiter *start_waiter(unsigned how)
{
	struct cudasim_waiter *waiter = gpu_alloc(MEMORY_PINNED,
						  sizeof(*waiter));
	uint64_t timeout = TIMEOUT_NS;
	CUstream stream = NULL;
	CUfunction function;
	CUmodule module;

	memset(waiter, 0, sizeof(*waiter));
	CU(cuModuleLoadData, &module, waiter_ptx);
	CU(cuModuleGetFunction, &function, module, CUDASIM_WAITER);
	/* A late load of the copy kernel can only see the default stream. */
	if (!(how & LATE))
		CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
	CU(cuLaunchKernel, function, how & FULL ? blocks_to_fill_gpu() : 1, 1,
	   1, THREADS, 1, 1, 0, stream, (void *[]){&waiter, &timeout}, NULL);
	while (!waiter->running)
		usleep(100);
	return waiter;
}

/* Freeing the first buffer makes the receiver want to close its import. */
static void send_all(struct node *node, unsigned how)
{
	barrier();
	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		struct buffer *buf = buffer_new(how & FROM_HOST ? MEMORY_HOST :
								  MEMORY_DEVICE,
						sizes[i]);

		send_pattern(node, buf, node->other, i, i);
		if (i == 0) {
			buffer_free(buf);
			progress_for_ms(EVICTION_MS);
		}
	}
}

/* By a copy that needs neither a multiprocessor nor the default stream. */
static void overwrite_start(struct buffer *buf)
{
	const size_t size = 8;
	CUstream stream;

	buffer_expect_at(buf, 0, size, UINT32_MAX, 0);
	CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
	CU(cuMemcpyHtoDAsync, address_of(buf->data), buf->model, size, stream);
	CU(cuStreamSynchronize, stream);
}

static void receive_all(struct node *node, unsigned how)
{
	struct buffer *bufs[COUNT_OF(sizes)];
	struct cudasim_waiter *waiter;
	struct op op = {0};

	for (size_t i = 0; i < COUNT_OF(sizes); i++)
		bufs[i] = buffer_new(MEMORY_PRIVATE, sizes[i]);
	waiter = start_waiter(how);
	barrier();
	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		note("receiving %zu bytes", sizes[i]);
		post_recv(node, bufs[i], node->other, i, &op);
		WAIT(&op);
		CHECK(!waiter->timed_out);
	}
	/* Cancelled launches run after the release, and must not undo this. */
	buffer_expect(bufs[0], 0);
	overwrite_start(bufs[0]);
	waiter->released = 1;
	CU(cuStreamSynchronize, NULL);
	progress_for_ms(10);
	buffer_check(bufs[0]);
	for (size_t i = 1; i < COUNT_OF(sizes); i++)
		buffer_check_holds(bufs[i], i);
}

static void receive_under_kernel(unsigned how)
{
	struct fi_cudashm_stats stats;
	struct node *node;

	if (!(how & LATE))
		gpu_start();
	node = node_connect(NULL);
	if (how & LATE)
		gpu_start();
	(rank ? receive_all : send_all)(node, how);

	stats = node_take_stats(node);
	CHECK(how & FROM_HOST || stats.imports > 0);
	/* Otherwise the kernel has left room, and the case shows nothing. */
	if (how & FULL && !(how & LATE))
		CHECK(stats.fallbacks > 0);
	note("transferring after the kernel");
	pass_every_way(node, node_buffer(node, MEMORY_DEVICE, LARGE));
}

#define WAITER_CASES(X)                                          \
	X(one_block, "one-block", 0)                             \
	X(one_block_from_host, "one-block-from-host", FROM_HOST) \
	X(one_block_late, "one-block-late", LATE)                \
	X(one_block_late_from_host, "one-block-late-from-host",  \
	  LATE | FROM_HOST)                                      \
	X(full, "full", FULL)                                    \
	X(full_from_host, "full-from-host", FULL | FROM_HOST)    \
	X(full_late, "full-late", FULL | LATE)                   \
	X(full_late_from_host, "full-late-from-host", FULL | LATE | FROM_HOST)

#define DEFINE(function, name, how)        \
	static void function(void)         \
	{                                  \
		receive_under_kernel(how); \
	}
#define LIST(function, name, how) \
	{"gpu/waiter/" name, function, 2, BEFORE_CUDA},

WAITER_CASES(DEFINE)

#endif

const struct test_case gpu_waiter_cases[] = {
#if CUDASHM_HAVE_CUDA
	WAITER_CASES(LIST)
#endif
		{0},
};
