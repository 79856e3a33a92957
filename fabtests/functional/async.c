/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Asynchronous progress. Rank 1 is absent: it makes no call until rank 0 has
 * finished, so a case that needs one of its polls hangs.
 */
#include "cma.h"
#include "gpu_common.h"

#include <dirent.h>
#include <sys/syscall.h>

#include "../stress/process.h"

#define ABSENT 1
#define ADDITIONS 20
/* These fill neither a whole number of rings nor of socket buffers. */
#define SMALL 1000
#define BULK (8 * MIB + 3)

/* Each has its own arrangement of locks. */
static const struct node_options modes[] = {
	{.threading = FI_THREAD_DOMAIN},
	{.threading = FI_THREAD_DOMAIN,
	 .progress = FI_PROGRESS_CONTROL_UNIFIED},
	{.threading = FI_THREAD_SAFE},
};

static void in_each_mode(void (*body)(struct node *node))
{
	for (size_t i = 0; i < COUNT_OF(modes); i++) {
		struct node_options options = modes[i];

		note("mode %zu", i);
		options.caps = FI_ATOMIC | FI_RMA_EVENT;
		options.cq_size = 16;
		options.counted[0] = FI_REMOTE_WRITE;
		body(node_connect(&options));
		barrier();
	}
}

static struct buffer *zero_word(struct node *node)
{
	struct buffer *word = node_buffer(node, memory, sizeof(uint64_t));

	memset(word->model, 0, word->size);
	buffer_store(word);
	return word;
}

static void post_addition(struct node *node, struct window window,
			  uint64_t *old, struct op *op)
{
	static const uint64_t one = 1;

	POST(fi_fetch_atomic(node->ep, &one, 1, NULL, old, NULL, node->other,
			     window.addr, window.key, FI_UINT64, FI_SUM, op));
}

static void add(struct node *node, struct window window, uint64_t from,
		uint64_t to)
{
	for (uint64_t old; from < to; from++) {
		struct op op = {0};

		post_addition(node, window, &old, &op);
		WAIT(&op);
		CHECK_EQ(old, from);
	}
}

static void check_word(struct buffer *word, uint64_t value)
{
	memcpy(word->model, &value, sizeof(value));
	buffer_check(word);
}

/* The first addition is also the first contact. */
static void add_to_absent(struct node *node)
{
	struct buffer *word = zero_word(node);
	const struct window window = node_window(node, word, ABSENT);

	barrier_idle();
	if (rank != ABSENT)
		add(node, window, 0, ADDITIONS);
	barrier_idle();
	check_word(word, rank == ABSENT ? ADDITIONS : 0);
}

static void atomics(void)
{
	in_each_mode(add_to_absent);
}

static void move(struct node *node, struct buffer *buf, struct window window,
		 uint64_t direction)
{
	struct op op = {0};

	POST(try_rmamsg(node, direction,
			REQUEST(.buf = buf, .addr = node->other,
				.window = window, .op = &op,
				.flags = FI_DELIVERY_COMPLETE)));
	WAIT(&op);
}

static void read_and_write_absent(struct node *node)
{
	struct buffer *buf = node_buffer(node, memory, LARGE);
	const struct window window = node_window(node, buf, ABSENT);

	if (rank == ABSENT)
		buffer_fill(buf, 1);
	barrier_idle();
	if (rank != ABSENT) {
		move(node, buf, window, FI_READ);
		buffer_check_holds(buf, 1);
		buffer_fill(buf, 2);
		move(node, buf, window, FI_WRITE);
	}
	barrier_idle();
	buffer_check_holds(buf, 2);
}

/* A network needs no filter, and the stand-in libibverbs itself uses CMA. */
static void keep_out_of_reach(void)
{
	if (!uses_network())
		deny_cma();
}

/* Neither side can reach the other's memory. */
static void unmappable(void)
{
	keep_out_of_reach();
	in_each_mode(read_and_write_absent);
}

