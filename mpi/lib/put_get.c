/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Puts and gets on the windows that window.h describes. An MPI would look the
 * buffer up and register it for each one, which takes longer than most copies.
 * So between two fences we make them all, and in other epochs those that go to
 * GPU memory on our node. An MPI without CUDA might crash on the others, so
 * there we make those too.
 */
#include "type.h"
#include "window.h"

#include <rdma/fi_rma.h>

struct put_or_get {
	void *origin;
	MPI_Count origin_count;
	MPI_Datatype origin_type;
	int rank;
	MPI_Aint at;
	MPI_Count count;
	MPI_Datatype type;
};

static void post_rma(const struct window *window, const struct put_or_get *call,
		     bool puts, struct op *op)
{
	const struct window_part *part = &window->parts[call->rank];
	const size_t length = call->count * type_basic(call->type)->layout.size;
	const struct fi_msg_rma msg = {
		.msg_iov = &(struct iovec){call->origin, length},
		.iov_count = 1,
		.addr = part->address,
		.rma_iov = &(struct fi_rma_iov){call->at * part->unit, length,
						part->key},
		.rma_iov_count = 1,
		.context = op,
	};

	ENGINE_POST(op,
		    puts ? fi_writemsg(engine.ep, &msg,
				       FI_COMPLETION | FI_DELIVERY_COMPLETE) :
			   fi_readmsg(engine.ep, &msg, FI_COMPLETION));
}

static bool serves_rma(const struct window *window,
		       const struct put_or_get *call)
{
	if (!window || call->rank < 0 || call->rank >= window->size ||
	    call->count <= 0 || call->count != call->origin_count ||
	    call->type != call->origin_type || !type_basic(call->type))
		return false;
	return window->in_fence || !library.mpi_has_cuda ||
	       window->parts[call->rank].is_near_gpu;
}

/* Returns false if the MPI is to get the call. */
static bool start_rma(const struct put_or_get *call, bool puts, MPI_Win handle,
		      int *code)
{
	struct window *window = window_find(handle);
	struct op op = {0};

	if (!serves_rma(window, call)) {
		window_leave_to_mpi(window);
		return false;
	}
	*code = MPI_SUCCESS;
	/*
	 * A stream of new transfers could keep another thread's flush waiting.
	 */
	if (window->flushers) {
		post_rma(window, call, puts, &op);
		*code = window_raise(handle, engine_wait(&op));
	} else {
		post_rma(window, call, puts, &window->transfers);
	}
	return true;
}

int FORM(MPI_Put)(const void *origin, form_count origin_count,
		  MPI_Datatype origin_type, int rank, MPI_Aint at,
		  form_count count, MPI_Datatype type, MPI_Win handle)
{
	const struct put_or_get call = {
		(void *)origin, origin_count, origin_type, rank, at,
		count,		type};
	int code;

	return start_rma(&call, true, handle, &code) ?
		       code :
		       FORM(PMPI_Put)(origin, origin_count, origin_type, rank,
				      at, count, type, handle);
}

int FORM(MPI_Get)(void *origin, form_count origin_count,
		  MPI_Datatype origin_type, int rank, MPI_Aint at,
		  form_count count, MPI_Datatype type, MPI_Win handle)
{
	const struct put_or_get call = {origin, origin_count, origin_type, rank,
					at,	count,	      type};
	int code;

	return start_rma(&call, false, handle, &code) ?
		       code :
		       FORM(PMPI_Get)(origin, origin_count, origin_type, rank,
				      at, count, type, handle);
}
