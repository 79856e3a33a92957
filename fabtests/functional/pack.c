/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The pack extension, against a model that lists every byte. */
#include "gpu_common.h"

#define ON_EVERY_KIND ((1U << MEMORY_KIND_COUNT) - 1)
#define FACE_EDGE ((size_t)150)

static struct node *node;
static struct fi_cudashm_pack_ops *ops;

static void open_node(void)
{
	node = node_open(NULL);
	CHECK_OK(fi_open_ops(&node->ep->fid, FI_CUDASHM_PACK_OPS, 0,
			     (void **)&ops, NULL));
}

/* One layout in use, with its buffers. */
struct use {
	struct fi_cudashm_layout_attr attr;
	struct fi_cudashm_pack_msg msg;
	/* For each packed byte, its place in `buf`. */
	ptrdiff_t *places;
	struct buffer *buf, *packed;
	struct op op;
};

/* Returns the size of the whole packed form. */
static size_t list_places(struct use *use)
{
	const struct fi_cudashm_layout_attr *attr = &use->attr;
	size_t size = 0, total = use->msg.repeat.count;

	for (size_t i = 0; i < attr->block_count; i++)
		size += attr->blocks[i].length;
	for (size_t i = 0; i < attr->dim_count; i++)
		total *= attr->dims[i].count;
	use->places = must_calloc(total * size + 1, sizeof(*use->places));

	size = 0;
	for (size_t i = 0; i < attr->block_count; i++) {
		for (size_t byte = 0; byte < attr->blocks[i].length; byte++)
			use->places[size++] = attr->blocks[i].offset + byte;
	}
	for (size_t i = 0; i <= attr->dim_count; i++) {
		const struct fi_cudashm_dim *dim = i < attr->dim_count ?
							   &attr->dims[i] :
							   &use->msg.repeat;

		for (size_t at = size; at < size * dim->count; at++)
			use->places[at] = use->places[at - size] + dim->stride;
		size *= dim->count;
	}
	return size;
}

/* The buffers end where the layout does, and start `skew` bytes before it. */
static void use_open(struct use *use, enum memory_kind packed_kind, size_t cut,
		     size_t skew)
{
	const size_t size = list_places(use);
	ptrdiff_t low = 0, high = 0;

	use->msg.length = size - MIN(cut, size);
	for (size_t at = 0; at < use->msg.length; at++) {
		low = MIN(low, use->places[at]);
		high = MAX(high, use->places[at] + 1);
	}
	low = (low & -16) - skew;
	for (size_t at = 0; at < use->msg.length; at++)
		use->places[at] -= low;
	use->buf = buffer_new(memory, high - low);
	use->packed = buffer_new(packed_kind, use->msg.length);
	use->msg.buf = use->buf->data - low;
	use->msg.packed = use->packed->data;
	use->msg.context = &use->op;
	CHECK_OK(ops->layout_open(node->ep, &use->attr, &use->msg.layout));
}

static void use_close(struct use *use)
{
	if (use->msg.layout)
		CHECK_OK(fi_close(use->msg.layout));
	buffer_free(use->buf);
	buffer_free(use->packed);
	free(use->places);
}

static void post_pack(struct use *use, uint64_t flags)
{
	for (size_t at = 0; at < use->msg.length; at++)
		use->packed->model[at] = use->buf->model[use->places[at]];
	POST(ops->pack(node->ep, &use->msg, flags));
}

static void post_unpack(struct use *use, uint64_t flags)
{
	for (size_t at = 0; at < use->msg.length; at++)
		use->buf->model[use->places[at]] = use->packed->model[at];
	POST(ops->unpack(node->ep, &use->msg, flags));
}

static void finish(struct use *use)
{
	WAIT(&use->op);
	buffer_check(use->packed);
	buffer_check(use->buf);
}

/* Blocks may overlap, as all bytes that go to one place are then alike. */
static void pack_and_unpack(struct use *use)
{
	post_pack(use, 0);
	finish(use);
	buffer_fill(use->buf, next_seed());
	post_unpack(use, 0);
	finish(use);
}

