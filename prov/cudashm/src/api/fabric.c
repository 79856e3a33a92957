/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The fabric and the domain. */
#include "api/api.h"

static int close_domain(struct fid *fid)
{
	struct cudashm_domain *domain = container_of(fid, struct cudashm_domain,
						     util.domain_fid.fid);
	const int error = ofi_domain_close(&domain->util);

	if (error)
		return error;
	ofi_genlock_destroy(&domain->lock);
	free(domain);
	return 0;
}

static struct fi_ops domain_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = close_domain,
	.bind = ofi_domain_bind,
	.control = fi_no_control,
	.ops_open = fi_no_ops_open,
};

static struct fi_ops_domain domain_ops = {
	.size = sizeof(struct fi_ops_domain),
	.av_open = cudashm_av_open,
	.cq_open = cudashm_cq_open,
	.endpoint = cudashm_endpoint_open,
	.scalable_ep = fi_no_scalable_ep,
	.cntr_open = cudashm_cntr_open,
	.poll_open = fi_poll_create,
	.stx_ctx = fi_no_stx_context,
	.srx_ctx = fi_no_srx_context,
	.query_atomic = cudashm_query_atomic,
	.query_collective = fi_no_query_collective,
};

static enum ofi_lock_type lock_for(const struct fi_info *info)
{
	return info->domain_attr->threading == FI_THREAD_DOMAIN &&
			       info->domain_attr->data_progress !=
				       FI_PROGRESS_AUTO ?
		       OFI_LOCK_NOOP :
		       OFI_LOCK_MUTEX;
}

/* The utility layers choose their locks by these two fields. */
static void choose_locking(struct cudashm_domain *domain)
{
	struct util_domain *util = &domain->util;

	if (util->lock.lock_type == OFI_LOCK_NOOP) {
		util->control_progress = FI_PROGRESS_CONTROL_UNIFIED;
	} else {
		util->threading = FI_THREAD_SAFE;
		util->control_progress = FI_PROGRESS_AUTO;
	}
}

int cudashm_domain_open(struct fid_fabric *fabric, struct fi_info *info,
			struct fid_domain **fid, void *context)
{
	struct cudashm_domain *domain;
	struct cudashm_modern_info modern;
	int error = ofi_prov_check_info(&cudashm_util_prov, fabric->api_version,
					cudashm_info_modernise(info, &modern));

	if (error)
		return error;
	domain = calloc(1, sizeof(*domain));
	if (!domain)
		return -FI_ENOMEM;
	error = ofi_domain_init(fabric, info, &domain->util, context,
				lock_for(info));
	if (error) {
		free(domain);
		return error;
	}
	domain->auto_progress = domain->util.data_progress == FI_PROGRESS_AUTO;
	choose_locking(domain);
	ofi_genlock_init(&domain->lock, lock_for(info));
	dlist_init(&domain->endpoints);
	dlist_init(&domain->region_counters);
	/* Even without FI_HMEM: Open MPI 4 sends device pointers regardless. */
	cudashm_gpu_load_driver();
	if (cudashm_gpu_driver_loaded)
		cudashm_heap_locate();

	*fid = &domain->util.domain_fid;
	(*fid)->fid.ops = &domain_fid_ops;
	(*fid)->ops = &domain_ops;
	(*fid)->mr = &cudashm_mr_ops;
	return 0;
}

static int close_fabric(struct fid *fid)
{
	struct util_fabric *fabric = container_of(fid, struct util_fabric,
						  fabric_fid.fid);
	const int error = ofi_fabric_close(fabric);

	if (!error)
		free(fabric);
	return error;
}

static int open_wait(struct fid_fabric *fabric, struct fi_wait_attr *attr,
		     struct fid_wait **wait)
{
	return attr->wait_obj == FI_WAIT_YIELD ?
		       ofi_wait_yield_open(fabric, attr, wait) :
		       ofi_wait_fd_open(fabric, attr, wait);
}

static struct fi_ops fabric_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = close_fabric,
	.bind = fi_no_bind,
	.control = fi_no_control,
	.ops_open = fi_no_ops_open,
};

static struct fi_ops_fabric fabric_ops = {
	.size = sizeof(struct fi_ops_fabric),
	.domain = cudashm_domain_open,
	.passive_ep = fi_no_passive_ep,
	.eq_open = ofi_eq_create,
	.wait_open = open_wait,
	.trywait = ofi_trywait,
};

int cudashm_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **fid,
			void *context)
{
	struct util_fabric *fabric = calloc(1, sizeof(*fabric));
	int error;

	if (!fabric)
		return -FI_ENOMEM;
	error = ofi_fabric_init(&cudashm_provider,
				cudashm_util_prov.info->fabric_attr, attr,
				fabric, context);
	if (error) {
		free(fabric);
		return error;
	}
	*fid = &fabric->fabric_fid;
	(*fid)->fid.ops = &fabric_fid_ops;
	(*fid)->ops = &fabric_ops;
	return 0;
}
