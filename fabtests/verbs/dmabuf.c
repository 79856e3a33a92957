/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * In LD_PRELOAD, lets Soft-RoCE register the simulated driver's dma-bufs, so
 * that real RDMA reaches simulated device memory.
 */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <string.h>
#include <unistd.h>

#include "../../prov/cudashm/test/sim/cuda_sim.h"

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset,
				 size_t length, uint64_t iova, int fd,
				 int access)
{
	struct cudasim_dmabuf dmabuf;

	if (pread(fd, &dmabuf, sizeof(dmabuf), 0) != sizeof(dmabuf) ||
	    offset + length > dmabuf.size || (offset - iova) % getpagesize()) {
		errno = EINVAL;
		return NULL;
	}
	return ibv_reg_mr_iova2(pd, dmabuf.bytes + offset, length, iova,
				access);
}

/* dlsym looks in this library first, and then in libibverbs, which it needs. */
void *dlopen(const char *file, int mode)
{
	__typeof__(dlopen) *next = dlsym(RTLD_NEXT, "dlopen");
	Dl_info self;

	if (file && !strcmp(file, "libibverbs.so.1") &&
	    dladdr(ibv_reg_dmabuf_mr, &self))
		file = self.dli_fname;
	return next(file, mode);
}
