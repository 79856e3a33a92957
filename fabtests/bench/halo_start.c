/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Linked into the halo example, so that it starts as the benchmarks do. */
#include "options.h"

__attribute__((constructor)) static void start_early(void)
{
	options.cuda = true;
	options_apply_launched();
}