/* The absent rank leaves after each number of polls, up to a few. */
static void leave_transfer(int sender)
{
	struct node *node;
	struct buffer *buf;

	keep_out_of_reach();
	node = node_connect(NULL);
	buf = node_buffer(node, memory, memory == MEMORY_HOST ? BULK : LARGE);
	for (int polls = 0; polls < 4; polls++) {
		struct op op = {0};

		note("after %d polls", polls);
		if (rank == sender)
			buffer_fill(buf, polls);
		if (rank != ABSENT)
			(rank == sender ? post_send : post_recv)(
				node, buf, node->other, 0, &op);
		settle();
		if (rank == ABSENT) {
			(rank == sender ? post_send : post_recv)(
				node, buf, node->other, 0, &op);
			for (int i = 0; i < polls; i++)
				progress();
		} else {
			WAIT(&op);
		}
		barrier_idle();
		if (rank == ABSENT)
			WAIT(&op);
		buffer_check_holds(buf, polls);
	}
}

static void sender_leaves(void)
{
	leave_transfer(ABSENT);
}

static void receiver_leaves(void)
{
	leave_transfer(!ABSENT);
}

static void sleep_until_complete(struct node *node)
{
	struct fi_cq_tagged_entry entry;

	CHECK_EQ(fi_cq_sread(node->cq, &entry, 1, NULL, -1), 1);
}

/* The receiver is stopped while they are posted, so that most must queue. */
static void queue_sends(enum fi_wait_obj wait_obj)
{
	struct node *node = CONNECT(.wait_obj = wait_obj);
	const size_t count = uses_network() ? 10000 : 3000;
	char *sent = must_calloc(count, SMALL), got[SMALL];
	struct op *ops = must_calloc(count, sizeof(*ops));

	pattern(sent, count * SMALL, 1, 0);
	pass_message(node, node_buffer(node, MEMORY_HOST, 1), ABSENT, EXPECTED);
	barrier_idle();
	for (size_t i = 0; rank == ABSENT && i < count; i++)
		POST(fi_tsend(node->ep, sent + i * SMALL, SMALL, NULL,
			      node->other, 0, &ops[i]));
	barrier_idle();
	for (size_t i = 0; rank != ABSENT && i < count; i++) {
		POST(fi_trecv(node->ep, got, SMALL, NULL, FI_ADDR_UNSPEC, 0, 0,
			      &ops[i]));
		if (wait_obj == FI_WAIT_NONE)
			WAIT(&ops[i]);
		else
			sleep_until_complete(node);
		CHECK(!memcmp(got, sent + i * SMALL, SMALL));
	}
	barrier_idle();
	for (size_t i = 0; rank == ABSENT && i < count; i++)
		WAIT(&ops[i]);
	free(ops);
	free(sent);
}

static void queued_sends(void)
{
	queue_sends(FI_WAIT_NONE);
}

static void queued_sends_to_sleeper(void)
{
	queue_sends(FI_WAIT_FD);
}

/* The sender is asleep by the time that its receive is posted. */
static void sleeping_sender(void)
{
	struct node *node = CONNECT(.wait_obj = FI_WAIT_FD);
	struct buffer *buf = node_buffer(node, memory, LARGE);
	struct op op = {0};

	if (rank == ABSENT) {
		progress_for_ms(20);
		post_recv(node, buf, node->other, 0, &op);
	} else {
		buffer_fill(buf, 1);
		post_send(node, buf, node->other, 0, &op);
		sleep_until_complete(node);
	}
	barrier_idle();
	if (rank == ABSENT)
		WAIT(&op);
	buffer_check_holds(buf, 1);
}

/* Only rank 0 polls, and a long reduction needs each rank more than once. */
static void collective(void)
{
	struct group *group = JOIN();
	const size_t count = MIB / sizeof(uint64_t);
	struct buffer *in = node_buffer(group->node, memory, MIB),
		      *out = node_buffer(group->node, memory, MIB);
	struct op op = {0};

	for (size_t i = 0; i < count; i++) {
		((uint64_t *)in->model)[i] = i;
		((uint64_t *)out->model)[i] = i * rank_count;
	}
	buffer_store(in);
	barrier();
	POST(fi_allreduce(group->node->ep, in->data, count, in->desc, out->data,
			  out->desc, group->addr, FI_UINT64, FI_SUM, 0, &op));
	if (rank == 0)
		WAIT(&op);
	barrier_idle();
	if (rank != 0)
		WAIT(&op);
	buffer_check(out);
}

