/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Peers of every sort: oneself, strangers, crowds, and those who leave. */
#include "topics.h"

#include <sys/resource.h>

#define CROWD 300

/* Both nodes belong to this process, and may be the same. */
static void pass_locally(struct node *from, struct node *to)
{
	struct address address = node_address(to);
	fi_addr_t addr = node_insert(from, &address);

	FOR_EACH_SIZE(size, protocol_sizes) {
		struct buffer *out = node_buffer(from, memory, size);
		struct buffer *in = node_buffer(to, memory, size);
		struct window w = node_window(to, in, rank);
		struct op op = {0};

		note("%zu bytes, to itself %d", size, from == to);
		buffer_fill(out, 1);
		post_send(from, out, addr, 0, &op);
		progress_for_ms(1);
		recv_pattern(to, in, FI_ADDR_UNSPEC, 0, 1);
		WAIT(&op);

		post_recv(to, in, FI_ADDR_UNSPEC, 0, &op);
		send_pattern(from, out, addr, 0, 2);
		WAIT(&op);
		buffer_check_holds(in, 2);

		for (int reading = 0; reading < 2; reading++) {
			buffer_fill(reading ? in : out, 3 + reading);
			POST(try_rmamsg(from, reading ? FI_READ : FI_WRITE,
					REQUEST(out, 1, addr, .window = w,
						.op = &op)));
			WAIT(&op);
			buffer_check_holds(reading ? out : in, 3 + reading);
		}
	}
}

static void same_process(void)
{
	struct node *first = node_open(NULL), *second = node_open(NULL);

	pass_locally(first, first);
	pass_locally(first, second);
}

/* Rank 1 inserts the sender only when its third message is already waiting. */
static void unknown_sender(void)
{
	struct node *node =
		node_open(&(struct node_options){.caps = FI_SOURCE});
	struct buffer *buf = node_buffer(node, memory, LARGE);
	struct address address = node_address_of(node, !rank);
	struct op op = {0};

	if (rank == 0)
		node->other = node_insert(node, &address);
	else
		node->other = FI_ADDR_UNSPEC;
	pass_rma(node, buf, 0, FI_WRITE);
	pass_rma(node, buf, 0, FI_READ);
	if (rank == 0) {
		send_pattern(node, buf, node->other, 0, 1);
		post_send(node, buf, node->other, 1, &op);
		settle();
		WAIT(&op);
		return;
	}
	post_recv(node, buf, FI_ADDR_UNSPEC, 0, &op);
	WAIT(&op);
	CHECK_EQ(op.source, FI_ADDR_NOTAVAIL);
	buffer_check_holds(buf, 1);
	buffer_fill(buf, 2);
	settle();
	node->other = node_insert(node, &address);
	post_recv(node, buf, node->other, 1, &op);
	WAIT(&op);
	CHECK_EQ(op.source, node->other);
	buffer_check_holds(buf, 1);
}

static void raise_file_limit(void)
{
	struct rlimit limit;

	CHECK_OK(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = limit.rlim_max;
	CHECK_OK(setrlimit(RLIMIT_NOFILE, &limit));
}

/* Rank 0 has one endpoint; rank 1 has the crowd, all alive at once. */
static void many_peers(void)
{
	struct buffer *buf = buffer_new(memory, 100);
	struct node *nodes[CROWD];
	fi_addr_t addrs[CROWD];

	raise_file_limit();
	for (int i = 0; i < CROWD; i++) {
		struct address address;

		nodes[i] = rank == 0 && i ? nodes[0] : node_open(NULL);
		address = node_address_of(nodes[i], !rank);
		addrs[i] = node_insert(nodes[i], &address);
	}
	for (int sender = 1; sender >= 0; sender--) {
		for (int i = 0; i < CROWD; i++) {
			/* Only the source tells the crowd's messages apart. */
			int peer = rank == sender ? i : CROWD - 1 - i;

			note("rank %d sending, peer %d", sender, peer);
			(rank == sender ? send_pattern : recv_pattern)(
				nodes[peer], buf, addrs[peer], 0,
				peer + sender);
		}
	}
}

static void check_unreachable(struct node *node, struct buffer *buf,
			      fi_addr_t addr)
{
	struct op op = {0};
	ssize_t ret = TRY_POST(try_tsendmsg(
		node, REQUEST(buf, 1, addr, .flags = FI_DELIVERY_COMPLETE,
			      .op = &op)));

	if (ret)
		CHECK_EQ(ret, -FI_EHOSTUNREACH);
	else
		CHECK(op_wait(&op) != 0);
}

static void nobody_at_address(void)
{
	struct node *node = node_open(NULL), *gone = node_open(NULL);
	struct address address = node_address(gone);

	node_close(gone);
	check_unreachable(node, buffer_new(memory, 8),
			  node_insert(node, &address));
	pass_locally(node, node);
}

/* Rank 2 leaves while rank 0 has operations pending on it. */
static void lose_peer(bool killed)
{
	struct node *node = node_connect(NULL);
	struct buffer *buf = node_buffer(node, memory, LARGE);
	struct window window = node_window(node, buf, 2);
	struct op ops[3] = {0};

	if (rank != 1)
		(rank ? recv_pattern :
			send_pattern)(node, buf, node->peers[2 - rank], 0, 1);
	barrier();
	barrier_idle();
	if (rank == 0) {
		struct request request = {buf, 1, node->peers[2],
					  .window = window, .op = &ops[0]};

		/* Over tcp, a send of this size may otherwise be done at once.
		 */
		request.flags = uses_network() ? FI_DELIVERY_COMPLETE : 0;
		POST(try_tsendmsg(node, &request));
		request.flags = 0;
		request.op++;
		POST(try_rmamsg(node, FI_WRITE, &request));
		request.op++;
		POST(try_rmamsg(node, FI_READ, &request));
	}
	if (killed) {
		job_kill(2);
	} else {
		barrier_idle();
		if (rank == 2) {
			buffer_free(buf);
			node_close(node);
		}
		/* A poll before the close would let rank 0 copy by itself. */
		barrier_idle();
		if (rank == 2)
			return;
	}
	if (rank == 0) {
		for (size_t i = 0; i < COUNT_OF(ops); i++)
			CHECK(op_wait(&ops[i]) != 0);
		check_unreachable(node, buf, node->peers[2]);
	}
	(rank ? recv_pattern : send_pattern)(node, buf, node->peers[!rank], 0,
					     2);
}

static void killed_peer(void)
{
	lose_peer(true);
}

static void closed_peer(void)
{
	lose_peer(false);
}

/* What was sent and completed must outlive its sender. */
static void sender_closes_first(void)
{
	struct node *node = node_connect(NULL);
	struct buffer *buf = buffer_new(memory, EAGER_LIMIT);

	if (rank == 0) {
		send_pattern(node, buf, node->other, 0, 1);
		node_close(node);
	}
	barrier();
	if (rank == 1) {
		progress_for_ms(50);
		recv_pattern(node, buf, node->other, 0, 1);
	}
}

const struct test_case peer_cases[] = {
	{"peer/same-process", same_process, 1, ON_BOTH},
	{"peer/unknown-sender", unknown_sender, 2, ON_BOTH},
	{"peer/many", many_peers, 2, ON_HOST},
	{"peer/nobody-at-address", nobody_at_address, 1, ON_HOST},
	{"peer/killed", killed_peer, 3, ON_BOTH | NO_ASYNC_PROGRESS},
	{"peer/closed", closed_peer, 3, ON_BOTH | NO_ASYNC_PROGRESS},
	{"peer/sender-closes-first", sender_closes_first, 2, ON_BOTH},
	{0},
};
