/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Copies between two processes' host memory by cross-memory attach. */
#ifndef CUDASHM_MEM_CMA_H
#define CUDASHM_MEM_CMA_H

#include "mem/buffer.h"

/* -FI_EFAULT concerns this copy alone; after other errors CMA is of no use. */
int cudashm_cma_copy(pid_t pid, const struct cudashm_copy *copy);

#endif
