/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The carrier over another provider's FI_EP_RDM endpoints. Anybody may reach
 * those, so each frame shows a secret from its receiver's card.
 *
 * Closing a region stops a NIC's copies, but tcp finishes those that it has
 * begun, however late. Only closing the endpoint stops it, so over tcp each
 * connection has an endpoint of its own.
 */
#include "link/ofi.h"

#include <sys/random.h>

#define MAX_FRAME ((64U << 10) + 256)
#define MAX_MESSAGE (sizeof(struct header) + MAX_FRAME)
#define OWN_RECEIVES 16
#define SHARED_RECEIVES 128
/* One connection's frames that have not departed, and its copies. */
#define MAX_POSTED 64

/*
 * tcp finishes a send that may still be in its own buffer, and an
 * acknowledgement for each would double the packets. So we ask for one at this
 * distance: what lies between fits the window of a peer that is not reading.
 */
#define UNCONFIRMED_BYTES (64U << 10)

struct header {
	uint64_t secret;
	uint32_t index;
	/* Frames count from 1. The greeting, which is empty, has 0. */
	uint32_t sequence;
};

struct card {
	uint64_t secret;
	uint32_t index;
	uint32_t reserved;
	char name[sizeof(struct cudashm_card) - 16];
};

enum kind {
	RECEIVE,
	SEND,
	COPY,
};

/* One operation of the provider. */
struct slot {
	struct fi_context2 provider_context;
	/* Of the header and frame, if the provider needs one. */
	struct fid_mr *mr;

	/* From here to the header, all starts as zero. */
	enum kind kind;
	/* NULL once that is destroyed, or while it is not known. */
	struct connection *connection;
	/* For a receive: where it is posted. */
	struct fid_ep *ep;
	/* On carrier->slots or carrier->idle. */
	struct dlist_entry entry;
	/* On one of the other lists, if any. */
	struct dlist_entry queue;
	uint64_t number;
	uint64_t flags;
	size_t size;
	void *context;
	int error;

	/* Copies have no room for these. */
	struct header header;
	char frame[];
};

struct connection {
	struct cudashm_connection base;
	struct carrier *carrier;
	struct fid_ep *ep;
	fi_addr_t peer;
	uint32_t index;
	uint64_t secret;
	/* As the next frame is to have it, but for the sequence. */
	struct header header;
	bool greeted;

	uint64_t committed;
	size_t unconfirmed;
	size_t copies;
	/* Unfinished sends, oldest first. */
	struct dlist_entry sends;
	/* The one of those that the provider had no room for, if any. */
	struct slot *stuck;
	struct dlist_entry stuck_entry;

	uint32_t received;
	/* Frames that finished before an earlier one. */
	struct dlist_entry early;
};

struct carrier {
	struct cudashm_carrier base;
	struct cudashm_ofi ofi;
	/* Slots in use, and frames' slots that are kept for later. */
	struct dlist_entry slots, idle;
	/* What `reserve` hands out. */
	struct slot *spare;

	struct connection **connections;
	size_t connection_count;
	struct dlist_entry stuck;
	/* Events, and receives that have yet to be posted. */
	struct dlist_entry ready, unposted;
	/* Whether the events in `ready` were all that the provider had. */
	bool drained;
};

struct window {
	struct cudashm_window base;
	struct fid_mr *mr;
};

static struct carrier *carrier_of(struct cudashm_carrier *base)
{
	return container_of(base, struct carrier, base);
}

static struct connection *connection_of(struct cudashm_connection *base)
{
	return container_of(base, struct connection, base);
}

/* Not from a buffer pool, which would touch every page. */
static struct slot *new_frame_slot(struct cudashm_ofi *ofi)
{
	struct slot *slot = malloc(sizeof(*slot) + MAX_FRAME);

