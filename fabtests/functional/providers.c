/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The ofi link over providers other than tcp, as the stand-in plays them. */
#include "../../prov/cudashm/test/standin/standin.h"
#include "network.h"
#include "topics.h"

#include <config.h>
#include <dlfcn.h>
#include <pthread.h>
#include <time.h>

#define PLUGIN STANDIN_DIRECTORY "/libstandin-fi.so"
#define BULK (MIB + 3)
/* More than the sockets under the stand-in hold. */
#define HUGE (32 * MIB)
#define PARTS 20
#define IDLE_MS 300

/* The case must not have called libfabric yet. */
static void use_model(const char *model)
{
	char *path;

	if (access(PLUGIN, R_OK) || job_has_nodes())
		skip("the stand-in needs the build directory and loopback");
	CHECK(asprintf(&path, STANDIN_DIRECTORY ":%s",
		       getenv("FI_PROVIDER_PATH") ?: "") > 0);
	setenv("FI_PROVIDER_PATH", path, 1);
	free(path);
	setenv("CUDASHM_TEST_PROVIDER", model, 1);
	setenv("CUDASIM_DMABUF", "1", 1);
	setenv("FI_CUDASHM_LOCAL_LINK", "network", 1);
	unsetenv("FI_CUDASHM_LINK");
	unsetenv("FI_CUDASHM_OFI_PROVIDER");
	/* The link takes the others by itself. */
	if (!strcmp(model, "opx"))
		setenv("FI_CUDASHM_OFI_PROVIDER", model, 1);
	/* The stand-in's GPUDirect reaches only the simulator's memory. */
	if (memory != MEMORY_HOST && strcmp(model, "efa-emulated") != 0)
		gpu_need_simulator();
}

static struct node *connect_over(const char *model)
{
	use_model(model);
	return node_connect(NULL);
}

static const struct standin_counts *counts(void)
{
	void *plugin = dlopen(PLUGIN, RTLD_NOW | RTLD_NOLOAD);

	CHECK(plugin);
	return dlsym(plugin, "standin_counts");
}

static void paths(const char *model, bool has_gpudirect)
{
	struct node *node = connect_over(model);
	const struct fi_cudashm_stats stats =
		measure(node, node_buffer(node, memory, BULK));
	const bool direct = memory == MEMORY_HOST || has_gpudirect;

	CHECK_EQ(counts()->endpoints, 1);
	CHECK_EQ(stats.path[FI_CUDASHM_PATH_NET_READ].bytes, direct * 4 * BULK);
	CHECK_EQ(stats.path[FI_CUDASHM_PATH_NET_WRITE].bytes,
		 direct * 2 * BULK);
	CHECK_EQ(stats.path[FI_CUDASHM_PATH_STAGED].bytes == 0, direct);
	FOR_EACH_SIZE(size, protocol_sizes)
		pass_every_way(node, node_buffer(node, memory, size));
	/* No key outlives its operation. */
	CHECK_EQ(counts()->reachable, 0);
}

static void efa_paths(void)
{
	paths("efa", true);
}

static void emulated_paths(void)
{
	paths("efa-emulated", false);
}

static void cxi_paths(void)
{
	paths("cxi", true);
}

static void opx_paths(void)
{
	paths("opx", false);
}

/* Rank 0 sends parts of one allocation into parts of another. */
static void registrations(bool keeps_keys)
{
	struct node *node;
	struct buffer *buf;
	struct op op = {0};

	setenv("FI_CUDASHM_VERBS_KEEP_GPU_KEYS", keeps_keys ? "yes" : "no", 1);
	node = connect_over("efa");
	buf = buffer_new(memory, BULK);
	for (size_t i = 0; i < PARTS; i++) {
		const size_t offset = 1001 * i, size = LARGE + i;

		buffer_expect_at(buf, offset, size, i, 0);
		if (rank == 0) {
			buffer_store(buf);
			POST(fi_send(node->ep, buf->data + offset, size, NULL,
				     node->other, &op));
		} else {
			POST(fi_recv(node->ep, buf->data + offset, size, NULL,
				     node->other, &op));
		}
		WAIT(&op);
		buffer_check(buf);
	}
	CHECK_EQ(counts()->device_regions, rank || keeps_keys ? 1 : PARTS);
	CHECK_EQ(counts()->reachable, keeps_keys);
	/* The provider may not close a domain that still has regions. */
	node_close(node);
	CHECK_EQ(counts()->reachable, 0);
}

