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

int cudashm_cma_copy(pid_t pid, const struct cudashm_copy *copies, size_t count)
{
	struct iovec local[CUDASHM_CMA_COPIES * CUDASHM_IOV_LIMIT];
	struct iovec remote[ARRAY_SIZE(local)];
	size_t local_count = 0, remote_count = 0, length = 0;
	ssize_t copied;

	for (const struct cudashm_copy *copy = copies; count--; copy++) {
		local_count += slice(copy->local, copy, local + local_count);
		remote_count += slice(copy->remote, copy,
				      remote + remote_count);
		length += copy->length;
	}
	copied = (copies->to_remote ? process_vm_writev : process_vm_readv)(
		pid, local, local_count, remote, remote_count, 0);
	if (copied < 0)
		return -errno;
	return (size_t)copied == length ? 0 : -FI_EFAULT;
}
