/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Tells which MPI a process has, and loads the code that was built for it. */
#include "preload.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/*
 * Both the soname and the version string must match. MPICH's relatives share
 * its soname, and its build for the standard ABI shares its version string.
 */
static const struct abi {
	enum mpi_kind kind;
	const char *soname, *version_prefix;
	int oldest, newest;
} abis[] = {
	{MPI_KIND_OPENMPI, "libmpi.so.40", "Open MPI v", 4, 5},
	{MPI_KIND_MPICH, "libmpi.so.12", "MPICH Version:", 4, INT_MAX},
	/* Debian and Ubuntu rename it. */
	{MPI_KIND_MPICH, "libmpich.so.12", "MPICH Version:", 4, INT_MAX},
};

static bool has_abi(struct mpi *mpi, const struct abi *abi, const void *init)
{
	const size_t prefix = strlen(abi->version_prefix);
	int (*get_version)(char *, int *);
	int length;

	if (dlsym(mpi->handle, "PMPI_Init") != init)
		return false;
	get_version = dlsym(mpi->handle, "PMPI_Get_library_version");
	if (!get_version || get_version(mpi->version, &length) ||
	    strncmp(mpi->version, abi->version_prefix, prefix))
		return false;
	mpi->release = mpi->version + prefix +
		       strspn(mpi->version + prefix, " \t");
	mpi->major = (int)strtol(mpi->release, NULL, 10);
	return mpi->major >= abi->oldest && mpi->major <= abi->newest;
}

void mpi_identify(struct mpi *mpi, const void *init)
{
	Dl_info object;

	mpi->kind = MPI_KIND_OTHER;
	if (!init || !dladdr(init, &object))
		return;
	mpi->path = object.dli_fname;
	for (size_t i = 0; i < ARRAY_SIZE(abis); i++) {
		mpi->handle = dlopen(abis[i].soname, RTLD_LAZY | RTLD_NOLOAD);
		if (!mpi->handle)
			continue;
		if (has_abi(mpi, &abis[i], init)) {
			mpi->kind = abis[i].kind;
			return;
		}
		dlclose(mpi->handle);
	}
	mpi->handle = NULL;
}

static bool is_among(const char *word, const char *const *words)
{
	while (*words && strcasecmp(word, *words))
		words++;
	return *words;
}

bool mpi_library_is_wanted(void)
{
	static const char *const no[] = {"0", "no", "off", "false", NULL};
	static const char *const yes[] = {"1", "yes", "on", "true", NULL};
	const char *value = getenv("CUDASHM_MPI");
	char word[8], more;
	const int words = value ? sscanf(value, "%7s %c", word, &more) : 0;

	if (words == 1 && is_among(word, no))
		return false;
	if (words > 0 && (words > 1 || !is_among(word, yes)))
		dprintf(STDERR_FILENO,
			"cudashm: CUDASHM_MPI is \"%s\", but must be yes or no; "
			"taking it as yes\n",
			value);
	return true;
}

const char *mpi_library_name(const struct mpi *mpi)
{
	return mpi->kind == MPI_KIND_OPENMPI ? "openmpi" : "mpich";
}

/*
 * Our libraries are linked with no MPI, so that they suit any installation.
 * Python loads the MPI with RTLD_LOCAL, where they would not find it.
 */
void *mpi_load(const struct mpi *mpi, const char *directory, const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/libcudashm-%s.so", directory, name);
	if (!dlopen(mpi->path, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL))
		return NULL;
	return dlopen(path, RTLD_NOW);
}