	if (!slot)
		return NULL;
	slot->mr = NULL;
	if (!(ofi->info->domain_attr->mr_mode & FI_MR_LOCAL) ||
	    !cudashm_ofi_register(ofi, &slot->header, MAX_MESSAGE,
				  FI_SEND | FI_RECV, &slot->mr))
		return slot;
	free(slot);
	return NULL;
}

static struct slot *get_slot(struct carrier *carrier, enum kind kind)
{
	struct slot *slot;

	if (kind == COPY)
		slot = calloc(1, sizeof(*slot));
	else if (dlist_empty(&carrier->idle))
		slot = new_frame_slot(&carrier->ofi);
	else
		dlist_pop_front(&carrier->idle, struct slot, slot, entry);
	if (!slot)
		return NULL;
	memset(&slot->kind, 0,
	       offsetof(struct slot, header) - offsetof(struct slot, kind));
	slot->kind = kind;
	dlist_insert_tail(&slot->entry, &carrier->slots);
	dlist_init(&slot->queue);
	return slot;
}

static void put_slot(struct carrier *carrier, struct slot *slot)
{
	dlist_remove(&slot->entry);
	dlist_remove(&slot->queue);
	if (slot->kind == COPY)
		free(slot);
	else
		dlist_insert_head(&slot->entry, &carrier->idle);
}

static void *descriptor_of(struct slot *slot)
{
	return slot->mr ? fi_mr_desc(slot->mr) : NULL;
}

static void fail(struct connection *connection, int error)
{
	if (error == -FI_EIO || error == -FI_ESHUTDOWN)
		error = -FI_ECONNRESET;
	if (!connection->base.error)
		connection->base.error = error;
}

static void post_receive(struct carrier *carrier, struct slot *slot)
{
	slot->connection = NULL;
	dlist_remove_init(&slot->queue);
	if (fi_recv(slot->ep, &slot->header, MAX_MESSAGE, descriptor_of(slot),
		    FI_ADDR_UNSPEC, slot))
		dlist_insert_tail(&slot->queue, &carrier->unposted);
}

static int add_receives(struct carrier *carrier, struct fid_ep *ep, int count)
{
	while (count--) {
		struct slot *slot = get_slot(carrier, RECEIVE);

		if (!slot)
			return -FI_ENOMEM;
		slot->ep = ep;
		post_receive(carrier, slot);
	}
	return 0;
}

static void post_send(struct connection *connection, struct slot *slot)
{
	const struct fi_msg message = {
		.msg_iov = &(struct iovec){&slot->header,
					   sizeof(slot->header) + slot->size},
		.desc = &(void *){descriptor_of(slot)},
		.iov_count = 1,
		.addr = connection->peer,
		.context = slot,
	};
	const ssize_t error = fi_sendmsg(connection->ep, &message,
					 FI_COMPLETION | slot->flags);

	connection->stuck = error ? slot : NULL;
	if (error == -FI_EAGAIN)
		dlist_insert_tail(&connection->stuck_entry,
				  &connection->carrier->stuck);
	else if (error)
		fail(connection, (int)error);
}

static void send_spare(struct connection *connection, size_t size)
{
	struct carrier *carrier = connection->carrier;
	struct slot *slot = carrier->spare;

	carrier->spare = NULL;
	slot->connection = connection;
	slot->size = size;
	slot->number = connection->committed;
	slot->header = connection->header;
	slot->header.sequence = slot->number;
	slot->flags = FI_INJECT_COMPLETE;
	connection->unconfirmed += sizeof(slot->header) + size;
	if (!carrier->ofi.on_sockets ||
	    connection->unconfirmed > UNCONFIRMED_BYTES) {
		slot->flags = FI_TRANSMIT_COMPLETE;
		connection->unconfirmed = 0;
	}
	dlist_insert_tail(&slot->queue, &connection->sends);
	post_send(connection, slot);
}

static void commit(struct cudashm_connection *base, size_t size)
{
	connection_of(base)->committed++;
	send_spare(connection_of(base), size);
}

