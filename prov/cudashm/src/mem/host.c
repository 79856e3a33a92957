/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Finds where the heap starts, and renews leases. */
#include "mem/gpu.h"

/* start_brk, counted from the end of the command's name; see proc(5). */
#define START_BRK_FIELD 45

_Atomic uintptr_t cudashm_heap_start = UINTPTR_MAX;

void cudashm_heap_locate(void)
{
	FILE *file = fopen("/proc/self/stat", "re");
	char line[2048], *at = NULL;
	uintptr_t start;

	if (!file)
		return;
	if (fgets(line, sizeof(line), file))
		at = strrchr(line, ')');
	fclose(file);
	for (int field = 0; at && field < START_BRK_FIELD; field++)
		at = strchr(at + 1, ' ');
	start = at ? strtoull(at, NULL, 10) : 0;
	if (start)
		cudashm_heap_start = start;
}

void cudashm_lease_renew(struct cudashm_lease *lease, const void *address,
			 uint64_t now)
{
	*lease = (struct cudashm_lease){
		.page = (uintptr_t)address / CUDASHM_LEASED_PAGE,
		.start = now,
		.on_host = !cudashm_gpu_is_device_pointer(address),
	};
}
