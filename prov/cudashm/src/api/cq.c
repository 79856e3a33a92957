/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Completion queues: libfabric's, with a shorter way to read them. */
#include "api/api.h"

struct queue {
	struct util_cq util;
	struct cudashm_lock entries_lock, endpoints_lock;
};

CUDASHM_HOT void poll_endpoints(struct util_cq *cq)
{
	const bool locking = cq->ep_list_lock.lock_type != OFI_LOCK_NOOP;
	struct fid_list_entry *bound;

	if (locking)
		ofi_genlock_lock(&cq->ep_list_lock);
	dlist_foreach_container(&cq->ep_list, struct fid_list_entry, bound,
				entry)
		cudashm_poll(&cudashm_endpoint_of(bound->fid)->core);
	if (locking)
		ofi_genlock_unlock(&cq->ep_list_lock);
}

static ssize_t read_from(struct fid_cq *fid, void *entries, size_t count,
			 fi_addr_t *sources)
{
	struct util_cq *cq = container_of(fid, struct util_cq, cq_fid);
	const bool locking = cq->cq_lock.lock_type != OFI_LOCK_NOOP;
	ssize_t read;

	poll_endpoints(cq);
	if (!locking && ofi_cirque_isempty(cq->cirq))
		return -FI_EAGAIN;
	read = ofi_cq_read_entries(cq, entries, count, sources);
	for (ssize_t i = 0; sources && !cq->src && i < read; i++)
		sources[i] = FI_ADDR_NOTAVAIL;
	return read;
}

static ssize_t read_entries(struct fid_cq *fid, void *entries, size_t count)
{
	return read_from(fid, entries, count, NULL);
}

static ssize_t sleep_and_read_from(struct fid_cq *fid, void *entries,
				   size_t count, fi_addr_t *sources,
				   const void *condition, int timeout)
{
	struct util_cq *cq = container_of(fid, struct util_cq, cq_fid);
	const uint64_t deadline = cudashm_now_ns() + CUDASHM_SPIN_BEFORE_SLEEP;
	ssize_t read;

	if (!cq->wait)
		return -FI_ENOSYS;
	do {
		read = read_from(fid, entries, count, sources);
	} while (read == -FI_EAGAIN && timeout && cudashm_now_ns() < deadline);
	if (read == -FI_EAGAIN)
		read = ofi_cq_sreadfrom(fid, entries, count, sources, condition,
					timeout);
	return read == -FI_EINTR ? -FI_EAGAIN : read;
}

static ssize_t sleep_and_read(struct fid_cq *fid, void *entries, size_t count,
			      const void *condition, int timeout)
{
	return sleep_and_read_from(fid, entries, count, NULL, condition,
				   timeout);
}

static int signal_waiters(struct fid_cq *fid)
{
	return container_of(fid, struct util_cq, cq_fid)->wait ?
		       ofi_cq_signal(fid) :
		       -FI_ENOSYS;
}

static const char *describe_error(struct fid_cq *fid, int error,
				  const void *data, char *text, size_t size)
{
	if (text && size)
		snprintf(text, size, "%s", fi_strerror(error));
	return fi_strerror(error);
}

static struct fi_ops_cq cq_ops = {
	.size = sizeof(struct fi_ops_cq),
	.read = read_entries,
	.readfrom = read_from,
	.readerr = ofi_cq_readerr,
	.sread = sleep_and_read,
	.sreadfrom = sleep_and_read_from,
	.signal = signal_waiters,
	.strerror = describe_error,
};

static void replace_lock(struct util_cq *cq, struct ofi_genlock *theirs,
			 struct cudashm_lock *ours)
{
	if (theirs->lock_type == OFI_LOCK_NOOP)
		return;
	cudashm_lock_init(ours, !cudashm_domain_of(cq->domain)->auto_progress);
	cudashm_lock_stand_in(ours, theirs);
}

int cudashm_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr,
		    struct fid_cq **fid, void *context)
{
	struct util_cq *cq;
	struct queue *queue;
	int error;

	if (attr->flags & FI_PEER)
		return -FI_ENOSYS;
	/* libfabric frees it, by its first member. */
	queue = calloc(1, sizeof(*queue));
	if (!queue)
		return -FI_ENOMEM;
	cq = &queue->util;
	error = ofi_cq_init(&cudashm_provider, domain, attr, cq,
			    ofi_cq_progress, context);
	if (error) {
		free(queue);
		return error;
	}
	replace_lock(cq, &cq->cq_lock, &queue->entries_lock);
	replace_lock(cq, &cq->ep_list_lock, &queue->endpoints_lock);
	*fid = &cq->cq_fid;
	(*fid)->ops = &cq_ops;
	return 0;
}
