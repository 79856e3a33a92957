/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Reads and writes whose target is stopped, so that none of its threads helps.
 */
#include "rma_absent.h"
#include "cma.h"
#include "gpu_common.h"

#include <signal.h>

#define TARGET 1

struct node *connect_within_reach(const struct node_options *options)
{
	if (uses_network())
		skip("only a local peer's memory is within reach");
	if (memory != MEMORY_HOST && gpus_are_isolated())
		skip("the ranks cannot map each other's GPU memory");
	require_cma();
	return node_connect(options);
}

struct node *connect_never_polled(void)
{
	without_async_progress();
	return connect_within_reach(NULL);
}

void post_rma(struct node *node, uint64_t direction, struct buffer *buf,
	      size_t pieces, struct window window, struct op *op)
{
	POST(try_rmamsg(node, direction,
			REQUEST(buf, pieces, node->other, .window = window,
				.op = op)));
}

int make_rma(struct node *node, uint64_t direction, struct buffer *buf,
	     struct window window)
{
	struct op op = {0};

	post_rma(node, direction, buf, 1, window, &op);
	return op_wait(&op);
}

/* With GPU memory, stop_target needs a target that no thread polls for. */
static struct node *connect_to_stop(const struct node_options *options)
{
	if (memory != MEMORY_HOST)
		without_async_progress();
	return connect_within_reach(options);
}

/*
 * Collective. A target's GPU memory is within reach only once the target has
 * checked its exports for freed memory, which one read makes it do.
 */
static pid_t stop_target(struct node *node)
{
	if (memory != MEMORY_HOST) {
		struct buffer *buf = node_buffer(node, MEMORY_DEVICE, 8);
		const struct window window = node_window(node, buf, TARGET);

		barrier_idle();
		if (rank != TARGET)
			CHECK_OK(make_rma(node, FI_READ, buf, window));
		barrier_idle();
	}
	return job_stop(TARGET);
}

/* Collective: runs the statement in rank 0, while the target is stopped. */
#define WHILE_STOPPED                                                      \
	for (pid_t stopped = stop_target(node); rank != TARGET && stopped; \
	     CHECK_OK(kill(stopped, SIGCONT)), stopped = 0)

/* Both buffers are off alignment, by different amounts. */
static void write_and_read_back(struct node *node, enum memory_kind kind,
				size_t size, struct window window,
				uint64_t seed)
{
	struct buffer *room = buffer_new(kind, size + 2 * GUARD + 3);
	struct buffer *buf = buffer_within(kind, room->data + 3,
					   size + 2 * GUARD);

	note("%zu bytes of %s memory", size, memory_name(kind));
	for (size_t pieces = 3; pieces; pieces -= MIN(pieces, 2)) {
		struct op op = {0};

		buffer_fill(buf, seed + pieces - 1);
		post_rma(node, FI_WRITE, buf, pieces, window, &op);
		WAIT(&op);
		buffer_fill(buf, 0);
		post_rma(node, FI_READ, buf, pieces, window, &op);
		WAIT(&op);
		buffer_check_holds(buf, seed + pieces - 1);
	}
	buffer_free(buf);
	buffer_free(room);
}

/* With host memory, the ranks have not met when the target stops. */
static void every_kind(void)
{
	const size_t sizes[] = {0, 8, 4099, EAGER_LIMIT + 1, MIB + 5};
	const size_t kinds = memory == MEMORY_HOST ? 1 : MEMORY_DEVICE + 1;
	struct node *node = connect_to_stop(NULL);
	struct buffer *bufs[COUNT_OF(sizes) * (MEMORY_DEVICE + 1)];
	struct window windows[COUNT_OF(bufs)];
	const size_t count = COUNT_OF(sizes) * kinds;

	for (size_t i = 0; i < count; i++) {
		bufs[i] = node_buffer(node, i % kinds, sizes[i / kinds]);
		windows[i] = node_window(node, bufs[i], TARGET);
	}
	WHILE_STOPPED
	{
		for (size_t i = 0; i < count * kinds; i++)
			write_and_read_back(node, i / count,
					    bufs[i % count]->size,
					    windows[i % count], 1 + i);
	}
	barrier();
	for (size_t i = 0; rank == TARGET && i < count; i++)
		buffer_check_holds(bufs[i], 1 + count * (kinds - 1) + i);
}

