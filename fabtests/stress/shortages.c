/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Makes each of the provider's calls for memory, mappings, descriptors, threads
 * and CUDA fail in turn. Operations may then fail, but none may hang or deliver
 * a wrong byte, later ones must work, and nothing may leak.
 */
#include "../../prov/cudashm/test/sim/cuda_sim.h"
#include "heap.h"
#include "traffic.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#define MAX_DRIVER_CALLS 128

/* Shared with the process of each trial, which reports through it. */
static struct trial {
	/* Of the CUDA call to fail; -1 for libc's. */
	int driver_call;
	/* How many calls to let through first. */
	int passes;
	bool struck;
	/* As the provider looks them up. */
	char driver_calls[MAX_DRIVER_CALLS][64];
} * trial;

static _Atomic int countdown = -1, excuses;
static _Atomic bool heap_is_scarce;

static bool strikes(int error)
{
	if (countdown < 0 || countdown-- != 0)
		return false;
	excuses++;
	errno = error;
	return true;
}

static bool strikes_heap(bool one_object)
{
	return heap_is_scarce && strikes(ENOMEM);
}

static bool excuse_once(void)
{
	return excuses-- > 0;
}

static void *scarce_mmap(void *address, size_t size, int protection, int flags,
			 int fd, off_t offset)
{
	return strikes(ENOMEM) ?
		       MAP_FAILED :
		       mmap(address, size, protection, flags, fd, offset);
}

static int scarce_memfd_create(const char *name, unsigned flags)
{
	return strikes(EMFILE) ? -1 : memfd_create(name, flags);
}

static int scarce_socket(int domain, int type, int protocol)
{
	return strikes(EMFILE) ? -1 : socket(domain, type, protocol);
}

static int scarce_accept4(int fd, void *address, socklen_t *size, int flags)
{
	return strikes(EMFILE) ?
		       -1 :
		       accept4(fd, (struct sockaddr *)address, size, flags);
}

static int scarce_epoll_create1(int flags)
{
	return strikes(EMFILE) ? -1 : epoll_create1(flags);
}

static FILE *scarce_fopen(const char *path, const char *mode)
{
	return strikes(EMFILE) ? NULL : fopen(path, mode);
}

static int scarce_pthread_create(pthread_t *thread, const pthread_attr_t *attr,
				 void *(*run)(void *), void *argument)
{
	return strikes(EAGAIN) ? EAGAIN :
				 pthread_create(thread, attr, run, argument);
}

static void *noting_dlsym(void *library, const char *name)
{
	static int count;

	CHECK(count < MAX_DRIVER_CALLS - 1);
	/* The test's own copies need this one. */
	if (strcmp(name, "cuStreamSynchronize"))
		snprintf(trial->driver_calls[count++],
			 sizeof(*trial->driver_calls), "%s", name);
	return dlsym(library, name);
}

static void interpose_all(void)
{
#define SCARCE(name) interpose(#name, scarce_##name)
	SCARCE(mmap);
	SCARCE(memfd_create);
	SCARCE(socket);
	SCARCE(accept4);
	SCARCE(epoll_create1);
	SCARCE(fopen);
	SCARCE(pthread_create);
	heap_watch(strikes_heap);
	interpose("dlsym", noting_dlsym);
}

/* NULL unless this rank is to meet a failure of the driver. */
static const char *failing_call(void)
{
	return rank == 0 && trial->driver_call >= 0 ?
		       trial->driver_calls[trial->driver_call] :
		       NULL;
}

/* The test's own CUDA calls must not come between these two. */
static unsigned long arm_driver(void)
{
	const char *call = failing_call();

	if (!call)
		return 0;
	SIMULATOR(cudasim_fail)(call, trial->passes, 1, 0);
	return SIMULATOR(cudasim_calls)(call);
}

static void disarm_driver(unsigned long made)
{
	const char *call = failing_call();

	if (!call)
		return;
	SIMULATOR(cudasim_fail)(call, 0, 0, 0);
	trial->struck |= SIMULATOR(cudasim_calls)(call) > made + trial->passes;
}

static void prove_despite_failure(void)
{
	const unsigned long made = arm_driver();

	traffic.unreliable = EVERYBODY;
	traffic_prove(EVERYBODY);
	traffic_barrier();
	disarm_driver(made);
}

static void make_heap_scarce(struct fid_ep *unused)
{
	heap_is_scarce = true;
}

/*
 * libfabric's utility layers crash, exit or keep a reference if an allocation
 * fails as they open a domain or an address vector, bind a queue or insert the
 * first address. So those calls get all the heap that they want.
 */
static struct node *connect_in_want(struct fi_info *info)
{
	struct node *node = node_open(
		&(struct node_options){.info = info,
				       .before_enable = make_heap_scarce});
	const struct address address = node_address_of(node, !rank);
	struct fid_ep *spare;

