/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Which way host memory travels, by the settings and by what is allowed. */
#include "topics.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define BULK (5 * MIB + 3)

/* Skips the case if ranks may not reach into each other, as under Yama. */
static void require_cma(void)
{
	struct probe {
		pid_t pid;
		struct iovec iov;
	} mine = {getpid(), {&mine, 1}}, all[MAX_RANKS];
	char byte;

	/* Fails, harmlessly, where there is no Yama to ask. */
	prctl(PR_SET_PTRACER, getppid());
	job_allgather(&mine, all, sizeof(mine), NULL);
	if (process_vm_readv(all[!rank].pid, &(struct iovec){&byte, 1}, 1,
			     &all[!rank].iov, 1, 0) != 1)
		skip("cross-memory attach is denied here");
	barrier_idle();
}

/* Makes this process's own CMA calls fail, as a container's filter does. */
static void deny_cma(void)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
			 offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1,
			 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
	};
	struct sock_fprog filter = {COUNT_OF(rules), rules};

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
		skip("no seccomp filters here");
}

static struct node *connect_copying_by(const char *method)
{
	setenv("FI_CUDASHM_HOST_COPY", method, 1);
	return node_connect(NULL);
}

static void check_only_path(struct node *node, size_t size,
			    enum fi_cudashm_path only)
{
	struct fi_cudashm_stats stats =
		measure(node, node_buffer(node, memory, size));

	for (unsigned path = 0; path < FI_CUDASHM_PATH_COUNT; path++) {
		note("path %u", path);
		CHECK_EQ(stats.path[path].bytes,
			 path == only ? EVERY_WAY * size : 0);
	}
	CHECK(stats.path[only].operations >= EVERY_WAY);
	CHECK_EQ(stats.fallbacks, 0);
}

static void by_ring(void)
{
	check_only_path(connect_copying_by("ring"), BULK,
			FI_CUDASHM_PATH_STREAM);
}

static void by_cma(void)
{
	require_cma();
	check_only_path(connect_copying_by("cma"), BULK, FI_CUDASHM_PATH_CMA);
}

static void check_falls_back(struct node *node)
{
	struct fi_cudashm_stats stats =
		measure(node, node_buffer(node, memory, BULK));

	CHECK_EQ(stats.path[FI_CUDASHM_PATH_CMA].bytes, 0);
	CHECK_EQ(stats.path[FI_CUDASHM_PATH_STREAM].bytes, EVERY_WAY * BULK);
	CHECK(stats.fallbacks > 0);
}

static void cma_denied_on_both_sides(void)
{
	deny_cma();
	check_falls_back(connect_copying_by("cma"));
}

static void cma_denied_on_one_side(void)
{
	struct node *node;

	if (rank == 0)
		deny_cma();
	node = connect_copying_by("cma");
	FOR_EACH_SIZE(size, protocol_sizes)
		pass_every_way(node, node_buffer(node, memory, size));
}

static void cma_denied_later(void)
{
	struct node *node;

	require_cma();
	node = connect_copying_by("cma");
	check_only_path(node, BULK, FI_CUDASHM_PATH_CMA);
	deny_cma();
	check_falls_back(node);
}

/* The CPU can read memory that is only writable, but CMA refuses to. */
static void cma_refuses_one_of_many(void)
{
	const size_t size = 12 * KIB, odd_one = 5;
	struct fi_cudashm_stats stats;
	struct buffer *bufs[12];
	struct op ops[COUNT_OF(bufs)] = {0};
	struct node *node;
	char *pages = mmap(NULL, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			   -1, 0);

	require_cma();
	setenv("FI_CUDASHM_EAGER_LIMIT", "1k", 1);
	node = connect_copying_by("cma");
	pass_message(node, buffer_new(memory, 8), 0, EXPECTED);
	node_take_stats(node);
	barrier_idle();
	for (size_t i = 0; i < COUNT_OF(bufs); i++) {
		bufs[i] = rank == 0 && i == odd_one ?
				  buffer_within(memory, pages, size) :
				  buffer_new(memory, size - 2 * GUARD);
		if (rank == 0)
			buffer_fill(bufs[i], i);
		(rank ? post_recv : post_send)(node, bufs[i], node->other, i,
					       &ops[i]);
	}
	barrier_idle();
	for (size_t i = 0; i < COUNT_OF(bufs); i++) {
		WAIT(&ops[i]);
		buffer_check_holds(bufs[i], i);
	}
	stats = node_take_stats(node);
	CHECK_EQ(stats.path[FI_CUDASHM_PATH_STREAM].bytes, bufs[0]->size);
	CHECK_EQ(stats.path[FI_CUDASHM_PATH_CMA].operations,
		 COUNT_OF(bufs) - 1);
}

static void check_eager_limit(size_t limit)
{
	struct node *node = node_connect(NULL);

	for (size_t size = limit; size <= limit + 1; size++) {
		struct fi_cudashm_path_stats eager;

		pass_message(node, buffer_new(memory, size), 0, EXPECTED);
		eager = node_take_stats(node).path[FI_CUDASHM_PATH_EAGER];
		CHECK_EQ(eager.operations, size == limit);
		CHECK_EQ(eager.bytes, size == limit ? size : 0);
	}
}

static void default_eager_limit(void)
{
	check_eager_limit(EAGER_LIMIT);
}

static void chosen_eager_limit(void)
{
	setenv("FI_CUDASHM_EAGER_LIMIT", " 64k", 1);
	check_eager_limit(64 * KIB);
}

/* Settings are read once in a process, so each rank tries its own. */
static void bad_eager_limit(void)
{
	static const char *const values[] = {"plenty", "-1", "64kk"};
	struct fi_info *info;

	setenv("FI_CUDASHM_EAGER_LIMIT", values[rank], 1);
	CHECK(fi_getinfo(API_VERSION, NULL, NULL, 0, NULL, &info) < 0);
}

static void cuda_without_a_device(void)
{
	struct iovec iov = {(void *)0x7000000000, 4 * KIB};
	struct fi_mr_attr attr = {
		.mr_iov = &iov,
		.iov_count = 1,
		.access = ALL_ACCESS,
		.iface = FI_HMEM_CUDA,
	};
	struct fid_mr *mr;
	struct node *node;

	setenv("CUDA_VISIBLE_DEVICES", "", 1);
	setenv("CUDASIM_DEVICES", "0", 1);
	node = node_connect(NULL);
	CHECK(fi_mr_regattr(node->domain, &attr, 0, &mr) < 0);
	pass_every_way(node, node_buffer(node, memory, LARGE));
}

const struct test_case host_path_cases[] = {
	{"path/ring", by_ring, 2, ON_HOST},
	{"path/cma", by_cma, 2, ON_HOST},
	{"path/cma-denied-on-both-sides", cma_denied_on_both_sides, 2, ON_HOST},
	{"path/cma-denied-on-one-side", cma_denied_on_one_side, 2, ON_HOST},
	{"path/cma-denied-later", cma_denied_later, 2, ON_HOST},
	{"path/cma-refuses-one-of-many", cma_refuses_one_of_many, 2, ON_HOST},
	{"path/default-eager-limit", default_eager_limit, 2, ON_HOST},
	{"path/chosen-eager-limit", chosen_eager_limit, 2, ON_HOST},
	{"path/bad-eager-limit", bad_eager_limit, 3, ON_HOST},
	{"path/cuda-without-a-device", cuda_without_a_device, 2, ON_HOST},
	{0},
};
