/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Checks an access against what its target has published. */
#include "core/remote.h"

static int locate(const struct cudashm_published *region,
		  const struct fi_rma_iov *wanted,
		  struct cudashm_remote *remote)
{
	struct cudashm_span *span = &remote->span;

	*span = (struct cudashm_span){cudashm_region_address(&region->bounds,
							     wanted),
				      wanted->len, 0};
	if (region->flags & CUDASHM_REGION_SPARSE)
		return -FI_ENOSYS;
	if (!(region->flags & CUDASHM_REGION_ON_DEVICE) || !wanted->len)
		return 0;
	span->export_id = cudashm_region_find_export(remote->process,
						     region->name, span);
	return span->export_id ? 0 : -FI_ENOSYS;
}

int cudashm_remote_resolve(struct cudashm_peer *peer,
			   const struct fi_rma_iov *wanted, uint64_t access,
			   struct cudashm_remote *remote)
{
	const struct cudashm_shm_connect *target =
		cudashm_channel_target(&peer->channel);
	struct cudashm_endpoint_page *page;
	struct cudashm_published region = {0};
	uint32_t domain;
	int error;

	if (!cudashm_peer_is_local(peer))
		return -FI_ENOSYS;
	if (!target)
		return cudashm_channel_status(&peer->channel) ? -FI_ENOSYS :
								-FI_EAGAIN;
	page = target->page->shared;
	domain = page->domain;
	error = cudashm_region_find(target->process, domain, wanted->key,
				    &region);
	/* An endpoint that closes takes the regions out of the directory. */
	if (!domain || page->domain != domain || access & ~page->rights)
		return -FI_ENOSYS;
	if (error)
		return error;
	if (cudashm_region_check(&region.bounds, wanted, access))
		return -FI_EACCES;
	remote->process = target->process;
	remote->region = region.name;
	remote->is_counted = access & page->counted ||
			     (access & FI_REMOTE_WRITE &&
			      region.flags & CUDASHM_REGION_COUNTS_WRITES);
	return locate(&region, wanted, remote);
}

int cudashm_remote_pin(struct cudashm_peer *peer,
		       const struct cudashm_remote *remote,
		       enum cudashm_access kind)
{
	const int pin = cudashm_channel_pin(
		&peer->channel, cudashm_region_number(remote->region), kind);

	if (pin < 0 || cudashm_region_visit(remote->region))
		return pin;
	cudashm_remote_unpin(peer, pin);
	return -FI_EKEYREJECTED;
}
