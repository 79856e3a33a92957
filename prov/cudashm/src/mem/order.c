/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * cudaMemcpy and cudaMemset may return before they have written. For most
 * memory SYNC_MEMOPS stops that, but not for VMM and pool memory. There a send
 * first waits for what is in the default stream, where such copies run.
 */
#include "mem/engine.h"

/* What is in the stream may be a kernel that waits for an answer to this send.
 */
#define PATIENCE (2000 * CUDASHM_MS)

void cudashm_order_begin(struct cudashm_order *order,
			 const struct cudashm_buffer *buffer)
{
	CUstreamCaptureMode saved;
	CUevent event;

	if (cudashm_context_enter(&buffer->engine->context, &saved))
		return;
	if (cudashm_default_stream_state() == CUDA_ERROR_NOT_READY &&
	    !CUDASHM_CUDA(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING)) {
		CUDASHM_CUDA(cuEventRecord, event, CU_STREAM_LEGACY);
		order->event = event;
		order->deadline = cudashm_now_ns() + PATIENCE;
	}
	cudashm_context_leave(saved);
}

bool cudashm_order_end(struct cudashm_order *order,
		       const struct cudashm_buffer *buffer, bool give_up)
{
	const struct cudashm_context *context = &buffer->engine->context;
	CUstreamCaptureMode saved;
	bool waiting = false;

	if (cudashm_context_is_alive(context) &&
	    !cudashm_context_enter(context, &saved)) {
		waiting = !give_up &&
			  cudashm_driver.cuEventQuery(order->event) ==
				  CUDA_ERROR_NOT_READY;
		if (waiting && cudashm_now_ns() > order->deadline) {
			CUDASHM_WARN_ONCE(
				"the default stream is still busy; sending from VMM "
				"memory without waiting any longer\n");
			waiting = false;
		}
		if (!waiting)
			cudashm_driver.cuEventDestroy(order->event);
		cudashm_context_leave(saved);
	}
	if (!waiting)
		order->event = NULL;
	return !waiting;
}
