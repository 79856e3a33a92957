/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The slow paths of the biased lock, and its adapter for libfabric's code. */
#include "base/lock.h"

#include <linux/membarrier.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static __thread bool is_guest;

static long membarrier(int command)
{
	return syscall(SYS_membarrier, command, 0, 0);
}

static bool run_membarrier(int command)
{
	while (membarrier(command)) {
		if (errno != ENOMEM)
			return false;
		sched_yield();
	}
	return true;
}

static bool register_for_fences(void)
{
	return run_membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

static bool fence_all_threads(void)
{
	return run_membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
}

/*
 * The first registration in a process with threads takes milliseconds, which a
 * guest cannot afford. A seccomp filter may allow it and refuse the fence, so
 * under a filter we try that too, while the lock can still go unbiased.
 */
static bool can_revoke_bias(void)
{
	return register_for_fences() &&
	       (!prctl(PR_GET_SECCOMP) || fence_all_threads());
}

void cudashm_lock_init(struct cudashm_lock *lock, bool may_bias)
{
	*lock = (struct cudashm_lock){
		.may_bias = may_bias && can_revoke_bias(),
		.mutex = PTHREAD_MUTEX_INITIALIZER,
	};
}

void cudashm_lock_become_guest(void)
{
	is_guest = true;
}

bool cudashm_lock_is_guest(void)
{
	return is_guest;
}

static void revoke_bias(struct cudashm_lock *lock)
{
	atomic_store(&lock->biased_to, NULL);
	/* Without the fence, two threads could both hold the lock. */
	if (!fence_all_threads()) {
		dprintf(STDERR_FILENO,
			"cudashm: membarrier worked when this libfabric object was opened, but now fails: %s. A seccomp filter must allow it, or be installed before fi_domain.\n",
			strerror(errno));
		abort();
	}
	while (cudashm_load_acquire(&lock->inside))
		sched_yield();
}

static void take_mutex(struct cudashm_lock *lock)
{
	if (!pthread_mutex_trylock(&lock->mutex))
		return;
	lock->waiters++;
	pthread_mutex_lock(&lock->mutex);
	lock->waiters--;
}

void cudashm_lock_by_mutex(struct cudashm_lock *lock)
{
	void *const self = __builtin_thread_pointer();

	assert(cudashm_load(&lock->inside) != self);
	take_mutex(lock);
	if (lock->may_bias && !is_guest) {
		if (!lock->owner || lock->serialized)
			lock->owner = self;
		lock->may_bias = lock->owner == self;
		if (lock->may_bias) {
			cudashm_store(&lock->biased_to, self);
			return;
		}
	}
	if (cudashm_load(&lock->biased_to))
		revoke_bias(lock);
}

int cudashm_lock_try(struct cudashm_lock *lock)
{
	void *biased_to;
	int error = 0;

	assert(is_guest);
	if (lock->waiters || cudashm_load(&lock->inside) ||
	    pthread_mutex_trylock(&lock->mutex))
		return -FI_EBUSY;
	biased_to = atomic_exchange(&lock->biased_to, NULL);
	/* The locks that the guest goes on to take may still be biased. */
	if (biased_to ? !fence_all_threads() :
			lock->may_bias && !register_for_fences())
		error = -FI_EPERM;
	else if (biased_to && cudashm_load_acquire(&lock->inside))
		error = -FI_EBUSY;
	if (error) {
		cudashm_store(&lock->biased_to, biased_to);
		pthread_mutex_unlock(&lock->mutex);
	}
	return error;
}

/*
 * An ofi_genlock passes its `base` union to its functions. One of type
 * OFI_LOCK_NONE leaves the pointer in there unused and has nothing to destroy,
 * so that pointer can name our lock.
 */
static struct cudashm_lock *lock_behind(void *base)
{
	return container_of(base, struct ofi_genlock, base)->base.nolock;
}

static void lock_genlock(void *base)
{
	cudashm_lock(lock_behind(base));
}

static void unlock_genlock(void *base)
{
	cudashm_unlock(lock_behind(base));
}

void cudashm_lock_stand_in(struct cudashm_lock *lock,
			   struct ofi_genlock *replaced)
{
	ofi_genlock_destroy(replaced);
	ofi_genlock_init(replaced, OFI_LOCK_NONE);
	replaced->base.nolock = lock;
	replaced->lock = lock_genlock;
	replaced->unlock = unlock_genlock;
}
