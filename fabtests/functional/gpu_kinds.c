/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What is peculiar to each kind of CUDA memory: chunks, slices and relays. */
#include "gpu_common.h"

#if CUDASHM_HAVE_CUDA

#include <dirent.h>
#include <sys/mman.h>

#define RELAY_AREA (32 * MIB)
/* For the sockets and threads of a first contact. */
#define SPARE_DESCRIPTORS 16

static char *reserve(size_t chunks)
{
	CUdeviceptr base;

	CU(cuMemAddressReserve, &base, chunks * VMM_GRANULE, 0, 0, 0);
	return (char *)(uintptr_t)base;
}

static void map_chunks(char *base, size_t first, size_t end)
{
	for (size_t i = first; i < end; i++)
		gpu_map_chunk(memory, address_of(base) + i * VMM_GRANULE,
			      VMM_GRANULE);
}

/* From an odd offset in the first chunk, to one that is in the last. */
static void pass_chunks(struct node *node, char *base, size_t chunks)
{
	struct buffer *buf = buffer_within(memory, base + MIB + 3 + rank,
					   chunks * VMM_GRANULE - MIB - 1001);
	struct fi_cudashm_stats stats;

	node_register(node, buf, ALL_ACCESS);
	stats = measure(node, buf);
	check_direct(&stats, EVERY_WAY * buf->size);
	buffer_free(buf);
}

static void vmm_grows_and_changes(void)
{
	struct node *node = node_connect(NULL);
	char *base = reserve(3);

	for (size_t chunks = 1; chunks <= 3; chunks++) {
		note("grown to %zu chunks", chunks);
		map_chunks(base, chunks - 1, chunks);
		pass_chunks(node, base, chunks);
	}
	for (size_t i = 0; i < 3; i++) {
		note("chunk %zu replaced", i);
		CU(cuMemUnmap, address_of(base) + i * VMM_GRANULE, VMM_GRANULE);
		map_chunks(base, i, i + 1);
		pass_chunks(node, base, 3);
	}
	note("two chunks replaced by a larger one");
	for (size_t i = 1; i < 3; i++)
		CU(cuMemUnmap, address_of(base) + i * VMM_GRANULE, VMM_GRANULE);
	gpu_map_chunk(memory, address_of(base) + VMM_GRANULE, 2 * VMM_GRANULE);
	pass_chunks(node, base, 3);
}

/* What the driver said of an address before must not be believed any longer. */
static void host_address_becomes_device(void)
{
	struct node *node = node_connect(NULL);
	char *base = reserve(1);

	for (int round = 0; round < 5; round++) {
		CHECK_OK(mprotect(base, VMM_GRANULE, PROT_READ | PROT_WRITE));
		pass_message(node, buffer_within(MEMORY_HOST, base, KIB), 0,
			     EXPECTED);
		CHECK_OK(mprotect(base, VMM_GRANULE, PROT_NONE));
		map_chunks(base, 0, 1);
		pass_message(node, buffer_within(memory, base, KIB), 0,
			     EXPECTED);
		barrier();
		CU(cuMemUnmap, address_of(base), VMM_GRANULE);
	}
}

