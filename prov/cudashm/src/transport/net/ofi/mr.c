/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Registers the user's buffers, in host or device memory. No provider has
 * memory windows, so a peer's key is that of a registration for one operation.
 */
#include "transport/net/ofi/ofi.h"

#include "mem/rdma.h"

#define REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define WRITTEN (FI_READ | FI_REMOTE_WRITE)

/* efa takes a plain GPU address only with its peer-memory module loaded. */
static int register_dmabuf(struct cudashm_ofi *ofi,
			   struct cudashm_engine *engine,
			   const struct cudashm_span *span,
			   struct fi_mr_attr attr, struct fid_mr **mr)
{
	struct fi_mr_dmabuf dmabuf = {.len = span->length};
	int error;

	dmabuf.fd = cudashm_rdma_export(engine, span, &dmabuf.offset);
	if (dmabuf.fd < 0)
		return dmabuf.fd;
	dmabuf.base_addr = (void *)(span->address - dmabuf.offset);
	attr.dmabuf = &dmabuf;
	error = cudashm_ofi_register(ofi, &attr,
				     FI_HMEM_DEVICE_ONLY | FI_MR_DMABUF, mr);
	close(dmabuf.fd);
	return error;
}

static int register_device(struct netmod *netmod, struct cudashm_engine *engine,
			   const struct cudashm_span *span,
			   struct fi_mr_attr attr, struct fid_mr **mr)
{
	struct cudashm_ofi *ofi = &netmod->ofi;
	int error;

	attr.iface = FI_HMEM_CUDA;
	attr.device.cuda = cudashm_rdma_device(engine);
	if (netmod->prefers_dmabuf &&
	    !register_dmabuf(ofi, engine, span, attr, mr))
		return 0;
	error = cudashm_ofi_register(ofi, &attr, FI_HMEM_DEVICE_ONLY, mr);
	/* -FI_ENOSYS says that the provider's libfabric has no CUDA at all. */
	if (!error || error == -FI_ENOSYS || netmod->prefers_dmabuf)
		return error;
	netmod->prefers_dmabuf = !register_dmabuf(ofi, engine, span, attr, mr);
	return netmod->prefers_dmabuf ? 0 : error;
}

/* `engine` is NULL for host memory. */
static int register_span(struct netmod *netmod, struct cudashm_engine *engine,
			 const struct cudashm_span *span, uint64_t access,
			 struct fid_mr **mr)
{
	struct fi_mr_attr attr = {
		.mr_iov = &(struct iovec){(void *)span->address, span->length},
		.iov_count = 1,
		.access = access,
	};
	int error, saved;

	if (!engine)
		return cudashm_ofi_register(&netmod->ofi, &attr, 0, mr);
	/*
	 * The provider calls the driver, and this thread may have no context.
	 */
	error = cudashm_rdma_enter(engine, &saved);
	if (error)
		return error;
	error = register_device(netmod, engine, span, attr, mr);
	cudashm_rdma_leave(saved);
	return error;
}

static int add_entry(struct cudashm_rcache *cache,
		     const struct cudashm_span *range,
		     struct cudashm_engine *engine, void **handle)
{
	const uint64_t access = FI_READ | FI_WRITE |
				(cudashm_rdma_keeps_keys(engine) ? REMOTE : 0);
	struct fid_mr *mr;

	if (register_span(container_of(cache, struct netmod, cache), engine,
			  range, access, &mr))
		return -FI_EFAULT;
	*handle = mr;
	return 0;
}

static void drop_entry(struct cudashm_rcache *cache, void *handle)
{
	fi_close(&((struct fid_mr *)handle)->fid);
}

void cudashm_ofi_init_regions(struct netmod *netmod)
{
	static const struct cudashm_rcache_ops ops = {add_entry, drop_entry};

	dlist_init(&netmod->regions);
	/* We cannot tell what the provider's pinned pages become at a fork. */
	cudashm_rcache_init(&netmod->cache, &ops, false);
}

