/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Registers memory, and chooses how a peer gets a key to it. */
#include "transport/net/verbs/mr.h"

#include "mem/rdma.h"

#define REMOTE_RIGHTS (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)

/* NVIDIA's dma-buf exporter leaks the kernel's ENOTSUPP to user space. */
#define KERNEL_ENOTSUPP 524

/* The handle of a cache's entry. */
struct registration {
	struct ibv_mr *mr;
	int rights;
};

/*
 * Relaxed ordering is safe, because nobody reads a transfer's data before its
 * completion. libibverbs drops the flag where it is unknown.
 */
static struct ibv_mr *register_address(struct cudashm_mr_cache *cache,
				       const struct cudashm_span *span,
				       int rights)
{
	return cudashm_ibv.ibv_reg_mr_iova2(
		cache->device->pd, (void *)span->address, span->length,
		span->address, rights | IBV_ACCESS_RELAXED_ORDERING);
}

static struct ibv_mr *register_dmabuf(struct cudashm_mr_cache *cache,
				      struct cudashm_engine *engine,
				      const struct cudashm_span *span,
				      int rights)
{
	struct ibv_mr *mr;
	uint64_t offset;
	const int fd = cudashm_rdma_export(engine, span, &offset);
	int error;

	if (fd < 0)
		return NULL;
	mr = cudashm_ibv.ibv_reg_dmabuf_mr(
		cache->device->pd, offset, span->length, span->address, fd,
		rights | IBV_ACCESS_RELAXED_ORDERING);
	error = errno;
	close(fd);
	if (mr)
		cache->dmabuf = CUDASHM_MR_WORKS;
	else if (cache->dmabuf == CUDASHM_MR_UNTRIED &&
		 (error == EOPNOTSUPP || error == EPROTONOSUPPORT ||
		  error == KERNEL_ENOTSUPP))
		cache->dmabuf = CUDASHM_MR_FAILS;
	errno = error;
	return mr;
}

/* Clears from `*rights` any access flag that the registration cannot have. */
static struct ibv_mr *register_span(struct cudashm_mr_cache *cache,
				    struct cudashm_engine *engine,
				    const struct cudashm_span *span,
				    int *rights)
{
	struct ibv_mr *mr;

	if (!engine)
		return register_address(cache, span, *rights);
	/*
	 * Without nvidia-peermem this must fail, as the address is only
	 * reserved on the host. For a read-only region, Linux 6.1 would force
	 * its way past that and pin empty pages, so we always ask to write.
	 */
	mr = register_address(cache, span, *rights | IBV_ACCESS_LOCAL_WRITE);
	if (!mr && cache->dmabuf != CUDASHM_MR_FAILS) {
		*rights &= ~IBV_ACCESS_MW_BIND;
		mr = register_dmabuf(cache, engine, span, *rights);
	}
	if (mr)
		cache->any_way = CUDASHM_MR_WORKS;
	return mr;
}

static void deregister(struct ibv_mr *mr)
{
	errno = cudashm_ibv.ibv_dereg_mr(mr);
	if (errno)
		cudashm_ibv_failed("deregister memory");
}

static int add_entry(struct cudashm_rcache *registrations,
		     const struct cudashm_span *range,
		     struct cudashm_engine *engine, void **handle)
{
	struct cudashm_mr_cache *cache = container_of(
		registrations, struct cudashm_mr_cache, registrations);
	struct registration *added = malloc(sizeof(*added));

	if (!added)
		return -FI_ENOMEM;
	added->rights = IBV_ACCESS_LOCAL_WRITE;
	if (cudashm_rdma_keeps_keys(engine))
		added->rights |= REMOTE_RIGHTS;
	else if (cudashm_device_has_memory_windows(cache->device))
		added->rights |= IBV_ACCESS_MW_BIND;
	added->mr = register_span(cache, engine, range, &added->rights);
	if (!added->mr) {
		free(added);
		return -FI_EFAULT;
	}
	*handle = added;
	return 0;
}

static void drop_entry(struct cudashm_rcache *registrations, void *handle)
{
	deregister(((struct registration *)handle)->mr);
	free(handle);
}

