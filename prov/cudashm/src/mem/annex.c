/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Makes and destroys the annex, for the sweeper or whoever has stopped it. */
#include "mem/annex.h"

#include "mem/sweeper.h"

/*
 * Making or destroying one takes 120 ms, for which a message to a reused
 * address may have to wait. So it outlasts the lulls between a program's frees,
 * unless they are long enough to dwarf that.
 */
#define SHORTEST_LINGER (300 * CUDASHM_MS)
#define LONGEST_LULL (5000 * CUDASHM_MS)
#define LONGEST_CALL (1000 * CUDASHM_MS)

/* It takes 0.5 GiB of an H100, which must not fail the application's malloc. */
#define LEAST_FREE_FRACTION 8

static struct cudashm_context annex;
static uint64_t last_used, linger;

static bool has_memory_to_spare(void)
{
	size_t left, total;

	return !CUDASHM_CUDA(cuMemGetInfo, &left, &total) &&
	       left >= total / LEAST_FREE_FRACTION;
}

static void create(const struct cudashm_context *beside)
{
	const uint64_t lull = cudashm_now_ns() - last_used;
	CUstreamCaptureMode saved;
	CUcontext handle;

	linger = MAX(lull < LONGEST_LULL ? 2 * lull : 0, SHORTEST_LINGER);
	if (cudashm_context_enter(beside, &saved))
		return;
	if (has_memory_to_spare()) {
		cudashm_sweeper_excuse(LONGEST_CALL);
		if (!CUDASHM_CUDA(cuCtxCreate_v2, &handle,
				  CU_CTX_SCHED_BLOCKING_SYNC, beside->device)) {
			cudashm_driver.cuCtxPopCurrent(&handle);
			annex = (struct cudashm_context){
				.handle = handle,
				.device = beside->device,
			};
		}
		cudashm_sweeper_excuse(0);
	}
	cudashm_context_leave(saved);
}

const struct cudashm_context *
cudashm_annex_beside(const struct cudashm_context *context)
{
	if (annex.device != context->device)
		cudashm_annex_expire(true);
	if (!annex.handle)
		create(context);
	last_used = cudashm_now_ns();
	return annex.handle ? &annex : NULL;
}

void cudashm_annex_expire(bool at_once)
{
	CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;

	if (!annex.handle ||
	    (!at_once && cudashm_now_ns() - last_used < linger))
		return;
	cudashm_sweeper_excuse(LONGEST_CALL);
	cudashm_driver.cuThreadExchangeStreamCaptureMode(&mode);
	CUDASHM_CUDA(cuCtxDestroy, annex.handle);
	cudashm_driver.cuThreadExchangeStreamCaptureMode(&mode);
	cudashm_sweeper_excuse(0);
	annex.handle = NULL;
}
