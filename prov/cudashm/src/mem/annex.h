/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A short-lived CUDA context of our own, from which the sweeper closes legacy
 * IPC handles.
 *
 * A close waits for the importing context's kernels, and meanwhile blocks all
 * work in the context that is current. Were those the same, a kernel that
 * awaits a message would never get it.
 */
#ifndef CUDASHM_MEM_ANNEX_H
#define CUDASHM_MEM_ANNEX_H

#include "mem/driver.h"

/* The annex on the GPU of `context`, or NULL if memory is too scarce for one.
 */
const struct cudashm_context *
cudashm_annex_beside(const struct cudashm_context *context);

/* Destroys the annex if it has been unused for a while, or else at once. */
void cudashm_annex_expire(bool at_once);

#endif
