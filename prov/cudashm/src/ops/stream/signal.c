/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Opens signals, and releases the streams that wait for one in vain. */
#include "ops/stream/signal.h"

#include "core/completion.h"

int cudashm_signal_open(struct cudashm_ep *ep, fi_addr_t source, void *context,
			struct cudashm_signal **opened, struct iovec *words)
{
	struct cudashm_peer *peer = cudashm_peer_of(ep, source);
	struct cudashm_signal *signal;
	struct cudashm_engine *engine;
	int error;

	if (!peer)
		return cudashm_peer_error(ep, source);
	signal = calloc(1, sizeof(*signal));
	if (!signal)
		return -FI_ENOMEM;
	/* If this fails, the next review tries again or fails the signal. */
	cudashm_channel_connect(&peer->channel);
	signal->state.on_host = !cudashm_peer_is_local(peer);
	error = cudashm_cell_take(&ep->gpus, &signal->state.cell, &engine);
	if (error) {
		free(signal);
		return error;
	}
	error = cudashm_signal_init(&signal->state, words);
	if (error) {
		cudashm_signal_free(signal);
		return error;
	}
	signal->ep = ep;
	signal->source = peer;
	signal->context = context;
	dlist_insert_tail(&signal->entry, &ep->streams->signals);
	ep->streams->host_signals += signal->state.on_host;
	peer->references++;
	peer->rx.signals++;
	ep->peers.suspect = true;
	*opened = signal;
	return 0;
}

static void report(const struct cudashm_signal *signal, int error)
{
	const struct fi_cq_tagged_entry entry = {
		.op_context = signal->context,
		.flags = FI_RMA | FI_REMOTE_WRITE,
	};
	struct cudashm_ep *ep = signal->ep;

	cudashm_cq_write_error(ep, ep->util.tx_cq, entry, error, 0);
}

/*
 * The error is on the queue before the stream goes on. A dying source's last
 * kernel may overwrite the release, which is therefore repeated.
 */
void cudashm_signal_review(struct cudashm_signal *signal)
{
	if (!signal->error)
		return;
	if (!signal->is_released && cudashm_signal_is_short(&signal->state)) {
		report(signal, signal->error);
		signal->is_released = true;
	}
	if (signal->is_released)
		cudashm_signal_release(&signal->state);
}

void cudashm_signal_fail(struct cudashm_signal *signal, int error)
{
	if (signal->error)
		return;
	signal->error = error;
	signal->source->rx.signals--;
	signal->source->ep->streams->host_signals -= signal->state.on_host;
	cudashm_signal_break(&signal->state);
	cudashm_signal_review(signal);
}

int cudashm_signal_begin_wait(struct cudashm_signal *signal, uint32_t count,
			      void *stream, struct cudashm_signal_wait *wait)
{
	int error;

	if (signal->is_released)
		return signal->error;
	error = cudashm_signal_count_wait(&signal->state, count, stream, wait);
	if (!error)
		cudashm_signal_review(signal);
	return error;
}

int cudashm_signal_arrive(struct cudashm_signal *signal,
			  const struct cudashm_peer *peer, bool failed)
{
	if (signal->ep != peer->ep || signal->source != peer) {
		CUDASHM_WARN(
			"refused a signal from another peer than its source\n");
		return -FI_EACCES;
	}
	peer->ep->streams->was_active = true;
	if (!failed)
		return cudashm_signal_raise(&signal->state);
	cudashm_signal_fail(signal, -FI_EREMOTEIO);
	return 0;
}

void cudashm_signal_detach(struct cudashm_signal *signal)
{
	cudashm_signal_fail(signal, -FI_ECANCELED);
	cudashm_signal_review(signal);
	cudashm_signal_release(&signal->state);
	signal->source->references--;
	dlist_remove(&signal->entry);
	signal->ep = NULL;
}

/* A peer's kernel may have run since the signal was detached. */
void cudashm_signal_free(struct cudashm_signal *signal)
{
	cudashm_signal_release(&signal->state);
	cudashm_cell_put(signal->state.cell);
	free(signal);
}
