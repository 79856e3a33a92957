/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Which receive a message meets, under light and heavy traffic. */
#include "topics.h"

#define ANY_TAG UINT64_MAX
#define WINDOW 64

/*
 * Ranks 1 and 2 send these in turn, each after the last has arrived. Rank 0
 * posts the receives in turn, either all before or all after. The lists are
 * chosen so that both orders must give the same pairs.
 */
static const struct {
	int sender;
	uint64_t tag;
} sends[] = {
	{1, 0x11},
	{2, 0x11},
	{1, 0x12},
	{1, 0x11},
	{2, 0x21},
	{2, 0x11},
	{1, 1ULL << 63 | 0x11},
	{1, 0x11},
};

static const struct {
	/* 0 for any. */
	int sender;
	uint64_t tag, ignore;
	size_t meets;
} receives[] = {
	{0, 1ULL << 63 | 0x11, 0, 6},
	{2, 0x11, 0, 1},
	{0, 0x10, 0x0f, 0},
	{0, 0x11, 0, 3},
	{2, 0, ANY_TAG, 4},
	{0, 0, ANY_TAG, 2},
	{1, 0x11, 0, 7},
	{0, 0x01, 0xf0, 5},
};

/* Alternates protocols, which must not overtake each other. */
static size_t size_of_send(size_t index)
{
	return index % 2 ? 16 : LARGE;
}

static void post_ordered_sends(struct node *node, struct op *ops)
{
	for (size_t i = 0; i < COUNT_OF(sends); i++) {
		if (rank == sends[i].sender) {
			struct buffer *buf = node_buffer(node, memory,
							 size_of_send(i));

			buffer_fill(buf, i);
			post_send(node, buf, node->peers[0], sends[i].tag,
				  &ops[i]);
		}
		settle();
	}
}

static void match_in_order(struct node *node, enum arrival arrival)
{
	struct buffer *bufs[COUNT_OF(receives)];
	struct op ops[COUNT_OF(receives)] = {0};

	if (rank) {
		barrier();
		post_ordered_sends(node, ops);
		for (size_t i = 0; i < COUNT_OF(sends); i++)
			if (rank == sends[i].sender)
				WAIT(&ops[i]);
		return;
	}
	if (arrival == UNEXPECTED) {
		barrier();
		post_ordered_sends(node, NULL);
	}
	for (size_t i = 0; i < COUNT_OF(receives); i++) {
		int from = receives[i].sender;

		bufs[i] = node_buffer(node, memory, LARGE);
		POST(try_trecvmsg(
			node, REQUEST(bufs[i], 1,
				      from ? node->peers[from] : FI_ADDR_UNSPEC,
				      receives[i].tag, receives[i].ignore,
				      .op = &ops[i])));
	}
	if (arrival == EXPECTED) {
		barrier();
		post_ordered_sends(node, NULL);
	}
	for (size_t i = 0; i < COUNT_OF(receives); i++) {
		size_t meets = receives[i].meets;

		note("receive %zu, unexpected %d", i, arrival);
		WAIT(&ops[i]);
		CHECK_EQ(ops[i].entry.tag, sends[meets].tag);
		CHECK_EQ(ops[i].source, node->peers[sends[meets].sender]);
		buffer_expect_at(bufs[i], 0, size_of_send(meets), meets, 0);
		buffer_check(bufs[i]);
	}
}

static void posting_order(void)
{
	struct node *node = CONNECT(.caps = FI_SOURCE);
	struct buffer *hello = node_buffer(node, memory, 8);

	/* Connect first, so that settle() has only one message to wait for. */
	if (rank)
		send_pattern(node, hello, node->peers[0], 0, rank);
	for (int i = 1; rank == 0 && i < rank_count; i++)
		recv_pattern(node, hello, node->peers[i], 0, i);
	match_in_order(node, EXPECTED);
	match_in_order(node, UNEXPECTED);
}

static void tagged_and_untagged_apart(void)
{
	struct node *node = node_connect(NULL);
	struct buffer *plain = buffer_new(memory, 64);
	struct buffer *tagged = buffer_new(memory, 64);
	struct op op = {0};

	if (rank == 0) {
		barrier();
		send_pattern(node, tagged, node->other, 0, 1);
		buffer_fill(plain, 2);
		POST(try_sendmsg(node,
				 REQUEST(plain, 1, node->other, .op = &op)));
	} else {
		POST(try_recvmsg(node,
				 REQUEST(plain, 1, node->other, .op = &op)));
		barrier();
		recv_pattern(node, tagged, node->other, 0, 1);
	}
	WAIT(&op);
	buffer_check_holds(plain, 2);
}

/* Posts one operation for each of `count` equal slices of a buffer. */
static struct op *post_slices(struct node *node, struct buffer *buf,
			      size_t count, bool sending)
{
	struct op *ops = must_calloc(count, sizeof(*ops));
	size_t size = buf->size / count;

	for (size_t i = 0; i < count; i++) {
		char *slice = buf->data + i * size;

		if (sending)
			POST(fi_tsend(node->ep, slice, size, buf->desc,
				      node->other, 1, &ops[i]));
		else
			POST(fi_trecv(node->ep, slice, size, buf->desc,
				      node->other, 1, 0, &ops[i]));
	}
	return ops;
}

static void wait_slices(struct op *ops, size_t count)
{
	for (size_t i = 0; i < count; i++)
		WAIT(&ops[i]);
	free(ops);
}

/* Both ranks send. With `between`, the sends come first, and it next. */
static void pass_slices(struct node *node, size_t size, size_t count,
			void (*between)(struct node *node))
{
	struct buffer *out = node_buffer(node, memory, size * count);
	struct buffer *in = node_buffer(node, memory, size * count);
	uint64_t seed = next_seed() << 1;
	struct op *sent, *received;

	note("%zu messages of %zu bytes", count, size);
	buffer_fill(out, seed + rank);
	if (between) {
		sent = post_slices(node, out, count, true);
		between(node);
		received = post_slices(node, in, count, false);
	} else {
		received = post_slices(node, in, count, false);
		barrier();
		sent = post_slices(node, out, count, true);
	}
	wait_slices(sent, count);
	wait_slices(received, count);
	buffer_check_holds(in, seed + !rank);
	buffer_free(in);
	buffer_free(out);
}

static void bidirectional_windows(void)
{
	struct node *node = node_connect(NULL);

	FOR_EACH_SIZE(size, all_sizes)
		if (size <= LARGE)
			pass_slices(node, size, WINDOW, NULL);
}

static void pass_the_awaited_one(struct node *node)
{
	struct buffer *buf = node_buffer(node, memory, LARGE);

	pass_message(node, buf, 0, EXPECTED);
	pass_message(node, buf, 1, EXPECTED);
}

/* Unmatched messages must hold neither ring space nor a send slot. */
static void unexpected_flood(void)
{
	struct node *node = node_connect(NULL);
	size_t scale = memory == MEMORY_HOST ? 10 : 1;

	pass_slices(node, 8, 3000 * scale, pass_the_awaited_one);
	pass_slices(node, 5000, 300 * scale, pass_the_awaited_one);
	pass_slices(node, EAGER_LIMIT + 1, 150 * scale, pass_the_awaited_one);
}

const struct test_case matching_cases[] = {
	{"match/posting-order", posting_order, 3, ON_BOTH},
	{"match/tagged-and-untagged-apart", tagged_and_untagged_apart, 2,
	 ON_HOST},
	{"match/bidirectional-windows", bidirectional_windows, 2, ON_BOTH},
	{"match/unexpected-flood", unexpected_flood, 2, ON_BOTH},
	{0},
};
