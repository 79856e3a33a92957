/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What becomes of operations when a peer or its link fails. */
#include "../stress/process.h"

#include <inttypes.h>

/* Several times what it takes to notice that a peer has gone. */
#define NOTICE_MS 3000

static void use_network(void)
{
	setenv("FI_CUDASHM_LOCAL_LINK", "network", 1);
}

/* Collective. Passes a first message, after which nobody polls. */
static struct node *connect_and_greet(struct buffer *buf)
{
	struct node *node = node_connect(NULL);

	pass_message(node, buf, 0, EXPECTED);
	barrier();
	barrier_idle();
	return node;
}

static ssize_t try_send(struct node *node, struct buffer *buf, uint64_t flags,
			struct op *op)
{
	return TRY_POST(try_tsendmsg(node, REQUEST(buf, 1, node->other,
						   .flags = flags, .op = op)));
}

/* Each level has a node of its own, which has not polled since the death. */
static void send_to_the_dead(void)
{
	static const uint64_t levels[] = {0, FI_INJECT, FI_INJECT_COMPLETE,
					  FI_TRANSMIT_COMPLETE};
	struct buffer *buf = buffer_new(memory, 8);
	struct node *nodes[COUNT_OF(levels)];
	struct op ops[COUNT_OF(levels)] = {0};
	ssize_t posted[COUNT_OF(levels)];

	for (size_t i = 0; i < COUNT_OF(levels); i++)
		nodes[i] = connect_and_greet(buf);
	job_kill(1);
	for (size_t i = 0; i < COUNT_OF(levels); i++)
		posted[i] = try_send(nodes[i], buf, levels[i], &ops[i]);
	for (size_t i = 0; i < COUNT_OF(levels); i++) {
		note("level %#" PRIx64, levels[i]);
		CHECK(posted[i] || op_wait(&ops[i]) ||
		      (uses_network() && levels[i] != FI_TRANSMIT_COMPLETE));
	}
}

static struct node *connect_and_cut_off(struct buffer *buf)
{
	struct node *node;

	if (!job_has_nodes())
		skip("the ranks need nodes of their own");
	node = connect_and_greet(buf);
	if (rank == 1)
		job_set_link(false);
	barrier_idle();
	return node;
}

static void mend_link(void)
{
	barrier();
	if (rank == 1)
		job_set_link(true);
	barrier();
}

static void transmit_needs_the_link(void)
{
	struct buffer *buf = buffer_new(memory, 8);
	struct node *node = connect_and_cut_off(buf);
	struct op op = {0};

	if (rank == 0) {
		CHECK_OK(try_send(node, buf, FI_TRANSMIT_COMPLETE, &op));
		CHECK(op_wait(&op) != 0);
	}
	mend_link();
}

/* The second message is lost with the link, and the third must not pass it. */
static void lost_send_is_reported(void)
{
	struct buffer *buf = buffer_new(memory, 8);
	struct node *node = connect_and_cut_off(buf);
	struct op op = {0}, event = {0};

	if (rank == 0) {
		CHECK_OK(try_send(node, buf, 0, &op));
		/* Only some links complete a send that has gone nowhere. */
		if (!op_wait(&op)) {
			while (!node_poll(node, &event))
				usleep(1000);
			CHECK(event.entry.err && !event.entry.op_context);
			CHECK_EQ(event.entry.flags, FI_SEND);
		}
	}
	mend_link();
	if (event.entry.err)
		CHECK_EQ(try_send(node, buf, 0, &op), -event.entry.err);
	/* The tag differs, because TCP may yet deliver the second message. */
	(rank ? recv_pattern : send_pattern)(
		node, buf, rank ? FI_ADDR_UNSPEC : node->other, 1, 3);
	barrier();
}

/* No queue is left to tell, and the receiver cannot be reached. */
static void close_reports_lost_send(void)
{
	struct buffer *buf = buffer_new(memory, 8);
	struct node *node = connect_and_cut_off(buf);

	if (rank == 0) {
		POST(fi_tinject(node->ep, "", 1, node->other, 0));
		CHECK(fi_close(&node->ep->fid) < 0);
		node->ep = NULL;
	}
	mend_link();
}

/* Many programs exit without closing. progress() fails at a stray error. */
static void exit_is_no_loss(void)
{
	struct buffer *buf = buffer_new(memory, 8);

	use_network();
	connect_and_greet(buf);
	job_kill(1);
	progress_for_ms(NOTICE_MS);
}

static void inject_to_nobody(void)
{
	struct node *node = (use_network(), node_open(NULL));
	struct node *gone = node_open(NULL);
	const struct address address = node_address(gone);
	const fi_addr_t to = node_insert(node, &address);

	node_close(gone);
	for (int i = 0; i < 2; i++)
		CHECK_EQ(TRY_POST(fi_tinject(node->ep, "", 1, to, 0)),
			 -FI_EHOSTUNREACH);
}

