/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The libfabric objects, and what their files share. */
#ifndef CUDASHM_API_API_H
#define CUDASHM_API_API_H

#include "proto/endpoint.h"

#define CUDASHM_NAME "cudashm"
#define CUDASHM_PROVIDER_VERSION FI_VERSION(0, 1)

#define CUDASHM_TX_OP_FLAGS                               \
	(FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | \
	 FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)
#define CUDASHM_RX_OP_FLAGS (FI_COMPLETION | FI_MULTI_RECV)

struct cudashm_domain {
	struct util_domain util;
	/* Whether a thread drives each endpoint. */
	bool auto_progress;

	/* Taken before any endpoint's lock. */
	struct ofi_genlock lock;
	/* The enabled endpoints. */
	struct dlist_entry endpoints;
	/* Counters bound to regions, which any of the endpoints may advance. */
	struct dlist_entry region_counters;
};

struct cudashm_counter {
	struct util_cntr util;
	struct dlist_entry region_entry;
};

struct cudashm_endpoint {
	struct cudashm_ep core;
	struct cudashm_address address;
	struct dlist_entry entry;

	_Atomic bool stopping;
	pthread_t thread;
};

extern struct util_prov cudashm_util_prov;
extern struct fi_ops_mr cudashm_mr_ops;
extern struct fi_ops_msg cudashm_msg_ops;
extern struct fi_ops_tagged cudashm_tagged_ops;
extern struct fi_ops_rma cudashm_rma_ops;
extern struct fi_ops_atomic cudashm_atomic_ops;
extern struct fi_ops_ep cudashm_ep_ops;

struct cudashm_modern_info {
	struct fi_info info;
	struct fi_domain_attr domain_attr;
};

/* `info` as libfabric's checks accept it: they refuse the 1.x threading levels.
 */
const struct fi_info *
cudashm_info_modernise(const struct fi_info *info,
		       struct cudashm_modern_info *storage);

int cudashm_getinfo(uint32_t version, const char *node, const char *service,
		    uint64_t flags, const struct fi_info *hints,
		    struct fi_info **info);
int cudashm_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **fid,
			void *context);
int cudashm_domain_open(struct fid_fabric *fabric, struct fi_info *info,
			struct fid_domain **fid, void *context);
int cudashm_av_open(struct fid_domain *domain, struct fi_av_attr *attr,
		    struct fid_av **fid, void *context);
int cudashm_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr,
		    struct fid_cq **fid, void *context);
int cudashm_cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr,
		      struct fid_cntr **fid, void *context);
int cudashm_endpoint_open(struct fid_domain *domain, struct fi_info *info,
			  struct fid_ep **fid, void *context);
int cudashm_query_atomic(struct fid_domain *domain, enum fi_datatype datatype,
			 enum fi_op op, struct fi_atomic_attr *attr,
			 uint64_t flags);

/* Has every endpoint of the domain serve a counter that a region is bound to.
 */
int cudashm_cntr_watch_regions(struct cudashm_counter *counter);

int cudashm_stats_open_ops(struct fid *fid, const char *name, uint64_t flags,
			   void **ops, void *context);
void cudashm_stats_print(struct cudashm_endpoint *endpoint);

/* How long a blocking call polls first; a wake-up costs about as much. */
#define CUDASHM_SPIN_BEFORE_SLEEP (30 * CUDASHM_US)

/* Lets the endpoint's traffic end waits on `wait`, which may be NULL. */
int cudashm_wait_attach(struct util_wait *wait,
			struct cudashm_endpoint *endpoint);
void cudashm_wait_detach(struct util_wait *wait,
			 struct cudashm_endpoint *endpoint);

/* Attaches all of the endpoint's waits, or starts its progress thread. */
int cudashm_waits_start(struct cudashm_endpoint *endpoint);
void cudashm_waits_stop(struct cudashm_endpoint *endpoint);

static inline struct cudashm_domain *cudashm_domain_of(struct util_domain *util)
{
	return container_of(util, struct cudashm_domain, util);
}

static inline struct cudashm_endpoint *cudashm_endpoint_of(struct fid *fid)
{
	return container_of(fid, struct cudashm_endpoint, core.util.ep_fid.fid);
}

CUDASHM_HOT struct cudashm_ep *cudashm_ep_of(struct fid_ep *fid)
{
	return container_of(fid, struct cudashm_ep, util.ep_fid);
}

CUDASHM_HOT void cudashm_poll(struct cudashm_ep *ep)
{
	cudashm_ep_lock(ep);
	if (OFI_LIKELY(ep->enabled))
		cudashm_progress(ep);
	cudashm_ep_unlock(ep);
}

/* cudashm_ep_unlock, for calls that may have left work for a sleeping thread.
 */
CUDASHM_HOT ssize_t cudashm_leave(struct cudashm_ep *ep, ssize_t result)
{
	if (ep->locking && ep->enabled)
		cudashm_progress_rouse(ep);
	cudashm_ep_unlock(ep);
	return result;
}

/* The flags of a call that takes none, and of one that does. */
CUDASHM_HOT uint64_t cudashm_default_flags(struct fid_ep *fid)
{
	return cudashm_ep_of(fid)->util.tx_op_flags;
}

CUDASHM_HOT uint64_t cudashm_given_flags(struct fid_ep *fid, uint64_t flags)
{
	return flags | cudashm_ep_of(fid)->util.tx_msg_flags;
}

/* The struct cudashm_iov of one buffer, valid in the enclosing block. */
#define CUDASHM_ONE_BUFFER(buffer, length, descriptor)                   \
	((struct cudashm_iov){&(struct iovec){(void *)(buffer), length}, \
			      &(void *){descriptor}, 1})

#endif
