/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Routes and path counters, for programs and for FI_CUDASHM_STATS. */
#include "api/ep.h"

#include <ofi_str.h>

static int get_stats(struct fid_ep *fid, struct fi_cudashm_stats *to,
		     size_t size)
{
	struct cudashm_ep *ep = cudashm_ep_of(fid);
	struct fi_cudashm_stats stats;

	cudashm_ep_lock(ep);
	cudashm_gpus_lock(&ep->gpus);
	stats = ep->stats;
	cudashm_gpus_unlock(&ep->gpus);
	cudashm_ep_unlock(ep);
	cudashm_gpu_process_stats(&stats);
	memset(to, 0, size);
	memcpy(to, &stats, MIN(size, sizeof(stats)));
	return 0;
}

static int get_route(struct fid_ep *fid, fi_addr_t fi_addr,
		     struct fi_cudashm_route *route)
{
	struct cudashm_ep *ep = cudashm_ep_of(fid);
	struct cudashm_peer *peer;
	int error;

	cudashm_ep_lock(ep);
	peer = cudashm_peer_of(ep, fi_addr);
	error = peer ? cudashm_channel_describe(&peer->channel, route) :
		       cudashm_peer_error(ep, fi_addr);
	cudashm_ep_unlock(ep);
	return error;
}

struct fi_cudashm_ep_ops cudashm_stats_ops = {
	.size = sizeof(struct fi_cudashm_ep_ops),
	.get_stats = get_stats,
	.get_route = get_route,
};

/* libfabric knows no ranks, but launchers put them in the environment. */
static const char *launchers_rank(void)
{
	static const char *const names[] = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK",
					    "PMI_RANK", "RANK", "SLURM_PROCID"};

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		const char *rank = getenv(names[i]);

		if (rank && *rank && !rank[strspn(rank, "0123456789")])
			return rank;
	}
	return "none";
}

/* A process may have several endpoints, which their capabilities tell apart. */
static const char *role_of(uint64_t caps)
{
	if (caps & FI_COLLECTIVE && !(caps & FI_TAGGED))
		return "collectives";
	if (caps & (FI_RMA | FI_ATOMIC))
		return caps & FI_TAGGED ? "general" : "one-sided";
	return "messages";
}

/*
 * The line leaves in one write, so that the ranks' lines do not mix. Since
 * glibc 2.37, fprintf would write it to stderr 128 bytes at a time.
 */
void cudashm_stats_print(struct cudashm_fid_ep *endpoint)
{
	struct fi_cudashm_stats stats;
	char paths[1024] = "", host[HOST_NAME_MAX + 1] = "";

	gethostname(host, sizeof(host));
	get_stats(&endpoint->core.util.ep_fid, &stats, sizeof(stats));
	for (int i = 0; i < FI_CUDASHM_PATH_COUNT; i++)
		ofi_strncatf(paths, sizeof(paths), " %s=%" PRIu64 "/%" PRIu64,
			     cudashm_path_name(i), stats.path[i].operations,
			     stats.path[i].bytes);
	dprintf(STDERR_FILENO,
		"cudashm[%d]: rank=%s host=%s role=%s operations/bytes:%s fallbacks=%" PRIu64
		" kernel_launches=%" PRIu64 " exports=%" PRIu64
		" imports=%" PRIu64 "\n",
		getpid(), launchers_rank(), host,
		role_of(endpoint->core.util.caps), paths, stats.fallbacks,
		stats.kernel_launches, stats.exports, stats.imports);
}
