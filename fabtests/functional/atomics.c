/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Atomic operations against the model, and against each other. */
#include "atomic_model.h"
#include "topics.h"

/* Every pair of the model's four samples. */
#define ELEMENTS 16
#define SPAN (ELEMENTS * MAX_ELEMENT_SIZE)

enum kind {
	PLAIN,
	FETCHING,
	COMPARING,
};

enum form {
	FORM_SINGLE,
	FORM_VECTOR,
	FORM_MSG,
	FORM_INJECT,
};

struct trial {
	struct node *node;
	struct window window;
	struct buffer *operand, *compare, *result;
	enum fi_datatype type;
	enum fi_op op;
	struct op context;
};

/* The elements of a buffer, in two unequal pieces. */
struct pieces {
	struct fi_ioc ioc[2];
	void *desc[2];
};

static struct pieces pieces_of(const struct trial *t, struct buffer *buf,
			       size_t first)
{
	char *rest = buf->data + first * model_size(t->type);

	return (struct pieces){{{buf->data, first}, {rest, ELEMENTS - first}},
			       {buf->desc, buf->desc}};
}

static ssize_t try_single(struct trial *t, enum kind kind)
{
	struct buffer *o = t->operand, *c = t->compare, *r = t->result;
	struct fid_ep *ep = t->node->ep;
	fi_addr_t to = t->node->other;
	struct window w = t->window;

	if (kind == PLAIN)
		return fi_atomic(ep, o->data, ELEMENTS, o->desc, to, w.addr,
				 w.key, t->type, t->op, &t->context);
	if (kind == FETCHING)
		return fi_fetch_atomic(ep, o->data, ELEMENTS, o->desc, r->data,
				       r->desc, to, w.addr, w.key, t->type,
				       t->op, &t->context);
	return fi_compare_atomic(ep, o->data, ELEMENTS, o->desc, c->data,
				 c->desc, r->data, r->desc, to, w.addr, w.key,
				 t->type, t->op, &t->context);
}

static ssize_t try_vector(struct trial *t, enum kind kind, enum form form)
{
	struct pieces o = pieces_of(t, t->operand, 3);
	struct pieces c = pieces_of(t, t->compare, 5);
	struct pieces r = pieces_of(t, t->result, 9);
	struct fid_ep *ep = t->node->ep;
	fi_addr_t to = t->node->other;
	struct window w = t->window;
	struct fi_rma_ioc remote[] = {
		{w.addr, 7, w.key},
		{w.addr + 7 * model_size(t->type), ELEMENTS - 7, w.key},
	};
	struct fi_msg_atomic msg = {o.ioc, o.desc,  2,	   to,		remote,
				    2,	   t->type, t->op, &t->context, 0};

	if (form == FORM_MSG && kind == PLAIN)
		return fi_atomicmsg(ep, &msg, 0);
	if (form == FORM_MSG && kind == FETCHING)
		return fi_fetch_atomicmsg(ep, &msg, r.ioc, r.desc, 2, 0);
	if (form == FORM_MSG)
		return fi_compare_atomicmsg(ep, &msg, c.ioc, c.desc, 2, r.ioc,
					    r.desc, 2, 0);
	if (kind == PLAIN)
		return fi_atomicv(ep, o.ioc, o.desc, 2, to, w.addr, w.key,
				  t->type, t->op, &t->context);
	if (kind == FETCHING)
		return fi_fetch_atomicv(ep, o.ioc, o.desc, 2, r.ioc, r.desc, 2,
					to, w.addr, w.key, t->type, t->op,
					&t->context);
	return fi_compare_atomicv(ep, o.ioc, o.desc, 2, c.ioc, c.desc, 2, r.ioc,
				  r.desc, 2, to, w.addr, w.key, t->type, t->op,
				  &t->context);
}