static bool has_room(struct connection *connection)
{
	struct carrier *carrier = connection->carrier;

	if (!carrier->spare)
		carrier->spare = get_slot(carrier, SEND);
	return carrier->spare && !connection->stuck &&
	       connection->committed - connection->base.departed < MAX_POSTED;
}

static void *reserve(struct cudashm_connection *base, size_t size)
{
	struct connection *connection = connection_of(base);

	/* Has the provider connect, so that no inject is left waiting on that.
	 */
	if (!connection->greeted && has_room(connection)) {
		connection->greeted = true;
		send_spare(connection, 0);
	}
	return has_room(connection) ? connection->carrier->spare->frame : NULL;
}

static void retry(struct carrier *carrier)
{
	struct connection *connection;
	struct dlist_entry list;
	struct slot *slot;

	dlist_init(&list);
	dlist_splice_tail(&list, &carrier->stuck);
	while ((connection = cudashm_first(&list, struct connection,
					   stuck_entry))) {
		dlist_remove_init(&connection->stuck_entry);
		post_send(connection, connection->stuck);
	}
	dlist_splice_tail(&list, &carrier->unposted);
	while ((slot = cudashm_first(&list, struct slot, queue)))
		post_receive(carrier, slot);
}

/* Nothing is held back. */
static void flush(struct cudashm_carrier *base)
{
}

static struct connection *sender_of(struct carrier *carrier,
				    const struct slot *slot, size_t size)
{
	struct connection *connection;

	if (size <= sizeof(slot->header) ||
	    slot->header.index >= carrier->connection_count)
		return NULL;
	connection = carrier->connections[slot->header.index];
	return connection && connection->secret == slot->header.secret &&
			       connection->ep == slot->ep &&
			       connection->peer != FI_ADDR_NOTAVAIL ?
		       connection :
		       NULL;
}

static struct slot *next_in_order(struct connection *connection)
{
	struct slot *slot;

	dlist_foreach_container(&connection->early, struct slot, slot, queue) {
		if (slot->header.sequence == connection->received + 1)
			return slot;
	}
	return NULL;
}

/* Receives are matched in order, but a long one may finish late. */
static void received(struct carrier *carrier, struct slot *slot, size_t size)
{
	struct connection *connection = sender_of(carrier, slot, size);

	if (connection && slot->header.sequence - connection->received - 1 >=
				  SHARED_RECEIVES) {
		fail(connection, -FI_ECONNABORTED);
		connection = NULL;
	}
	if (!connection) {
		post_receive(carrier, slot);
		return;
	}
	slot->connection = connection;
	slot->size = size - sizeof(slot->header);
	dlist_insert_tail(&slot->queue, &connection->early);
	while ((slot = next_in_order(connection))) {
		connection->received++;
		dlist_remove(&slot->queue);
		dlist_insert_tail(&slot->queue, &carrier->ready);
	}
}

static void sent(struct connection *connection, struct slot *slot)
{
	put_slot(connection->carrier, slot);
	slot = cudashm_first(&connection->sends, struct slot, queue);
	if (!connection->base.error)
		connection->base.departed = slot ? MAX(slot->number, 1) - 1 :
						   connection->committed;
}

static void finished(struct carrier *carrier, struct slot *slot, size_t size,
		     int error)
{
	struct connection *connection = slot->connection;

	if (slot->kind == RECEIVE) {
		if (slot->ep)
			received(carrier, slot, error ? 0 : size);
		return;
	}
	if (!connection) {
		put_slot(carrier, slot);
		return;
	}
	if (error)
		fail(connection, error);
	if (slot->kind == SEND) {
		sent(connection, slot);
		return;
	}
	connection->copies--;
	slot->error = error ? connection->base.error : 0;
	dlist_insert_tail(&slot->queue, &carrier->ready);
}

