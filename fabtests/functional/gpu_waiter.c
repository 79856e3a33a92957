/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A kernel of the application runs until messages have been received. */
#include "gpu_common.h"

#if CUDASHM_HAVE_CUDA

#define THREADS 512
#define TIMEOUT_NS UINT64_C(10000000000)
/* Long enough for both processes to notice a free. */
#define EVICTION_MS 300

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
	/* CUDA starts after the endpoint. */
	LATE = 2,
	/* The same, and without FI_HMEM, so no copy kernel is loaded. */
	UNEXPECTED_CUDA = 4,
	FROM_HOST = 8,
	/* Another endpoint that has made GPU copies closes meanwhile. */
	CLOSING = 16,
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

static CUfunction function;
static CUstream stream;

static struct cudasim_waiter *new_waiter(void)
{
	return memset(gpu_alloc(MEMORY_PINNED, sizeof(struct cudasim_waiter)),
		      0, sizeof(struct cudasim_waiter));
}

static void queue_waiter(struct cudasim_waiter *waiter, unsigned blocks)
{
	uint64_t timeout = TIMEOUT_NS;

	CU(cuLaunchKernel, function, blocks, 1, 1, THREADS, 1, 1, 0, stream,
	   (void *[]){&waiter, &timeout}, NULL);
}

static struct cudasim_waiter *start_waiter(unsigned how)
{
	struct cudasim_waiter *waiter = new_waiter();
	CUmodule module;

	CU(cuModuleLoadData, &module, waiter_ptx);
	CU(cuModuleGetFunction, &function, module, CUDASIM_WAITER);
	/* A late load of the copy kernel can only see the default stream. */
	if (!(how & UNEXPECTED_CUDA))
		CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
	queue_waiter(waiter, how & FULL ? blocks_to_fill_gpu() : 1);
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
	CUstream own;

	buffer_expect_at(buf, 0, size, UINT32_MAX, 0);
	CU(cuStreamCreate, &own, CU_STREAM_NON_BLOCKING);
	CU(cuMemcpyHtoDAsync, address_of(buf->data), buf->model, size, own);
	CU(cuStreamSynchronize, own);
}

/* Has staged a message to itself, and so owns pinned and device memory. */
static struct node *open_used_node(void)
{
	struct node *node = node_open(NULL);
	const struct address own = node_address(node);
	const fi_addr_t self = node_insert(node, &own);
	struct op op = {0};

	post_recv(node, buffer_new(MEMORY_DEVICE, 8), self, 0, &op);
	send_pattern(node, buffer_new(MEMORY_HOST, 8), self, 0, 0);
	WAIT(&op);
	return node;
}

static void receive_all(struct node *node, unsigned how)
{
	struct node *other = how & CLOSING ? open_used_node() : NULL;
	struct buffer *bufs[COUNT_OF(sizes)];
	struct cudasim_waiter *waiter;
	struct op op = {0};

	for (size_t i = 0; i < COUNT_OF(sizes); i++)
		bufs[i] = buffer_new(MEMORY_PRIVATE, sizes[i]);
	waiter = start_waiter(how);
	if (other)
		node_close_endpoint(other);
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
	CU(cuStreamSynchronize, stream);
	progress_for_ms(10);
	buffer_check(bufs[0]);
	for (size_t i = 1; i < COUNT_OF(sizes); i++)
		buffer_check_holds(bufs[i], i);
}

static void start_cuda_as_slowly_as_a_gpu(void)
{
	setenv("CUDASIM_CONTEXT_MS", "300", 1);
	gpu_start();
	/* Stands for the application's own setting up. */
	progress_for_ms(100);
}

static void receive_under_kernel(unsigned how)
{
	struct fi_cudashm_stats stats;
	struct node *node;

	if (!(how & (LATE | UNEXPECTED_CUDA)))
		gpu_start();
	node = CONNECT(.without_hmem = how & UNEXPECTED_CUDA);
	if (how & LATE)
		start_cuda_as_slowly_as_a_gpu();
	else if (how & UNEXPECTED_CUDA)
		gpu_start();
	(rank ? receive_all : send_all)(node, how);

	stats = node_take_stats(node);
	CHECK(how & FROM_HOST || stats.imports > 0);
	/* Otherwise the kernel has left room, and the case shows nothing. */
	if (how & FULL && !(how & UNEXPECTED_CUDA))
		CHECK(stats.fallbacks > 0);
	note("transferring after the kernel");
	pass_every_way(node, node_buffer(node, MEMORY_DEVICE, LARGE));
}

/* The context is never idle, from before a peer's free until after a message.
 */
static void back_to_back(void)
{
	struct node *node = node_connect(NULL);
	struct buffer *buf = buffer_new(rank ? MEMORY_PRIVATE : memory, LARGE);
	struct cudasim_waiter *first, *second;
	struct op op = {0};

	if (rank == 0) {
		struct buffer *freed = buffer_new(memory, LARGE);

		send_pattern(node, freed, node->other, 0, 0);
		barrier();
		buffer_free(freed);
		send_pattern(node, buf, node->other, 1, 1);
	} else {
		recv_pattern(node, buf, node->other, 0, 0);
		second = new_waiter();
		first = start_waiter(0);
		barrier();
		progress_for_ms(EVICTION_MS);
		queue_waiter(second, 1);
		first->released = 1;
		progress_for_ms(EVICTION_MS);
		post_recv(node, buf, node->other, 1, &op);
		WAIT(&op);
		CHECK(!second->timed_out);
		second->released = 1;
		buffer_check_holds(buf, 1);
	}
	await_imports(node, 1);
}

/* The provider cannot have a context of its own to close imports from. */
static void short_of_memory(void)
{
	gpu_break("cuCtxCreate");
	receive_under_kernel(0);
}

#define WAITER_CASES(X)                                                     \
	X(one_block, "one-block", 0)                                        \
	X(one_block_from_host, "one-block-from-host", FROM_HOST)            \
	X(one_block_late, "one-block-late", LATE)                           \
	X(one_block_unexpected, "one-block-unexpected", UNEXPECTED_CUDA)    \
	X(one_block_unexpected_from_host, "one-block-unexpected-from-host", \
	  UNEXPECTED_CUDA | FROM_HOST)                                      \
	X(one_block_closing, "one-block-closing", CLOSING)                  \
	X(full, "full", FULL)                                               \
	X(full_from_host, "full-from-host", FULL | FROM_HOST)               \
	X(full_late, "full-late", FULL | LATE)                              \
	X(full_unexpected, "full-unexpected", FULL | UNEXPECTED_CUDA)       \
	X(full_unexpected_from_host, "full-unexpected-from-host",           \
	  FULL | UNEXPECTED_CUDA | FROM_HOST)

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
	{"gpu/waiter/back-to-back", back_to_back, 2, ON_EXPORTABLE},
	{"gpu/waiter/short-of-memory", short_of_memory, 2, BEFORE_CUDA},
	WAITER_CASES(LIST)
#endif
		{0},
};
