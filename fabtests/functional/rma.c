/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Reads and writes: every call, any alignment, and refused accesses. */
#include "topics.h"

#define CQ_DATA 0x1122334455667788

enum call {
	CALL_READ,
	CALL_READ_VECTOR,
	CALL_READ_MSG,
	CALL_WRITE,
	CALL_WRITE_VECTOR,
	CALL_WRITE_MSG,
	CALL_WRITE_DATA,
	CALL_INJECT,
	CALL_INJECT_DATA,
	CALL_COUNT,
};

static bool is_read(enum call call)
{
	return call < CALL_WRITE;
}

static struct segments segments_of(const struct buffer *buf, enum call call,
				   bool initiating)
{
	if (call == CALL_READ_MSG || call == CALL_WRITE_MSG)
		return buffer_split(buf, initiating ? 3 : IOV_LIMIT);
	if (call == CALL_READ_VECTOR || call == CALL_WRITE_VECTOR)
		return buffer_split(buf, initiating ? IOV_LIMIT : 1);
	return buffer_split(buf, 1);
}

static ssize_t try_rma(struct node *node, enum call call, struct buffer *buf,
		       struct window w, struct op *op)
{
	struct segments s = segments_of(buf, call, true);
	struct fid_ep *ep = node->ep;
	fi_addr_t to = node->other;

	switch (call) {
	case CALL_READ:
		return fi_read(ep, buf->data, buf->size, buf->desc, to, w.addr,
			       w.key, op);
	case CALL_READ_VECTOR:
		return fi_readv(ep, s.iov, s.desc, s.count, to, w.addr, w.key,
				op);
	case CALL_WRITE:
		return fi_write(ep, buf->data, buf->size, buf->desc, to, w.addr,
				w.key, op);
	case CALL_WRITE_VECTOR:
		return fi_writev(ep, s.iov, s.desc, s.count, to, w.addr, w.key,
				 op);
	case CALL_WRITE_DATA:
		return fi_writedata(ep, buf->data, buf->size, buf->desc,
				    CQ_DATA, to, w.addr, w.key, op);
	case CALL_INJECT:
		return fi_inject_write(ep, buf->data, buf->size, to, w.addr,
				       w.key);
	case CALL_INJECT_DATA:
		return fi_inject_writedata(ep, buf->data, buf->size, CQ_DATA,
					   to, w.addr, w.key);
	default:
		return try_rmamsg(node, is_read(call) ? FI_READ : FI_WRITE,
				  REQUEST(buf, s.count, to, .window = w,
					  .op = op));
	}
}

static void initiate(struct node *node, enum call call, struct buffer *buf,
		     struct window window)
{
	struct op op = {0};

	POST(try_rma(node, call, buf, window, &op));
	if (call >= CALL_INJECT) {
		buffer_fill(buf, 0);
	} else {
		WAIT(&op);
		CHECK_EQ(op.entry.flags & (FI_RMA | FI_READ | FI_WRITE),
			 FI_RMA | (is_read(call) ? FI_READ : FI_WRITE));
	}
	/* An injected write has no completion; a fence stands in for one. */
	if (call == CALL_INJECT) {
		POST(try_rmamsg(node, FI_READ,
				REQUEST(buf, 1, node->other, .flags = FI_FENCE,
					.window = window, .op = &op)));
		WAIT(&op);
	}
}

static void await_cq_data(struct node *node, const struct buffer *buf)
{
	const uint64_t flags = FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA;
	struct op *op = &node->remote_write;

	WAIT(op);
	CHECK_EQ(op->entry.flags & flags, flags);
	CHECK_EQ(op->entry.data, CQ_DATA);
	buffer_check(buf);
}

static void pass_call(struct node *node, enum call call, struct buffer *buf)
{
	struct segments segments = segments_of(buf, call, rank == 0);
	uint64_t seed = next_seed();
	struct window window;

	note("%zu bytes, call %d", buf->size, call);
	buffer_expect_split(buf, &segments, buf->size, seed);
	if (rank == is_read(call))
		buffer_store(buf);
	window = node_window(node, buf, 1);
	if (rank == 0)
		initiate(node, call, buf, window);
	else if (call == CALL_WRITE_DATA || call == CALL_INJECT_DATA)
		await_cq_data(node, buf);
	barrier();
	if (rank == 0 && call == CALL_INJECT)
		buffer_expect(buf, seed);
	buffer_check(buf);
}

static void every_call(void)
{
	struct node *node = CONNECT(.caps = FI_FENCE);

	FOR_EACH_SIZE(size, all_sizes) {
		struct buffer *buf = node_buffer(node, memory, size);
		enum call end = size <= INJECT_SIZE ? CALL_COUNT : CALL_INJECT;

		for (enum call call = 0; call < end; call++)
			pass_call(node, call, buf);
		buffer_free(buf);
	}
}

/* Each rank gives its own offset. */
static void pass_part(struct node *node, struct buffer *buf, size_t size,
		      const size_t offsets[2], bool reading)
{
	char *local = buf->data + offsets[0];
	uint64_t seed = next_seed();
	struct op op = {0};
	struct window w;

	note("%zu bytes, offsets %zu and %zu, reading %d", size, offsets[0],
	     offsets[1], reading);
	buffer_expect_at(buf, offsets[rank], size, seed, 0);
	if (rank == reading)
		buffer_store(buf);
	w = node_window(node, buf, 1);
	w.addr += offsets[1];
	if (rank == 0) {
		if (reading)
			POST(fi_read(node->ep, local, size, buf->desc,
				     node->other, w.addr, w.key, &op));
		else
			POST(fi_write(node->ep, local, size, buf->desc,
				      node->other, w.addr, w.key, &op));
		WAIT(&op);
	}
	barrier();
	buffer_check(buf);
}