static void own_side_is_cached(void)
{
	registrations(false);
}

static void keys_are_kept(void)
{
	registrations(true);
}

struct sending {
	struct node *node;
	struct buffer *buf;
};

static void *send_from_thread(void *argument)
{
	const struct sending *sending = argument;
	struct op op = {0};

	post_send(sending->node, sending->buf, sending->node->other, 0, &op);
	WAIT(&op);
	return NULL;
}

/* cxi needs a CUDA context to register, and a new thread has none. */
static void thread_without_context(void)
{
	struct sending sending = {.node = connect_over("cxi")};
	pthread_t thread;

	sending.buf = buffer_new(memory, BULK);
	if (rank == 0) {
		buffer_fill(sending.buf, 1);
		CHECK_OK(pthread_create(&thread, NULL, send_from_thread,
					&sending));
		CHECK_OK(pthread_join(thread, NULL));
	} else {
		recv_pattern(sending.node, sending.buf, FI_ADDR_UNSPEC, 0, 1);
	}
	CHECK_EQ(counts()->device_regions, 1);
}

/* A job that may not use the NIC still runs, over tcp. */
static void denied_domain(void)
{
	struct node *node = connect_over("cxi-denied");

	pass_message(node, buffer_new(memory, BULK), 0, EXPECTED);
	CHECK_EQ(counts()->endpoints, 0);
}

static void mixed_providers(void)
{
	struct node *node;
	struct op op = {0};

	use_model("efa");
	if (rank == 1)
		setenv("FI_CUDASHM_OFI_PROVIDER", "tcp", 1);
	node = node_connect(NULL);
	if (rank == 0) {
		post_send(node, buffer_new(memory, 8), node->other, 0, &op);
		CHECK(op_wait(&op) != 0);
	}
	barrier();
}

/* The ranks take the GPUs in falling order, as no default would. */
static void nearest_domain(void)
{
	const int gpu = STANDIN_DOMAINS - 1 - 2 * rank;
	struct node *node;
	char *topology;

	if (!dlopen("libhwloc.so.15", RTLD_NOW) || !getenv("srcdir") ||
	    !CUDASHM_HAVE_HWLOC)
		skip("it needs hwloc, and srcdir for the topology");
	CHECK(asprintf(&topology, "%s/fabtests/verbs/four-gpu-four-nic.xml",
		       getenv("srcdir")) > 0);
	setenv("HWLOC_XMLFILE", topology, 1);
	free(topology);
	setenv("CUDASIM_DEVICES", "4", 1);
	setenv("CUDA_VISIBLE_DEVICES", (char[]){'0' + gpu, '\0'}, 1);
	use_model("cxi");
	start_memory();
	node = node_connect(NULL);
	pass_message(node, buffer_new(memory, BULK), 0, EXPECTED);
	CHECK_EQ(counts()->domain, gpu);
}

static long cpu_ms(void)
{
	struct timespec used;

	CHECK_OK(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used));
	return used.tv_sec * 1000 + used.tv_nsec / 1000000;
}

/* Rank 1 waits for a message that comes late. */
static void sleeps(const char *model)
{
	struct node *node = (use_model(model), CONNECT(.wait_obj = FI_WAIT_FD));
	struct buffer *buf = buffer_new(memory, BULK);
	struct fi_cq_tagged_entry entry;
	struct op op = {0};
	long before;

	pass_message(node, buf, 0, EXPECTED);
	barrier();
	if (rank == 0) {
		usleep(IDLE_MS * 1000);
		send_pattern(node, buf, node->other, 0, 1);
		return;
	}
	post_recv(node, buf, node->other, 0, &op);
	before = cpu_ms();
	CHECK_EQ(fi_cq_sread(node->cq, &entry, 1, NULL, -1), 1);
	CHECK(cpu_ms() - before < IDLE_MS / 5);
	buffer_check_holds(buf, 1);
	CHECK_EQ(counts()->endpoints, 1);
}

static void efa_sleeps(void)
{
	sleeps("efa");
}

static void cxi_sleeps(void)
{
	sleeps("cxi");
}

static void opx_sleeps(void)
{
	sleeps("opx");
}

/*
 * Rank 0 loses rank 1 in the middle of a copy into its buffer, which is its own
 * RDMA for a message, and rank 1's for a read. The provider could go on.
 */
