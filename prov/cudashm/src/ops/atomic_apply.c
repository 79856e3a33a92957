/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The CPU's atomic instructions serve aligned host memory. All else is updated
 * under one lock, which orders this process's endpoints.
 */
#include "ops/atomic_apply.h"

#include "mem/reduce.h"
#include "proto/payload.h"

#include <ofi_atomic.h>

/* This much of the target is copied out and back at a time. */
#define PIECE (16U << 10)

_Static_assert(PIECE <= CUDASHM_BOUNCE_SIZE, "one copy each way");

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* The engines' lock comes first, because the caller may hold it already. */
static void lock(const struct cudashm_op *op)
{
	cudashm_gpus_lock(&op->peer->ep->gpus);
	pthread_mutex_lock(&mutex);
}

static void unlock(const struct cudashm_op *op)
{
	pthread_mutex_unlock(&mutex);
	cudashm_gpus_unlock(&op->peer->ep->gpus);
}

/* `length` bytes at `at` stand for those of the target from `offset` on. */
CUDASHM_HOT void apply(const struct cudashm_op *op, size_t offset, void *at,
		       size_t length)
{
	const struct cudashm_request *request = &op->request;
	const size_t count = length / ofi_datatype_size(request->datatype);
	char *operands = op->copy + offset;

	if (request->kind == CUDASHM_KIND_ATOMIC)
		ofi_atomic_write_handler(request->atomic_op, request->datatype,
					 at, operands, count);
	else if (request->kind == CUDASHM_KIND_FETCH)
		ofi_atomic_readwrite_handler(request->atomic_op,
					     request->datatype, at, operands,
					     operands + request->length, count);
	else
		ofi_atomic_swap_handler(request->atomic_op, request->datatype,
					at, operands,
					operands + request->length / 2,
					operands + request->length, count);
}

static bool is_aligned(const struct cudashm_buffer *target, size_t element)
{
	uint64_t bits = 0;

	for (size_t i = 0; i < target->count; i++)
		bits |= target->spans[i].address;
	return !(bits & (MIN(element, 16) - 1));
}

static struct cudashm_buffer piece_at(const struct cudashm_buffer *target,
				      size_t offset)
{
	const size_t length = MIN(target->length - offset, PIECE);
	struct cudashm_buffer piece = *target;

	piece.length = piece.count = piece.host_spans = piece.foreign_spans = 0;
	while (piece.length < length) {
		const size_t at = offset + piece.length;
		const unsigned int bit = cudashm_buffer_span_bit(target, at);
		const struct cudashm_span run =
			cudashm_buffer_run(target, at, length - piece.length);

		piece.host_spans |= !!(target->host_spans & bit) << piece.count;
		piece.foreign_spans |= !!(target->foreign_spans & bit)
				       << piece.count;
		cudashm_buffer_append(&piece, (void *)run.address, run.length);
	}
	return piece;
}

static int apply_to_copy(const struct cudashm_op *op,
			 const struct cudashm_buffer *target, size_t offset)
{
	const struct cudashm_buffer piece = piece_at(target, offset);
	_Alignas(16) char bytes[PIECE];
	const int error = cudashm_payload_capture(&piece, bytes);

	if (error)
		return error;
	apply(op, offset, bytes, piece.length);
	if (op->request.atomic_op == FI_ATOMIC_READ)
		return 0;
	if (cudashm_buffer_on_device(&piece))
		return cudashm_gpu_copy_now(&piece, bytes, piece.length, true);
	cudashm_buffer_write(&piece, 0, bytes, piece.length);
	return 0;
}

int cudashm_atomic_apply(const struct cudashm_op *op,
			 const struct cudashm_buffer *target)
{
	size_t done = 0;
	int error = 0;

	if (!cudashm_buffer_on_device(target) &&
	    is_aligned(target, ofi_datatype_size(op->request.datatype))) {
		for (size_t i = 0; i < target->count; i++) {
			const struct cudashm_span *span = &target->spans[i];

			apply(op, done, (void *)span->address, span->length);
			done += span->length;
		}
		return 0;
	}
	lock(op);
	for (; !error && done < target->length; done += PIECE)
		error = apply_to_copy(op, target, done);
	unlock(op);
	return error;
}

bool cudashm_atomic_suits_kernel(const struct cudashm_op *op,
				 const struct cudashm_buffer *target)
{
	const struct cudashm_request *request = &op->request;

	return cudashm_buffer_on_device(target) && !target->host_spans &&
	       !target->foreign_spans &&
	       (request->atomic_op == FI_ATOMIC_READ ||
		cudashm_reduce_supports(request->atomic_op, request->datatype));
}

/* The old values leave in a launch of their own, before they are replaced. */
static int launch_on_span(const struct cudashm_request *request,
			  const struct cudashm_buffer *target,
			  const struct cudashm_span *span, uint64_t operands,
			  uint64_t results)
{
	const uint64_t sources[] = {span->address, operands};
	const struct cudashm_reduction fetch = {
		.op = FI_ATOMIC_WRITE,
		.datatype = FI_UINT8,
		.count = span->length,
		.source_count = 1,
		.target_count = 1,
		.sources = sources,
		.targets = &results,
	};
	const struct cudashm_reduction update = {
		.op = request->atomic_op,
		.datatype = request->datatype,
		.count = span->length / ofi_datatype_size(request->datatype),
		.source_count = ARRAY_SIZE(sources),
		.target_count = 1,
		.sources = sources,
		.targets = sources,
	};
	int error = 0;

	if (request->kind == CUDASHM_KIND_FETCH)
		error = cudashm_gpu_reduce_now(target->engine, &fetch, true);
	if (error || request->atomic_op == FI_ATOMIC_READ)
		return error;
	return cudashm_gpu_reduce_now(target->engine, &update,
				      target->system_scope);
}

int cudashm_atomic_launch(const struct cudashm_op *op,
			  const struct cudashm_buffer *target,
			  uint64_t operands, uint64_t results)
{
	size_t done = 0;
	int error = 0;

	lock(op);
	for (size_t i = 0; !error && i < target->count; i++) {
		error = launch_on_span(&op->request, target, &target->spans[i],
				       operands + done, results + done);
		done += target->spans[i].length;
	}
	if (!error)
		cudashm_count(&op->peer->ep->stats, FI_CUDASHM_PATH_GPU_KERNEL,
			      true, done);
	unlock(op);
	return error;
}