static void perform(struct trial *t, enum kind kind, enum form form)
{
	if (form == FORM_INJECT) {
		POST(fi_inject_atomic(t->node->ep, t->operand->data, ELEMENTS,
				      t->node->other, t->window.addr,
				      t->window.key, t->type, t->op));
		return;
	}
	POST(form == FORM_SINGLE ? try_single(t, kind) :
				   try_vector(t, kind, form));
	WAIT(&t->context);
	CHECK(t->context.entry.flags & FI_ATOMIC);
}

static bool is_valid(const struct trial *t, enum kind kind)
{
	__typeof__(fi_atomicvalid) *const queries[] = {
		fi_atomicvalid,
		fi_fetch_atomicvalid,
		fi_compare_atomicvalid,
	};
	bool meaningful = kind == COMPARING ?
				  t->op >= FI_CSWAP :
				  t->op < FI_CSWAP && (kind == FETCHING ||
						       t->op != FI_ATOMIC_READ);
	size_t count;

	if (queries[kind](t->node->ep, t->type, t->op, &count)) {
		CHECK(!meaningful || !model_requires(t->type, t->op));
		return false;
	}
	CHECK(meaningful);
	CHECK(count >= ELEMENTS);
	return true;
}

static void store_samples(const struct trial *t, struct buffer *buf,
			  size_t period, size_t shift)
{
	for (size_t i = 0; i < ELEMENTS; i++)
		model_sample(t->type, buf->model + i * model_size(t->type),
			     i / period + shift);
	buffer_store(buf);
}

static void check_result(const struct trial *t, const char *expected)
{
	size_t size = model_size(t->type);
	char actual[SPAN];

	buffer_read(t->result, actual);
	for (size_t at = 0; at < ELEMENTS * size; at += size)
		if (!model_equal(t->type, actual + at, expected + at))
			FAIL("element %zu is wrong", at / size);
	/* Values were compared, not padding; now look for stray bytes. */
	memcpy(t->result->model, actual, ELEMENTS * size);
	buffer_check(t->result);
}

static void run_trial(struct trial *t, enum kind kind, enum form form)
{
	struct trial readback = *t;
	size_t size = model_size(t->type);
	char target[SPAN];

	store_samples(t, t->result, 4, 0);
	memcpy(target, t->result->model, SPAN);
	POST(try_rmamsg(t->node, FI_WRITE,
			REQUEST(t->result, 1, t->node->other,
				.flags = FI_DELIVERY_COMPLETE,
				.window = t->window, .op = &t->context)));
	WAIT(&t->context);
	buffer_fill(t->result, 0);

	perform(t, kind, form);
	if (kind != PLAIN)
		check_result(t, target);
	for (size_t at = 0; at < ELEMENTS * size; at += size)
		model_apply(t->type, t->op, target + at, t->operand->model + at,
			    t->compare->model + at);
	readback.op = FI_ATOMIC_READ;
	perform(&readback, FETCHING, FORM_SINGLE);
	check_result(t, target);
}

static void try_datatype(struct trial *t)
{
	store_samples(t, t->operand, 1, 1);
	store_samples(t, t->compare, 1, 0);
	for (t->op = 0; t->op <= LAST_OP; t->op++) {
		for (enum kind kind = PLAIN; kind <= COMPARING; kind++) {
			unsigned forms = FORM_INJECT + (kind == PLAIN);
			/* The forms differ in addressing only: take turns. */
			enum form form = (t->type + t->op) % forms;

			note("datatype %d, op %d, kind %d, form %d", t->type,
			     t->op, kind, form);
			if (is_valid(t, kind))
				run_trial(t, kind, form);
		}
	}
}

static struct node *connect_ordered(void)
{
	struct node *node = CONNECT(.caps = FI_ATOMIC,
				    .msg_order = ATOMIC_ORDER);

	CHECK_EQ(node->info->tx_attr->msg_order & ATOMIC_ORDER, ATOMIC_ORDER);
	return node;
}

