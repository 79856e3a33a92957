/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Makes an MPI choose cudashm, just before it starts. Only here is it known
 * which MPI and libfabric the program has, and what the launcher was told. The
 * wrong variable stops an MPI that lacks the feature.
 */
#include "preload.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <rdma/fabric.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define OLDEST_LIBFABRIC FI_VERSION(2, 1)
#define VALUE_SIZE 256

static bool is_recent(void *libfabric)
{
	__typeof__(fi_version) *version = dlsym(libfabric, "fi_version");

	return version && version() >= OLDEST_LIBFABRIC;
}

static void *load_recent_libfabric(void)
{
	void *libfabric = dlopen("libfabric.so.1", RTLD_LAZY);

	return libfabric && is_recent(libfabric) ? libfabric : NULL;
}

/* Returns the provider's capabilities, or 0 if libfabric does not offer it. */
static uint64_t offered_caps(void *libfabric)
{
	__typeof__(fi_getinfo) *getinfo = dlsym(libfabric, "fi_getinfo");
	__typeof__(fi_freeinfo) *freeinfo = dlsym(libfabric, "fi_freeinfo");
	struct fi_info *list;
	uint64_t caps = 0;

	if (getinfo(OLDEST_LIBFABRIC, NULL, NULL, 0, NULL, &list))
		return 0;
	for (const struct fi_info *info = list; info; info = info->next)
		if (!strcmp(info->fabric_attr->prov_name, "cudashm"))
			caps |= info->caps;
	freeinfo(list);
	return caps;
}

bool mpi_libfabric_offers_cudashm(void)
{
	void *libfabric = load_recent_libfabric();

	return libfabric && offered_caps(libfabric);
}

static bool has_cuda_driver(void)
{
	return dlopen("libcuda.so.1", RTLD_LAZY);
}

/* Lines are `NAME = VALUE`, or in a tuning file `--mca NAME VALUE`. */
static bool read_mca_file(const char *path, const char *name,
			  char value[VALUE_SIZE])
{
	FILE *file = fopen(path, "re");
	char line[1024], key[VALUE_SIZE];
	bool found = false;

	if (!file)
		return false;
	while (fgets(line, sizeof(line), file)) {
		char text[VALUE_SIZE] = "";

		if (sscanf(line, " %*[-]mca %255s %255s", key, text) < 1 &&
		    sscanf(line, " %255[^= \t] = %255s", key, text) < 1)
			continue;
		if (!strcmp(key, name)) {
			memcpy(value, text, VALUE_SIZE);
			found = true;
		}
	}
	fclose(file);
	return found;
}

/*
 * Looks for the user's own value of an MCA parameter. The user's files are read
 * too, because a variable that we set would override them.
 */
static bool get_users_mca(const char *name, char value[VALUE_SIZE])
{
	static const char *const file_lists[] = {
		"OMPI_MCA_mca_base_envar_file_prefix",
		"OMPI_MCA_mca_base_param_file_prefix",
		"OMPI_MCA_mca_base_param_files",
		"OMPI_MCA_mca_param_files",
	};
	char text[PATH_MAX], *rest;
	const char *set;

	snprintf(text, sizeof(text), "OMPI_MCA_%s", name);
	set = getenv(text);
	if (set) {
		snprintf(value, VALUE_SIZE, "%s", set);
		return true;
	}
	for (size_t i = 0; i < ARRAY_SIZE(file_lists); i++) {
		snprintf(text, sizeof(text), "%s", getenv(file_lists[i]) ?: "");
		for (rest = text; rest;)
			if (read_mca_file(strsep(&rest, ",:"), name, value))
				return true;
	}
	snprintf(text, sizeof(text), "%s/.openmpi/mca-params.conf",
		 getenv("HOME") ?: "");
	return read_mca_file(text, name, value);
}

static void set_mca(const char *name, const char *value)
{
	char text[VALUE_SIZE];

	if (get_users_mca(name, text))
		return;
	snprintf(text, sizeof(text), "OMPI_MCA_%s", name);
	setenv(text, value, 0);
}

/* The value lists the components to use, or after ^ those not to use. */
static bool user_allows(const char *framework, const char *component)
{
	char value[VALUE_SIZE];

	return !get_users_mca(framework, value) || !*value ||
	       !strstr(value, component) == (*value == '^');
}

/* A component is in libmpi, or in a file of its own. */
static bool has_component(const struct mpi *mpi, const char *name)
{
	/* Upstream's place and Debian's, from the directory of libmpi. */
	static const char *const places[] = {"openmpi", "openmpi/lib/openmpi3",
					     "openmpi3"};
	char library[PATH_MAX], path[PATH_MAX];
	const char *directory;

	snprintf(path, sizeof(path), "mca_%s_component", name);
	if (dlsym(mpi->handle, path))
		return true;
	if (!realpath(mpi->path, library))
		return false;
	directory = dirname(library);
	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		snprintf(path, sizeof(path), "%s/%s/mca_%s.so", directory,
			 places[i], name);
		if (!access(path, F_OK))
			return true;
	}
	return false;
}

struct search {
	const char *prefix;
	bool found;
};

static void match_import(struct mpi_import *import, void *arg)
{
	struct search *search = arg;

	search->found |= !strncmp(mpi_plain_name(import->name), search->prefix,
				  strlen(search->prefix));
}

