/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Who sleeps on an endpoint's alarm: the application, through the wait objects
 * of its queues and counters, or else a progress thread, which signals them.
 */
#include "api/api.h"

#include <poll.h>

static int arm(void *endpoint)
{
	struct cudashm_ep *ep = &((struct cudashm_endpoint *)endpoint)->core;
	int result;

	cudashm_ep_lock(ep);
	cudashm_progress(ep);
	result = cudashm_progress_arm(ep);
	cudashm_ep_unlock(ep);
	return result;
}

static int poll_between_yields(void *fid)
{
	cudashm_poll(&cudashm_endpoint_of(fid)->core);
	return 0;
}

static bool has_progress_thread(const struct cudashm_endpoint *endpoint)
{
	return cudashm_domain_of(endpoint->core.util.domain)->auto_progress;
}

int cudashm_wait_attach(struct util_wait *wait,
			struct cudashm_endpoint *endpoint)
{
	struct fid *fid = &endpoint->core.util.ep_fid.fid;

	if (!wait || has_progress_thread(endpoint))
		return 0;
	if (wait->wait_obj == FI_WAIT_YIELD)
		return ofi_wait_add_fid(wait, fid, 0, poll_between_yields);
	return ofi_wait_add_fd(wait, endpoint->core.link.door.alarm, POLLIN,
			       arm, endpoint, fid);
}

void cudashm_wait_detach(struct util_wait *wait,
			 struct cudashm_endpoint *endpoint)
{
	if (!wait || has_progress_thread(endpoint))
		return;
	if (wait->wait_obj == FI_WAIT_YIELD)
		ofi_wait_del_fid(wait, &endpoint->core.util.ep_fid.fid);
	else
		ofi_wait_del_fd(wait, endpoint->core.link.door.alarm);
}

/* Finds the wait object of each queue and counter in turn. False after the
 * last. */
static bool nth_wait(struct cudashm_endpoint *endpoint, size_t n,
		     struct util_wait **wait)
{
	struct util_ep *util = &endpoint->core.util;
	struct util_cq *const queues[] = {util->tx_cq, util->rx_cq};
	struct cudashm_counter *counter;

	if (n < ARRAY_SIZE(queues)) {
		*wait = queues[n] ? queues[n]->wait : NULL;
		return true;
	}
	n -= ARRAY_SIZE(queues);
	if (n < CNTR_CNT) {
		*wait = util->cntrs[n] ? util->cntrs[n]->wait : NULL;
		return true;
	}
	dlist_foreach_container(
		&cudashm_domain_of(util->domain)->region_counters,
		struct cudashm_counter, counter, region_entry) {
		*wait = counter->util.wait;
		if (n-- == CNTR_CNT)
			return true;
	}
	return false;
}

static void detach_first(struct cudashm_endpoint *endpoint, size_t count)
{
	struct util_wait *wait;

	for (size_t i = 0; i < count && nth_wait(endpoint, i, &wait); i++)
		cudashm_wait_detach(wait, endpoint);
}

static void drive(void *argument)
{
	struct cudashm_endpoint *endpoint = argument;
	struct cudashm_ep *ep = &endpoint->core;
	struct pollfd alarm = {.fd = ep->link.door.alarm, .events = POLLIN};

	while (!endpoint->stopping) {
		if (!arm(endpoint) && !endpoint->stopping)
			poll(&alarm, 1, -1);
	}
}

int cudashm_waits_start(struct cudashm_endpoint *endpoint)
{
	struct util_wait *wait;

	if (has_progress_thread(endpoint))
		return cudashm_thread_start(&endpoint->thread, "cudashm-driver",
					    drive, endpoint, NULL);
	for (size_t i = 0; nth_wait(endpoint, i, &wait); i++) {
		const int error = cudashm_wait_attach(wait, endpoint);

		if (error) {
			detach_first(endpoint, i);
			return error;
		}
	}
	return 0;
}

void cudashm_waits_stop(struct cudashm_endpoint *endpoint)
{
	if (!has_progress_thread(endpoint)) {
		detach_first(endpoint, SIZE_MAX);
		return;
	}
	endpoint->stopping = true;
	cudashm_link_wake(&endpoint->core.link);
	pthread_join(endpoint->thread, NULL);
}
