/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Takes, completes and withdraws receives. */
#include "ops/receive.h"

void cudashm_receive_unmark(struct cudashm_rx *rx,
			    struct cudashm_receive *receive)
{
	const bool tagged = receive->flags & FI_TAGGED;
	struct cudashm_peer *peer;

	dlist_foreach_container(&rx->congested, struct cudashm_peer, peer,
				rx.flow.entry) {
		if (peer->rx.flow.asked[tagged] == &receive->posted.order)
			peer->rx.flow.asked[tagged] =
				receive->posted.order.prev;
	}
}

static struct cudashm_receive *
cut_slice(struct cudashm_ep *ep, struct cudashm_receive *whole, size_t length)
{
	struct cudashm_receive *slice = ofi_buf_alloc(ep->rx->receives);
	struct cudashm_buffer *rest = &whole->buffer;

	if (!slice)
		return NULL;
	length = MIN(length, rest->length);
	*slice = *whole;
	slice->whole = whole;
	slice->buffer.length = slice->buffer.spans[0].length = length;
	slice->buffer.count = length != 0;
	/*
	 * The slice may start in another VMM chunk than the whole does. If the
	 * lookup fails, it is copied without an export.
	 */
	if (slice->buffer.spans[0].export_id &&
	    cudashm_gpus_classify(&ep->gpus, &slice->buffer))
		slice->buffer.spans[0].export_id = 0;

	rest->spans[0].address += length;
	rest->length = rest->spans[0].length = rest->length - length;
	whole->slices++;
	return slice;
}

struct cudashm_receive *cudashm_receive_take(struct cudashm_ep *ep,
					     struct cudashm_receive *receive,
					     size_t length)
{
	struct cudashm_receive *taken = receive;

	if (receive->flags & FI_MULTI_RECV) {
		taken = cut_slice(ep, receive, length);
		if (!taken ||
		    receive->buffer.length >= MAX(ep->rx->min_multi_recv, 1))
			return taken;
	}
	receive->unposted = true;
	cudashm_receive_unpost(ep->rx, receive);
	return taken;
}

static void report_failure(struct cudashm_ep *ep,
			   struct cudashm_receive *receive,
			   struct fi_cq_tagged_entry entry, int error,
			   size_t overflow)
{
	entry.op_context = cudashm_receive_context(receive);
	entry.buf = (void *)receive->buffer.spans[0].address;
	cudashm_cq_write_error(ep, ep->util.rx_cq, entry, error, overflow);
	cudashm_cntr_count(ep->util.cntrs[CNTR_RX], error);
	ofi_buf_free(receive);
}

static void report_withdrawn(struct cudashm_ep *ep,
			     struct cudashm_receive *receive)
{
	const struct fi_cq_tagged_entry entry = {
		.flags = FI_RECV | (receive->flags &
				    (FI_TAGGED | FI_MSG | FI_MULTI_RECV)),
		.tag = receive->posted.selector.tag,
	};

	report_failure(ep, receive, entry, receive->error, 0);
}

void cudashm_receive_withdraw(struct cudashm_ep *ep,
			      struct cudashm_receive *receive, int error)
{
	cudashm_receive_unpost(ep->rx, receive);
	receive->unposted = true;
	receive->error = error;
	if (!receive->slices)
		report_withdrawn(ep, receive);
}

void cudashm_receive_complete(struct cudashm_receive *receive,
			      struct cudashm_peer *peer,
			      struct fi_cq_tagged_entry *entry, int status)
{
	struct cudashm_receive *whole = receive->whole;
	const bool last_slice = whole && !--whole->slices && whole->unposted;
	size_t overflow = 0;

	if (last_slice && !whole->error)
		entry->flags |= FI_MULTI_RECV;
	if (entry->len > receive->buffer.length &&
	    !(receive->flags & FI_DISCARD)) {
		overflow = entry->len - receive->buffer.length;
		entry->len -= overflow;
	}
	if (status || overflow)
		report_failure(peer->ep, receive, *entry,
			       status ? status : -FI_ETRUNC, overflow);
	else
		cudashm_receive_succeed(receive, peer, entry);

	if (last_slice && whole->error)
		report_withdrawn(peer->ep, whole);
	else if (last_slice)
		ofi_buf_free(whole);
}

bool cudashm_receive_cancel(struct cudashm_ep *ep, void *context)
{
	struct cudashm_rx *rx = ep->rx;

	for (size_t i = 0; i < ARRAY_SIZE(rx->matchers); i++) {
		struct cudashm_receive *receive = cudashm_index_find(
			&rx->indexes[i], &rx->matchers[i].posted,
			struct cudashm_receive, posted.order, key,
			(uintptr_t)context);

		if (receive) {
			cudashm_receive_withdraw(ep, receive, -FI_ECANCELED);
			return true;
		}
	}
	return false;
}

void cudashm_receive_fail_directed(struct cudashm_peer *peer, int error)
{
	struct cudashm_ep *ep = peer->ep;
	struct cudashm_receive *receive;
	struct dlist_entry *next;

	for (size_t i = 0; i < ARRAY_SIZE(ep->rx->matchers); i++) {
		dlist_foreach_container_safe(&ep->rx->matchers[i].posted,
					     struct cudashm_receive, receive,
					     posted.order, next) {
			if (receive->posted.selector.source == peer)
				cudashm_receive_withdraw(ep, receive, error);
		}
	}
}