	if (fi_endpoint(node->domain, info, &spare, NULL))
		CHECK(excuse_once());
	else
		CHECK_OK(fi_close(&spare->fid));
	heap_is_scarce = false;
	node->peers[!rank] = node_insert(node, &address);
	heap_is_scarce = true;
	return node;
}

static void run_trial(void)
{
	const bool by_libc = rank == 0 && trial->driver_call < 0;
	struct holdings before;
	struct fi_info *info;
	struct node *node;
	unsigned long made;

	interpose_all();
	start_memory();
	/* Whatever is set up once in a process is no leak. */
	node = node_open(NULL);
	buffer_free(buffer_new(memory, 1));
	info = fi_dupinfo(node->info);
	node_close(node);
	before = holdings_now();
	heap_forgive();

	node_excuse = excuse_once;
	countdown = by_libc ? trial->passes : -1;
	/*
	 * Enabling an endpoint sets up the copy engine, with calls of its own.
	 */
	made = arm_driver();
	node = connect_in_want(info);
	disarm_driver(made);
	traffic_start_together(node);
	prove_despite_failure();
	traffic_finish();
	if (by_libc)
		trial->struck = countdown < 0;
	barrier_idle();
	holdings_await(before);
	/* The provider remembers whether it could map the other rank's GPU. */
	heap_check_no_leak(memory != MEMORY_HOST && gpus_are_separate());
}

/* Collective, in new processes. Returns whether rank 0 met the failure. */
static bool try_failing(int driver_call, int passes)
{
	bool struck[MAX_RANKS];
	pid_t child;

	if (!trial)
		trial = mmap(NULL, sizeof(*trial), PROT_READ | PROT_WRITE,
			     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(trial != MAP_FAILED);
	trial->driver_call = driver_call;
	trial->passes = passes;
	trial->struck = false;
	note("failing %s after %d calls",
	     driver_call < 0 ? "libc" : trial->driver_calls[driver_call],
	     passes);
	job_still_alive();
	child = job_fork();
	if (!child) {
		run_trial();
		_exit(OUTCOME_PASSED);
	}
	job_reap(child);
	job_allgather(&trial->struck, struck, sizeof(*struck), NULL);
	return struck[0];
}

/* After the set-up, the only calls are those for unexpected messages. */
static void libc_calls(void)
{
	const int most = settings.full ? 200 : 70;
	const int stride = settings.full || memory == MEMORY_HOST ? 1 : 4;
	int passes = 0;

	while (passes < most && try_failing(-1, passes))
		passes += stride;
	CHECK(passes > 20);
}

static void driver_calls(void)
{
	const int most = settings.full ? 10 : 1;
	int struck = 0;

	find_simulator_control("cudasim_fail");
	try_failing(-1, INT_MAX);
	for (int call = 0; *trial->driver_calls[call]; call++)
		for (int passes = 0; passes < most && try_failing(call, passes);
		     passes++)
			struck++;
	CHECK(struck > 10);
}

static bool refuses_all(bool one_object)
{
	return heap_is_scarce;
}

static bool refuses_arrays(bool one_object)
{
	return heap_is_scarce && !one_object;
}

/* The address is good, so the error must not blame it. */
static void first_post(void)
{
	struct node *node;

	heap_watch(refuses_all);
	node = node_connect(NULL);
	heap_is_scarce = true;
	CHECK_EQ(fi_send(node->ep, NULL, 0, NULL, node->other, NULL),
		 -FI_ENOMEM);
	CHECK_EQ(fi_recv(node->ep, NULL, 0, NULL, node->other, NULL),
		 -FI_ENOMEM);
	heap_is_scarce = false;
}

/* The send fails before it has a receive, and takes nothing else with it. */
static void deferred_send(void)
{
	struct op op = {0}, bystander = {0};
	struct buffer *buf;
	struct node *node;

	heap_watch(refuses_arrays);
	node = node_connect(NULL);
	pass_every_way(node, node_buffer(node, MEMORY_HOST, 8));
	buf = node_buffer(node, memory, 8 * KIB);
	if (rank == 0) {
		post_send(node, buf, node->other, 1, &op);
		heap_is_scarce = true;
		CHECK_EQ(op_wait(&op), FI_ENOMEM);
		heap_is_scarce = false;
		POST(fi_inject(node->ep, NULL, 0, node->other));
	} else {
		POST(fi_recv(node->ep, NULL, 0, NULL, node->other, &bystander));
		WAIT(&bystander);
	}
}

const struct test_case shortage_cases[] = {
	{"shortage/first-post", first_post, 1, ON_HOST},
	{"shortage/deferred-send", deferred_send, 2, ON_DEVICE},
	{"shortage/libc", libc_calls, 2, ON_BOTH | LATE_START},
	{"shortage/driver", driver_calls, 2, ON_DEVICE | LATE_START},
	{0},
};