/*
 * Mapping pool or VMM memory needs a descriptor, which a thread must hand over.
 */
static void mapped_before(void)
{
	struct node *node = connect_never_polled();
	struct buffer *buf = node_buffer(node, memory, 5 * MIB);
	const struct window window = node_window(node, buf, TARGET);

	barrier_idle();
	if (rank != TARGET)
		CHECK_OK(make_rma(node, FI_READ, buf, window));
	barrier_idle();
	WHILE_STOPPED
	write_and_read_back(node, MEMORY_DEVICE, buf->size, window, 7);
	barrier();
	if (rank == TARGET)
		buffer_check_holds(buf, 7);
}

/* The new allocation gets the old one's address, and so its open region. */
static struct buffer *reallocate_under_region(struct buffer *old)
{
	struct fid_mr *mr = old->mr;
	const char *address = old->data;
	const size_t size = old->size;
	struct buffer *buf;

	old->mr = NULL;
	buffer_free(old);
	buf = buffer_new(memory, size);
	buf->mr = mr;
	if (buf->data != address)
		skip("the driver did not reuse the address");
	return buf;
}

/* The target polls after the free, but is stopped before it sees the free. */
static void reallocated(void)
{
	struct node *node = connect_to_stop(NULL);
	struct buffer *buf = node_buffer(node, memory, 4 * MIB);
	const struct window window = node_window(node, buf, TARGET);
	struct op op = {0};
	pid_t target;

	barrier_idle();
	if (rank != TARGET) {
		CHECK_OK(make_rma(node, FI_READ, buf, window));
		buffer_fill(buf, 1);
	}
	barrier_idle();
	if (rank == TARGET) {
		buf = reallocate_under_region(buf);
		progress();
	}
	target = job_stop(TARGET);
	if (rank != TARGET) {
		post_rma(node, FI_WRITE, buf, 1, window, &op);
		progress_for_ms(20);
		CHECK_OK(kill(target, SIGCONT));
		WAIT(&op);
	}
	barrier();
	buffer_check_holds(buf, 1);
}

#define BACKLOG 48

/* More than a ring holds, with a message after each. */
static void post_backlog(struct node *node, struct buffer **bufs,
			 const struct window *windows, struct op *ops)
{
	for (size_t i = 0; i < BACKLOG; i++) {
		struct buffer *buf = bufs[i];

		buffer_fill(buf, 1);
		if (buf->size <= INJECT_SIZE && i % 2) {
			POST(fi_inject_write(node->ep, buf->data, buf->size,
					     node->other, windows[i].addr,
					     windows[i].key));
			ops[i].done = true;
		} else {
			post_rma(node, i % 2 ? FI_WRITE : FI_READ, buf, 1,
				 windows[i], &ops[i]);
		}
		POST(fi_tsend(node->ep, NULL, 0, NULL, node->other, i,
			      &ops[BACKLOG + i]));
	}
}