/* Every number is a multiple of `unit`, so that each width of access is met. */
static void draw_layout(struct use *use, struct fi_cudashm_block *blocks,
			size_t most_blocks, uint64_t *random)
{
	const ptrdiff_t unit = 1 << random_below(random, 5);
	struct fi_cudashm_layout_attr *attr = &use->attr;
	ptrdiff_t end = 0, span;
	size_t size = 0;

	attr->blocks = blocks;
	attr->block_count = random_below(random, 2) ?
				    1 :
				    1 + random_below(random, most_blocks);
	for (size_t i = 0; i < attr->block_count; i++) {
		blocks[i].offset =
			random_below(random, 3) ?
				unit * ((ptrdiff_t)random_below(random, 200) -
					100) :
				end;
		blocks[i].length =
			unit *
			random_below(random, random_below(random, 8) ? 6 : 300);
		end = blocks[i].offset + blocks[i].length;
		size += blocks[i].length;
	}
	span = size;
	attr->dim_count = random_below(random, FI_CUDASHM_LAYOUT_DIMS + 1);
	for (size_t i = 0; i <= attr->dim_count; i++) {
		struct fi_cudashm_dim *dim = i < attr->dim_count ?
						     &attr->dims[i] :
						     &use->msg.repeat;

		dim->count = size > 10 * KIB ? 1 : 1 + random_below(random, 4);
		dim->stride =
			random_below(random, 3) ?
				unit * ((ptrdiff_t)random_below(random, 600) -
					300) :
				span;
		span = dim->count * dim->stride;
		size *= dim->count;
	}
}

static void random_layouts(void)
{
	static const enum memory_kind kinds[] = {MEMORY_HOST, MEMORY_PINNED,
						 MEMORY_DEVICE, MEMORY_MANAGED};
	uint64_t random = random_stream(0);
	const int rounds = settings.full ? 2000 :
			   memory == MEMORY_HOST || memory == MEMORY_DEVICE ?
					   200 :
					   20;

	open_node();
	for (int round = 0; round < rounds; round++) {
		struct fi_cudashm_block blocks[40];
		struct use use = {0};

		note("round %d", round);
		job_still_alive();
		draw_layout(&use, blocks, COUNT_OF(blocks), &random);
		use_open(&use,
			 memory == MEMORY_HOST ? memory :
						 kinds[round % COUNT_OF(kinds)],
			 random_below(&random, 2) * random_below(&random, 100),
			 random_below(&random, 4) ? 0 :
						    random_below(&random, 16));
		pack_and_unpack(&use);
		use_close(&use);
	}
}

static struct use face(void)
{
	static const struct fi_cudashm_block element = {0, sizeof(float)};

	return (struct use){
		.attr = {&element, 1, {{FACE_EDGE, 3 * sizeof(float)}}, 1},
		.msg.repeat = {FACE_EDGE, 4 * FACE_EDGE * sizeof(float)},
	};
}

static int try_layout(struct fi_cudashm_layout_attr attr)
{
	struct fid *layout;
	const int error = ops->layout_open(node->ep, &attr, &layout);

	return error ?: fi_close(layout);
}

#define TRY_LAYOUT(...) try_layout((struct fi_cudashm_layout_attr){__VA_ARGS__})

static void bad_layouts(void)
{
	const struct fi_cudashm_block one = {0, 8}, far = {PTRDIFF_MAX - 4, 8};
	const struct fi_cudashm_block huge[] = {{0, PTRDIFF_MAX}, {0, 1}};

	open_node();
	CHECK_OK(TRY_LAYOUT(.block_count = 0));
	CHECK_EQ(TRY_LAYOUT(.block_count = 1), -FI_EINVAL);
	CHECK_EQ(TRY_LAYOUT(&one, 1, .dim_count = FI_CUDASHM_LAYOUT_DIMS + 1),
		 -FI_EINVAL);
	CHECK_EQ(TRY_LAYOUT(.blocks = &far, .block_count = 1), -FI_EOVERFLOW);
	CHECK_EQ(TRY_LAYOUT(.blocks = huge, .block_count = 2), -FI_EOVERFLOW);
	CHECK_EQ(TRY_LAYOUT(&one, 1, {{SIZE_MAX / 8, 0}}, 1), -FI_EOVERFLOW);
	CHECK_EQ(TRY_LAYOUT(&one, 1, {{4, PTRDIFF_MIN / 2}}, 1), -FI_EOVERFLOW);
}

