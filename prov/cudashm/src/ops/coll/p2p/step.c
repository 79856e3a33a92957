/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The operations of a step. The CPU copies and reduces host memory at once,
 * whereas work on device memory is queued on the GPU and awaited.
 */
#include "ops/coll/p2p/step.h"

#include "mem/reduce.h"
#include "mem/scratch.h"

struct gpu_work {
	struct cudashm_gpu_wait wait;
	struct cudashm_transfers *transfers;
};

bool cudashm_step_get_scratch(struct cudashm_step *step,
			      enum cudashm_memory memory, size_t length)
{
	const struct cudashm_coll *coll = step->coll;
	const struct cudashm_buffer *near =
		cudashm_buffer_on_device(&coll->recv) ? &coll->recv :
							&coll->send;
	void *bytes;

	cudashm_step_put_scratch(step);
	if (!length || (cudashm_buffer_on_device(near) &&
			!cudashm_scratch_get(near->engine, memory, length,
					     &step->scratch)))
		return true;
	bytes = malloc(length);
	cudashm_buffer_wrap_host(&step->scratch, bytes, bytes ? length : 0);
	if (!bytes)
		cudashm_transfers_fail(&step->transfers, -FI_ENOMEM);
	return bytes;
}

void cudashm_step_put_scratch(struct cudashm_step *step)
{
	if (step->scratch.engine)
		cudashm_scratch_put(&step->scratch);
	else if (step->scratch.length)
		free((void *)step->scratch.spans[0].address);
	cudashm_buffer_clear(&step->scratch);
}

/*
 * Describes `length` bytes at `place` in `part`. Returns false if the step
 * fails.
 */
static bool cut_out(struct cudashm_step *step, struct cudashm_place place,
		    size_t length, struct cudashm_buffer *part)
{
	int error = 0;

	assert(place.buffer->count == 1 &&
	       length <= place.buffer->length - place.offset);
	*part = *place.buffer;
	part->spans[0].address += place.offset;
	part->length = part->spans[0].length = length;
	/* The part may start in a later VMM chunk, which has its own export. */
	if (cudashm_buffer_on_device(part) && place.offset)
		error = cudashm_gpus_classify(&step->coll->group->ep->gpus,
					      part);
	cudashm_transfers_fail(&step->transfers, error);
	return !error;
}

static void gpu_work_finished(struct cudashm_gpu_wait *wait, int error)
{
	struct gpu_work *work = container_of(wait, struct gpu_work, wait);

	work->transfers->awaited--;
	cudashm_transfers_fail(work->transfers, error);
	free(work);
}

/* Returns NULL, and fails the step, for want of memory. */
static struct cudashm_gpu_wait *await_gpu(struct cudashm_step *step)
{
	struct gpu_work *work = malloc(sizeof(*work));

	if (!work) {
		cudashm_transfers_fail(&step->transfers, -FI_ENOMEM);
		return NULL;
	}
	work->wait.finished = gpu_work_finished;
	work->transfers = &step->transfers;
	step->transfers.awaited++;
	return &work->wait;
}

void cudashm_step_copy(struct cudashm_step *step, struct cudashm_place into,
		       struct cudashm_place from, size_t length)
{
	const struct cudashm_local_copy copy = {
		into.buffer, from.buffer, into.offset, from.offset, length};
	struct cudashm_gpu_wait *wait;

	if (!length ||
	    cudashm_place_address(into) == cudashm_place_address(from))
		return;
	if (!cudashm_buffer_on_device(into.buffer) &&
	    !cudashm_buffer_on_device(from.buffer))
		memcpy((void *)cudashm_place_address(into),
		       (void *)cudashm_place_address(from), length);
	else if ((wait = await_gpu(step)))
		cudashm_gpu_copy_local(&copy, wait);
}

void cudashm_step_send(struct cudashm_step *step, uint32_t to,
		       struct cudashm_place from, size_t length)
{
	struct cudashm_buffer part;

	if (to == step->coll->group->rank)
		step->to_self = from;
	else if (length && cut_out(step, from, length, &part))
		cudashm_transfer_send(&step->transfers, to, &part);
}

void cudashm_step_receive(struct cudashm_step *step, uint32_t from,
			  struct cudashm_place into, size_t length)
{
	struct cudashm_buffer part;

	if (from == step->coll->group->rank)
		cudashm_step_copy(step, into, step->to_self, length);
	else if (length && cut_out(step, into, length, &part))
		cudashm_transfer_receive(&step->transfers, from, &part);
}

bool cudashm_step_can_reach(const struct cudashm_step *step,
			    const struct cudashm_buffer *buffer)
{
	if (!cudashm_buffer_on_device(&step->scratch))
		return !cudashm_buffer_on_device(buffer);
	return cudashm_buffer_on_device(buffer) &&
	       buffer->engine == step->scratch.engine;
}

/* A partial result replaces its last operand, to be the next call's first. */
void cudashm_step_reduce(struct cudashm_step *step,
			 struct cudashm_operands *operands)
{
	const struct cudashm_coll_signature *signature = &step->coll->signature;
	const uint32_t count = MIN(operands->count,
				   CUDASHM_REDUCE_MAX_OPERANDS);
	const size_t last = operands->offset + (count - 1) * operands->stride;
	const struct cudashm_place target =
		count == operands->count || operands->read_only ?
			operands->target :
			(struct cudashm_place){&step->scratch, last};
	uint64_t sources[CUDASHM_REDUCE_MAX_OPERANDS];
	const struct cudashm_reduction reduction = {
		.op = signature->op,
		.datatype = signature->datatype,
		.count = operands->length /
			 cudashm_datatype_size(signature->datatype),
		.source_count = count,
		.target_count = 1,
		.sources = sources,
		.targets = &(uint64_t){cudashm_place_address(target)},
	};
	struct cudashm_gpu_wait *wait;

	for (uint32_t i = 0; i < count; i++) {
		struct cudashm_place source = {&step->scratch,
					       operands->offset +
						       i * operands->stride};

		if (operands->own.buffer &&
		    source.offset == operands->own_offset) {
			source = operands->own;
			operands->own.buffer = NULL;
		}
		sources[i] = cudashm_place_address(source);
	}
	if (!cudashm_buffer_on_device(&step->scratch))
		cudashm_host_reduce(&reduction);
	else if ((wait = await_gpu(step)))
		cudashm_gpu_reduce(step->scratch.engine, &reduction,
				   target.buffer->system_scope, wait);
	if (operands->read_only) {
		operands->own = target;
		operands->own_offset = last;
	}
	operands->offset = last;
	operands->count -= count == operands->count ? count : count - 1;
}
