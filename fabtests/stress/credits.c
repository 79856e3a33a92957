/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A receiver at its limit of unexpected messages, and one that is computing. */
#include "process.h"

#include <malloc.h>

/* This many of the smallest messages use up any window of credit. */
#define FILLERS 30000
#define FILLER_TAG (1ULL << 40)

static struct op *send_many(struct node *node, const struct buffer *buf,
			    size_t size, size_t count)
{
	struct op *ops = must_calloc(count, sizeof(*ops));

	for (size_t i = 0; i < count; i++)
		POST(fi_tsend(node->ep, buf->data, size, buf->desc,
			      node->peers[0], FILLER_TAG, &ops[i]));
	return ops;
}

static void await_many(struct op *ops, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		job_still_alive();
		WAIT(&ops[i]);
	}
	free(ops);
}

static void receive_many(struct node *node, struct buffer *buf, size_t size,
			 size_t count)
{
	for (size_t i = 0; i < count; i++) {
		struct op op = {0};

		job_still_alive();
		POST(fi_trecv(node->ep, buf->data, size, buf->desc,
			      FI_ADDR_UNSPEC, FILLER_TAG, 0, &op));
		WAIT(&op);
		CHECK_EQ(op.entry.len, size);
	}
}

static size_t heap_in_use(void)
{
	const struct mallinfo2 heap = mallinfo2();

	return heap.uordblks + heap.hblkhd;
}

static size_t resident_heap(void)
{
	return read_figure("/proc/self/status", "RssAnon:") * KIB;
}

/*
 * Every other rank floods rank 0, which then wants their last messages first.
 */
static void flood_and_measure(struct node *node, size_t size, size_t count,
			      size_t limit)
{
	const size_t senders = rank_count - 1;
	const size_t per_peer = uses_network() ? 10 * MIB : 2 * MIB;
	/* The provider leaves a last wave of up to 16 MiB to libc. */
	const size_t untrimmed = 17 * MIB;
	struct buffer *buf = node_buffer(node, MEMORY_HOST, size);
	struct buffer *last = node_buffer(node, MEMORY_HOST, 8);
	size_t heap, resident, peak;
	struct op *ops;

	note("%zu messages of %zu bytes", count, size);
	malloc_trim(0);
	heap = heap_in_use();
	resident = resident_heap();
	barrier();
	if (rank) {
		ops = send_many(node, buf, size, count);
		send_pattern(node, last, node->peers[0], rank, rank);
		await_many(ops, count);
		barrier();
		return;
	}
	for (int sender = 1; sender < rank_count; sender++)
		recv_pattern(node, last, node->peers[sender], sender, sender);
	peak = heap_in_use();
	note("%zu-byte messages: the heap grew by %zu KiB", size,
	     (peak - heap) / KIB);

	CHECK(peak <= heap + limit + senders * per_peer);
	receive_many(node, buf, size, senders * count);
	note("%zu-byte messages: %zu KiB were resident, and now %zu", size,
	     resident / KIB, resident_heap() / KIB);
	/* A sanitizer has its own heap, which is not counted or given back. */
	if (peak > heap)
		CHECK(resident_heap() <= resident + untrimmed);
	barrier();
}

static void memory_is_bounded(void)
{
	struct buffer *buf;
	struct node *node;

	setenv("FI_CUDASHM_UNEXPECTED_LIMIT", "24M", 1);
	node = node_connect(NULL);
	/* The transport takes its own buffers at first contact. */
	buf = node_buffer(node, MEMORY_HOST, 8);
	for (int sender = 1; sender < rank_count; sender++) {
		if (rank == sender)
			send_pattern(node, buf, node->peers[0], 0, 0);
		else if (rank == 0)
			recv_pattern(node, buf, node->peers[sender], 0, 0);
	}
	flood_and_measure(node, 8, 120000, 24 * MIB);
	flood_and_measure(node, 20 * KIB, 3000, 24 * MIB);
	flood_and_measure(node, 40 * KIB, uses_network() ? 2000 : 40000,
			  24 * MIB);
}

/* Rank 1 fills rank 0 up, so that all its further messages are held. */
struct jam {
	struct node *node;
	struct buffer *buf;
	struct op *fillers;
};

static struct jam jam_begin(void)
{
	struct jam jam = {0};

	setenv("FI_CUDASHM_UNEXPECTED_LIMIT", "0", 1);
	jam.node = CONNECT(.caps = FI_FENCE);
	jam.buf = node_buffer(jam.node, MEMORY_HOST, 8);
	if (rank == 1) {
		jam.fillers = send_many(jam.node, jam.buf, 8, FILLERS);
		send_pattern(jam.node, jam.buf, jam.node->other, 0, 0);
		CHECK(!jam.fillers[FILLERS - 1].done);
	} else {
		recv_pattern(jam.node, jam.buf, jam.node->other, 0, 0);
	}
	return jam;
}