/* The target finds the withdrawn requests in its ring, and must ignore them. */
static void backlog(void)
{
	const size_t sizes[] = {EAGER_LIMIT, 8, EAGER_LIMIT - 1, 700, LARGE};
	struct node *node =
		connect_to_stop(&(struct node_options){.counted = {FI_WRITE}});
	static struct op ops[2 * BACKLOG];
	struct buffer *bufs[BACKLOG];
	struct window windows[BACKLOG];

	pass_message(node, buffer_new(MEMORY_HOST, 8), 0, EXPECTED);
	for (size_t i = 0; i < BACKLOG; i++) {
		bufs[i] = node_buffer(node, memory, sizes[i % COUNT_OF(sizes)]);
		buffer_fill(bufs[i], 2);
		windows[i] = node_window(node, bufs[i], TARGET);
	}
	WHILE_STOPPED
	{
		post_backlog(node, bufs, windows, ops);
		while (fi_cntr_read(node->counters[0]) < BACKLOG / 2)
			progress();
		for (size_t i = 0; i < BACKLOG; i++) {
			WAIT(&ops[i]);
			CHECK_OK(i % 2 ? make_rma(node, FI_READ, bufs[i],
						  windows[i]) :
					 0);
			buffer_check_holds(bufs[i], i % 2 ? 1 : 2);
			buffer_fill(bufs[i], 3);
			CHECK_OK(make_rma(node, FI_WRITE, bufs[i], windows[i]));
			buffer_fill(bufs[i], 4);
		}
	}
	for (size_t i = 0; i < BACKLOG; i++) {
		if (rank == TARGET)
			POST(fi_trecv(node->ep, NULL, 0, NULL, node->other, 0,
				      ~0ULL, &ops[BACKLOG + i]));
		WAIT(&ops[BACKLOG + i]);
		CHECK(rank != TARGET || ops[BACKLOG + i].entry.tag == i);
	}
	barrier();
	for (size_t i = 0; i < BACKLOG; i++)
		buffer_check_holds(bufs[i], rank == TARGET ? 3 : 4);
	barrier();
	/* The two sides' counts of requests must still agree. */
	if (rank != TARGET) {
		CHECK_OK(make_rma(node, FI_READ, bufs[1], windows[1]));
		buffer_check_holds(bufs[1], 3);
	}
	barrier();
}

/* The first half is in a good region, and must not be touched either. */
static int try_with_bad_half(struct node *node, uint64_t direction,
			     struct buffer *buf, struct window good,
			     struct window bad)
{
	const size_t half = buf->size / 2;
	struct op op = {0};
	const struct fi_msg_rma msg = {
		.msg_iov = &(struct iovec){buf->data, 2 * half},
		.iov_count = 1,
		.addr = node->other,
		.rma_iov =
			(struct fi_rma_iov[]){{good.addr, half, good.key},
					      {bad.addr + half, half, bad.key}},
		.rma_iov_count = 2,
		.context = &op,
	};

	POST((direction == FI_READ ? fi_readmsg : fi_writemsg)(node->ep, &msg,
							       0));
	return op_wait(&op);
}

static void refuse(struct node *node, uint64_t direction)
{
	const uint64_t right = direction == FI_READ ? FI_REMOTE_READ :
						      FI_REMOTE_WRITE;
	struct buffer *bufs[] = {node_buffer(node, memory, 4 * KIB),
				 node_buffer(node, memory, 4 * KIB),
				 buffer_new(memory, 4 * KIB)};
	const struct window w = node_window(node, bufs[0], TARGET);
	struct {
		struct window window;
		int error;
	} faults[] = {
		{{w.addr, ~w.key}, FI_EKEYREJECTED},
		{{w.addr + 1, w.key}, FI_EACCES},
		{{w.addr - 2 * KIB - 1, w.key}, FI_EACCES},
		{node_window(node, bufs[1], TARGET), FI_EKEYREJECTED},
		{(node_register(node, bufs[2], ALL_ACCESS & ~right),
		  node_window(node, bufs[2], TARGET)),
		 FI_EACCES},
	};

	buffer_deregister(bufs[1]);
	WHILE_STOPPED
	{
		for (size_t i = 0; i < COUNT_OF(faults); i++) {
			note("fault %zu", i);
			CHECK_EQ(make_rma(node, direction, bufs[0],
					  faults[i].window),
				 faults[i].error);
			CHECK_EQ(try_with_bad_half(node, direction, bufs[0], w,
						   faults[i].window),
				 faults[i].error);
		}
	}
	settle();
	for (size_t i = 0; i < COUNT_OF(bufs); i++)
		buffer_check(bufs[i]);
}

static void refused_access(void)
{
	struct node *by_offset = connect_to_stop(NULL);
	struct node *nodes[] = {by_offset,
				node_connect(&(struct node_options){
					.mr_mode = FI_MR_VIRT_ADDR})};

	for (size_t i = 0; i < COUNT_OF(nodes); i++) {
		refuse(nodes[i], FI_READ);
		refuse(nodes[i], FI_WRITE);
	}
}

