/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Takes a collective through its states. In the first round each member says
 * which methods suit its buffers, and all then choose alike.
 */
#include "ops/coll/shm/state.h"

/*
 * The flags that a member publishes. A method needs its flag from all members.
 * A member without buffers counts as both on the host and on the GPU.
 */
enum {
	ON_HOST = 1 << 0,
	/* Its first chunks are in the table already. */
	HAS_STAGED = 1 << 1,
	ALLOWS_CMA = 1 << 2,
	/* Its buffers are exported, and in one CUDA context. */
	ON_GPU = 1 << 3,
	/*
	 * Its input is not overwritten, so a method that fails midway can be
	 * retried.
	 */
	REPEATABLE = 1 << 4,
};

/*
 * A CMA failure may be due to one buffer, so CMA is offered again after this
 * many collectives that could have used it.
 */
#define CMA_PAUSE 1024

static bool is_on_host(const struct cudashm_buffer *buffer)
{
	return !buffer->count || !cudashm_buffer_on_device(buffer);
}

static bool is_on_gpu(const struct cudashm_buffer *buffer)
{
	return !buffer->count || (cudashm_buffer_on_device(buffer) &&
				  cudashm_buffer_is_exported(buffer));
}

/*
 * A result that gets non-temporal stores is staged, because CMA cannot make
 * such stores, and they gain more than the copy that CMA saves.
 */
static bool allows_cma(struct cudashm_coll_shm *shm,
		       const struct cudashm_coll *coll)
{
	if (cudashm_params.host_copy == CUDASHM_HOST_COPY_RING ||
	    !shm->sees_all || coll->overlaps || shm->staged.streams)
		return false;
	return !shm->cma_pause || !--shm->cma_pause;
}

/* The most bytes that one of our CMA calls would move. */
static size_t cma_block(const struct cudashm_coll_shm *shm,
			const struct cudashm_coll *coll)
{
	size_t longest = shm->staged.longest;

	if (coll->signature.kind == CUDASHM_COLL_BROADCAST)
		return longest / shm->table.size;
	for (uint32_t i = 0; coll->sends && i < shm->table.size; i++)
		longest = MAX(longest, coll->receives[i].length);
	return longest;
}

static uint64_t host_flags(struct cudashm_coll_shm *shm,
			   const struct cudashm_coll *coll)
{
	const size_t block = cma_block(shm, coll);
	const bool is_long = block >= CUDASHM_MIN_CMA_BLOCK;

	if (!is_on_host(&coll->send) || !is_on_host(&coll->recv))
		return 0;
	/* In an alltoallv, the long blocks may be other members'. */
	if (!(is_long || coll->sends) || !allows_cma(shm, coll))
		return ON_HOST | HAS_STAGED;
	if (!is_long)
		return ON_HOST | HAS_STAGED | ALLOWS_CMA;
	return cudashm_coll_tuner_allows_cma(&shm->tuner, coll, block) ?
		       ON_HOST | ALLOWS_CMA :
		       ON_HOST;
}

static uint64_t flags_of(struct cudashm_coll_shm *shm,
			 const struct cudashm_coll *coll)
{
	const struct cudashm_buffer *send = &coll->send, *recv = &coll->recv;
	uint64_t flags = host_flags(shm, coll);

	if (is_on_gpu(send) && is_on_gpu(recv) && !coll->overlaps &&
	    (!send->count || !recv->count || send->engine == recv->engine))
		flags |= ON_GPU;
	if (!cudashm_coll_reduces(coll->signature.kind) ||
	    !cudashm_coll_buffers_intersect(coll))
		flags |= REPEATABLE;
	return flags;
}

static int enter(struct cudashm_coll_shm *shm, enum cudashm_shm_state state,
		 int status)
{
	cudashm_table_publish(&shm->table, status);
	shm->state = state;
	return -FI_EAGAIN;
}

static void describe(struct cudashm_coll_shm *shm,
		     const struct cudashm_coll *coll)
{
	struct cudashm_table_slot *slot = cudashm_table_next_slot(&shm->table);
	uint64_t flags = 0;

	if (!coll->error) {
		cudashm_staged_init(&shm->staged, coll);
		flags = flags_of(shm, coll);
	}
	shm->exposed = flags & (ALLOWS_CMA | ON_GPU) &&
		       (coll->send.count || coll->recv.count);
	if (shm->exposed || coll->sends)
		cudashm_plan_describe(&shm->plan, &shm->table, coll);
	if (flags & HAS_STAGED)
		cudashm_staged_put(&shm->staged, &shm->table, coll);
	slot->signature = coll->signature;
	slot->flags = flags;
	enter(shm, CUDASHM_SHM_DESCRIBED, coll->error ? -FI_EREMOTEIO : 0);
}