static void any_alignment(void)
{
	static const size_t offsets[][2] = {
		{0, 0},	 {1, 1},   {0, 1},  {3, 0},	{4, 8},	    {2, 6},
		{8, 16}, {15, 31}, {13, 7}, {255, 129}, {256, 256},
	};
	const size_t sizes[] = {1,     15,	49, 4099, EAGER_LIMIT + 2,
				LARGE, SIZE_MAX};
	struct node *node = node_connect(NULL);

	FOR_EACH_SIZE(size, sizes) {
		struct buffer *buf = node_buffer(node, memory, size + 256);

		for (size_t i = 0; i < COUNT_OF(offsets); i++) {
			pass_part(node, buf, size, offsets[i], false);
			pass_part(node, buf, size, offsets[i], true);
		}
	}
}

static void key_and_addressing_styles(void)
{
	const int modes[] = {0, FI_MR_VIRT_ADDR, FI_MR_PROV_KEY,
			     FI_MR_VIRT_ADDR | FI_MR_PROV_KEY};

	for (size_t i = 0; i < COUNT_OF(modes); i++) {
		struct node *node = CONNECT(.mr_mode = modes[i]);

		CHECK_EQ(node->info->domain_attr->mr_mode, modes[i]);
		FOR_EACH_SIZE(size, protocol_sizes)
			pass_part(node, node_buffer(node, memory, size + 9),
				  size, (size_t[]){2, 9}, i % 2);
	}
}

/* Rank 0 tries an access that must fail and change neither rank's buffer. */
static void check_refused(struct node *node, enum call call, struct buffer *buf,
			  struct window window, int error)
{
	struct op op = {0};

	note("%zu bytes, call %d, address %#lx, key %#lx", buf->size, call,
	     window.addr, window.key);
	if (rank == 0) {
		POST(try_rma(node, call, buf, window, &op));
		CHECK_EQ(op_wait(&op), error);
	}
	barrier();
	CHECK(!node->remote_write.done);
	buffer_check(buf);
}

static void refuse_each_fault(struct node *node, enum call call,
			      struct buffer *buf)
{
	uint64_t right = is_read(call) ? FI_REMOTE_READ : FI_REMOTE_WRITE;
	struct window w = node_window(node, buf, 1);

	check_refused(node, call, buf, (struct window){w.addr, ~w.key},
		      FI_EKEYREJECTED);
	check_refused(node, call, buf, (struct window){w.addr + 1, w.key},
		      FI_EACCES);
	check_refused(node, call, buf, (struct window){w.addr - 1, w.key},
		      FI_EACCES);

	/* A key that has just worked must not live on in a cache. */
	pass_call(node, call, buf);
	buffer_deregister(buf);
	node_register(node, buf, ALL_ACCESS & ~right);
	buffer_fill(buf, rank);
	barrier();
	check_refused(node, call, buf, w, FI_EKEYREJECTED);
	check_refused(node, call, buf, node_window(node, buf, 1), FI_EACCES);
}

static void refused_access(void)
{
	const enum call calls[] = {CALL_READ, CALL_READ_MSG, CALL_WRITE_MSG,
				   CALL_WRITE_DATA};

	for (int virtual = 0; virtual < 2; virtual ++) {
		struct node *node =
			CONNECT(.mr_mode = virtual * FI_MR_VIRT_ADDR);

		FOR_EACH_SIZE(size, protocol_sizes) {
			for (size_t i = 0; i < COUNT_OF(calls); i++) {
				struct buffer *buf = node_buffer(node, memory,
								 size);

				refuse_each_fault(node, calls[i], buf);
				buffer_free(buf);
			}
		}
	}
}

static int register_key(struct node *node, uint64_t access, uint64_t key,
			struct fid_mr **mr)
{
	static char bytes[64];

	return fi_mr_reg(node->domain, bytes, sizeof(bytes), access, 0, key, 0,
			 mr, NULL);
}

static void duplicate_keys(void)
{
	struct node *node = node_open(NULL);
	struct fid_mr *remote, *local[3];

	for (size_t i = 0; i < COUNT_OF(local); i++)
		CHECK_OK(register_key(node, LOCAL_ACCESS, 0, &local[i]));
	for (int round = 0; round < 2; round++) {
		struct fid_mr *twin;

		CHECK_OK(register_key(node, ALL_ACCESS, 0, &remote));
		CHECK_EQ(fi_mr_key(remote), 0);
		/* Closing a local namesake must not free the remote key. */
		CHECK_OK(fi_close(&local[round]->fid));
		CHECK_EQ(register_key(node, FI_REMOTE_READ, 0, &twin),
			 -FI_ENOKEY);
		CHECK_OK(fi_close(&remote->fid));
	}
	CHECK_OK(fi_close(&local[2]->fid));
}

const struct test_case rma_cases[] = {
	{"rma/every-call", every_call, 2, ON_BOTH},
	{"rma/any-alignment", any_alignment, 2, ON_BOTH},
	{"rma/key-and-addressing-styles", key_and_addressing_styles, 2,
	 ON_BOTH},
	{"rma/refused-access", refused_access, 2, ON_BOTH},
	{"rma/duplicate-keys", duplicate_keys, 1, ON_HOST},
	{0},
};
