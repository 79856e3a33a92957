/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Loads the copy kernels, at a time when that can harm nobody. */
#include "mem/module.h"

#include "mem/copy_kernel.h"
#include "mem/sweeper.h"

/* Load when copies have paused this long, or else gone on this long. */
#define PAUSE (5 * CUDASHM_MS)
#define PATIENCE (50 * CUDASHM_MS)

/* A query that takes this long has waited for a context's creation. */
#define CREATION_WAIT CUDASHM_MS
#define MOST_DEVICES 64

extern const unsigned char cudashm_copy_kernel_image[];

static pthread_mutex_t modules_lock = PTHREAD_MUTEX_INITIALIZER;
static struct cudashm_module *_Atomic modules;

struct cudashm_module *cudashm_module_of(const struct cudashm_context *context)
{
	struct cudashm_module *module;

	pthread_mutex_lock(&modules_lock);
	for (module = modules; module; module = module->next) {
		if (module->context.id == context->id)
			break;
	}
	if (!module && (module = calloc(1, sizeof(*module)))) {
		module->context = *context;
		pthread_mutex_init(&module->lock, NULL);
		module->next = modules;
		modules = module;
	}
	pthread_mutex_unlock(&modules_lock);
	return module;
}

static CUmodule load_image(void)
{
	CUmodule loaded;

	return CUDASHM_CUDA(cuModuleLoadData, &loaded,
			    cudashm_copy_kernel_image) ?
		       NULL :
		       loaded;
}

/* The context must be current. */
static void load(struct cudashm_module *module)
{
	CUmodule loaded;

	pthread_mutex_lock(&module->lock);
	if (module->state == CUDASHM_MODULE_ABSENT) {
		module->spare = load_image();
		loaded = load_image();
		if (!loaded ||
		    CUDASHM_CUDA(cuModuleGetFunction, &module->few, loaded,
				 CUDASHM_KERNEL_FEW) ||
		    CUDASHM_CUDA(cuModuleGetFunction, &module->many, loaded,
				 CUDASHM_KERNEL_MANY) ||
		    CUDASHM_CUDA(cuModuleGetFunction, &module->resident, loaded,
				 CUDASHM_KERNEL_RESIDENT))
			module->state = CUDASHM_MODULE_BROKEN;
		else
			module->state = CUDASHM_MODULE_READY;
	}
	pthread_mutex_unlock(&module->lock);
}

/* Returns false if the application's kernels may be running. */
static bool load_if_idle(struct cudashm_module *module)
{
	CUstreamCaptureMode saved;
	bool idle;

	if (cudashm_context_enter(&module->context, &saved))
		return false;
	idle = cudashm_default_stream_state() == CUDA_SUCCESS;
	if (idle)
		load(module);
	cudashm_context_leave(saved);
	return idle;
}

/* Returns whether it is loaded. */
static bool load_into(CUcontext handle)
{
	struct cudashm_context context;
	struct cudashm_module *module;

	if (cudashm_context_init(&context, handle))
		return false;
	module = cudashm_module_of(&context);
	return module &&
	       (module->state != CUDASHM_MODULE_ABSENT || load_if_idle(module));
}

bool cudashm_module_load_current(void)
{
	CUcontext current = NULL;

	return !cudashm_driver.cuCtxGetCurrent(&current) && current &&
	       load_into(current);
}

/* The driver answers only once a creation that is under way has ended. */
static bool is_just_created(CUdevice device, bool *seen_active)
{
	const bool was_active = *seen_active;
	const uint64_t start = cudashm_now_ns();
	unsigned int flags;
	int active = 0;

	cudashm_driver.cuDevicePrimaryCtxGetState(device, &flags, &active);
	*seen_active = active;
	return active && !was_active &&
	       cudashm_now_ns() - start > CREATION_WAIT;
}

void cudashm_modules_load_into_new(void)
{
	static bool active[MOST_DEVICES];
	CUcontext primary;
	CUdevice device;
	int count = 0;

	cudashm_driver.cuDeviceGetCount(&count);
	for (int ordinal = 0; ordinal < MIN(count, MOST_DEVICES); ordinal++) {
		if (!cudashm_driver.cuDeviceGet(&device, ordinal) &&
		    is_just_created(device, &active[ordinal]) &&
		    !CUDASHM_CUDA(cuDevicePrimaryCtxRetain, &primary, device)) {
			load_into(primary);
			cudashm_driver.cuDevicePrimaryCtxRelease(device);
		}
	}
}

void cudashm_module_miss(struct cudashm_module *module)
{
	uint64_t never = 0;

	module->last_missed = cudashm_now_ns();
	if (atomic_compare_exchange_strong(&module->first_missed, &never,
					   module->last_missed))
		cudashm_sweeper_wake();
}

bool cudashm_modules_load_wanted(void)
{
	bool wanted = false;

	for (struct cudashm_module *module = modules; module;
	     module = module->next) {
		const uint64_t first = module->first_missed,
			       last = module->last_missed;
		const uint64_t now = cudashm_now_ns();

		if (!first || module->state != CUDASHM_MODULE_ABSENT ||
		    !cudashm_context_is_alive(&module->context))
			continue;
		if ((now - last < PAUSE && now - first < PATIENCE) ||
		    !load_if_idle(module))
			wanted = true;
	}
	return wanted;
}

/*
 * Unloading is the one call that waits for the context's kernels, lets other
 * threads go on, and does not invalidate a graph capture.
 */
bool cudashm_module_await_kernels(struct cudashm_module *module)
{
	CUstreamCaptureMode saved;

	if (!cudashm_context_is_alive(&module->context))
		return true;
	if (module->state == CUDASHM_MODULE_ABSENT)
		return false;
	if (module->spare && !cudashm_context_enter(&module->context, &saved)) {
		cudashm_driver.cuModuleUnload(module->spare);
		module->spare = NULL;
		cudashm_context_leave(saved);
	}
	return true;
}

void cudashm_module_renew_spare(struct cudashm_module *module)
{
	CUstreamCaptureMode saved;

	if (module->state == CUDASHM_MODULE_READY && !module->spare &&
	    cudashm_context_is_alive(&module->context) &&
	    !cudashm_context_enter(&module->context, &saved)) {
		module->spare = load_image();
		cudashm_context_leave(saved);
	}
}
