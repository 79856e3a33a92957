/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Counters: libfabric's, which can also be bound to memory regions. */
#include "api/api.h"

#include <sched.h>

static struct cudashm_counter *counter_of(struct fid *fid)
{
	return container_of(fid, struct cudashm_counter, util.cntr_fid.fid);
}

static void poll_domain(struct util_cntr *cntr)
{
	struct cudashm_domain *domain = cudashm_domain_of(cntr->domain);
	struct cudashm_endpoint *endpoint;

	/* Whoever holds the lock may be waiting for our wait object's. */
	if (domain->lock.lock_type != OFI_LOCK_MUTEX)
		ofi_genlock_lock(&domain->lock);
	else if (ofi_mutex_trylock(&domain->lock.base.mutex))
		return;
	dlist_foreach_container(&domain->endpoints, struct cudashm_endpoint,
				endpoint, entry)
		cudashm_poll(&endpoint->core);
	ofi_genlock_unlock(&domain->lock);
}

/* Detaches the domain's endpoints that come before `end`. */
static void unwatch(struct cudashm_counter *counter, struct dlist_entry *end)
{
	struct cudashm_domain *domain = cudashm_domain_of(counter->util.domain);

	for (struct dlist_entry *at = domain->endpoints.next; at != end;
	     at = at->next)
		cudashm_wait_detach(counter->util.wait,
				    container_of(at, struct cudashm_endpoint,
						 entry));
}

static int watch(struct cudashm_counter *counter, struct cudashm_domain *domain)
{
	struct cudashm_endpoint *endpoint;

	dlist_foreach_container(&domain->endpoints, struct cudashm_endpoint,
				endpoint, entry) {
		const int error = cudashm_wait_attach(counter->util.wait,
						      endpoint);

		if (error) {
			unwatch(counter, &endpoint->entry);
			return error;
		}
	}
	dlist_insert_tail(&counter->region_entry, &domain->region_counters);
	counter->util.progress = poll_domain;
	return 0;
}

int cudashm_cntr_watch_regions(struct cudashm_counter *counter)
{
	struct cudashm_domain *domain = cudashm_domain_of(counter->util.domain);
	int error = 0;

	ofi_genlock_lock(&domain->lock);
	if (dlist_empty(&counter->region_entry))
		error = watch(counter, domain);
	ofi_genlock_unlock(&domain->lock);
	return error;
}

static int close_counter(struct fid *fid)
{
	struct cudashm_counter *counter = counter_of(fid);
	struct cudashm_domain *domain = cudashm_domain_of(counter->util.domain);

	if (ofi_atomic_get32(&counter->util.ref))
		return -FI_EBUSY;
	ofi_genlock_lock(&domain->lock);
	if (!dlist_empty(&counter->region_entry))
		unwatch(counter, &domain->endpoints);
	dlist_remove(&counter->region_entry);
	ofi_genlock_unlock(&domain->lock);
	ofi_cntr_cleanup(&counter->util);
	free(counter);
	return 0;
}

static int control(struct fid *fid, int command, void *argument)
{
	struct util_wait *wait = counter_of(fid)->util.wait;

	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return -FI_ENOSYS;
	return wait ? fi_control(&wait->wait_fid.fid, command, argument) :
		      -FI_ENODATA;
}

static int poll_for(struct util_cntr *cntr, uint64_t threshold,
		    uint64_t duration)
{
	const uint64_t start = cudashm_now_ns();
	const int64_t errors = ofi_atomic_get64(&cntr->err);

	while (ofi_cntr_read(&cntr->cntr_fid) < threshold) {
		const uint64_t elapsed = cudashm_now_ns() - start;

		if (ofi_atomic_get64(&cntr->err) != errors)
			return -FI_EAVAIL;
		if (elapsed >= duration)
			return -FI_ETIMEDOUT;
		if (elapsed >= CUDASHM_SPIN_BEFORE_SLEEP)
			sched_yield();
	}
	return 0;
}

static int wait_for(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
	struct util_cntr *cntr = &counter_of(&fid->fid)->util;
	int result;

	/* With nothing to sleep on, programs still expect the call to work. */
	if (!cntr->wait)
		return poll_for(cntr, threshold,
				timeout < 0 ? UINT64_MAX :
					      timeout * CUDASHM_MS);
	result = poll_for(cntr, threshold,
			  timeout ? CUDASHM_SPIN_BEFORE_SLEEP : 0);
	if (result != -FI_ETIMEDOUT)
		return result;
	do {
		result = ofi_cntr_wait(fid, threshold, timeout);
	} while (result == -FI_EINTR && timeout < 0);
	return result;
}

static struct fi_ops fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = close_counter,
	.bind = fi_no_bind,
	.control = control,
	.ops_open = fi_no_ops_open,
};

static struct fi_ops_cntr counter_ops = {
	.size = sizeof(struct fi_ops_cntr),
	.read = ofi_cntr_read,
	.readerr = ofi_cntr_readerr,
	.add = ofi_cntr_add,
	.adderr = ofi_cntr_adderr,
	.set = ofi_cntr_set,
	.seterr = ofi_cntr_seterr,
	.wait = wait_for,
};

int cudashm_cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr,
		      struct fid_cntr **fid, void *context)
{
	struct cudashm_counter *counter;
	int error;

	if (attr->flags & FI_PEER || attr->events != FI_CNTR_EVENTS_COMP)
		return -FI_ENOSYS;
	counter = calloc(1, sizeof(*counter));
	if (!counter)
		return -FI_ENOMEM;
	error = ofi_cntr_init(&cudashm_provider, domain, attr, &counter->util,
			      ofi_cntr_progress, context);
	if (error) {
		free(counter);
		return error;
	}
	dlist_init(&counter->region_entry);
	*fid = &counter->util.cntr_fid;
	(*fid)->fid.ops = &fid_ops;
	(*fid)->ops = &counter_ops;
	return 0;
}