static size_t count_descriptors(void)
{
	DIR *directory = opendir("/proc/self/fd");
	size_t count = 0;

	CHECK(directory);
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

static void vmm_many_chunks(void)
{
	/* Either is more than one launch can take. */
	const size_t chunks = gpu_is_simulated() ? 130 : 500;
	const size_t size = chunks * VMM_GRANULE;
	struct node *node = node_connect(NULL);
	char *base = rank ? gpu_alloc(MEMORY_PRIVATE, size) : reserve(chunks);
	struct fi_cudashm_stats stats;
	size_t allowed;

	if (rank == 0)
		map_chunks(base, 0, chunks);
	allowed = count_descriptors() + SPARE_DESCRIPTORS;
	/* The simulator itself keeps one for each chunk that it imports. */
	if (rank == 1 && gpu_is_simulated())
		allowed += chunks;

	for (int sender = 0; sender < 2; sender++)
		pass_sampled(node, base + 3, size - 8, sender, VMM_GRANULE - 1);
	stats = node_take_stats(node);
	check_direct(&stats, 2 * (size - 8));
	CHECK_EQ(stats.imports, gpus_are_isolated() ? 0 : chunks);
	CHECK(count_descriptors() <= allowed);
}

/* Only the sender can copy, so each slice must name the chunk that it is in. */
static void multi_receive_in_chunks(void)
{
	const size_t messages = 3;
	struct node *node = CONNECT(.caps = FI_MULTI_RECV,
				    .keep_completions = rank == 1);
	struct fi_cudashm_stats stats;
	struct buffer *buf;
	struct op op;

	if (rank == 0) {
		buf = node_buffer(node, MEMORY_PRIVATE, VMM_GRANULE);
	} else {
		char *base = reserve(messages + 1);

		map_chunks(base, 0, messages + 1);
		buf = buffer_within(memory, base, (messages + 1) * VMM_GRANULE);
		POST(try_recvmsg(node,
				 REQUEST(buf, 1, FI_ADDR_UNSPEC,
					 .flags = FI_MULTI_RECV, .op = &op)));
	}
	for (size_t i = 0; i < messages; i++) {
		op = (struct op){0};
		if (rank == 0) {
			buffer_fill(buf, i);
			POST(fi_send(node->ep, buf->data, buf->size, buf->desc,
				     node->other, &op));
			WAIT(&op);
			continue;
		}
		while (!node_poll(node, &op))
			progress();
		CHECK_OK(op.entry.err);
		buffer_expect_at(buf, i * VMM_GRANULE, VMM_GRANULE, i, 0);
	}
	buffer_check(buf);
	stats = node_take_stats(node);
	check_direct(&stats, messages * VMM_GRANULE);
}

static void relay_beyond_its_area(void)
{
	struct node *node = node_connect(NULL);
	struct buffer *buf = node_buffer(node, rank ? MEMORY_VMM : MEMORY_POOL,
					 RELAY_AREA + LARGE);
	struct fi_cudashm_stats stats = measure(node, buf);

	check_relayed(&stats, EVERY_WAY * buf->size);
}

/* Each rank is sent more at once than its area holds. */
static void relay_many_in_flight(void)
{
	struct flight flight = {.node = node_connect(NULL)};
	struct fi_cudashm_stats stats;

	for (size_t i = 0; i < 160; i++)
		flight_add(&flight, buffer_new(MEMORY_POOL,
					       i % 31 ? LARGE + i : 3 * MIB));
	flight_pass(&flight);
	stats = node_take_stats(flight.node);
	/* Those that wait too long for room may go through the host. */
	CHECK(gpus_are_isolated() ||
	      stats.path[FI_CUDASHM_PATH_GPU_RELAY].bytes > RELAY_AREA);
	CHECK(stats.imports <= 2);
}

static void fallback_is_logged_once(void)
{
	const int saved = dup(STDERR_FILENO);
	FILE *log = tmpfile();
	struct node *node;
	char line[1024];
	int count = 0;

	CHECK(log);
	setenv("FI_LOG_LEVEL", "warn", 1);
	dup2(fileno(log), STDERR_FILENO);
	node = node_connect(NULL);
	pass_every_way(node, node_buffer(node, MEMORY_POOL, LARGE));
	dup2(saved, STDERR_FILENO);

	rewind(log);
	while (fgets(line, sizeof(line), log))
		count += strstr(line, "relay area") != NULL;
	CHECK_EQ(count, 1);
	fclose(log);
}

static void slices_of_one_allocation(void)
{
	const size_t count = 64, room = 2 * EAGER_LIMIT + 1;
	struct flight flight = {.node = node_connect(NULL)};
	char *base = gpu_alloc(memory, count * room);
	struct fi_cudashm_stats stats;

	for (size_t i = 0; i < count; i++) {
		flight_add(&flight,
			   buffer_within(memory, base + i * room, room));
		node_register(flight.node, flight.bufs[i], ALL_ACCESS);
	}
	flight_pass(&flight);
	stats = node_take_stats(flight.node);
	check_direct(&stats, count * flight.bufs[0]->size);
	/* VMM memory of this size is three chunks in each rank. */
	CHECK(stats.exports <= (memory == MEMORY_SHARED_VMM ? 6 : 2));
}

/* A real driver packs these into shared blocks, and exports whole blocks. */
static void small_neighbours(void)
{
	struct flight flight = {.node = node_connect(NULL), .count = 64};

	for (size_t round = 0; round < 4; round++) {
		note("round %zu", round);
		for (size_t i = 0; i < flight.count; i++) {
			if (round && i / 2 % 2 != round % 2)
				continue;
			if (round)
				buffer_free(flight.bufs[i]);
			flight.bufs[i] = node_buffer(flight.node, memory,
						     i % 3 ? EAGER_LIMIT + 512 :
							     512);
		}
		flight_pass(&flight);
	}
}

static void pass_within(struct node *from, struct node *to,
			enum memory_kind kind)
{
	struct buffer *src = buffer_new(kind, 2 * MIB + 77);
	struct buffer *dst = buffer_new(kind, src->size);
	const struct address address = node_address(to);
	const uint64_t seed = next_seed();
	struct op op = {0};

	note("%s memory", memory_name(kind));
	post_recv(to, dst, FI_ADDR_UNSPEC, 0, &op);
	send_pattern(from, src, node_insert(from, &address), 0, seed);
	WAIT(&op);
	buffer_check_holds(dst, seed);
}

static void every_kind_in_one_process(void)
{
	struct node *first = node_open(NULL), *second = node_open(NULL);

	for (enum memory_kind kind = 0; kind < MEMORY_KIND_COUNT; kind++) {
		pass_within(first, first, kind);
		pass_within(first, second, kind);
	}
}

/* The CPU reads the receive's bytes the moment that it completes. */
static void read_by_cpu(void)
{
	const size_t sizes[] = {4 * KIB, 256 * KIB, MIB - 4 * KIB, SIZE_MAX};
	const enum memory_kind sources[] = {MEMORY_DEVICE, MEMORY_PRIVATE,
					    MEMORY_HOST};
	const int rounds = gpu_is_simulated() ? 4 : settings.full ? 20000 : 300;
	struct node *node = node_connect(NULL);

	FOR_EACH_SIZE(size, sizes) {
		for (size_t kind = 0; kind < COUNT_OF(sources); kind++) {
			struct buffer *from[] = {
				buffer_new(sources[kind], size),
				buffer_new(sources[kind], size)};
			struct buffer *to = buffer_new(memory, size);
			struct op op = {0};

			note("%zu bytes from %s memory", size,
			     memory_name(sources[kind]));
			buffer_fill(from[0], 0);
			buffer_fill(from[1], 1);
			for (int i = 0; i < rounds; i++) {
				(rank ? post_recv : post_send)(
					node, rank ? to : from[i % 2],
					node->other, 0, &op);
				WAIT(&op);
				if (rank == 1)
					CHECK_OK(memcmp(to->data,
							from[i % 2]->model,
							size));
				job_still_alive();
			}
		}
	}
}

enum writer {
	BY_PAGEABLE_COPY,
	BY_DEVICE_COPY,
	BY_MEMSET,
	WRITERS,
};

/* Each of these calls may return before it has written. */
static void write_model(struct buffer *buf, enum writer writer)
{
	if (writer == BY_PAGEABLE_COPY) {
		CU(cuMemcpyHtoD, address_of(buf->data), buf->model, buf->size);
	} else if (writer == BY_DEVICE_COPY) {
		struct buffer *other = buffer_new(MEMORY_DEVICE, buf->size);

		gpu_write(other->data, buf->model, buf->size);
		CU(cuMemcpyDtoD, address_of(buf->data), address_of(other->data),
		   buf->size);
	} else {
		CU(cuMemsetD8, address_of(buf->data), buf->model[0], buf->size);
	}
}

static void send_just_written(struct node *node, struct buffer *buf,
			      enum writer writer)
{
	const uint64_t seed = next_seed();
	struct op op = {0};

	buffer_expect(buf, seed);
	if (writer == BY_MEMSET)
		memset(buf->model, (int)seed, buf->size);
	if (rank == 1)
		post_recv(node, buf, node->other, 0, &op);
	barrier();
	if (rank == 0) {
		write_model(buf, writer);
		post_send(node, buf, node->other, 0, &op);
	}
	WAIT(&op);
	barrier();
	buffer_check(buf);
}

static void written_just_before(void)
{
	const size_t sizes[] = {
		8, LARGE, gpu_is_simulated() ? SIZE_MAX : 32 * MIB, SIZE_MAX};
	struct node *node = node_connect(NULL);

	/* The default stream is the slowest, so the provider's overtake it. */
	if (gpu_is_simulated())
		DRIVER(cudasim_set_delay_us)(2000);
	for (enum memory_kind kind = MEMORY_DEVICE; kind < MEMORY_KIND_COUNT;
	     kind++) {
		FOR_EACH_SIZE(size, sizes) {
			struct buffer *buf =
				buffer_new(rank ? MEMORY_DEVICE : kind, size);

			for (enum writer writer = 0; writer < WRITERS;
			     writer++) {
				note("%zu bytes of %s memory, writer %d", size,
				     memory_name(kind), writer);
				send_just_written(node, buf, writer);
			}
			buffer_free(buf);
		}
	}
}

#endif

const struct test_case gpu_kind_cases[] = {
#if CUDASHM_HAVE_CUDA
	{"gpu/kind/grows-and-changes", vmm_grows_and_changes, 2, ON_SHARED_VMM},
	{"gpu/kind/host-address-becomes-device", host_address_becomes_device, 2,
	 ON_SHARED_VMM},
	{"gpu/kind/many-chunks", vmm_many_chunks, 2, ON_SHARED_VMM},
	{"gpu/kind/multi-recv", multi_receive_in_chunks, 2, ON_SHARED_VMM},
	{"gpu/kind/relay-beyond-its-area", relay_beyond_its_area, 2, ON_DEVICE},
	{"gpu/kind/relay-many-in-flight", relay_many_in_flight, 2, ON_DEVICE},
	{"gpu/kind/fallback-logged-once", fallback_is_logged_once, 2,
	 ON_DEVICE},
	{"gpu/kind/slices", slices_of_one_allocation, 2, ON_EXPORTABLE},
	{"gpu/kind/small-neighbours", small_neighbours, 2, ON_DEVICE},
	{"gpu/kind/in-one-process", every_kind_in_one_process, 1, ON_DEVICE},
	{"gpu/kind/read-by-cpu", read_by_cpu, 2,
	 1U << MEMORY_MANAGED | 1U << MEMORY_PINNED},
	{"gpu/kind/written-just-before", written_just_before, 2, ON_DEVICE},
#endif
	{0},
};