/* Returns whether the provider may have more. */
static bool reap(struct carrier *carrier)
{
	struct fi_cq_msg_entry entries[32];
	struct fi_cq_err_entry failure = {0};
	const ssize_t count = fi_cq_read(carrier->ofi.cq, entries,
					 ARRAY_SIZE(entries));

	for (ssize_t i = 0; i < count; i++)
		finished(carrier, entries[i].op_context, entries[i].len, 0);
	if (count != -FI_EAVAIL ||
	    fi_cq_readerr(carrier->ofi.cq, &failure, 0) != 1)
		return count > 0;
	if (failure.op_context)
		finished(carrier, failure.op_context, 0,
			 -failure.err ?: -FI_EOTHER);
	return true;
}

static bool next_event(struct cudashm_carrier *base,
		       struct cudashm_carrier_event *event)
{
	struct carrier *carrier = carrier_of(base);
	struct slot *slot;

	/* Looking again at once would delay the user by a system call. */
	if (dlist_empty(&carrier->ready) && !carrier->drained) {
		reap(carrier);
		retry(carrier);
	}
	slot = cudashm_first(&carrier->ready, struct slot, queue);
	carrier->drained = slot;
	if (!slot)
		return false;
	*event = (struct cudashm_carrier_event){
		.connection = &slot->connection->base,
		.frame = slot->kind == RECEIVE ? slot->frame : NULL,
		.size = slot->size,
		.context = slot->context,
		.error = slot->error,
	};
	return true;
}

static void release(struct carrier *carrier, struct slot *slot)
{
	if (slot->kind == RECEIVE)
		post_receive(carrier, slot);
	else
		put_slot(carrier, slot);
}

static void consume(struct cudashm_carrier *base)
{
	struct carrier *carrier = carrier_of(base);

	release(carrier, container_of(carrier->ready.next, struct slot, queue));
}

static bool arm(struct cudashm_carrier *base)
{
	struct carrier *carrier = carrier_of(base);
	struct fid *queue = &carrier->ofi.cq->fid;

	return dlist_empty(&carrier->ready) && dlist_empty(&carrier->stuck) &&
	       dlist_empty(&carrier->unposted) &&
	       !fi_trywait(carrier->ofi.fabric, &queue, 1);
}

static int expose(struct cudashm_carrier *base,
		  const struct cudashm_buffer *buffer, size_t index,
		  uint64_t access, struct cudashm_window **exposed)
{
	struct cudashm_ofi *ofi = &carrier_of(base)->ofi;
	const struct cudashm_span *span = &buffer->spans[index];
	struct window *window;
	int error;

	if (cudashm_buffer_on_device(buffer) ||
	    span->length > ofi->info->ep_attr->max_msg_size)
		return -FI_EOPNOTSUPP;
	window = malloc(sizeof(*window));
	if (!window)
		return -FI_ENOMEM;
	error = cudashm_ofi_register(ofi, (void *)span->address, span->length,
				     access, &window->mr);
	if (error) {
		free(window);
		return error;
	}
	/* A provider's key may be 0, but is never FI_KEY_NOTAVAIL. */
	window->base = (struct cudashm_window){ofi->info->domain_attr->mr_mode &
							       FI_MR_VIRT_ADDR ?
						       span->address :
						       0,
					       fi_mr_key(window->mr) + 1};
	*exposed = &window->base;
	return 0;
}

static void conceal(struct cudashm_carrier *carrier,
		    struct cudashm_window *base)
{
	struct window *window = container_of(base, struct window, base);

	fi_close(&window->mr->fid);
	free(window);
}