/* Nothing that is refused leaves a completion, or harms what follows. */
static void bad_calls(void)
{
	struct use use = face();
	struct fi_cudashm_pack_msg msg;
	struct node *other;

	open_node();
	other = node_open(NULL);
	use_open(&use, memory, 0, 0);
#define REFUSES(error, change)                          \
	(msg = use.msg, (change),                       \
	 CHECK_EQ(ops->pack(node->ep, &msg, 0), error), \
	 CHECK_EQ(ops->unpack(node->ep, &msg, 0), error))
	REFUSES(-FI_EINVAL, msg.length++);
	REFUSES(-FI_EINVAL, msg.repeat.count = 0);
	REFUSES(-FI_EINVAL, msg.packed = NULL);
	REFUSES(-FI_EINVAL, msg.layout = NULL);
	REFUSES(-FI_EINVAL, msg.layout = &node->cq->fid);
	REFUSES(-FI_EOVERFLOW, msg.repeat.stride = PTRDIFF_MAX / 2);
	if (memory != MEMORY_HOST)
		REFUSES(-FI_EINVAL, msg.repeat.stride *= 1024);
	if (memory == MEMORY_DEVICE) {
		REFUSES(-FI_EINVAL, msg.repeat.stride *= -1);
		REFUSES(-FI_EINVAL, msg.buf = use.buf->data + 512 * MIB);
		REFUSES(-FI_EINVAL, msg.buf = use.buf->data + GUARD + 1);
		REFUSES(-FI_EINVAL, msg.packed = use.packed->data + GUARD + 1);
	}
	CHECK_EQ(ops->pack(other->ep, &use.msg, 0), -FI_EINVAL);
	CHECK_EQ(ops->pack(node->ep, &use.msg, FI_INJECT), -FI_EBADFLAGS);
	pack_and_unpack(&use);
	use_close(&use);
}

static struct fi_cudashm_block *scattered_blocks(struct use *use, size_t count)
{
	struct fi_cudashm_block *blocks = must_calloc(count, sizeof(*blocks));

	/* A few long blocks crowd the short ones into fewer buckets. */
	for (size_t i = 0; i < count; i++)
		blocks[i] = (struct fi_cudashm_block){i * 7919 % count * 16,
						      i % 9973 ? 4 + i % 3 * 4 :
								 60 * KIB};
	*use = (struct use){.attr = {.blocks = blocks, .block_count = count},
			    .msg.repeat = {1, 0}};
	return blocks;
}

static void closing(void)
{
	struct use early, late;
	struct fi_cudashm_block *blocks = scattered_blocks(&early, 100);

	late = early;
	open_node();
	if (memory != MEMORY_HOST)
		gpu_slow_down();
	use_open(&early, memory, 0, 0);
	use_open(&late, memory, 0, 0);
	free(blocks);

	post_pack(&early, FI_MORE);
	CHECK_OK(fi_close(early.msg.layout));
	early.msg.layout = NULL;
	finish(&early);
	use_close(&early);

	post_pack(&late, FI_MORE);
	node_close_endpoint(node);
	buffer_check(late.packed);
	use_close(&late);
}

#if CUDASHM_HAVE_CUDA

static void faces_share_a_launch(void)
{
	struct use uses[12];
	struct fi_cudashm_stats stats;

	open_node();
	for (size_t i = 0; i < COUNT_OF(uses); i++) {
		uses[i] = face();
		use_open(&uses[i], i % 3 ? MEMORY_DEVICE : MEMORY_PINNED, 0, 0);
	}
	for (size_t i = 0; i < COUNT_OF(uses); i++)
		(i % 2 ? post_pack : post_unpack)(
			&uses[i], i + 1 < COUNT_OF(uses) ? FI_MORE : 0);
	stats = node_take_stats(node);
	CHECK_EQ(stats.kernel_launches, 1);
	CHECK_EQ(stats.path[FI_CUDASHM_PATH_PACK].operations, COUNT_OF(uses));
	CHECK_EQ(stats.path[FI_CUDASHM_PATH_PACK].bytes,
		 COUNT_OF(uses) * uses[0].msg.length);
	for (size_t i = 0; i < COUNT_OF(uses); i++) {
		finish(&uses[i]);
		use_close(&uses[i]);
	}
}

/* Only the simulator counts them. */
static unsigned long driver_copies(void)
{
	return gpu_is_simulated() ? DRIVER(cudasim_calls)("cuMemcpyAsync") : 0;
}

