/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What a hung endpoint says that it is waiting for, and when it says so. */
#include "stalls.h"

#include <pthread.h>
#include <stdarg.h>
#include <sys/mman.h>

#define TEXT_OF(number) #number
#define TEXT(number) TEXT_OF(number)

static off_t seen;

/* The reports go to a file, while the test's own messages stay visible. */
void stalls_watch(void)
{
	const int captured = memfd_create("stderr", MFD_CLOEXEC);
	FILE *visible = fdopen(dup(STDERR_FILENO), "w");

	CHECK(captured >= 0 && visible);
	setenv("FI_CUDASHM_REPORT_STALLS", TEXT(STALL_SECONDS), 1);
	setbuf(visible, NULL);
	stderr = visible;
	CHECK_EQ(dup2(captured, STDERR_FILENO), STDERR_FILENO);
	close(captured);
}

static const char *news(void)
{
	static char text[16 * KIB];
	const ssize_t size = pread(STDERR_FILENO, text, sizeof(text) - 1, seen);

	CHECK(size >= 0);
	seen += size;
	text[size] = '\0';
	return text;
}

/* The stall is timed from the first tick that sees no traffic. */
const char *stalls_after(struct node *node, uint64_t seconds)
{
	fi_cq_read(node->cq, NULL, 0);
	clock_advance(SECOND);
	fi_cq_read(node->cq, NULL, 0);
	clock_advance(seconds * SECOND);
	fi_cq_read(node->cq, NULL, 0);
	return news();
}

static __attribute__((format(printf, 2, 3))) void
check_says(const char *report, const char *format, ...)
{
	char line[256];
	va_list args;

	va_start(args, format);
	vsnprintf(line, sizeof(line), format, args);
	va_end(args);
	if (!strstr(report, line))
		FAIL("no \"%s\" in:\n%s", line, report);
}

/* Each knows the other as peer 1, and they have exchanged a message. */
static void open_pair(struct node *nodes[2])
{
	const struct node_options options = {.caps = FI_FENCE,
					     .wait_obj = FI_WAIT_UNSPEC};

	clock_start();
	stalls_watch();
	for (int i = 0; i < 2; i++)
		nodes[i] = clock_open_node(&options);
	for (int i = 0; i < 4; i++) {
		const struct address address =
			node_address(nodes[i % 2 ^ i / 2]);

		nodes[i % 2]->other = node_insert(nodes[i % 2], &address);
	}
	for (int i = 0; i < 2; i++) {
		struct op op = {0};

		POST(fi_recv(nodes[i]->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, &op));
		POST(fi_inject(nodes[!i]->ep, NULL, 0, nodes[!i]->other));
		WAIT(&op);
	}
}

static void mismatched_tags(void)
{
	static struct op ops[3];
	struct buffer *buf = buffer_new(memory, LARGE);
	struct node *nodes[2];
	const char *report;

	open_pair(nodes);
	post_send(nodes[0], buf, nodes[0]->other, 0x11, &ops[0]);
	post_recv(nodes[1], buf, nodes[1]->other, 0x22, &ops[1]);
	POST(fi_trecv(nodes[1]->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0x300, 0xff,
		      &ops[2]));

	report = stalls_after(nodes[0], STALL_SECONDS);
	check_says(report, "cudashm[%d]: no traffic for %d s\n", getpid(),
		   STALL_SECONDS);
	check_says(report,
		   "  send of %zu bytes to peer 1 (pid %d), tag 0x11: "
		   "waits for the peer to post a receive",
		   LARGE, getpid());

	report = stalls_after(nodes[1], STALL_SECONDS);
	check_says(report,
		   "  receive of %zu bytes from peer 1 (pid %d), tag 0x22: "
		   "waits for a message\n",
		   LARGE, getpid());
	check_says(report, "  receive of 0 bytes from any peer, tag 0x300 "
			   "ignoring 0xff: waits for a message\n");
	check_says(report,
		   "  message of %zu bytes from peer 1 (pid %d), tag 0x11: "
		   "waits for a receive\n",
		   LARGE, getpid());
	node_close_all();
}

static void absent_target(void)
{
	static struct op ops[2];
	struct buffer *buf = buffer_new(memory, 8);
	struct node *nodes[2];
	const char *report;

	open_pair(nodes);
	/* Only its target can make a fenced access. */
	POST(try_rmamsg(nodes[0], FI_READ,
			REQUEST(buf, .addr = nodes[0]->other, .op = &ops[0],
				.flags = FI_FENCE)));
	POST(try_rmamsg(nodes[0], FI_WRITE,
			REQUEST(buf, .addr = nodes[0]->other, .op = &ops[1],
				.flags = FI_FENCE)));
	report = stalls_after(nodes[0], STALL_SECONDS);
	check_says(report,
		   "  read of 8 bytes from peer 1 (pid %d): "
		   "waits for the peer to poll",
		   getpid());
	check_says(report,
		   "  write of 8 bytes to peer 1 (pid %d): "
		   "waits for earlier operations",
		   getpid());
	node_close_all();
}

static void once_for_each_stall(void)
{
	static struct op ops[100];
	struct node *nodes[2], *node;

	open_pair(nodes);
	node = nodes[0];
	for (size_t i = 0; i < COUNT_OF(ops); i++)
		POST(fi_recv(node->ep, NULL, 0, NULL, node->other, &ops[i]));
	for (size_t i = 0; i < 2; i++) {
		CHECK(!*stalls_after(node, STALL_SECONDS - 10));
		check_says(stalls_after(node, 10), "  and %zu more of these\n",
			   COUNT_OF(ops) - 10 - i);
		CHECK(!*stalls_after(node, STALL_SECONDS));
		POST(fi_inject(nodes[1]->ep, NULL, 0, nodes[1]->other));
		WAIT(&ops[i]);
	}
	/* An endpoint that waits for nothing is merely idle. */
	CHECK(!*stalls_after(nodes[1], STALL_SECONDS));
	node_close_all();
}

static void *pass_time_until_report(void *cq)
{
	while (!*news()) {
		clock_advance(STALL_SECONDS * SECOND);
		usleep(1000);
	}
	CHECK_OK(fi_cq_signal(cq));
	return NULL;
}

/* The endpoint has never had a peer, so nothing else would wake it. */
static void while_asleep(void)
{
	static struct op op;
	struct fi_cq_tagged_entry entry;
	struct node *node;
	pthread_t thread;

	clock_start();
	stalls_watch();
	node = clock_open_node(
		&(struct node_options){.wait_obj = FI_WAIT_UNSPEC});
	POST(fi_recv(node->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, &op));
	CHECK_OK(pthread_create(&thread, NULL, pass_time_until_report,
				node->cq));
	CHECK_EQ(fi_cq_sread(node->cq, &entry, 1, NULL, -1), -FI_EAGAIN);
	CHECK_OK(pthread_join(thread, NULL));
}

const struct test_case stall_cases[] = {
	{"stall/mismatched-tags", mismatched_tags, 1, ON_HOST},
	{"stall/absent-target", absent_target, 1, ON_HOST},
	{"stall/once-each", once_for_each_stall, 1, ON_HOST},
	{"stall/while-asleep", while_asleep, 1, ON_HOST},
	{0},
};