/* The first two requests are withdrawn together, and one must be sent again. */
static void left_to_target(void)
{
	struct node *node = connect_to_stop(
		&(struct node_options){.caps = FI_FENCE | FI_RMA_EVENT});
	struct fid_cntr *counter = node_open_counter(node);
	struct buffer *plain = node_buffer(node, memory, 64);
	struct buffer *counted = node_buffer(node, memory, 64);
	const struct window windows[] = {node_window(node, counted, TARGET),
					 node_window(node, plain, TARGET)};
	struct op ops[5] = {0};

	CHECK_OK(fi_mr_bind(counted->mr, &counter->fid, FI_REMOTE_WRITE));
	buffer_fill(plain, 1 + rank);
	WHILE_STOPPED
	{
		post_rma(node, FI_WRITE, plain, 1, windows[0], &ops[0]);
		post_rma(node, FI_WRITE, plain, 1, windows[1], &ops[1]);
		POST(try_rmamsg(node, FI_READ,
				REQUEST(counted, 1, node->other,
					.flags = FI_FENCE, .window = windows[0],
					.op = &ops[2])));
		post_rma(node, FI_WRITE, plain, 1, windows[1], &ops[3]);
		POST(try_rmamsg(node, FI_WRITE,
				REQUEST(plain, 1, node->other,
					.flags = FI_REMOTE_CQ_DATA,
					.window = windows[1], .op = &ops[4])));
		WAIT(&ops[1]);
		progress_for_ms(20);
		CHECK(!ops[0].done && !ops[2].done && !ops[3].done &&
		      !ops[4].done);
	}
	for (size_t i = 0; rank != TARGET && i < COUNT_OF(ops); i += i ? 1 : 2)
		WAIT(&ops[i]);
	if (rank == TARGET)
		WAIT(&node->remote_write);
	barrier();
	CHECK_EQ(fi_cntr_read(counter), rank == TARGET);
	buffer_check_holds(counted, 1);
	buffer_check_holds(plain, 1);
	buffer_deregister(counted);
	CHECK_OK(fi_close(&counter->fid));
}

/*
 * A write that is injected and then withdrawn must survive its writer's close.
 * The target watches its buffer, so no other thread may write to it.
 */
static void without_cma(void)
{
	struct node *node = connect_to_stop(NULL);
	struct buffer *buf = node_buffer(node, memory, 100);
	const struct window window = node_window(node, buf, TARGET);

	deny_cma();
	WHILE_STOPPED
	{
		buffer_fill(buf, 1);
		POST(fi_inject_write(node->ep, buf->data, buf->size,
				     node->other, window.addr, window.key));
		buffer_fill(buf, 2);
		progress_for_ms(20);
		node_close_endpoint(node);
	}
	if (rank == TARGET) {
		buffer_expect(buf, 1);
		while (memcmp(buf->data, buf->model, buf->size) != 0)
			progress();
	}
	barrier_idle();
}