void cudashm_mr_cache_init(struct cudashm_mr_cache *cache,
			   const struct cudashm_device *device)
{
	static const struct cudashm_rcache_ops ops = {add_entry, drop_entry};

	*cache = (struct cudashm_mr_cache){.device = device};
	/*
	 * On older kernels a fork gives the parent new pages, or ibv_fork_init
	 * hides the cached ones from the child, with whatever else is on them.
	 */
	cudashm_rcache_init(&cache->registrations, &ops,
			    cudashm_ibv.ibv_is_fork_initialized() ==
				    IBV_FORK_UNNEEDED);
	cudashm_window_pool_init(&cache->memory_windows,
				 &cudashm_memory_windows, device);
	cudashm_window_pool_init(&cache->indirect_keys, &cudashm_indirect_keys,
				 device);
}

void cudashm_mr_cache_clear(struct cudashm_mr_cache *cache)
{
	cudashm_window_pool_cleanup(&cache->memory_windows);
	cudashm_window_pool_cleanup(&cache->indirect_keys);
	cudashm_rcache_cleanup(&cache->registrations);
}

void cudashm_mr_cache_age(struct cudashm_mr_cache *cache)
{
	cudashm_rcache_maintain(&cache->registrations);
	/* A module may have been loaded, or BAR1 may have room now. */
	if (cache->any_way == CUDASHM_MR_FAILS)
		cache->any_way = CUDASHM_MR_UNTRIED;
}

static void set_key(struct cudashm_verbs_mr *region, uint64_t address,
		    uint32_t key)
{
	region->base = (struct cudashm_net_mr){address,
					       CUDASHM_VERBS_KEY_MARK | key};
}

static bool expose(struct cudashm_verbs_mr *region,
		   const struct registration *cached,
		   const struct cudashm_span *span, int rights)
{
	struct cudashm_mr_cache *cache = region->cache;

	if (cached->rights & REMOTE_RIGHTS) {
		set_key(region, span->address, cached->mr->rkey);
		return true;
	}
	if (cached->rights & IBV_ACCESS_MW_BIND)
		region->window = cudashm_window_open(&cache->memory_windows,
						     cached->mr, span, rights);
	if (!region->window)
		region->window = cudashm_window_open(&cache->indirect_keys,
						     cached->mr, span, rights);
	if (region->window)
		set_key(region, region->window->address, region->window->key);
	return region->window;
}

static bool use_cache(struct cudashm_verbs_mr *region,
		      const struct cudashm_buffer *buffer, size_t span,
		      struct cudashm_engine *engine, int rights)
{
	struct cudashm_mr_cache *cache = region->cache;
	const int remote = rights & REMOTE_RIGHTS;
	const struct registration *cached;
	struct cudashm_rcache_entry *entry;

	if (remote && !cudashm_rdma_keeps_keys(engine) &&
	    !cudashm_window_pool_is_usable(&cache->memory_windows) &&
	    !cudashm_window_pool_is_usable(&cache->indirect_keys))
		return false;
	if (cudashm_rcache_get(&cache->registrations, buffer, span, &entry))
		return false;
	cached = entry->handle;
	if (remote && !expose(region, cached, &buffer->spans[span], remote)) {
		cudashm_rcache_put(&cache->registrations, entry);
		return false;
	}
	region->entry = entry;
	region->lkey = cached->mr->lkey;
	return true;
}

static int refuse(struct cudashm_mr_cache *cache, bool on_device, int error)
{
	if (!on_device) {
		CUDASHM_WARN_ONCE(
			"verbs: cannot register a buffer, so it is copied (is ulimit -l too low?): %s\n",
			strerror(error));
		return error == ENOMEM ? -FI_ENOMEM : -FI_EFAULT;
	}
	if (cache->any_way == CUDASHM_MR_WORKS) {
		CUDASHM_WARN_ONCE(
			"verbs: cannot register a GPU buffer, so it is staged through the host (is BAR1 full?): %s\n",
			strerror(error));
		return -FI_ENOMEM;
	}
	CUDASHM_WARN_ONCE(
		"verbs: neither dma-buf nor nvidia-peermem works for this GPU memory; staging it through the host\n");
	cache->any_way = CUDASHM_MR_FAILS;
	return -FI_EOPNOTSUPP;
}

