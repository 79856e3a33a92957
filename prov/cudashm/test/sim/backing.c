/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Device memory lives in memfds. A label after the data lets a process that
 * receives only the descriptor tell what it is.
 *
 * Importers of a legacy allocation hold a shared flock() on it. That is how
 * its owner sees that memory it has freed is still taken.
 */
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sim.h"

#define LABEL_MAGIC UINT64_C(0x6d69736164756321)

struct label {
	uint64_t magic;
	uint32_t type;
	int32_t physical_device;
};

static struct sim_backing *add(enum sim_type type, int fd, uint64_t size,
			       CUdevice device)
{
	struct sim_backing *backing = sim_object_new(type, sizeof(*backing),
						     NULL);

	backing->fd = fd;
	backing->size = size;
	backing->device = device;
	backing->handles = type != SIM_ALLOCATION;
	return backing;
}

static bool fill_with_garbage(int fd, uint64_t size)
{
	static unsigned char garbage[64 << 10];

	if (!garbage[0])
		memset(garbage, SIM_GARBAGE, sizeof(garbage));
	while (size) {
		const size_t part = size < sizeof(garbage) ? size :
							     sizeof(garbage);

		if (write(fd, garbage, part) != (ssize_t)part)
			return false;
		size -= part;
	}
	return true;
}

CUresult sim_backing_create(struct sim_backing **backing, enum sim_type type,
			    uint64_t size, CUdevice device)
{
	const struct label label = {LABEL_MAGIC, type,
				    sim_machine.physical[device]};
	/* A pool's file is sparse: only its allocations take memory. */
	const uint64_t taken = type == SIM_POOL ? 0 : size;
	int fd;

	if (taken > sim_memory_left(device))
		return CUDA_ERROR_OUT_OF_MEMORY;
	fd = memfd_create("cudasim", MFD_CLOEXEC);
	if (fd < 0)
		return CUDA_ERROR_OUT_OF_MEMORY;
	if (!fill_with_garbage(fd, taken) ||
	    pwrite(fd, &label, sizeof(label), size) != sizeof(label)) {
		close(fd);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	*backing = add(type, fd, size, device);
	return CUDA_SUCCESS;
}

static CUresult duplicate(int *copy, int fd)
{
	*copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	return *copy < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}

CUresult sim_backing_import(struct sim_backing **backing, enum sim_type type,
			    int fd)
{
	struct label label;
	struct stat file;
	CUdevice device;

	if (fstat(fd, &file) ||
	    pread(fd, &label, sizeof(label), file.st_size - sizeof(label)) !=
		    sizeof(label) ||
	    label.magic != LABEL_MAGIC || label.type != type)
		return CUDA_ERROR_INVALID_VALUE;
	SIM_TRY(sim_device_from_physical(&device, label.physical_device));
	SIM_TRY(duplicate(&fd, fd));
	if (type == SIM_ALLOCATION)
		flock(fd, LOCK_SH);
	*backing = add(type, fd, file.st_size - sizeof(label), device);
	(*backing)->imported = true;
	return CUDA_SUCCESS;
}

CUresult sim_backing_export(int *fd, const struct sim_backing *backing,
			    CUmemAllocationHandleType handle_type)
{
	if (!backing || !handle_type || handle_type != backing->handle_types)
		return CUDA_ERROR_INVALID_VALUE;
	return duplicate(fd, backing->fd);
}

struct sim_backing *sim_backing_get(void *handle, enum sim_type type)
{
	struct sim_backing *backing = handle;

	return sim_object_valid(handle, type) && backing->handles ? backing :
								    NULL;
}

void sim_backing_collect(struct sim_backing *backing)
{
	if (backing->handles || backing->mappings)
		return;
	if (backing->object.type == SIM_ALLOCATION && !backing->imported &&
	    flock(backing->fd, LOCK_EX | LOCK_NB))
		return;
	close(backing->fd);
	sim_object_free(backing);
}

CUresult sim_backing_release(struct sim_backing *backing)
{
	if (!backing)
		return CUDA_ERROR_INVALID_VALUE;
	backing->handles--;
	sim_backing_collect(backing);
	return CUDA_SUCCESS;
}

static bool takes_memory(const struct sim_object *object)
{
	return object->type == SIM_ALLOCATION || object->type == SIM_CHUNK;
}

/* Counts what this process owns, imports, or has freed under an importer. */
uint64_t sim_memory_left(CUdevice device)
{
	struct sim_object *object, *next;
	uint64_t taken = 0;

	for (object = sim_objects; object; object = next) {
		next = object->next;
		if (takes_memory(object))
			sim_backing_collect((struct sim_backing *)object);
	}
	for (object = sim_objects; object; object = object->next) {
		const struct sim_backing *backing = (void *)object;

		if (takes_memory(object) && backing->device == device)
			taken += backing->size;
	}
	for (struct sim_region *region = sim_regions; region;
	     region = region->next)
		if (region->kind == SIM_POOLED && region->device == device)
			taken += region->size;
	return taken < sim_machine.device_memory ?
		       sim_machine.device_memory - taken :
		       0;
}
