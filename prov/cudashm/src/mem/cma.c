/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* process_vm_readv and process_vm_writev over two buffers' spans. */
#include "mem/cma.h"

#include <sys/uio.h>

static size_t slice(const struct cudashm_buffer *buffer,
		    const struct cudashm_copy *copy, struct iovec *iov)
{
	size_t count = 0;

	for (size_t done = 0; done < copy->length; count++) {
		const struct cudashm_span run = cudashm_buffer_run(
			buffer, copy->offset + done, copy->length - done);

		iov[count] = (struct iovec){(void *)run.address, run.length};
		done += run.length;
	}
	return count;
}

int cudashm_cma_copy(pid_t pid, const struct cudashm_copy *copy)
{
	struct iovec local[CUDASHM_IOV_LIMIT], remote[CUDASHM_IOV_LIMIT];
	const size_t local_count = slice(copy->local, copy, local);
	const size_t remote_count = slice(copy->remote, copy, remote);
	const ssize_t copied = (copy->to_remote ? process_vm_writev :
						  process_vm_readv)(
		pid, local, local_count, remote, remote_count, 0);

	if (copied < 0)
		return -errno;
	return (size_t)copied == copy->length ? 0 : -FI_EFAULT;
}