/* Whether the program refers to a function whose name starts so. */
static bool imports(const char *prefix)
{
	struct search search = {prefix, false};

	mpi_visit_imports(match_import, &search);
	return search.found;
}

static bool spans_nodes(void)
{
	const char *all = getenv("OMPI_COMM_WORLD_SIZE");
	const char *local = getenv("OMPI_COMM_WORLD_LOCAL_SIZE");

	if (all && local)
		return strcmp(all, local);
	return strcmp(getenv("SLURM_STEP_NUM_NODES") ?: "1", "1");
}

/*
 * Open MPI 4's osc rdma waits for its own lock on a remote dynamic window, and
 * crashes on a compare-and-swap inside a node, as it does over its usual btl.
 * osc pt2pt does neither, but takes no GPU buffers and refuses
 * MPI_THREAD_MULTIPLE, so a job on one node that may want threads goes without.
 */
static bool must_avoid_osc_rdma(void)
{
	const bool swaps = imports("MPI_Compare_and_swap");

	if (spans_nodes())
		return swaps || imports("MPI_Win_create_dynamic");
	return swaps && !imports("MPI_Init_thread");
}

/*
 * Under pml cm, only windows use a btl. btl ofi sleeps for a second in
 * MPI_Finalize, and btl tcp complains on a node that has only a loopback
 * interface, so each is left out where it is not needed.
 */
static const char *btls_for(const struct mpi *mpi)
{
	if (!imports("MPI_Win_"))
		return "^ofi,openib,smcuda,uct,usnic";
	if (has_component(mpi, "btl_ofi") && !user_allows("pml", "ob1"))
		return "^tcp,openib,smcuda,uct,usnic";
	return "^openib,smcuda,uct,usnic";
}

static void select_one_sided(const struct mpi *mpi)
{
	set_mca("osc",
		mpi->major == 4 && must_avoid_osc_rdma() ? "^rdma" : "^ucx");
	if (mpi->major == 4) {
		set_mca("osc_rdma_btls", "ofi");
		/* Its btl ofi aborts on any atomic but a sum or a swap. */
		set_mca("osc_rdma_acc_use_amo", "0");
	}
	/*
	 * An accumulate makes a round trip for each piece of an eighth of this
	 * size. The default's pieces of 4 KiB make it ten times slower.
	 */
	set_mca("osc_rdma_buffer_size", "524288");
	set_mca("btl", btls_for(mpi));
}

static const char *select_in_openmpi(const struct mpi *mpi)
{
	void *libfabric;

	if (!user_allows("pml", "cm") || !user_allows("mtl", "ofi"))
		return "another pml or mtl was chosen";
	if (!has_component(mpi, "mtl_ofi"))
		return "the MPI was built without libfabric";
	libfabric = load_recent_libfabric();
	if (!libfabric)
		return "the MPI's libfabric is older than 2.1";
	if (!offered_caps(libfabric))
		return "libfabric does not offer cudashm";

	set_mca("pml", "cm");
	set_mca("mtl", "ofi");
	select_one_sided(mpi);
	/* conda-forge's build turns CUDA off in its site file. */
	if (has_component(mpi, "btl_smcuda") && has_cuda_driver())
		set_mca("opal_cuda_support", "1");
	return NULL;
}

/* MPICH also takes its variables under two older prefixes. */
static bool has_users_cvar(const char *name)
{
	static const char *const prefixes[] = {"MPIR_CVAR_", "MPIR_PARAM_",
					       "MPICH_"};
	char variable[VALUE_SIZE];

	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
		snprintf(variable, sizeof(variable), "%s%s", prefixes[i], name);
		if (getenv(variable))
			return true;
	}
	return false;
}

static void set_cvar(const char *name, const char *value)
{
	char variable[VALUE_SIZE];

	snprintf(variable, sizeof(variable), "MPIR_CVAR_%s", name);
	if (!has_users_cvar(name))
		setenv(variable, value, 0);
}

static bool has_ofi_netmod(const struct mpi *mpi)
{
	const char *line = strstr(mpi->version, "MPICH Device:");

	return line && memmem(line, strcspn(line, "\n"), "ofi", strlen("ofi"));
}

static const char *select_in_mpich(const struct mpi *mpi)
{
	const char *provider = getenv("FI_PROVIDER");
	uint64_t caps;

	if (!has_ofi_netmod(mpi))
		return "the MPI was built without libfabric";
	if (!is_recent(mpi->handle)) {
		/* It would find no provider, and fail to start. */
		if (provider && !strcmp(provider, "cudashm") &&
		    !has_users_cvar("CH4_NETMOD"))
			unsetenv("FI_PROVIDER");
		return "the MPI's libfabric is embedded, or older than 2.1";
	}
	caps = offered_caps(mpi->handle);
	if (!caps)
		return "libfabric does not offer cudashm";

	set_cvar("CH4_NETMOD", "ofi");
	/* Without this, a build with CUDA stages GPU buffers in host memory. */
	if (caps & FI_HMEM && dlsym(mpi->handle, "cuInit"))
		set_cvar("CH4_OFI_ENABLE_HMEM", "1");
	return NULL;
}

const char *mpi_select_cudashm(const struct mpi *mpi)
{
	return mpi->kind == MPI_KIND_OPENMPI ? select_in_openmpi(mpi) :
					       select_in_mpich(mpi);
}
