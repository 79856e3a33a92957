/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Sends a small and a large tagged message from one process to another, checks
 * them, and prints the paths that cudashm chose.
 *
 *	cc -o transfer transfer.c $(pkg-config --cflags --libs libfabric)
 */
#include <errno.h>
#include <inttypes.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_cudashm.h>
#include <rdma/fi_tagged.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define LARGE (4 << 20)
#define TIMEOUT_MS 10000

#define CHECK(call) check(call, #call)

struct node {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	fi_addr_t peer;
};

/* cudashm needs no registration to send or receive. */
static unsigned char buffer[LARGE];

static void fail(const char *what, const char *why)
{
	fprintf(stderr, "%s: %s\n", what, why);
	exit(EXIT_FAILURE);
}

static void check(ssize_t result, const char *call)
{
	if (result < 0)
		fail(call, fi_strerror(-result));
}

static void node_open(struct node *node)
{
	struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
	struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_CONTEXT,
				     .wait_obj = FI_WAIT_UNSPEC};
	struct fi_info *hints = fi_allocinfo();

	if (!hints)
		fail("fi_allocinfo", "out of memory");
	hints->caps = FI_TAGGED;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->fabric_attr->prov_name = strdup("cudashm");
	CHECK(fi_getinfo(FI_VERSION(2, 1), NULL, NULL, 0, hints, &node->info));
	fi_freeinfo(hints);

	CHECK(fi_fabric(node->info->fabric_attr, &node->fabric, NULL));
	CHECK(fi_domain(node->fabric, node->info, &node->domain, NULL));
	CHECK(fi_av_open(node->domain, &av_attr, &node->av, NULL));
	CHECK(fi_cq_open(node->domain, &cq_attr, &node->cq, NULL));
	CHECK(fi_endpoint(node->domain, node->info, &node->ep, NULL));
	CHECK(fi_ep_bind(node->ep, &node->av->fid, 0));
	CHECK(fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_enable(node->ep));
}

static void node_close(struct node *node)
{
	CHECK(fi_close(&node->ep->fid));
	CHECK(fi_close(&node->cq->fid));
	CHECK(fi_close(&node->av->fid));
	CHECK(fi_close(&node->domain->fid));
	CHECK(fi_close(&node->fabric->fid));
	fi_freeinfo(node->info);
}

/* libfabric leaves it to the program to get an address to its peer. */
static void swap_addresses(struct node *node, int fd)
{
	char address[FI_NAME_MAX];
	size_t length = sizeof(address);

	CHECK(fi_getname(&node->ep->fid, address, &length));
	if (write(fd, address, length) != (ssize_t)length ||
	    read(fd, address, length) != (ssize_t)length)
		fail("swapping addresses", "the other process has gone");
	if (fi_av_insert(node->av, address, 1, &node->peer, 0, NULL) != 1)
		fail("fi_av_insert", "the address was refused");
}

/* Waiting on the queue is also what drives the transfer. */
static void wait_for_completion(struct node *node)
{
	struct fi_cq_err_entry error = {0};
	struct fi_cq_entry entry;
	ssize_t result = fi_cq_sread(node->cq, &entry, 1, NULL, TIMEOUT_MS);

	if (result == -FI_EAVAIL && fi_cq_readerr(node->cq, &error, 0) == 1)
		result = -error.err;
	check(result, "waiting for a completion");
}

static unsigned char pattern(size_t size, size_t index)
{
	return (size + index) % 251;
}

static void send_message(struct node *node, size_t size, uint64_t tag)
{
	ssize_t result;

	for (size_t i = 0; i < size; i++)
		buffer[i] = pattern(size, i);
	/* -FI_EAGAIN asks for progress, which reading no entries makes. */
	while ((result = fi_tsend(node->ep, buffer, size, NULL, node->peer, tag,
				  NULL)) == -FI_EAGAIN)
		fi_cq_read(node->cq, NULL, 0);
	check(result, "fi_tsend");
	wait_for_completion(node);
}

static void receive_message(struct node *node, size_t size, uint64_t tag)
{
	CHECK(fi_trecv(node->ep, buffer, size, NULL, FI_ADDR_UNSPEC, tag, 0,
		       NULL));
	wait_for_completion(node);
	for (size_t i = 0; i < size; i++)
		if (buffer[i] != pattern(size, i))
			fail("checking the message", "a byte is wrong");
	printf("received and verified %zu bytes\n", size);
}

static void print_paths(struct node *node, const char *role)
{
	static const char *const names[FI_CUDASHM_PATH_COUNT] = {
		[FI_CUDASHM_PATH_EAGER] = "the ring, with the request",
		[FI_CUDASHM_PATH_STREAM] = "the ring, after the request",
		[FI_CUDASHM_PATH_CMA] = "cross-memory attach",
	};
	struct fi_cudashm_ep_ops *ops;
	struct fi_cudashm_stats stats;

	CHECK(fi_open_ops(&node->ep->fid, FI_CUDASHM_EP_OPS, 0, (void **)&ops,
			  NULL));
	CHECK(ops->get_stats(node->ep, &stats, sizeof(stats)));
	for (int path = 0; path < FI_CUDASHM_PATH_COUNT; path++)
		if (names[path] && stats.path[path].bytes)
			printf("%s moved %" PRIu64 " bytes by %s\n", role,
			       stats.path[path].bytes, names[path]);
}

static void run(bool sender, int fd)
{
	void (*move)(struct node * node, size_t size,
		     uint64_t tag) = sender ? send_message : receive_message;
	struct node node;

	node_open(&node);
	swap_addresses(&node, fd);
	move(&node, 64, 1);
	move(&node, LARGE, 2);
	print_paths(&node, sender ? "sender" : "receiver");
	node_close(&node);
}

int main(void)
{
	int fds[2], status;
	pid_t child;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, fds))
		fail("socketpair", strerror(errno));
	child = fork();
	if (child < 0)
		fail("fork", strerror(errno));

	if (child == 0) {
		close(fds[0]);
		run(false, fds[1]);
		return EXIT_SUCCESS;
	}

	close(fds[1]);
	run(true, fds[0]);
	if (waitpid(child, &status, 0) < 0 || status)
		fail("the receiver", "it did not succeed");
	return EXIT_SUCCESS;
}