static void every_operation(void)
{
	struct node *node = connect_ordered();
	struct trial t = {
		.node = node,
		.operand = node_buffer(node, memory, SPAN),
		.compare = node_buffer(node, memory, SPAN),
		.result = node_buffer(node, memory, SPAN),
	};

	t.window = node_window(node, t.result, 1);
	for (t.type = 0; rank == 0 && t.type <= LAST_DATATYPE; t.type++)
		try_datatype(&t);
	barrier();
	/* The target's guards. */
	buffer_read(t.result, t.result->model);
	buffer_check(t.result);
}

static uint64_t fetch_add(struct node *node, struct window w, uint64_t step)
{
	struct op op = {0};
	uint64_t old;

	POST(fi_fetch_atomic(node->ep, &step, 1, NULL, &old, NULL,
			     node->peers[0], w.addr, w.key, FI_UINT64, FI_SUM,
			     &op));
	WAIT(&op);
	return old;
}

static struct buffer *zeroed_word(struct node *node)
{
	struct buffer *word = node_buffer(node, memory, sizeof(uint64_t));

	memset(word->model, 0, word->size);
	buffer_store(word);
	return word;
}

/* All draw tickets from rank 0, itself included; each must be drawn once. */
static void contention(void)
{
	enum {
		DRAWS = 300
	};
	uint64_t mine[DRAWS], all[MAX_RANKS * DRAWS],
		total = rank_count * DRAWS;
	bool drawn[MAX_RANKS * DRAWS] = {0};
	struct node *node = connect_ordered();
	struct buffer *word = zeroed_word(node);
	struct window window = node_window(node, word, 0);

	for (int i = 0; i < DRAWS; i++)
		mine[i] = fetch_add(node, window, 1);
	job_allgather(mine, all, sizeof(mine), progress);
	for (uint64_t i = 0; i < total; i++) {
		CHECK(all[i] < total && !drawn[all[i]]);
		drawn[all[i]] = true;
	}
	if (rank == 0)
		memcpy(word->model, &total, sizeof(total));
	buffer_check(word);
}

/* Multiplying and adding do not commute, so the result shows their order. */
static void ordering(void)
{
	struct node *node = connect_ordered();
	struct window w = node_window(node, zeroed_word(node), 0);
	uint64_t expected = 0;

	for (uint64_t i = 0; rank == 1 && i < 1000; i++) {
		uint64_t operand = i % 2 ? 3 : i;

		POST(fi_inject_atomic(node->ep, &operand, 1, node->peers[0],
				      w.addr, w.key, FI_UINT64,
				      i % 2 ? FI_PROD : FI_SUM));
		expected = i % 2 ? expected * operand : expected + operand;
		if (i % 333 == 0)
			CHECK_EQ(fetch_add(node, w, 0), expected);
	}
}

static void check_refused(struct node *node, struct window w, int error)
{
	uint64_t operand = 1, result = 7;
	struct op op = {0};

	POST(fi_fetch_atomic(node->ep, &operand, 1, NULL, &result, NULL,
			     node->other, w.addr, w.key, FI_UINT64, FI_SUM,
			     &op));
	CHECK_EQ(op_wait(&op), error);
	CHECK_EQ(result, 7);
}

static void refused_access(void)
{
	struct node *node = connect_ordered();
	struct buffer *word = zeroed_word(node);
	struct window w = node_window(node, word, !rank);

	check_refused(node, (struct window){w.addr, ~w.key}, FI_EKEYREJECTED);
	check_refused(node, (struct window){w.addr + 8, w.key}, FI_EACCES);
	barrier();
	buffer_deregister(word);
	node_register(node, word, FI_REMOTE_READ);
	check_refused(node, node_window(node, word, !rank), FI_EACCES);
	barrier();
	buffer_check(word);
}

const struct test_case atomic_cases[] = {
	{"atomic/every-operation", every_operation, 2, ON_BOTH},
	{"atomic/contention", contention, 4, ON_BOTH},
	{"atomic/ordering", ordering, 2, ON_BOTH},
	{"atomic/refused-access", refused_access, 2, ON_BOTH},
	{0},
};