/* Rank 1 dies before its receive is posted, and rank 2 long after. */
static void silent_peers_die(void)
{
	struct node *node = CONNECT(.wait_obj = FI_WAIT_FD);
	struct buffer *buf = buffer_new(memory, 8);
	struct fi_cq_tagged_entry entry;
	struct op ops[3] = {0};

	job_kill(1);
	if (rank == 0) {
		post_recv(node, buf, node->peers[1], 0, &ops[1]);
		post_recv(node, buf, node->peers[2], 0, &ops[2]);
		CHECK_EQ(fi_cq_sread(node->cq, &entry, 1, NULL, -1),
			 -FI_EAVAIL);
		CHECK_EQ(op_wait(&ops[1]), FI_EHOSTUNREACH);
	}
	settle();
	CHECK(!ops[2].done);
	job_kill(2);
	CHECK(op_wait(&ops[2]) != 0);
}

static void silent_peers_die_on_network(void)
{
	use_network();
	silent_peers_die();
}

/* Nobody is at a well-known address until its server starts. */
static void receive_awaits_a_server(void)
{
	struct node *client = node_open(NULL), *server;
	const struct address address = node_address(client);
	struct buffer *buf = buffer_new(memory, 8);
	struct op op = {0};
	char service[40];

	snprintf(service, sizeof(service), "late-%d-%" PRIu64, getpid(),
		 now_us());
	CHECK_EQ(fi_av_insertsvc(client->av, NULL, service, &client->other, 0,
				 NULL),
		 1);
	post_recv(client, buf, client->other, 0, &op);
	progress_for_ms(NOTICE_MS / 3);
	server = node_open(&(struct node_options){.service = service});
	send_pattern(server, buffer_new(memory, 8),
		     node_insert(server, &address), 0, 1);
	WAIT(&op);
}

static void publish_and_dawdle(struct fid_ep *ep)
{
	struct address mine, all[MAX_RANKS];

	CHECK_OK(fi_getname(&ep->fid, &mine, &(size_t){sizeof(mine)}));
	job_allgather(&mine, all, sizeof(mine), NULL);
	barrier_idle();
}

static void send_before_enable(void)
{
	struct buffer *buf = buffer_new(memory, 8);
	struct address address;
	struct op op = {0};
	struct node *node;

	if (rank == 1) {
		node = node_open(&(struct node_options){
			.before_enable = publish_and_dawdle});
		recv_pattern(node, buf, FI_ADDR_UNSPEC, 0, 1);
	} else {
		node = node_open(NULL);
		address = node_address_of(node, 1);
		buffer_fill(buf, 1);
		post_send(node, buf, node_insert(node, &address), 0, &op);
		progress_for_ms(NOTICE_MS / 3);
		barrier_idle();
		WAIT(&op);
	}
	barrier();
}

static void send_before_enable_on_network(void)
{
	use_network();
	send_before_enable();
}

static _Atomic bool heap_is_full;

static void *calloc_unless_full(size_t count, size_t size)
{
	return heap_is_full ? NULL : calloc(count, size);
}

static void lost_completion_is_reported(void)
{
	struct op op = {0}, event;
	struct node *node;

	interpose("calloc", calloc_unless_full);
	node = node_open(NULL);
	post_recv(node, buffer_new(memory, 8), FI_ADDR_UNSPEC, 0, &op);
	heap_is_full = true;
	CHECK_OK(fi_cancel(&node->ep->fid, &op));
	heap_is_full = false;
	while (!node_poll(node, &event))
		usleep(1000);
	CHECK_EQ(event.entry.err, FI_EOVERRUN);
}

const struct test_case failure_cases[] = {
	{"failure/send-to-the-dead", send_to_the_dead, 2, ON_HOST},
	{"failure/transmit-needs-the-link", transmit_needs_the_link, 2,
	 ON_HOST},
	{"failure/lost-send-is-reported", lost_send_is_reported, 2, ON_HOST},
	{"failure/close-reports-lost-send", close_reports_lost_send, 2,
	 ON_HOST},
	{"failure/exit-is-no-loss", exit_is_no_loss, 2, ON_HOST},
	{"failure/inject-to-nobody", inject_to_nobody, 1, ON_HOST},
	{"failure/silent-local-peers-die", silent_peers_die, 3, ON_HOST},
	{"failure/silent-remote-peers-die", silent_peers_die_on_network, 3,
	 ON_HOST},
	{"failure/receive-awaits-a-server", receive_awaits_a_server, 1,
	 ON_HOST},
	{"failure/local-send-before-enable", send_before_enable, 2, ON_HOST},
	{"failure/remote-send-before-enable", send_before_enable_on_network, 2,
	 ON_HOST},
	{"failure/lost-completion-is-reported", lost_completion_is_reported, 1,
	 ON_HOST},
	{0},
};