static void lose_peer_during(const char *model, uint64_t transfer)
{
	struct node *node = connect_over(model);
	struct buffer *buf = node_buffer(node, memory, HUGE);
	struct buffer *small = node_buffer(node, memory, 8);
	const struct window window = node_window(node, buf, 1);
	struct op op = {0};

	/* A completed send that nobody has confirmed would be reported lost. */
	pass_rma(node, small, 0, FI_WRITE);
	barrier();
	if (transfer == FI_MSG)
		(rank ? post_send : post_recv)(node, buf, node->other, 0, &op);
	else if (rank == 0)
		POST(try_rmamsg(node, FI_READ,
				REQUEST(buf, .addr = node->other,
					.window = window, .op = &op)));
	/* Each turn moves no more than the sockets hold. */
	for (int turn = 0; turn < 4; turn++) {
		if (rank == turn % 2)
			progress_for_ms(2);
		barrier_idle();
	}
	if (rank == 0) {
		break_connection(CM_CONNECTION);
		CHECK(op_wait(&op) != 0);
		buffer_fill(buf, 5);
	}
	barrier_idle();
	progress_for_ms(200);
	if (rank == 0)
		buffer_check(buf);
	else if (transfer == FI_MSG)
		CHECK(op_wait(&op) != 0);
	/* The link opens a new endpoint for the next contact. */
	barrier();
	(rank ? recv_pattern : send_pattern)(
		node, small, rank ? FI_ADDR_UNSPEC : node->other, 0, 6);
	CHECK(rank || counts()->endpoints == 2);
}

static void own_copy_stops(void)
{
	lose_peer_during("cxi", FI_MSG);
}

static void peers_copy_stops(void)
{
	lose_peer_during("efa-emulated", FI_READ);
}

/* Where the NIC copies, the loss of rank 2 costs rank 1 nothing. */
static void bystander(void)
{
	struct node *node = connect_over("efa");
	struct buffer *buf = buffer_new(memory, BULK);
	struct buffer *small = buffer_new(memory, 8);
	struct op lost = {0}, kept = {0};

	for (int other = 1; other < rank_count; other++) {
		if (rank == 0)
			send_pattern(node, small, node->peers[other], 0, 1);
		else if (rank == other)
			recv_pattern(node, small, node->peers[0], 0, 1);
	}
	buffer_fill(buf, 2 + rank);
	if (rank == 0) {
		post_send(node, buf, node->peers[1], 0, &kept);
		post_send(node, buf, node->peers[2], 0, &lost);
	}
	settle();
	job_kill(2);
	if (rank == 0)
		CHECK(op_wait(&lost) != 0);
	barrier();
	if (rank == 0)
		WAIT(&kept);
	else
		recv_pattern(node, buf, node->peers[0], 0, 2);
	CHECK_EQ(counts()->endpoints, 1);
}

const struct test_case provider_cases[] = {
	{"ofi/efa", efa_paths, 2, ON_BOTH},
	{"ofi/efa-emulated", emulated_paths, 2, ON_DEVICE},
	{"ofi/cxi", cxi_paths, 2, ON_BOTH},
	{"ofi/opx", opx_paths, 2, ON_HOST},
	{"ofi/registered-once", own_side_is_cached, 2, ON_DEVICE},
	{"ofi/kept-keys", keys_are_kept, 2, ON_DEVICE},
	{"ofi/thread-without-context", thread_without_context, 2, ON_DEVICE},
	{"ofi/denied-domain", denied_domain, 2, ON_HOST},
	{"ofi/mixed-providers", mixed_providers, 2, ON_HOST},
	{"ofi/nearest-domain", nearest_domain, 2, ON_DEVICE | LATE_START},
	{"ofi/sleeps-efa", efa_sleeps, 2, ON_HOST},
	{"ofi/sleeps-cxi", cxi_sleeps, 2, ON_HOST},
	{"ofi/sleeps-opx", opx_sleeps, 2, ON_HOST},
	{"ofi/own-copy-stops", own_copy_stops, 2, ON_HOST | NO_ASYNC_PROGRESS},
	{"ofi/peers-copy-stops", peers_copy_stops, 2,
	 ON_HOST | NO_ASYNC_PROGRESS},
	{"ofi/bystander", bystander, 3, ON_HOST},
	{0},
};
