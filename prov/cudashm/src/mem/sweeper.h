/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The thread that gives freed GPU memory back. An import keeps its memory
 * alive, and neither the owner nor the importer need call us again after a
 * free. It also makes the driver calls that wait for the application's kernels.
 */
#ifndef CUDASHM_MEM_SWEEPER_H
#define CUDASHM_MEM_SWEEPER_H

#include "base/base.h"

/* Does nothing if it runs already. An endpoint must be open, and CUDA started.
 */
int cudashm_sweeper_start(void);

/* Has it start, or make its next round at once. */
void cudashm_sweeper_wake(void);
/* The same, and waits for that round unless a kernel holds it up. */
void cudashm_sweeper_hurry(void);

/* For its own thread: no kernel is what holds it up for the next `time`. */
void cudashm_sweeper_excuse(uint64_t time);

#endif
