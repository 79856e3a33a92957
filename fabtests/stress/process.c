/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Reads /proc, and edits the provider's table of imported functions. */
#include "process.h"

#include <dirent.h>
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

#define RELEASE_PATIENCE_US (20 * 1000000)

size_t find_mappings(const char *name, struct iovec *found, size_t room)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[PATH_MAX], *next;
	size_t count = 0;

	CHECK(maps);
	while (fgets(line, sizeof(line), maps)) {
		const uintptr_t start = strtoull(line, &next, 16);

		if (strstr(line, name) && count++ < room)
			found[count - 1] = (struct iovec){
				(void *)start,
				strtoull(next + 1, NULL, 16) - start};
	}
	fclose(maps);
	return count;
}

struct holdings holdings_now(void)
{
	struct holdings held = {.mappings = find_mappings("/memfd:", NULL, 0)};
	DIR *descriptors = opendir("/proc/self/fd");

	CHECK(descriptors);
	for (struct dirent *entry; (entry = readdir(descriptors));) {
		char target[64] = "";

		/* The simulated driver closes its own when it sees fit. */
		if (readlinkat(dirfd(descriptors), entry->d_name, target,
			       sizeof(target) - 1) > 0)
			held.descriptors += !strstr(target, "memfd:cudasim");
	}
	closedir(descriptors);
	return held;
}

void holdings_await(struct holdings most)
{
	const uint64_t deadline = now_us() + RELEASE_PATIENCE_US;

	for (;; progress_for_ms(5)) {
		const struct holdings held = holdings_now();

		if (held.descriptors <= most.descriptors &&
		    held.mappings <= most.mappings)
			return;
		if (now_us() > deadline)
			FAIL("leaked %zd descriptors and %zd mappings",
			     held.descriptors - most.descriptors,
			     held.mappings - most.mappings);
	}
}

size_t read_figure(const char *path, const char *label)
{
	FILE *file = fopen(path, "re");
	char line[256];

	while (file && fgets(line, sizeof(line), file)) {
		if (strncmp(line, label, strlen(label)))
			continue;
		fclose(file);
		return strtoull(line + strlen(label), NULL, 10);
	}
	skip("this kernel does not report a figure that the case needs");
}

/* libfabric will get the same copy when it loads the plugin. */
static struct link_map *load_plugin(void)
{
	const char *next = getenv("FI_PROVIDER_PATH");
	struct link_map *map;
	char path[PATH_MAX];

	while (next && *next) {
		const int length = strcspn(next, ":");
		void *plugin;

		snprintf(path, sizeof(path), "%.*s/libcudashm-fi.so", length,
			 next);
		plugin = dlopen(path, RTLD_NOW);
		if (plugin && !dlinfo(plugin, RTLD_DI_LINKMAP, &map))
			return map;
		next += length + !!next[length];
	}
	skip("FI_PROVIDER_PATH does not lead to the plugin");
}

static uintptr_t dynamic_entry(const struct link_map *map, long tag)
{
	for (const Elf64_Dyn *entry = map->l_ld; entry->d_tag; entry++)
		if (entry->d_tag == tag)
			return entry->d_un.d_ptr;
	FAIL("the plugin has no dynamic entry %ld", tag);
}

static void redirect(const struct link_map *map, long table_tag, long size_tag,
		     const char *name, void *replacement)
{
	const Elf64_Sym *symbols = (void *)dynamic_entry(map, DT_SYMTAB);
	const char *names = (void *)dynamic_entry(map, DT_STRTAB);
	const Elf64_Rela *table = (void *)dynamic_entry(map, table_tag);
	const size_t count = dynamic_entry(map, size_tag) / sizeof(*table);

	for (size_t i = 0; i < count; i++) {
		const Elf64_Sym *symbol =
			&symbols[ELF64_R_SYM(table[i].r_info)];
		const uintptr_t slot = map->l_addr + table[i].r_offset;

		if (strcmp(names + symbol->st_name, name))
			continue;
		CHECK_OK(mprotect((void *)(slot - slot % getpagesize()), 1,
				  PROT_READ | PROT_WRITE));
		*(void **)slot = replacement;
	}
}

void interpose(const char *name, void *replacement)
{
	const struct link_map *map = load_plugin();

	redirect(map, DT_JMPREL, DT_PLTRELSZ, name, replacement);
	redirect(map, DT_RELA, DT_RELASZ, name, replacement);
}

void *find_simulator_control(const char *name)
{
	void *driver = dlopen("libcuda.so.1", RTLD_NOW);
	void *control = driver ? dlsym(driver, name) : NULL;

	if (!control)
		skip("needs the simulated driver");
	return control;
}