static void jam_end(struct jam *jam)
{
	barrier();
	if (rank == 1)
		await_many(jam->fillers, FILLERS);
	else
		receive_many(jam->node, jam->buf, 8, FILLERS);
	barrier();
}

#define HELD 3000
#define TAGS 256
#define LONGEST (48 * KIB)

static uint64_t tag_of(size_t message)
{
	return (message * 0x9e3779b97f4a7c15 >> 40) % TAGS;
}

/* Injects, then sends of each protocol. */
static size_t size_of(size_t message)
{
	static const size_t sizes[] = {7, 1000, 3000, 20 * KIB, LONGEST};

	return sizes[message % COUNT_OF(sizes)];
}

/* Message i is the sender's pattern from byte i onwards. */
static void send_held(struct node *node)
{
	struct buffer *buf = node_buffer(node, memory, LONGEST + HELD);
	struct op *ops = must_calloc(HELD, sizeof(*ops));

	buffer_fill(buf, rank);
	for (size_t i = 0; i < HELD; i++) {
		if (size_of(i) <= INJECT_SIZE) {
			POST(fi_tinjectdata(node->ep, buf->data + i, size_of(i),
					    i, node->other, tag_of(i)));
			ops[i].done = true;
		} else {
			POST(fi_tsenddata(node->ep, buf->data + i, size_of(i),
					  buf->desc, i, node->other, tag_of(i),
					  &ops[i]));
		}
	}
	await_many(ops, HELD);
}

/* A receive, and the message that the rules of matching give it. */
struct wish {
	struct buffer *buf;
	struct iovec iov;
	struct fi_msg_tagged msg;
	struct op op;
	size_t message;
};

static void make_wish(struct wish *wish, struct node *node, bool *taken)
{
	static const uint64_t masks[] = {0, 0, 0x3, 0xf0, TAGS - 1};
	const uint64_t ignore = masks[random() % COUNT_OF(masks)];
	size_t like = random() % HELD;

	while (taken[like])
		like = (like + 1) % HELD;
	wish->message = 0;
	while (taken[wish->message] ||
	       (tag_of(wish->message) ^ tag_of(like)) & ~ignore)
		wish->message++;
	taken[wish->message] = true;
	wish->iov = (struct iovec){wish->buf->data, LONGEST};
	wish->msg = (struct fi_msg_tagged){
		.msg_iov = &wish->iov,
		.desc = &wish->buf->desc,
		.iov_count = 1,
		.addr = random() % 2 ? node->other : FI_ADDR_UNSPEC,
		.tag = tag_of(like),
		.ignore = ignore,
		.context = &wish->op,
	};
}

static void check_entry(const struct wish *wish)
{
	CHECK_EQ(wish->op.entry.data, wish->message);
	CHECK_EQ(wish->op.entry.tag, tag_of(wish->message));
	CHECK_EQ(wish->op.entry.len, size_of(wish->message));
}

static void peek_until_found(struct node *node, struct wish *wish,
			     uint64_t flags)
{
	int error;

	do {
		POST(fi_trecvmsg(node->ep, &wish->msg,
				 FI_PEEK | FI_COMPLETION | flags));
		error = op_wait(&wish->op);
	} while (error == FI_ENOMSG);
	CHECK_OK(error);
	check_entry(wish);
}

static void receive_held(struct node *node)
{
	struct wish wishes[6] = {0};
	bool taken[HELD] = {0};

	for (size_t i = 0; i < COUNT_OF(wishes); i++)
		wishes[i].buf = node_buffer(node, memory, LONGEST);
	for (size_t done = 0; done < HELD; done += COUNT_OF(wishes)) {
		job_still_alive();
		for (size_t i = 0; i < COUNT_OF(wishes); i++) {
			const long dice = random() % 8;

			make_wish(&wishes[i], node, taken);
			if (dice < 2)
				peek_until_found(node, &wishes[i],
						 dice ? FI_CLAIM : 0);
			POST(fi_trecvmsg(node->ep, &wishes[i].msg,
					 FI_COMPLETION |
						 (dice == 1 ? FI_CLAIM : 0)));
		}
		for (struct wish *wish = wishes;
		     wish < wishes + COUNT_OF(wishes); wish++) {
			WAIT(&wish->op);
			check_entry(wish);
			buffer_expect_at(wish->buf, 0, size_of(wish->message),
					 1, wish->message);
			buffer_check(wish->buf);
		}
	}
}

static void held_messages_match_in_order(void)
{
	struct jam jam = jam_begin();

	srandom(settings.seed);
	(rank ? send_held : receive_held)(jam.node);
	jam_end(&jam);
}

static void post_write(struct node *node, const struct buffer *buf,
		       struct window window, uint64_t flags, struct op *op)
{
	void *desc = buf->desc;
	const struct fi_msg_rma msg = {
		.msg_iov = &(struct iovec){buf->data, buf->size},
		.desc = &desc,
		.iov_count = 1,
		.addr = node->other,
		.rma_iov = &(struct fi_rma_iov){window.addr, buf->size,
						window.key},
		.rma_iov_count = 1,
		.context = op,
	};