static void long_list(void)
{
	unsigned long copies;
	struct use use;
	struct fi_cudashm_block *blocks = scattered_blocks(&use, 100000);

	open_node();
	use_open(&use, MEMORY_DEVICE, 3, 0);
	free(blocks);
	pack_and_unpack(&use);
	CHECK_EQ(node_take_stats(node).kernel_launches, 2);
	/* The list is on the GPU by now, so a further post copies nothing. */
	copies = driver_copies();
	post_pack(&use, 0);
	CHECK_EQ(driver_copies(), copies);
	WAIT(&use.op);
	use_close(&use);
}

/* Thread blocks take several tiles each, and a VMM range has several chunks. */
static void large_blocks(void)
{
	const struct fi_cudashm_block row = {4, MIB + 4};
	struct use use = {.attr = {.blocks = &row, .block_count = 1},
			  .msg.repeat = {5, -(ptrdiff_t)(MIB + 64)}};

	open_node();
	use_open(&use, MEMORY_DEVICE, 1, 0);
	pack_and_unpack(&use);
	use_close(&use);
}

/* Long blocks at odd offsets go to the copy kernel, which moves whole words. */
static void odd_blocks(void)
{
	const struct fi_cudashm_block row = {1, 100 * KIB + 1};
	struct use use = {.attr = {.blocks = &row, .block_count = 1},
			  .msg.repeat = {5, -(ptrdiff_t)(101 * KIB)}};

	open_node();
	use_open(&use, MEMORY_PINNED, 1, 0);
	/* A pack kernel would stall, and be counted as a fallback. */
	if (gpu_is_simulated())
		DRIVER(cudasim_stall_tasks_after)(0);
	pack_and_unpack(&use);
	CHECK_EQ(node_take_stats(node).fallbacks, 0);
	use_close(&use);
}

/* The block that is cut off would start just before the allocation. */
static void cut_layout(void)
{
	const struct fi_cudashm_block blocks[] = {{0, 8},
						  {-(ptrdiff_t)GUARD - 8, 8}};
	struct use use = {.attr = {.blocks = blocks, .block_count = 2},
			  .msg.repeat = {1, 0}};

	open_node();
	use_open(&use, MEMORY_DEVICE, 8, 0);
	pack_and_unpack(&use);
	use_close(&use);
}

static void packed_on_the_gpu(void)
{
	struct use use = face();

	open_node();
	memory = MEMORY_HOST;
	use_open(&use, MEMORY_DEVICE, 0, 0);
	pack_and_unpack(&use);
	use_close(&use);
}

static void several_allocations(void)
{
	struct buffer *a = buffer_new(memory, 100),
		      *b = buffer_new(MEMORY_MANAGED, 60);
	struct buffer *host = buffer_new(MEMORY_HOST, 60),
		      *packed = buffer_new(memory, 160);
	struct fi_cudashm_block blocks[] = {{(ptrdiff_t)a->data, 100},
					    {(ptrdiff_t)b->data, 60}};
	const struct fi_cudashm_layout_attr attr = {.blocks = blocks,
						    .block_count = 2};
	struct op op = {0};
	struct fi_cudashm_pack_msg msg = {NULL,		NULL, {1, 0},
					  packed->data, 160,  &op};

	open_node();
	CHECK_OK(ops->layout_open(node->ep, &attr, &msg.layout));
	POST(ops->unpack(node->ep, &msg, 0));
	WAIT(&op);
	memcpy(a->model, packed->model, 100);
	memcpy(b->model, packed->model + 100, 60);
	buffer_check(b);
	buffer_check(a);
	CHECK_OK(fi_close(msg.layout));

	for (int on_host = 0; on_host < 2; on_host++) {
		blocks[on_host].offset = (ptrdiff_t)host->data;
		blocks[!on_host].offset = (ptrdiff_t)a->data;
		CHECK_OK(ops->layout_open(node->ep, &attr, &msg.layout));
		CHECK_EQ(ops->pack(node->ep, &msg, 0), -FI_EINVAL);
		CHECK_OK(fi_close(msg.layout));
	}
}