static void reopen_endpoint(struct node *node)
{
	struct address address;

	CHECK_OK(fi_endpoint(node->domain, node->info, &node->ep, NULL));
	CHECK_OK(fi_ep_bind(node->ep, &node->av->fid, 0));
	CHECK_OK(fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK_OK(fi_enable(node->ep));
	address = node_address_of(node, !rank);
	node->other = node_insert(node, &address);
}

/* Another domain of the process has the same key, for other memory. */
static void regions_outlive_endpoints(void)
{
	struct node *node = connect_to_stop(NULL), *other;
	struct buffer *bufs[] = {node_buffer(node, memory, KIB),
				 buffer_new(memory, KIB)};
	struct buffer *namesake = buffer_new(memory, KIB);

	node_close_endpoint(node);
	node_register(node, bufs[1], ALL_ACCESS);
	reopen_endpoint(node);
	other = node_open(NULL);
	node_register_as(other, namesake, ALL_ACCESS, fi_mr_key(bufs[0]->mr));
	for (size_t i = 0; i < COUNT_OF(bufs); i++) {
		const struct window window = node_window(node, bufs[i], TARGET);

		WHILE_STOPPED
		write_and_read_back(node, memory, KIB, window, 1 + i);
		barrier();
		if (rank == TARGET)
			buffer_check_holds(bufs[i], 1 + i);
	}
	buffer_check(namesake);
}

/* Each region is one word, which holds its key. Every third is closed again. */
static void many_regions(void)
{
	const size_t count = settings.full ? 1000000 : 50000;
	struct node *node = connect_to_stop(NULL);
	struct fid_mr **regions = must_calloc(count, sizeof(void *));
	uint64_t *words = must_calloc(count, sizeof(*words));
	struct buffer *buf = buffer_new(memory, sizeof(*words));

	for (size_t key = 0; rank == TARGET && key < count; key++) {
		words[key] = key;
		CHECK_OK(fi_mr_reg(node->domain, &words[key], sizeof(*words),
				   ALL_ACCESS, 0, key, 0, &regions[key], NULL));
	}
	for (size_t key = 0; rank == TARGET && key < count; key += 3)
		CHECK_OK(fi_close(&regions[key]->fid));
	WHILE_STOPPED
	{
		for (size_t key = 0; key < count; key += 7) {
			CHECK_EQ(make_rma(node, FI_READ, buf,
					  (struct window){0, key}),
				 key % 3 ? 0 : FI_EKEYREJECTED);
			CHECK(key % 3 == 0 ||
			      !memcmp(buf->data, &key, sizeof(key)));
		}
	}
	job_still_alive();
	for (size_t key = 0; rank == TARGET && key < count; key++)
		CHECK_OK(key % 3 ? fi_close(&regions[key]->fid) : 0);
	free(words);
	free(regions);
}

/*
 * An injected write has no completion, so programs announce it with a message.
 * The target returns at many moments around the write's withdrawal.
 */
static void inject_then_send(void)
{
	struct node *node = connect_within_reach(NULL);
	struct buffer *buf = node_buffer(node, memory, INJECT_SIZE);
	struct buffer *notice = node_buffer(node, memory, 8);
	const struct window window = node_window(node, buf, TARGET);

	for (int round = 1; round <= 5000; round++) {
		struct op op = {0};

		if (rank == TARGET) {
			post_recv(node, notice, node->other, 0, &op);
			POST(fi_tinject(node->ep, NULL, 0, node->other, 1));
			for (const uint64_t end = now_us() + round % 12;
			     now_us() < end;)
				;
			WAIT(&op);
			CHECK_EQ(*(volatile int *)buf->data, round);
		} else {
			post_recv(node, notice, node->other, 1, &op);
			WAIT(&op);
			POST(fi_inject_write(node->ep, &round, sizeof(round),
					     node->other, window.addr,
					     window.key));
			POST(fi_tinject(node->ep, NULL, 0, node->other, 0));
		}
	}
	barrier();
}

const struct test_case rma_absent_cases[] = {
	{"rma/inject-then-send", inject_then_send, 2, ON_HOST},
	{"rma/stopped/every-kind", every_kind, 2, ON_BOTH},
	{"rma/stopped/mapped-before", mapped_before, 2,
	 ON_EXPORTABLE & ~ON_DEVICE},
	{"rma/stopped/reallocated", reallocated, 2, ON_DEVICE},
	{"rma/stopped/backlog", backlog, 2, ON_BOTH},
	{"rma/stopped/refused-access", refused_access, 2, ON_BOTH},
	{"rma/stopped/left-to-target", left_to_target, 2, ON_BOTH},
	{"rma/stopped/without-cma", without_cma, 2,
	 ON_HOST | NO_ASYNC_PROGRESS},
	{"rma/stopped/regions-outlive-endpoints", regions_outlive_endpoints, 2,
	 ON_BOTH},
	{"rma/stopped/many-regions", many_regions, 2, ON_HOST},
	{0},
};