	POST(fi_writemsg(node->ep, &msg, flags | FI_COMPLETION));
}

static void only_a_fence_waits_for_held_messages(void)
{
	struct jam jam = jam_begin();
	struct buffer *buf = node_buffer(jam.node, MEMORY_HOST, 100);
	const struct window window = node_window(jam.node, buf, 0);
	struct op plain = {0}, fenced = {0}, later = {0};

	if (rank == 1) {
		post_write(jam.node, buf, window, 0, &plain);
		post_write(jam.node, buf, window, FI_FENCE, &fenced);
		post_write(jam.node, buf, window, 0, &later);
		WAIT(&plain);
	}
	settle();
	CHECK(!fenced.done && !later.done);
	jam_end(&jam);
	if (rank == 1) {
		WAIT(&fenced);
		WAIT(&later);
	}
	barrier();
}

static void held_send_can_be_cancelled(void)
{
	struct jam jam = jam_begin();
	struct op op = {0};

	if (rank == 1) {
		buffer_fill(jam.buf, 1);
		post_send(jam.node, jam.buf, jam.node->other, 1, &op);
		CHECK_OK(fi_cancel(&jam.node->ep->fid, &op));
		CHECK_EQ(op_wait(&op), FI_ECANCELED);
		send_pattern(jam.node, jam.buf, jam.node->other, 1, 2);
	} else {
		recv_pattern(jam.node, jam.buf, jam.node->other, 1, 2);
	}
	jam_end(&jam);
}

/* The sender's progress thread would hand the message over before the kill. */
static void sender_dies_holding_a_claimed_message(void)
{
	struct jam jam = jam_begin();
	struct wish wish = {.buf = jam.buf,
			    .iov = {jam.buf->data, 8},
			    .message = 0};

	wish.msg = (struct fi_msg_tagged){
		.msg_iov = &wish.iov,
		.iov_count = 1,
		.addr = FI_ADDR_UNSPEC,
		.context = &wish.op,
	};
	if (rank == 1)
		POST(fi_tinjectdata(jam.node->ep, jam.buf->data, size_of(0), 0,
				    jam.node->other, tag_of(0)));
	else
		peek_until_found(jam.node, &wish, 0);
	barrier();
	barrier_idle();
	if (rank == 0)
		peek_until_found(jam.node, &wish, FI_CLAIM);
	job_kill(1);
	POST(fi_trecvmsg(jam.node->ep, &wish.msg, FI_CLAIM | FI_COMPLETION));
	CHECK_EQ(op_wait(&wish.op), FI_ECONNRESET);
}

/* The receiver does not poll until every call has returned. */
static void sends_do_not_wait(void)
{
	struct node *node = node_connect(NULL);
	struct buffer *buf = node_buffer(node, memory, 8);
	const size_t count = memory == MEMORY_HOST ? FILLERS : FILLERS / 4;
	struct op *ops = rank ? send_many(node, buf, 8, count) : NULL;

	barrier_idle();
	if (rank)
		await_many(ops, count);
	else
		receive_many(node, buf, 8, count);
	barrier();
}

/* The sender even closes first, so all must be in shared memory. */
static void injects_do_not_wait(void)
{
	struct node *node = node_connect(NULL);
	struct buffer *buf = node_buffer(node, MEMORY_HOST, 1000);
	struct buffer *longer = node_buffer(node, MEMORY_HOST, 4000);
	/* Their completions stay in the queue until the case has ended. */
	static struct op ops[FILLERS];

	if (uses_network())
		skip("between nodes, injects wait for the network's buffers");
	for (size_t i = 0; rank == 1 && i < FILLERS; i++) {
		if (i % 100 < 5)
			post_send(node, longer, node->other, 1, &ops[i]);
		buffer_fill(buf, i);
		POST(fi_tinject(node->ep, buf->data, buf->size, node->other,
				0));
	}
	if (rank == 1)
		node_close_endpoint(node);
	barrier_idle();
	for (size_t i = 0; rank == 0 && i < FILLERS; i++)
		recv_pattern(node, buf, node->other, 0, i);
}

const struct test_case credit_cases[] = {
	{"credit/bounded-memory", memory_is_bounded, 4, ON_HOST},
	{"credit/matching-order", held_messages_match_in_order, 2, ON_BOTH},
	{"credit/fence", only_a_fence_waits_for_held_messages, 2, ON_HOST},
	{"credit/cancel", held_send_can_be_cancelled, 2, ON_HOST},
	{"credit/sender-dies", sender_dies_holding_a_claimed_message, 2,
	 ON_HOST | NO_ASYNC_PROGRESS},
	{"credit/sends-do-not-wait", sends_do_not_wait, 2, ON_BOTH},
	{"credit/injects-do-not-wait", injects_do_not_wait, 2, ON_HOST},
	{0},
};