static void buffers(void)
{
	struct use use = face();
	void *first, *second, *again;

	open_node();
	use_open(&use, MEMORY_HOST, 0, 0);
	CHECK_EQ(ops->iface_of(node->ep, use.buf->data), FI_HMEM_CUDA);
	CHECK_EQ(ops->iface_of(node->ep, &use), FI_HMEM_SYSTEM);
	CHECK_EQ(ops->buffer_get(node->ep, use.buf->data, 8, FI_HMEM_ZE,
				 &first),
		 -FI_EINVAL);
	CHECK_EQ(ops->buffer_get(node->ep, use.buf->data, SIZE_MAX,
				 FI_HMEM_CUDA, &first),
		 -FI_ENOMEM);
	for (int iface = FI_HMEM_SYSTEM; iface <= FI_HMEM_CUDA; iface++) {
		const size_t size = use.msg.length + 2 * GUARD;

		CHECK_OK(ops->buffer_get(node->ep, use.buf->data, size, iface,
					 &first));
		CHECK_OK(ops->buffer_get(node->ep, use.buf->data, 0, iface,
					 &second));
		CHECK(first != second);
		CHECK_EQ(ops->iface_of(node->ep, first), iface);
		buffer_free(use.packed);
		use.packed = buffer_within(
			iface ? MEMORY_DEVICE : MEMORY_PINNED, first, size);
		use.msg.packed = use.packed->data;
		pack_and_unpack(&use);
		ops->buffer_put(node->ep, first);
		CHECK_OK(ops->buffer_get(node->ep, use.buf->data, size, iface,
					 &again));
		CHECK(again == first);
	}
	use_close(&use);
}

/* The application's kernel fills the GPU until the pack and unpack are over. */
static void on_a_full_gpu(void)
{
	struct use use;
	struct fi_cudashm_block *blocks = scattered_blocks(&use, 100);
	struct waiter waiter = waiter_new(CU_STREAM_NON_BLOCKING);

	use.msg.repeat = (struct fi_cudashm_dim){20, 64 * KIB};
	open_node();
	use_open(&use, MEMORY_DEVICE, 5, 0);
	free(blocks);
	for (int unpacks = 0; unpacks < 2; unpacks++) {
		buffer_fill(use.buf, next_seed());
		waiter_start(&waiter, true);
		(unpacks ? post_unpack : post_pack)(&use, 0);
		WAIT(&use.op);
		waiter_end(&waiter);
		buffer_check(use.packed);
		buffer_check(use.buf);
	}
	use_close(&use);
}

/* The host takes over from a kernel that has done only its first blocks. */
static void stalled_launch(void)
{
	struct use use = face();

	gpu_need_simulator();
	use.msg.repeat.count = 16;
	open_node();
	use_open(&use, MEMORY_DEVICE, 1, 0);
	DRIVER(cudasim_stall_tasks_after)(2);
	post_unpack(&use, 0);
	finish(&use);
	CHECK_EQ(node_take_stats(node).fallbacks, 1);
	use_close(&use);
}

static void broken_driver(void)
{
	struct use use = face();

	use.msg.repeat.count = 2;
	open_node();
	use_open(&use, MEMORY_DEVICE, 0, 0);
	gpu_break("cuLaunchKernel");
	pack_and_unpack(&use);
	gpu_break("cuMemcpyAsync");
	POST(ops->pack(node->ep, &use.msg, 0));
	CHECK_EQ(op_wait(&use.op), FI_EIO);
	use_close(&use);
}

#endif

const struct test_case pack_cases[] = {
	{"gpu/pack/random", random_layouts, 1, ON_EVERY_KIND},
	{"gpu/pack/bad-layouts", bad_layouts, 1, ON_HOST},
	{"gpu/pack/bad-calls", bad_calls, 1, ON_BOTH | ON_SHARED_VMM},
	{"gpu/pack/closing", closing, 1, ON_BOTH},
#if CUDASHM_HAVE_CUDA
	{"gpu/pack/shared-launch", faces_share_a_launch, 1, ON_DEVICE},
	{"gpu/pack/long-list", long_list, 1, ON_DEVICE},
	{"gpu/pack/large-blocks", large_blocks, 1, ON_DEVICE | ON_SHARED_VMM},
	{"gpu/pack/odd-blocks", odd_blocks, 1, ON_DEVICE},
	{"gpu/pack/cut-layout", cut_layout, 1, ON_DEVICE},
	{"gpu/pack/packed-on-gpu", packed_on_the_gpu, 1, ON_DEVICE},
	{"gpu/pack/allocations", several_allocations, 1, ON_DEVICE},
	{"gpu/pack/buffers", buffers, 1, ON_DEVICE},
	{"gpu/pack/full-gpu", on_a_full_gpu, 1, ON_DEVICE},
	{"gpu/pack/stalled-launch", stalled_launch, 1, ON_DEVICE},
	{"gpu/pack/broken-driver", broken_driver, 1, ON_DEVICE},
#endif
	{0},
};