/* The thread writes more entries than the queue holds, and counts them. */
static void overflow_absent(struct node *node)
{
	struct buffer *buf = node_buffer(node, MEMORY_HOST, 8);
	const struct window window = node_window(node, buf, ABSENT);
	const uint64_t count = 100;
	struct op op = {0};

	barrier_idle();
	for (uint64_t i = 0; rank != ABSENT && i < count; i++) {
		POST(fi_writedata(node->ep, buf->data, buf->size, buf->desc, i,
				  node->other, window.addr, window.key, &op));
		WAIT(&op);
	}
	barrier_idle();
	for (uint64_t i = 0; rank == ABSENT && i < count; i++) {
		CHECK_EQ(fi_cntr_read(node->counters[0]), count);
		CHECK(node_poll(node, &op));
		CHECK_OK(op.entry.err);
		CHECK_EQ(op.entry.data, i);
	}
}

static void overflow(void)
{
	in_each_mode(overflow_absent);
}

/* Both come and go, so that each application keeps meeting its own thread. */
static void come_and_go(struct node *node)
{
	struct buffer *word = zero_word(node);
	const struct window windows[] = {node_window(node, word, 0),
					 node_window(node, word, 1)};
	const uint64_t count = settings.full ? 20000 : 200;
	uint64_t random = random_stream(rank);

	for (uint64_t i = 0; i < count; i++) {
		struct buffer *passing = node_buffer(node, MEMORY_HOST, 8);

		job_still_alive();
		add(node, windows[!rank], i, i + 1);
		usleep(random_below(&random, 100));
		buffer_free(passing);
	}
	barrier_idle();
	check_word(word, count);
}

static void returns(void)
{
	in_each_mode(come_and_go);
}

/* Returns how often the thread has gone to sleep, or 0 if there is none. */
static size_t count_sleeps(void)
{
	DIR *tasks = opendir("/proc/self/task");
	struct dirent *task;
	size_t sleeps = 0;

	CHECK(tasks);
	while ((task = readdir(tasks))) {
		char path[300], name[32] = "";
		FILE *file;

		snprintf(path, sizeof(path), "/proc/self/task/%s/comm",
			 task->d_name);
		file = fopen(path, "r");
		if (!file)
			continue;
		CHECK(fgets(name, sizeof(name), file));
		fclose(file);
		snprintf(path, sizeof(path), "/proc/self/task/%s/status",
			 task->d_name);
		if (!strcmp(name, "cudashm-async\n"))
			sleeps += 1 +
				  read_figure(path, "voluntary_ctxt_switches:");
	}
	closedir(tasks);
	return sleeps;
}

/* A thread that woke at every tick, or more often, would never let this end. */
static void idle(void)
{
	struct node *node = CONNECT(.caps = FI_ATOMIC);
	struct op op = {0};
	size_t before;

	add_to_absent(node);
	post_recv(node, node_buffer(node, memory, 1), node->other, 0, &op);
	do {
		before = count_sleeps();
		CHECK(before);
		if (rank == ABSENT)
			usleep(300000);
		else
			progress_for_ms(300);
	} while (count_sleeps() != before);
	CHECK_OK(fi_cancel(&node->ep->fid, &op));
	CHECK_EQ(op_wait(&op), FI_ECANCELED);
	barrier_idle();
	node_close_endpoint(node);
	while (count_sleeps())
		usleep(1000);
}

/* The addition must wait for a poll of rank 1's own. */
static void add_to_unserved(struct node *node, struct buffer *word)
{
	const struct window window = node_window(node, word, ABSENT);
	struct op op = {0};
	uint64_t old;

	barrier_idle();
	if (rank != ABSENT) {
		post_addition(node, window, &old, &op);
		progress_for_ms(50);
		CHECK(!op.done);
	}
	barrier_idle();
	if (rank != ABSENT)
		WAIT(&op);
	barrier();
	check_word(word, rank == ABSENT);
}

static void turned_off(void)
{
	struct node *node;

	if (rank == ABSENT)
		CHECK_OK(setenv("FI_CUDASHM_ASYNC_PROGRESS", " Off", true));
	node = CONNECT(.caps = FI_ATOMIC);
	CHECK_EQ(!count_sleeps(), rank == ABSENT);
	add_to_unserved(node, zero_word(node));
}

/* The locks are then plain mutexes. */
static void without_membarrier(void)
{
	deny_call(SYS_membarrier);
	atomics();
}

