/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Blocking waits, automatic progress, and threads. */
#include "topics.h"

#include <poll.h>
#include <pthread.h>
#include <sys/resource.h>

#define FOREVER (-1)
#define NAP_MS 400
#define THREADS 4

/* Each returns once the node's `count`th operation has completed. */
typedef void block_fn(struct node *node, uint64_t count);

static void block_on_queue(struct node *node, uint64_t count)
{
	struct fi_cq_tagged_entry entry;

	CHECK_EQ(fi_cq_sread(node->cq, &entry, 1, NULL, FOREVER), 1);
}

static void block_on_counter(struct node *node, uint64_t count)
{
	struct op event;

	CHECK_OK(fi_cntr_wait(node->counters[0], count, FOREVER));
	CHECK_EQ(fi_cntr_read(node->counters[0]), count);
	while (!node_poll(node, &event))
		progress();
}

static void block_on_descriptor(struct node *node, uint64_t count)
{
	struct pollfd ready = {.events = POLLIN};
	struct fid *fid = &node->cq->fid;
	struct op event;

	CHECK_OK(fi_control(fid, FI_GETWAIT, &ready.fd));
	while (!node_poll(node, &event)) {
		int ret = fi_trywait(node->fabric, &fid, 1);

		if (ret)
			CHECK_EQ(ret, -FI_EAGAIN);
		else
			CHECK_EQ(poll(&ready, 1, FOREVER), 1);
	}
	CHECK_OK(event.entry.err);
}

static struct rusage usage(void)
{
	struct rusage now;

	CHECK_OK(getrusage(RUSAGE_SELF, &now));
	return now;
}

static long cpu_ms(const struct rusage *u)
{
	return (u->ru_utime.tv_sec + u->ru_stime.tv_sec) * 1000 +
	       (u->ru_utime.tv_usec + u->ru_stime.tv_usec) / 1000;
}

/* Over a nap, spinning shows as CPU time, and dozing as many switches. */
static void check_slept_since(struct rusage before)
{
	struct rusage after = usage();

	CHECK(cpu_ms(&after) - cpu_ms(&before) < NAP_MS / 4);
	CHECK(after.ru_nvcsw - before.ru_nvcsw < NAP_MS / 4);
}

static void blocking_message(struct node *node, struct buffer *buf,
			     bool sending, block_fn *block)
{
	static uint64_t count;
	static struct op op;

	(sending ? post_send : post_recv)(node, buf, node->other, 0, &op);
	block(node, ++count);
}

static void wait_by(block_fn *block, enum fi_wait_obj wait_obj)
{
	struct node *node = CONNECT(.wait_obj = wait_obj,
				    .keep_completions = true,
				    .counted = {FI_SEND | FI_RECV});
	int rounds = memory == MEMORY_HOST ? 200 : 10;
	struct buffer *buf = NULL;

	/* Varying pauses catch the peer at each step of its falling asleep. */
	FOR_EACH_SIZE(size, protocol_sizes) {
		buf = node_buffer(node, memory, size);
		buffer_fill(buf, rank);
		for (int round = 0; round < rounds; round++) {
			uint64_t until = now_us() + round * 7 % 150;

			note("%zu bytes, round %d", size, round);
			while (now_us() < until)
				continue;
			blocking_message(node, buf, rank == round % 2, block);
		}
		buffer_check_holds(buf, 0);
	}
	/* First the receiver waits for the sender, then the reverse. */
	for (int sleeper = 0; sleeper < 2; sleeper++) {
		struct rusage before = usage();

		note("rank %d naps", sleeper);
		if (rank == sleeper)
			usleep(NAP_MS * 1000);
		blocking_message(node, buf, rank == 0, block);
		check_slept_since(before);
	}
}

static void queue_wait(void)
{
	wait_by(block_on_queue, FI_WAIT_UNSPEC);
}

static void counter_wait(void)
{
	wait_by(block_on_counter, FI_WAIT_NONE);
}

static void descriptor_wait(void)
{
	wait_by(block_on_descriptor, FI_WAIT_FD);
}

static void *signal_soon(void *cq)
{
	usleep(20000);
	CHECK_OK(fi_cq_signal(cq));
	return NULL;
}

static void timeouts_and_signals(void)
{
	struct node *node = CONNECT(.wait_obj = FI_WAIT_UNSPEC,
				    .threading = FI_THREAD_SAFE,
				    .counted = {FI_RECV});
	struct fi_cq_tagged_entry entry;
	pthread_t thread;

	CHECK_EQ(fi_cq_sread(node->cq, &entry, 1, NULL, 20), -FI_EAGAIN);
	CHECK_EQ(fi_cntr_wait(node->counters[0], 1, 20), -FI_ETIMEDOUT);
	CHECK_OK(pthread_create(&thread, NULL, signal_soon, node->cq));
	CHECK(fi_cq_sread(node->cq, &entry, 1, NULL, FOREVER) < 0);
	CHECK_OK(pthread_join(thread, NULL));
}