static int stage(struct cudashm_coll_shm *shm, const struct cudashm_coll *coll)
{
	cudashm_staged_put(&shm->staged, &shm->table, coll);
	return enter(shm, CUDASHM_SHM_STAGED, 0);
}

static int succeed(const struct cudashm_coll *coll, enum fi_cudashm_path path)
{
	cudashm_count(&coll->group->ep->stats, path, true, coll->recv.length);
	return 0;
}

static int on_staged(struct cudashm_coll_shm *shm,
		     const struct cudashm_coll *coll)
{
	shm->exposed = false;
	return cudashm_staged_take(&shm->staged, &shm->table, coll) ?
		       stage(shm, coll) :
		       succeed(coll, FI_CUDASHM_PATH_COLL_HOST);
}

static int by_cma(struct cudashm_coll_shm *shm,
		  int (*action)(const struct cudashm_coll_plan *plan))
{
	int status = cudashm_table_begin_access(&shm->table,
						CUDASHM_ACCESS_CMA);

	if (status)
		return status;
	status = action(&shm->plan);
	cudashm_table_end_access(&shm->table, CUDASHM_ACCESS_CMA);
	return status;
}

static int map_gpu_buffers(struct cudashm_coll_shm *shm)
{
	const int lost = cudashm_table_members_status(&shm->table);

	return lost ?: cudashm_coll_direct_gpu_map(&shm->gpu, &shm->plan);
}

static void unmap_gpu_buffers(struct cudashm_coll_shm *shm)
{
	if (shm->gpu.plan)
		cudashm_coll_direct_gpu_unmap(&shm->gpu);
	shm->gpu.plan = NULL;
}

static void on_gpu_finished(struct cudashm_gpu_wait *wait, int error)
{
	struct cudashm_coll_shm *shm =
		container_of(wait, struct cudashm_coll_shm, wait);

	enter(shm, CUDASHM_SHM_WORKED, error);
	cudashm_table_end_access(&shm->table, CUDASHM_ACCESS_GPU);
}

static int launch(struct cudashm_coll_shm *shm)
{
	struct cudashm_gpus *gpus = &shm->table.group->ep->gpus;
	int error;

	cudashm_gpus_lock(gpus);
	error = cudashm_table_begin_access(&shm->table, CUDASHM_ACCESS_GPU);
	if (!error) {
		shm->state = CUDASHM_SHM_LAUNCHED;
		shm->wait.finished = on_gpu_finished;
		cudashm_coll_direct_gpu_run(&shm->gpu, &shm->wait);
		cudashm_gpus_kick(gpus);
	}
	cudashm_gpus_unlock(gpus);
	return error ? enter(shm, CUDASHM_SHM_WORKED, error) : -FI_EAGAIN;
}

static int work(struct cudashm_coll_shm *shm)
{
	if (shm->access == CUDASHM_ACCESS_CMA)
		return enter(shm, CUDASHM_SHM_WORKED,
			     by_cma(shm, cudashm_coll_direct_cma_run));
	return cudashm_plan_is_ours(&shm->plan) ?
		       launch(shm) :
		       enter(shm, CUDASHM_SHM_WORKED, 0);
}

/*
 * In a reduction in place, a retry would read inputs that other workers have
 * overwritten. So if there are several workers, an extra round first confirms
 * that all can reach the buffers.
 */
static int start_direct(struct cudashm_coll_shm *shm,
			enum cudashm_access access)
{
	int status = 0;

	shm->access = access;
	cudashm_plan_assign(&shm->plan, access);
	if (access == CUDASHM_ACCESS_GPU && cudashm_plan_is_ours(&shm->plan))
		status = map_gpu_buffers(shm);
	if (shm->flags & REPEATABLE || shm->plan.worker_count == 1)
		return status ? enter(shm, CUDASHM_SHM_WORKED, status) :
				work(shm);
	if (access == CUDASHM_ACCESS_CMA)
		status = by_cma(shm, cudashm_coll_direct_cma_probe);
	return enter(shm, CUDASHM_SHM_PREPARED, status);
}

static bool signatures_agree(struct cudashm_coll_shm *shm,
			     const struct cudashm_coll *coll)
{
	const struct cudashm_table *table = &shm->table;

	shm->flags = UINT64_MAX;
	for (uint32_t member = 0; member < table->size; member++) {
		const struct cudashm_table_slot *slot =
			cudashm_table_slot(table, member, table->round);

		if (memcmp(&slot->signature, &coll->signature,
			   sizeof(coll->signature)) != 0) {
			CUDASHM_WARN(
				"member %u has called another collective, or with another count, type, operation or root\n",
				member);
			return false;
		}
		shm->flags &= slot->flags;
	}
	return true;
}

