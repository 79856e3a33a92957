/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The thread that gives freed GPU memory back. An import keeps its memory
 * alive, and neither the owner nor the importer need call us again after a
 * free.
 */
#ifndef CUDASHM_MEM_SWEEPER_H
#define CUDASHM_MEM_SWEEPER_H

/* Does nothing if it runs already. An endpoint must be open. */
int cudashm_sweeper_start(void);

#endif
