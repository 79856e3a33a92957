/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Prints stall reports. Each is one write to standard error, so that the
 * reports of different ranks do not interleave.
 */
#include "ep/report.h"

#include "ops/coll/group.h"
#include "ops/coll/p2p/transfer.h"
#include "ops/message.h"
#include "transport/shared_memory.h"

/*
 * Each list is cut off at this many lines, so that it cannot flood the
 * terminal.
 */
#define MOST_LINES 10

struct report {
	FILE *out;
	/* Entries of the current list so far. */
	size_t count;
};

/* Begins an entry's line, unless the list has had its share. */
static bool begin_line(struct report *report)
{
	if (report->count++ >= MOST_LINES)
		return false;
	fputs("  ", report->out);
	return true;
}

static void end_list(struct report *report)
{
	if (report->count > MOST_LINES)
		fprintf(report->out, "  and %zu more of these\n",
			report->count - MOST_LINES);
	report->count = 0;
}

/* MPI libraries usually give each rank its own number as its fi_addr_t. */
static void print_peer(FILE *out, struct cudashm_peer *peer)
{
	char text[CUDASHM_ADDRESS_TEXT_SIZE];

	if (!peer) {
		fputs("any peer", out);
		return;
	}
	if (cudashm_peer_identify(peer) && peer->source != FI_ADDR_NOTAVAIL)
		fprintf(out, "peer %" PRIu64, peer->source);
	else
		fputs(cudashm_address_format(&peer->channel.address, text),
		      out);
	if (cudashm_peer_is_local(peer) && cudashm_channel_pid(&peer->channel))
		fprintf(out, " (pid %d)", cudashm_channel_pid(&peer->channel));
}

static void print_tag(FILE *out, bool tagged, uint64_t tag)
{
	if (tagged)
		fprintf(out, ", tag %#" PRIx64, tag);
}

static const char *awaited(const struct cudashm_op *op)
{
	if (op->gpu_copies)
		return "the GPU";
	if (op->state == CUDASHM_OP_QUEUED &&
	    op->request.flags & CUDASHM_FLAG_FENCE && op->peer->tx.outstanding)
		return "earlier operations";
	if (op->pending)
		return "the peer to make room";
	if (op->state == CUDASHM_OP_WAITING &&
	    op->request.kind == CUDASHM_KIND_MESSAGE && !op->request.eager)
		return "the peer to post a receive, or to poll";
	return "the peer to poll";
}

static const char *preposition(const struct cudashm_op *op)
{
	if (!op->initiator)
		return "by";
	return op->request.kind == CUDASHM_KIND_READ ? "from" : "to";
}

static void print_ops(struct report *report, struct dlist_entry *ops)
{
	static const char *const kinds[CUDASHM_KINDS] = {"send",
							 "write",
							 "read",
							 "atomic",
							 "fetching atomic",
							 "comparing atomic",
							 "collective's message",
							 "signal"};
	struct cudashm_op *op;

	dlist_foreach_container(ops, struct cudashm_op, op, entry) {
		if (op->state == CUDASHM_OP_UNMATCHED || !begin_line(report))
			continue;
		fprintf(report->out, "%s of %zu bytes %s ",
			kinds[op->request.kind], op->request.length,
			preposition(op));
		print_peer(report->out, op->peer);
		print_tag(report->out,
			  op->request.kind == CUDASHM_KIND_MESSAGE &&
				  op->request.flags & CUDASHM_FLAG_TAGGED,
			  op->request.tag);
		fprintf(report->out, ": waits for %s (%s, %s)\n", awaited(op),
			op->protocol ? op->protocol->name : "no protocol",
			cudashm_op_state_name(op->state));
	}
	end_list(report);
}

static void print_receives(struct report *report,
			   struct cudashm_matcher *matcher)
{
	struct cudashm_receive *receive;

	dlist_foreach_container(&matcher->posted, struct cudashm_receive,
				receive, posted.order) {
		const struct cudashm_selector *selector =
			&receive->posted.selector;

		if (!begin_line(report))
			continue;
		fprintf(report->out, "receive of %zu bytes from ",
			receive->buffer.length);
		print_peer(report->out,
			   (struct cudashm_peer *)selector->source);
		print_tag(report->out, receive->flags & FI_TAGGED,
			  selector->tag);
		if (selector->ignore)
			fprintf(report->out, " ignoring %#" PRIx64,
				selector->ignore);
		fputs(": waits for a message\n", report->out);
	}
	end_list(report);
}

static void print_unexpected(struct report *report,
			     struct cudashm_matcher *matcher)
{
	struct cudashm_message *message;

	dlist_foreach_container(&matcher->unexpected, struct cudashm_message,
				message, unexpected.order) {
		if (!begin_line(report))
			continue;
		fprintf(report->out, "message of %zu bytes from ",
			message->length);
		print_peer(report->out, cudashm_message_peer(message));
		print_tag(report->out, message->flags & CUDASHM_FLAG_TAGGED,
			  message->unexpected.tag);
		fputs(": waits for a receive\n", report->out);
	}
	end_list(report);
}

static void print_groups(struct report *report, struct cudashm_ep *ep)
{
	struct cudashm_group *group;

	dlist_foreach_container(&ep->active_groups, struct cudashm_group, group,
				active_entry) {
		struct cudashm_peer *sender = cudashm_transfers_awaited(group);

		if (!begin_line(report))
			continue;
		fprintf(report->out, "%s as rank %u of %u: waits for ",
			cudashm_group_activity(group), group->rank,
			group->size);
		if (sender)
			print_peer(report->out, sender);
		else
			fputs("other members", report->out);
		fputc('\n', report->out);
	}
	end_list(report);
}

static void print_report(struct cudashm_ep *ep)
{
	struct report report = {0};
	struct cudashm_peer *peer;
	char *text = NULL;
	size_t size = 0;

	report.out = open_memstream(&text, &size);
	if (!report.out)
		return;
	print_groups(&report, ep);
	for (size_t i = 0; i < ARRAY_SIZE(ep->rx->matchers); i++) {
		print_receives(&report, &ep->rx->matchers[i]);
		print_unexpected(&report, &ep->rx->matchers[i]);
	}
	dlist_foreach_container(&ep->peers.all, struct cudashm_peer, peer,
				entry) {
		print_ops(&report, &peer->tx.ops);
		print_ops(&report, &peer->rx.ops);
	}
	if (!fclose(report.out) && size)
		dprintf(STDERR_FILENO, "cudashm[%d]: no traffic for %zu s\n%s",
			getpid(), cudashm_params.report_stalls, text);
	free(text);
}

/* Changes with each frame to or from any peer, and with each collective. */
static uint64_t activity(struct cudashm_ep *ep)
{
	uint64_t sum = ep->groups ? ep->groups->completed : 0;
	struct cudashm_peer *peer;

	dlist_foreach_container(&ep->peers.all, struct cudashm_peer, peer,
				entry)
		sum += cudashm_channel_frame_count(&peer->channel);
	return sum;
}

void cudashm_report_if_stalled(struct cudashm_ep *ep)
{
	struct cudashm_stall *stall = &ep->stall;
	uint64_t now, latest;

	if (!cudashm_params.report_stalls)
		return;
	now = cudashm_now_ns();
	latest = activity(ep);
	if (latest != stall->activity || !stall->since) {
		*stall = (struct cudashm_stall){latest, now, false};
	} else if (!stall->reported &&
		   now - stall->since >=
			   cudashm_params.report_stalls * 1000 * CUDASHM_MS) {
		stall->reported = true;
		print_report(ep);
	}
}