static int register_once(struct cudashm_verbs_mr *region,
			 const struct cudashm_buffer *buffer, size_t index,
			 struct cudashm_engine *engine, int rights)
{
	const struct cudashm_span *span = &buffer->spans[index];
	struct cudashm_mr_cache *cache = region->cache;
	int error;

	if (!engine && buffer->length < CUDASHM_RDMA_MIN_PINNED_ONCE)
		return -FI_ETOOSMALL;
	do {
		region->own = register_span(cache, engine, span, &rights);
		error = errno;
	} while (!region->own &&
		 (engine ? cache->any_way == CUDASHM_MR_WORKS :
			   error == ENOMEM) &&
		 cudashm_rcache_evict(&cache->registrations));
	if (!region->own)
		return refuse(cache, engine, error);
	region->lkey = region->own->lkey;
	if (rights & REMOTE_RIGHTS)
		set_key(region, span->address, region->own->rkey);
	return 0;
}

/* Peer-to-peer access across sockets is slow or fails, so NCCL stages too. */
static bool is_far(struct cudashm_mr_cache *cache,
		   const struct cudashm_engine *engine)
{
	const int gpu = cudashm_rdma_device(engine);
	const uint64_t bit = UINT64_C(1) << gpu % 64;
	char address[CUDASHM_PCI_ADDRESS_SIZE];

	if (cache->measured_gpus & bit)
		return cache->far_gpus & bit;
	cache->measured_gpus |= bit;
	cudashm_rdma_locate_device(gpu, address);
	if (!cudashm_nic_is_far(&cache->device->nic, address))
		return false;
	CUDASHM_WARN(
		"verbs: GPU %s and %s are on different sockets; staging its memory through the host\n",
		address, cache->device->nic.device);
	cache->far_gpus |= bit;
	return true;
}

static int rights_for(uint64_t access)
{
	return (access & (FI_READ | FI_REMOTE_WRITE) ? IBV_ACCESS_LOCAL_WRITE :
						       0) |
	       (access & FI_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0) |
	       (access & FI_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0);
}

int cudashm_mr_cache_get(struct cudashm_mr_cache *cache,
			 const struct cudashm_buffer *buffer, size_t span,
			 uint64_t access, struct cudashm_net_mr **registered)
{
	struct cudashm_engine *engine = cudashm_buffer_on_device(buffer) ?
						buffer->engine :
						NULL;
	const int rights = rights_for(access);
	const bool written = rights & IBV_ACCESS_LOCAL_WRITE;
	struct cudashm_verbs_mr *region;
	int error = 0;

	if (engine &&
	    (cache->any_way == CUDASHM_MR_FAILS || is_far(cache, engine) ||
	     !cudashm_rdma_is_allowed(engine, &buffer->spans[span], written)))
		return -FI_EOPNOTSUPP;
	region = malloc(sizeof(*region));
	if (!region)
		return -FI_ENOMEM;
	*region = (struct cudashm_verbs_mr){
		.base.address = buffer->spans[span].address,
		.cache = cache,
		.to_flush = written ? engine : NULL,
	};
	if (!use_cache(region, buffer, span, engine, rights))
		error = register_once(region, buffer, span, engine, rights);
	if (error)
		free(region);
	else
		*registered = &region->base;
	return error;
}

void cudashm_mr_cache_put(struct cudashm_mr_cache *cache,
			  struct cudashm_net_mr *released)
{
	struct cudashm_verbs_mr *region = cudashm_verbs_mr_of(released);

	if (region->window)
		cudashm_window_close(region->window);
	if (region->entry)
		cudashm_rcache_put(&cache->registrations, region->entry);
	else
		deregister(region->own);
	if (region->to_flush)
		cudashm_rdma_flush(region->to_flush);
	free(region);
}