static ssize_t post_copy(struct connection *connection, struct slot *slot,
			 const struct cudashm_bulk *bulk)
{
	struct window *window = container_of(bulk->window, struct window, base);
	const struct fi_msg_rma message = {
		.msg_iov = &(struct iovec){(void *)bulk->local, bulk->length},
		.desc = &(void *){fi_mr_desc(window->mr)},
		.iov_count = 1,
		.addr = connection->peer,
		.rma_iov = &(struct fi_rma_iov){bulk->remote, bulk->length,
						bulk->key - 1},
		.rma_iov_count = 1,
		.context = slot,
	};

	if (!bulk->to_remote)
		return fi_readmsg(connection->ep, &message, FI_COMPLETION);
	/* On one socket, nothing overtakes. */
	return fi_writemsg(connection->ep, &message,
			   FI_COMPLETION |
				   (connection->carrier->ofi.on_sockets ?
					    FI_INJECT_COMPLETE :
					    FI_DELIVERY_COMPLETE));
}

static int copy(struct cudashm_connection *base,
		const struct cudashm_bulk *bulk)
{
	struct connection *connection = connection_of(base);
	struct carrier *carrier = connection->carrier;
	struct slot *slot = connection->copies < MAX_POSTED ?
				    get_slot(carrier, COPY) :
				    NULL;
	ssize_t error;

	if (!slot)
		return -FI_EAGAIN;
	slot->connection = connection;
	slot->context = bulk->context;
	error = post_copy(connection, slot, bulk);
	if (error)
		put_slot(carrier, slot);
	else
		connection->copies++;
	return (int)error;
}

/* Slots that the provider holds are freed when it gives them back. */
static void orphan_slots(struct carrier *carrier, struct connection *connection)
{
	struct dlist_entry *next;
	struct slot *slot;

	if (connection->stuck)
		put_slot(carrier, connection->stuck);
	dlist_foreach_container_safe(&carrier->slots, struct slot, slot, entry,
				     next) {
		if (slot->connection != connection)
			continue;
		slot->connection = NULL;
		if (slot->kind == SEND)
			dlist_remove_init(&slot->queue);
		else if (!dlist_empty(&slot->queue))
			release(carrier, slot);
	}
}

static void close_own_endpoint(struct carrier *carrier, struct fid_ep *ep)
{
	struct dlist_entry *next;
	struct slot *slot;

	fi_close(&ep->fid);
	dlist_foreach_container(&carrier->slots, struct slot, slot, entry) {
		if (slot->ep == ep)
			slot->ep = NULL;
	}
	/* It need not give any slot back, but may have. */
	while (reap(carrier))
		;
	dlist_foreach_container_safe(&carrier->slots, struct slot, slot, entry,
				     next) {
		if (!slot->ep && !slot->connection && slot != carrier->spare)
			put_slot(carrier, slot);
	}
}

static void destroy(struct cudashm_connection *base)
{
	struct connection *connection = connection_of(base);
	struct carrier *carrier = connection->carrier;

	carrier->connections[connection->index] = NULL;
	dlist_remove(&connection->stuck_entry);
	orphan_slots(carrier, connection);
	if (connection->ep != carrier->ofi.ep)
		close_own_endpoint(carrier, connection->ep);
	if (connection->peer != FI_ADDR_NOTAVAIL)
		fi_av_remove(carrier->ofi.av, &connection->peer, 1, 0);
	free(connection);
}

static bool enlist(struct carrier *carrier, struct connection *connection)
{
	struct connection **table = carrier->connections;
	size_t index = 0;

	while (index < carrier->connection_count && table[index])
		index++;
	if (index == carrier->connection_count) {
		table = reallocarray(table, index + 1,
				     sizeof(struct connection *));
		if (!table)
			return false;
		carrier->connections = table;
		carrier->connection_count++;
	}
	table[index] = connection;
	connection->index = index;
	return true;
}

