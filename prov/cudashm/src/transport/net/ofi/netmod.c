/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Opens and closes the netmod. */
#include "transport/net/ofi/ofi.h"

#include "transport/net/ofi/provider.h"

#include <sys/timerfd.h>

/* Beyond this, the receiver's copy costs more than a rendezvous. */
#define SOCKET_EAGER_LIMIT (500U << 10)

/* With all headers, this is just under what Linux sends as two packets. */
#define SOCKET_FRAME (127U << 10)
/* A NIC pins each of the shared receives. */
#define SHARED_FRAME (63U << 10)

/* This netmod posts everything at once. */
static void flush(struct cudashm_netmod *base)
{
}

static void close_netmod(struct cudashm_netmod *base)
{
	struct netmod *netmod = cudashm_ofi_netmod_of(base);
	struct dlist_entry *next;
	struct slot *slot;

	if (netmod->has_orphaned_sockets)
		cudashm_ofi_close_accepted(netmod);
	/* The provider may touch our slots until then. */
	if (netmod->ofi.ep)
		fi_close(&netmod->ofi.ep->fid);
	netmod->ofi.ep = NULL;
	dlist_splice_tail(&netmod->slots, &netmod->idle);
	dlist_foreach_container_safe(&netmod->slots, struct slot, slot, entry,
				     next) {
		if (slot->mr)
			fi_close(&slot->mr->fid);
		free(slot);
	}
	cudashm_rcache_cleanup(&netmod->cache);
	cudashm_ofi_close(&netmod->ofi);
	if (netmod->nap_fd >= 0)
		close(netmod->nap_fd);
	free(netmod->connections);
	free(netmod);
}

/*
 * This prints to stderr because the log is silent by default, and the job would
 * otherwise be slow for no visible reason.
 */
static void point_out_idle_nic(void)
{
	static atomic_flag told = ATOMIC_FLAG_INIT;
	const char *provider = cudashm_ofi_native_nic();

	if (provider && !atomic_flag_test_and_set(&told))
		dprintf(STDERR_FILENO,
			"cudashm: using tcp, as libfabric's %s provider is "
			"absent or cannot open this node's NIC; "
			"FI_CUDASHM_OFI_PROVIDER=tcp "
			"accepts that\n",
			provider);
}

static int start(struct netmod *netmod)
{
	CUDASHM_INFO("ofi: using %s\n", netmod->ofi.name);
	if (netmod->ofi.on_sockets) {
		if (!cudashm_params.ofi_provider)
			point_out_idle_nic();
		return 0;
	}
	netmod->nap_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
	return netmod->nap_fd < 0 ? -errno : cudashm_ofi_share_endpoint(netmod);
}

static int open_over(const char *provider,
		     const struct cudashm_netmod_setup *setup,
		     struct cudashm_netmod **opened)
{
	struct netmod *netmod = calloc(1, sizeof(*netmod));
	int error = -FI_ENOMEM;

	if (netmod)
		error = cudashm_ofi_open(&netmod->ofi, provider, setup,
					 sizeof(struct header) + SHARED_FRAME);
	if (error) {
		free(netmod);
		return error;
	}
	netmod->base = (struct cudashm_netmod){
		.ops = &cudashm_netmod_ofi,
		.max_frame = netmod->ofi.on_sockets ? SOCKET_FRAME :
						      SHARED_FRAME,
		.eager_limit = netmod->ofi.on_sockets ? SOCKET_EAGER_LIMIT : 0,
	};
	dlist_init(&netmod->slots);
	dlist_init(&netmod->idle);
	dlist_init(&netmod->connecting);
	dlist_init(&netmod->stuck);
	dlist_init(&netmod->leaving);
	dlist_init(&netmod->ready);
	dlist_init(&netmod->unposted);
	cudashm_ofi_init_regions(netmod);
	netmod->nap_fd = -1;
	error = start(netmod);
	if (error)
		close_netmod(&netmod->base);
	else
		*opened = &netmod->base;
	return error;
}

/* Falls back to tcp, because a job may see a NIC that it may not use. */
static int open_netmod(const struct cudashm_netmod_setup *setup,
		       struct cudashm_netmod **opened)
{
	const int error = open_over(cudashm_ofi_provider(), setup, opened);

	return error && cudashm_ofi_has_native_provider() ?
		       open_over("tcp", setup, opened) :
		       error;
}

const struct cudashm_netmod_ops cudashm_netmod_ofi = {
	.name = "ofi",
	.open = open_netmod,
	.close = close_netmod,
	.create = cudashm_ofi_create,
	.connect = cudashm_ofi_connect,
	.destroy = cudashm_ofi_destroy,
	.reserve = cudashm_ofi_reserve,
	.commit = cudashm_ofi_commit,
	.commit_zcopy = cudashm_ofi_commit_zcopy,
	.flush = flush,
	.poll = cudashm_ofi_poll,
	.consume = cudashm_ofi_consume,
	.arm = cudashm_ofi_arm,
	.reg_mr = cudashm_ofi_reg_mr,
	.dereg_mr = cudashm_ofi_dereg_mr,
	.rdma = cudashm_ofi_rdma,
};