/* The locks are biased by then, so the thread must keep out. */
static void membarrier_refused_later(void)
{
	struct node *node = CONNECT(.caps = FI_ATOMIC);
	struct buffer *word = zero_word(node);

	if (syscall(SYS_membarrier, 0, 0, 0) <= 0)
		skip("no membarrier here");
	if (rank == ABSENT)
		deny_call(SYS_membarrier);
	add_to_unserved(node, word);
}

/* A child finds no lock held, whatever the thread was doing at the fork. */
static void fork_while_served(struct node *node)
{
	struct buffer *word = zero_word(node);
	const struct window window = node_window(node, word, ABSENT);
	const uint64_t count = 200;

	barrier_idle();
	if (rank != ABSENT)
		add(node, window, 0, count);
	for (int i = 0; rank == ABSENT && i < 5; i++) {
		const pid_t child = job_fork();

		if (!child) {
			progress();
			CHECK_OK(fi_close(&node->ep->fid));
			exit(OUTCOME_PASSED);
		}
		job_reap(child);
	}
	barrier_idle();
	check_word(word, rank == ABSENT ? count : 0);
}

static void forks(void)
{
	in_each_mode(fork_while_served);
}

/* The target closes its endpoint while its thread is serving a peer. */
static void close_while_served(void)
{
	struct node *node = CONNECT(.caps = FI_ATOMIC);
	struct buffer *word = zero_word(node);
	const struct window window = node_window(node, word, ABSENT);
	uint64_t added = ADDITIONS, all[2], old, last;
	struct op op = {0};

	if (rank != ABSENT)
		add(node, window, 0, added);
	barrier_idle();
	if (rank == ABSENT)
		node_close_endpoint(node);
	while (rank != ABSENT &&
	       !TRY_POST(fi_fetch_atomic(node->ep, &(uint64_t){1}, 1, NULL,
					 &old, NULL, node->other, window.addr,
					 window.key, FI_UINT64, FI_SUM, &op)) &&
	       !op_wait(&op))
		CHECK_EQ(old, added++);
	job_allgather(&added, all, sizeof(added), NULL);
	buffer_read(word, &last);
	/* The addition that failed may have been made. */
	CHECK(rank != ABSENT || last - all[!ABSENT] <= 1);
}

#if CUDASHM_HAVE_CUDA
/* The thread launches kernels, while the application captures a graph. */
static void during_capture(void)
{
	struct node *node = CONNECT(.caps = FI_ATOMIC);
	struct buffer *word = zero_word(node);
	const struct window window = node_window(node, word, ABSENT);
	CUstream stream;
	CUgraph graph;

	CU(cuStreamCreate, &stream, CU_STREAM_DEFAULT);
	CU(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
	barrier_idle();
	if (rank != ABSENT)
		add(node, window, 0, ADDITIONS);
	barrier_idle();
	CU(cuStreamEndCapture, stream, &graph);
	check_word(word, rank == ABSENT ? ADDITIONS : 0);
}
#endif

#define ON_PRIVATE (ON_HOST | 1U << MEMORY_PRIVATE)

const struct test_case async_cases[] = {
	{"async/atomics", atomics, 2, ON_BOTH},
	{"async/unmappable", unmappable, 2, ON_PRIVATE | 1U << MEMORY_VMM},
	{"async/sender-leaves", sender_leaves, 2, ON_PRIVATE | ON_DEVICE},
	{"async/receiver-leaves", receiver_leaves, 2, ON_PRIVATE | ON_DEVICE},
	{"async/queued-sends", queued_sends, 2, ON_HOST},
	{"async/queued-to-sleeper", queued_sends_to_sleeper, 2, ON_HOST},
	{"async/sleeping-sender", sleeping_sender, 2, ON_HOST},
	{"async/collective", collective, 3, ON_BOTH},
	{"async/overflow", overflow, 2, ON_HOST},
	{"async/returns", returns, 2, ON_HOST},
	{"async/idle", idle, 2, ON_HOST},
	{"async/off", turned_off, 2, ON_HOST},
	{"async/no-membarrier", without_membarrier, 2, ON_HOST},
	{"async/late-filter", membarrier_refused_later, 2, ON_HOST},
	{"async/fork", forks, 2, ON_HOST},
	{"async/close", close_while_served, 2, ON_HOST},
#if CUDASHM_HAVE_CUDA
	{"async/capture", during_capture, 2, ON_DEVICE},
#endif
	{0},
};