static void counter_without_wait_object(void)
{
	struct node *node = CONNECT(.caps = FI_RMA_EVENT);
	struct buffer *buf = node_buffer(node, memory, LARGE);
	struct fi_cntr_attr attr = {.wait_obj = FI_WAIT_NONE};
	struct fid_cntr *counter;
	struct op op = {0};
	struct request write = {buf, .addr = node->other, .op = &op};

	CHECK_OK(fi_cntr_open(node->domain, &attr, &counter, NULL));
	CHECK_OK(fi_mr_bind(buf->mr, &counter->fid, FI_REMOTE_WRITE));
	CHECK_EQ(fi_cntr_wait(counter, 1, 0), -FI_ETIMEDOUT);
	CHECK_EQ(fi_cntr_wait(counter, 1, 20), -FI_ETIMEDOUT);
	buffer_fill(buf, rank);
	write.window = node_window(node, buf, 1);
	barrier_idle();
	if (rank) {
		CHECK_OK(fi_cntr_wait(counter, 1, FOREVER));
	} else {
		POST(try_rmamsg(node, FI_WRITE, &write));
		WAIT(&op);
	}
	buffer_check_holds(buf, 0);
	barrier();
	buffer_deregister(buf);
	CHECK_OK(fi_close(&counter->fid));
}

/* The link is up before there is anything to sleep on. */
static void counter_bound_late(void)
{
	struct fid_cntr *counter;
	struct op op = {0};
	struct request write;
	struct rusage before;
	struct buffer *buf;
	struct node *node;

	setenv("FI_CUDASHM_LOCAL_LINK", "network", 1);
	node = CONNECT(.caps = FI_RMA_EVENT);
	buf = node_buffer(node, memory, 8);
	pass_message(node, buf, 0, EXPECTED);
	counter = node_open_counter(node);
	CHECK_OK(fi_mr_bind(buf->mr, &counter->fid, FI_REMOTE_WRITE));
	buffer_fill(buf, rank);
	write = (struct request){buf, .addr = node->other, .op = &op,
				 .window = node_window(node, buf, 1)};
	barrier();
	before = usage();
	if (rank) {
		CHECK_OK(fi_cntr_wait(counter, 1, FOREVER));
		check_slept_since(before);
	} else {
		usleep(NAP_MS * 1000);
		POST(try_rmamsg(node, FI_WRITE, &write));
		WAIT(&op);
	}
	buffer_check_holds(buf, 0);
	barrier();
	buffer_deregister(buf);
	CHECK_OK(fi_close(&counter->fid));
}

/* Rank 1 makes no libfabric call while rank 0 works on its memory. */
static void automatic_progress(void)
{
	struct node *node = CONNECT(.progress = FI_PROGRESS_AUTO);
	struct rusage before;

	CHECK_EQ(node->info->domain_attr->progress, FI_PROGRESS_AUTO);
	FOR_EACH_SIZE(size, protocol_sizes) {
		struct buffer *buf = node_buffer(node, memory, size);
		struct op op = {0};
		struct request request = {buf,
					  1,
					  node->other,
					  .flags = FI_DELIVERY_COMPLETE,
					  .window = node_window(node, buf, 1),
					  .op = &op};

		if (rank == 1)
			post_recv(node, buf, node->other, 0, &op);
		barrier_idle();
		if (rank == 0) {
			buffer_fill(buf, 1);
			POST(try_tsendmsg(node, &request));
			WAIT(&op);
			buffer_fill(buf, 2);
			POST(try_rmamsg(node, FI_READ, &request));
			WAIT(&op);
			buffer_check_holds(buf, 1);
			buffer_fill(buf, 3);
			POST(try_rmamsg(node, FI_WRITE, &request));
			WAIT(&op);
		}
		barrier_idle();
		buffer_check_holds(buf, 3);
		if (rank == 1)
			WAIT(&op);
	}
	before = usage();
	usleep(NAP_MS * 1000);
	check_slept_since(before);
}

struct worker {
	pthread_t thread;
	struct node *node;
	uint64_t tag;
	struct buffer *buf;
};

/* Has no CUDA context, and reaps the other threads' completions too. */
static void *bounce(void *arg)
{
	struct worker *w = arg;
	struct op op = {0};

	for (int round = 0; round < 100; round++) {
		node_register(w->node, w->buf, ALL_ACCESS);
		(rank == round % 2 ? post_send : post_recv)(
			w->node, w->buf, w->node->other, w->tag, &op);
		WAIT(&op);
		CHECK_EQ(op.entry.flags & FI_RECV,
			 rank == round % 2 ? 0 : FI_RECV);
		buffer_deregister(w->buf);
	}
	return NULL;
}

static void threads(void)
{
	const size_t sizes[THREADS] = {8, 5000, EAGER_LIMIT + 1, LARGE};
	struct node *node = CONNECT(.threading = FI_THREAD_SAFE);
	struct worker workers[THREADS];

	for (int i = 0; i < THREADS; i++) {
		struct worker *w = &workers[i];

		*w = (struct worker){.node = node,
				     .tag = i,
				     .buf = buffer_new(memory, sizes[i])};
		if (rank == 0)
			buffer_fill(w->buf, i);
		CHECK_OK(pthread_create(&w->thread, NULL, bounce, w));
	}
	for (int i = 0; i < THREADS; i++) {
		CHECK_OK(pthread_join(workers[i].thread, NULL));
		buffer_check_holds(workers[i].buf, i);
	}
}

const struct test_case waiting_cases[] = {
	{"wait/queue", queue_wait, 2, ON_BOTH},
	{"wait/counter", counter_wait, 2, ON_HOST},
	{"wait/descriptor", descriptor_wait, 2, ON_BOTH},
	{"wait/timeouts-and-signals", timeouts_and_signals, 1, ON_HOST},
	{"wait/counter-without-wait-object", counter_without_wait_object, 2,
	 ON_HOST},
	{"wait/counter-bound-late", counter_bound_late, 2, ON_HOST},
	{"wait/automatic-progress", automatic_progress, 2, ON_BOTH},
	{"wait/threads", threads, 2, ON_BOTH},
	{0},
};
