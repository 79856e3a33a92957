/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * One endpoint for torch_tensors.py. Most of libfabric is inline functions,
 * which ctypes cannot call. Each function returns 0 or a negative FI_E* code.
 */
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <string.h>

/* `name` and `peer_name` have room for FI_NAME_MAX bytes. */
int shim_open(char *name);
int shim_connect(const char *peer_name);
/* Sends and receives at once, and returns when both are over. */
int shim_exchange(const void *out, void *in, size_t size);
int shim_close(void);

#define TRY(call)                         \
	do {                              \
		const int error = (call); \
		if (error < 0)            \
			return error;     \
	} while (0)

static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *av;
static struct fid_cq *cq;
static struct fid_ep *ep;
static fi_addr_t peer;

int shim_open(char *name)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	size_t length = FI_NAME_MAX;

	if (!hints)
		return -FI_ENOMEM;
	hints->caps = FI_MSG | FI_HMEM;
	hints->fabric_attr->prov_name = strdup("cudashm");
	TRY(fi_getinfo(FI_VERSION(2, 1), NULL, NULL, 0, hints, &info));
	TRY(fi_fabric(info->fabric_attr, &fabric, NULL));
	TRY(fi_domain(fabric, info, &domain, NULL));
	TRY(fi_av_open(domain, &(struct fi_av_attr){0}, &av, NULL));
	TRY(fi_cq_open(domain, &(struct fi_cq_attr){0}, &cq, NULL));
	TRY(fi_endpoint(domain, info, &ep, NULL));
	fi_freeinfo(info);
	fi_freeinfo(hints);
	TRY(fi_ep_bind(ep, &av->fid, 0));
	TRY(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	TRY(fi_enable(ep));
	return fi_getname(&ep->fid, name, &length);
}

int shim_connect(const char *peer_name)
{
	return fi_av_insert(av, peer_name, 1, &peer, 0, NULL) == 1 ? 0 :
								     -FI_EINVAL;
}

int shim_exchange(const void *out, void *in, size_t size)
{
	struct fi_cq_err_entry entry = {0};
	ssize_t result;

	TRY(fi_recv(ep, in, size, NULL, peer, NULL));
	while ((result = fi_send(ep, out, size, NULL, peer, NULL)) ==
	       -FI_EAGAIN)
		fi_cq_read(cq, NULL, 0);
	for (int pending = 2; pending && result >= 0; pending--)
		while ((result = fi_cq_read(cq, &entry, 1)) == -FI_EAGAIN)
			;
	if (result == -FI_EAVAIL && fi_cq_readerr(cq, &entry, 0) == 1)
		return -entry.err;
	return result < 0 ? (int)result : 0;
}

int shim_close(void)
{
	TRY(fi_close(&ep->fid));
	TRY(fi_close(&cq->fid));
	TRY(fi_close(&av->fid));
	TRY(fi_close(&domain->fid));
	return fi_close(&fabric->fid);
}