static int on_described(struct cudashm_coll_shm *shm,
			const struct cudashm_coll *coll)
{
	const int error = coll->error ?: cudashm_table_status(&shm->table);

	if (error)
		return error < 0 ? error : -FI_EIO;
	if (!signatures_agree(shm, coll) ||
	    (coll->sends &&
	     !cudashm_plan_check_blocks(&shm->plan, &shm->staged.longest)))
		return -FI_EINVAL;

	cudashm_coll_tuner_start(&shm->tuner);
	if (shm->flags & HAS_STAGED)
		return on_staged(shm, coll);
	if (shm->flags & ALLOWS_CMA)
		return start_direct(shm, CUDASHM_ACCESS_CMA);
	if (shm->flags & ON_HOST)
		return stage(shm, coll);
	if (shm->flags & ON_GPU)
		return start_direct(shm, CUDASHM_ACCESS_GPU);
	return CUDASHM_COLL_DECLINED;
}

static int on_refusal(struct cudashm_coll_shm *shm,
		      const struct cudashm_coll *coll)
{
	cudashm_count_fallback(&coll->group->ep->gpus);
	if (shm->access == CUDASHM_ACCESS_GPU)
		return CUDASHM_COLL_DECLINED;
	shm->cma_pause = CMA_PAUSE;
	if (shm->state == CUDASHM_SHM_PREPARED || shm->flags & REPEATABLE) {
		CUDASHM_WARN_ONCE(
			"cross-memory attach failed; large host collectives are staged\n");
		return stage(shm, coll);
	}
	CUDASHM_WARN("part of some member's buffer is out of reach\n");
	return -FI_EFAULT;
}

/* Takes the next step, once all members have published the current round. */
static int step(struct cudashm_coll_shm *shm, const struct cudashm_coll *coll)
{
	int status;

	if (shm->state == CUDASHM_SHM_DESCRIBED)
		return on_described(shm, coll);
	if (shm->state == CUDASHM_SHM_STAGED)
		return on_staged(shm, coll);

	status = cudashm_table_status(&shm->table);
	if (status)
		return status < 0 ? status : on_refusal(shm, coll);
	if (shm->state == CUDASHM_SHM_PREPARED)
		return work(shm);
	return succeed(coll, shm->access == CUDASHM_ACCESS_GPU ?
				     FI_CUDASHM_PATH_COLL_GPU :
				     FI_CUDASHM_PATH_COLL_HOST);
}

static int end(struct cudashm_coll_shm *shm, int result)
{
	cudashm_coll_tuner_end(&shm->tuner, !result,
			       shm->state == CUDASHM_SHM_WORKED);
	unmap_gpu_buffers(shm);
	shm->state = CUDASHM_SHM_IDLE;
	shm->exposed = false;
	return result;
}

static int fail(struct cudashm_coll_shm *shm, int error)
{
	if (!shm->error) {
		shm->error = error;
		shm->state = CUDASHM_SHM_FAILING;
		cudashm_table_abandon(&shm->table, error);
	}
	return shm->exposed && cudashm_table_is_accessed(&shm->table) ?
		       -FI_EAGAIN :
		       end(shm, shm->error);
}

static int fail_group(struct cudashm_coll_shm *shm, int error)
{
	const int result = fail(shm, error);

	if (result != -FI_EAGAIN)
		shm->table.group->error = result;
	return result;
}

int cudashm_coll_shm_progress(struct cudashm_coll_shm *shm,
			      const struct cudashm_coll *coll)
{
	if (OFI_UNLIKELY(shm->error))
		return fail_group(shm, shm->error);
	if (shm->state == CUDASHM_SHM_IDLE)
		describe(shm, coll);
	while (shm->state != CUDASHM_SHM_LAUNCHED) {
		int result = cudashm_table_test(&shm->table);

		if (result)
			return result == -FI_EAGAIN ? result :
						      fail_group(shm, result);
		shm->table.group->ep->polling.idle_count = 0;
		shm->table.group->ep->awaited.rounds++;
		result = step(shm, coll);
		if (result != -FI_EAGAIN)
			return end(shm, result);
	}
	return -FI_EAGAIN;
}

bool cudashm_coll_shm_arm(struct cudashm_coll_shm *shm)
{
	return shm->state != CUDASHM_SHM_IDLE &&
	       shm->state != CUDASHM_SHM_LAUNCHED && !shm->error &&
	       cudashm_table_arm(&shm->table);
}

void cudashm_coll_shm_leave(struct cudashm_coll_shm *shm)
{
	const uint64_t start = cudashm_now_ns();

	while (shm->state == CUDASHM_SHM_LAUNCHED)
		cudashm_gpus_progress(&shm->table.group->ep->gpus);
	while (fail(shm, -FI_ESHUTDOWN) == -FI_EAGAIN)
		cudashm_back_off(start);
}