static int fill(struct netmod *netmod, struct region *region,
		const struct cudashm_buffer *buffer, size_t index,
		uint64_t access)
{
	struct cudashm_engine *engine = cudashm_buffer_on_device(buffer) ?
						buffer->engine :
						NULL;
	const bool caches = cudashm_ofi_needs_cache(&netmod->ofi);
	int error;

	region->written_gpu = access & WRITTEN ? engine : NULL;
	if (caches && (!(access & REMOTE) || cudashm_rdma_keeps_keys(engine)) &&
	    !cudashm_rcache_get(&netmod->cache, buffer, index,
				&region->cached)) {
		region->mr = region->cached->handle;
		return 0;
	}
	do
		error = register_span(netmod, engine, &buffer->spans[index],
				      access, &region->mr);
	while (error && caches && cudashm_rcache_evict(&netmod->cache));
	return error;
}

static int check_span(const struct cudashm_ofi *ofi,
		      const struct cudashm_buffer *buffer, size_t index,
		      uint64_t access)
{
	const struct cudashm_span *span = &buffer->spans[index];

	if (span->length > ofi->info->ep_attr->max_msg_size)
		return -FI_EMSGSIZE;
	if (cudashm_buffer_on_device(buffer))
		return ofi->takes_gpu_memory && cudashm_rdma_is_allowed(
							buffer->engine, span,
							access & WRITTEN) ?
			       0 :
			       -FI_EOPNOTSUPP;
	/* Once the peer has paid for its region, RDMA is the quicker way. */
	return ofi->on_sockets || !(access & REMOTE) ||
			       buffer->length >= CUDASHM_RDMA_MIN_PINNED_ONCE ?
		       0 :
		       -FI_ETOOSMALL;
}

int cudashm_ofi_reg_mr(struct cudashm_netmod *base,
		       const struct cudashm_buffer *buffer, size_t index,
		       uint64_t access, struct cudashm_net_mr **registered)
{
	struct netmod *netmod = cudashm_ofi_netmod_of(base);
	const struct cudashm_span *span = &buffer->spans[index];
	struct region *region;
	int error = check_span(&netmod->ofi, buffer, index, access);

	if (error)
		return error;
	region = calloc(1, sizeof(*region));
	if (!region)
		return -FI_ENOMEM;
	error = fill(netmod, region, buffer, index, access);
	if (error) {
		CUDASHM_WARN_ONCE(
			"%s cannot register a buffer, so it is copied: %s\n",
			netmod->ofi.name, fi_strerror(-error));
		free(region);
		return error;
	}
	if (netmod->ofi.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR)
		region->base.address = span->address;
	/* A provider's key may be 0, but is never FI_KEY_NOTAVAIL. */
	if (access & REMOTE)
		region->base.key = fi_mr_key(region->mr) + 1;
	dlist_insert_tail(&region->entry, &netmod->regions);
	*registered = &region->base;
	return 0;
}

static void close_region(struct netmod *netmod, struct region *region)
{
	if (region->cached)
		cudashm_rcache_put(&netmod->cache, region->cached);
	else if (region->mr)
		fi_close(&region->mr->fid);
	region->cached = NULL;
	region->mr = NULL;
}

void cudashm_ofi_dereg_mr(struct cudashm_netmod *netmod,
			  struct cudashm_net_mr *base)
{
	struct region *region = container_of(base, struct region, base);

	if (region->written_gpu)
		cudashm_rdma_flush(region->written_gpu);
	close_region(cudashm_ofi_netmod_of(netmod), region);
	dlist_remove(&region->entry);
	free(region);
}

void cudashm_ofi_close_regions(struct netmod *netmod)
{
	struct region *region;

	dlist_foreach_container(&netmod->regions, struct region, region, entry)
		close_region(netmod, region);
	/* A kept key would serve a lost peer at the next endpoint. */
	cudashm_rcache_evict(&netmod->cache);
}