static int equip(struct connection *connection, struct cudashm_card *to)
{
	struct carrier *carrier = connection->carrier;
	struct card card = {.index = connection->index};
	size_t size = sizeof(card.name) - 1;
	int error = 0;

	if (getentropy(&card.secret, sizeof(card.secret)))
		return -errno;
	connection->secret = card.secret;
	if (!connection->ep)
		error = cudashm_ofi_open_endpoint(&carrier->ofi, &connection->ep) ?:
				add_receives(carrier, connection->ep,
					     OWN_RECEIVES);
	if (!error)
		error = fi_getname(&connection->ep->fid, card.name, &size);
	memcpy(to, &card, sizeof(card));
	return error;
}

static int create(struct cudashm_carrier *base,
		  struct cudashm_connection **created,
		  struct cudashm_card *card)
{
	struct carrier *carrier = carrier_of(base);
	struct connection *connection = calloc(1, sizeof(*connection));
	int error;

	if (!connection || !enlist(carrier, connection)) {
		free(connection);
		return -FI_ENOMEM;
	}
	connection->carrier = carrier;
	connection->ep = carrier->ofi.ep;
	connection->peer = FI_ADDR_NOTAVAIL;
	dlist_init(&connection->sends);
	dlist_init(&connection->stuck_entry);
	dlist_init(&connection->early);
	error = equip(connection, card);
	if (error)
		destroy(&connection->base);
	else
		*created = &connection->base;
	return error;
}

static int join(struct cudashm_connection *base,
		const struct cudashm_card *from)
{
	struct connection *connection = connection_of(base);
	struct card card;

	memcpy(&card, from, sizeof(card));
	/* Some providers' names are text. */
	card.name[sizeof(card.name) - 1] = '\0';
	connection->header = (struct header){card.secret, card.index, 0};
	return fi_av_insert(connection->carrier->ofi.av, card.name, 1,
			    &connection->peer, 0, NULL) == 1 ?
		       0 :
		       -FI_EADDRNOTAVAIL;
}

static void close_carrier(struct cudashm_carrier *base)
{
	struct carrier *carrier = carrier_of(base);
	struct dlist_entry *next;
	struct slot *slot;

	/* The provider may touch our slots until then. */
	if (carrier->ofi.ep)
		fi_close(&carrier->ofi.ep->fid);
	carrier->ofi.ep = NULL;
	dlist_splice_tail(&carrier->slots, &carrier->idle);
	dlist_foreach_container_safe(&carrier->slots, struct slot, slot, entry,
				     next) {
		if (slot->mr)
			fi_close(&slot->mr->fid);
		free(slot);
	}
	cudashm_ofi_close(&carrier->ofi);
	free(carrier->connections);
	free(carrier);
}

static int open_carrier(const struct cudashm_carrier_setup *setup,
			struct cudashm_carrier **opened)
{
	struct carrier *carrier = calloc(1, sizeof(*carrier));
	int error = -FI_ENOMEM;

	if (carrier)
		error = cudashm_ofi_open(&carrier->ofi, &setup->ip,
					 MAX_MESSAGE);
	if (error) {
		free(carrier);
		return error;
	}
	carrier->base = (struct cudashm_carrier){&cudashm_carrier_ofi,
						 MAX_FRAME, carrier->ofi.fd};
	dlist_init(&carrier->slots);
	dlist_init(&carrier->idle);
	dlist_init(&carrier->stuck);
	dlist_init(&carrier->ready);
	dlist_init(&carrier->unposted);
	if (carrier->ofi.ep)
		error = add_receives(carrier, carrier->ofi.ep, SHARED_RECEIVES);
	if (error)
		close_carrier(&carrier->base);
	else
		*opened = &carrier->base;
	return error;
}

const struct cudashm_carrier_ops cudashm_carrier_ofi = {
	.name = "ofi",
	.open = open_carrier,
	.close = close_carrier,
	.create = create,
	.join = join,
	.destroy = destroy,
	.reserve = reserve,
	.commit = commit,
	.flush = flush,
	.poll = next_event,
	.consume = consume,
	.arm = arm,
	.expose = expose,
	.conceal = conceal,
	.copy = copy,
};
