/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Takes the MPI calls that mpi/lib wraps, and decides once where each goes:
 *
 *	MPI_X  ->  the user's profiling tool, if it has an MPI_X
 *	PMPI_X ->  mpi/lib, if it is wanted and was built for this MPI
 *	cudashm_next_X -> mpi/workarounds, under Open MPI's pml cm; the MPI
 *
 * PMPI_X is taken because tools and Fortran bindings call it. MPICH's mpi_f08
 * pairs MPI_Irecv with PMPI_Wait, and the library must see both.
 */
#include "entry.h"
#include "preload.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HIDDEN __attribute__((visibility("hidden")))

enum level {
	LEVEL_MPI,
	LEVEL_PMPI,
	LEVEL_NEXT,
};

struct slot {
	void *_Atomic target;
	enum level level;
	/* The PMPI_ name. Without its first letter, it is the MPI_ name. */
	const char *name;
};

HIDDEN void cudashm_bind_stub(void);
HIDDEN void *cudashm_bind(struct slot *slot);

static struct mpi mpi;
/* The handles of mpi/lib and mpi/workarounds, or NULL. */
static void *library, *workarounds;

struct search {
	const char *self;
	/* How many objects after this library to pass over. */
	int skip;
	bool past_self;
	char path[PATH_MAX];
};

static const char *own_path(void)
{
	Dl_info object;

	dladdr(&mpi, &object);
	return object.dli_fname;
}

static int visit(struct dl_phdr_info *object, size_t size, void *arg)
{
	struct search *search = arg;

	if (!search->past_self) {
		search->past_self = !strcmp(object->dlpi_name, search->self);
		return 0;
	}
	if (search->skip--)
		return 0;
	snprintf(search->path, sizeof(search->path), "%s", object->dlpi_name);
	return 1;
}

/*
 * Finds the definition that this library hides. RTLD_NEXT misses one that was
 * loaded with RTLD_LOCAL, so each later object is asked too, though not from
 * inside dl_iterate_phdr, which holds a lock. The one that has it stays loaded.
 */
static void *find_next(const char *name)
{
	void *found = dlsym(RTLD_NEXT, name);

	for (int i = 0; !found; i++) {
		struct search search = {.self = own_path(), .skip = i};
		void *handle;

		if (!dl_iterate_phdr(visit, &search))
			break;
		handle = dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD);
		if (!handle)
			continue;
		found = dlsym(handle, name);
		if (!found)
			dlclose(handle);
	}
	return found;
}

static void *load(const char *name)
{
	char path[PATH_MAX];
	void *handle;

	snprintf(path, sizeof(path), "%s", own_path());
	handle = mpi_load(&mpi, dirname(path), name);
	if (!handle)
		dprintf(STDERR_FILENO,
			"cudashm: running without libcudashm-%s.so: %s\n", name,
			dlerror());
	return handle;
}

static void start(void)
{
	const char *refusal;

	mpi_identify(&mpi, find_next("PMPI_Init"));
	if (mpi.kind == MPI_KIND_OTHER)
		return;
	refusal = mpi_select_cudashm(&mpi);
	if (refusal && getenv("FI_LOG_LEVEL"))
		dprintf(STDERR_FILENO,
			"cudashm: leaving messages to the MPI: %s\n", refusal);
	if (!refusal && mpi.kind == MPI_KIND_OPENMPI)
		workarounds = load("workarounds");
	if (mpi_library_is_wanted())
		library = load(mpi_library_name(&mpi));
	if (library)
		mpi_rebind(&mpi, library);
}

static void *find_target(enum level level, const char *pmpi_name)
{
	const char *mpi_name = pmpi_name + 1;
	void *found;

	if (level == LEVEL_MPI) {
		found = find_next(mpi_name);
		if (!mpi.handle || found != dlsym(mpi.handle, mpi_name))
			return found;
	}
	found = level != LEVEL_NEXT && library ? dlsym(library, mpi_name) :
						 NULL;
	if (!found && workarounds)
		found = dlsym(workarounds, mpi_name);
	return found ?: find_next(pmpi_name);
}

void *cudashm_bind(struct slot *slot)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	void *target;

	pthread_once(&once, start);
	target = find_target(slot->level, slot->name);
	if (!target) {
		/* The dynamic linker would have exited with this status too. */
		dprintf(STDERR_FILENO, "cudashm: undefined symbol: %s\n",
			slot->name + (slot->level == LEVEL_MPI));
		_exit(127);
	}
	/* The program's dlerror must not report our failed lookups. */
	dlerror();
	slot->target = target;
	return target;
}

static void clear_if_weak(struct mpi_import *import, void *unused)
{
	const uintptr_t target = (uintptr_t)import->target;

	if (import->is_weak && !import->is_call &&
	    target >= (uintptr_t)entries_start &&
	    target < (uintptr_t)entries_end)
		import->target = NULL;
}

/* A program may test a weak reference to learn whether it has an MPI. */
__attribute__((constructor)) static void hide_without_mpi(void)
{
	if (!dlsym(RTLD_NEXT, "MPI_Init"))
		mpi_visit_imports(clear_if_weak, NULL);
	dlerror();
}

/* A failure leaves its message for the dlerror of the program that asked. */
static bool exists_elsewhere(const char *name)
{
	if (!find_next(name))
		return dlsym(RTLD_NEXT, name);
	dlerror();
	return true;
}

BIND_STUB;

#define DEFINE_ENTRY(entry, level, name)                                     \
	HIDDEN struct slot slot_##entry = {(void *)cudashm_bind_stub, level, \
					   "P" #name};                       \
	void entry(void);                                                    \
	ENTRY(#entry, "slot_" #entry);

/*
 * A program may also ask dlsym whether it has an MPI, so a name has two
 * versions. A reference without a version binds to the first, the "base
 * definition" of Drepper's "ELF Symbol Versioning". dlsym takes the default
 * one, an indirect function that resolves to NULL, as dlsym(3) allows, unless
 * another object has the name. Its resolver thus never runs during relocation,
 * when it could not call libc.
 *
 * A reference to an MPI's own version matches neither, and goes to that MPI.
 */
#define DEFINE_PUBLIC(symbol, level, name)                                     \
	DEFINE_ENTRY(linked_##symbol, level, name)                             \
	static __attribute__((used)) void (*resolve_##symbol(void))(void)      \
	{                                                                      \
		return exists_elsewhere(#symbol) ? linked_##symbol : NULL;     \
	}                                                                      \
	void sought_##symbol(void) __attribute__((ifunc("resolve_" #symbol))); \
	__asm__(".symver linked_" #symbol ", " #symbol "@CUDASHM_LINKED\n"     \
		".symver sought_" #symbol ", " #symbol "@@CUDASHM_SOUGHT");

#define X(name)                                  \
	DEFINE_PUBLIC(name, LEVEL_MPI, name)     \
	DEFINE_PUBLIC(P##name, LEVEL_PMPI, name) \
	X4(name)
#define X4(name) DEFINE_ENTRY(cudashm_next_##name, LEVEL_NEXT, name)
#include "../lib/wrapped.h"

/* Open MPI reads its variables here too, and this may come before MPI_Init. */
X(MPI_T_init_thread)
/* These are for mpi/workarounds. */
X(MPI_Cancel)
X(MPI_Mprobe)
X(MPI_Improbe)
