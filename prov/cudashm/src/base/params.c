/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Registers the settings with libfabric and parses them. */
#include "base/params.h"

#include <ctype.h>

struct cudashm_params cudashm_params = {
	.eager_limit = 32 << 10,
	.unexpected_limit = 256 << 20,
	.import_limit = 4096,
	.export_limit = CUDASHM_AUTO_EXPORT_LIMIT,
	.network_timeout = 60,
	.verbs_gid = CUDASHM_ANY_GID,
	.verbs_traffic_class = CUDASHM_AUTO_TRAFFIC_CLASS,
	.valid = true,
};

static const char *skip_spaces(const char *text)
{
	while (isspace((unsigned char)*text))
		text++;
	return text;
}

static bool is_word(const char *text, const char *word)
{
	text = skip_spaces(text);
	return !strncasecmp(text, word, strlen(word)) &&
	       !*skip_spaces(text + strlen(word));
}

bool cudashm_parse_size(const char *text, size_t *size)
{
	static const char prefixes[] = "kmgt";
	unsigned long long number;
	const char *unit, *prefix;
	unsigned int shift = 0;
	char *end;

	if (!isdigit((unsigned char)*skip_spaces(text)))
		return false;
	errno = 0;
	number = strtoull(text, &end, 10);
	unit = skip_spaces(end);
	prefix = *unit ? strchr(prefixes, tolower((unsigned char)*unit)) : NULL;
	if (prefix) {
		shift = 10 * (prefix - prefixes + 1);
		unit++;
	}
	if (errno || number > SIZE_MAX >> shift)
		return false;
	*size = number << shift;
	return is_word(unit, "") || is_word(unit, "b") ||
	       (prefix && is_word(unit, "ib"));
}

/* Returns NULL if the setting is absent or blank. */
static const char *define(const char *name, const char *help)
{
	char *text = NULL;

	fi_param_define(&cudashm_provider, name, FI_PARAM_STRING, "%s", help);
	fi_param_get_str(&cudashm_provider, name, &text);
	return text && !is_word(text, "") ? text : NULL;
}

/*
 * This bypasses the log, which is silent by default and would hide the cause.
 */
void cudashm_params_complain(const char *name, const char *text,
			     const char *expected)
{
	char upper[32] = "";

	for (size_t i = 0; name[i] && i + 1 < sizeof(upper); i++)
		upper[i] = (char)toupper((unsigned char)name[i]);
	dprintf(STDERR_FILENO,
		"cudashm: FI_CUDASHM_%s is \"%s\", but must be %s\n", upper,
		text, expected);
}

static void refuse(const char *name, const char *text, const char *expected)
{
	cudashm_params_complain(name, text, expected);
	cudashm_params.valid = false;
}

/* Defines a setting, and returns its text without the surrounding spaces. */
static const char *define_text(const char *name, const char *help)
{
	const char *text = define(name, help);
	size_t length;

	if (!text)
		return NULL;
	text = skip_spaces(text);
	length = strlen(text);
	while (isspace((unsigned char)text[length - 1]))
		length--;
	/* Without memory, the name is refused later for its spaces. */
	return (text[length] ? strndup(text, length) : NULL) ?: text;
}

static void define_size(const char *name, const char *help, size_t *size,
			size_t least, size_t most)
{
	const char *text = define(name, help);
	char expected[96];

	if (!text ||
	    (cudashm_parse_size(text, size) && *size >= least && *size <= most))
		return;
	snprintf(expected, sizeof(expected),
		 "a number such as 64k, from %zu to %zu", least, most);
	refuse(name, text, expected);
}

/* Returns the index of the word that was given, or else 0. */
static int define_choice(const char *name, const char *help,
			 const char *const *words, const char *expected)
{
	const char *text = define(name, help);

	if (!text)
		return 0;
	for (int i = 0; words[i]; i++) {
		if (is_word(text, words[i]))
			return i;
	}
	refuse(name, text, expected);
	return 0;
}

static bool define_switch_from(const char *name, const char *help, bool usual)
{
	/* No setting is blank, so the first word stands for the default. */
	static const char *const words[] = {"",	  "1",	 "0",	 "yes",	  "no",
					    "on", "off", "true", "false", NULL};
	const int word = define_choice(name, help, words, "yes or no");

	return word ? word % 2 : usual;
}

static bool define_switch(const char *name, const char *help)
{
	return define_switch_from(name, help, false);
}

static void define_gpu(void)
{
	define_size(
		"export_limit",
		"Bytes of each GPU's memory that peers may map (default: an eighth of it, and no more than is free)",
		&cudashm_params.export_limit, 0, SIZE_MAX / 2);
	define_size(
		"import_limit",
		"Peers' GPU allocations that a process keeps mapped while it "
		"is not copying them (default: 4096)",
		&cudashm_params.import_limit, 0, SIZE_MAX / 2);
	cudashm_params.waiting_kernels = define_switch(
		"waiting_kernels",
		"The program has kernels that wait for messages, so make no driver call that waits for kernels (default: no)");
}

static void define_ofi_provider(void)
{
	/* The text may be a copy, which lasts as long as the process. */
	static const char *provider;

	provider = define_text(
		"ofi_provider",
		"The libfabric provider under the ofi link; naming one selects "
		"that link (default: efa or cxi if usable, else tcp)");
	if (!provider || !strcasecmp(provider, "auto"))
		return;
	cudashm_params.ofi_provider = provider;
	cudashm_params.link = cudashm_params.link ?: "ofi";
	if (strcasestr(provider, cudashm_provider.name))
		refuse("ofi_provider", provider, "another provider");
	if (!strncasecmp(provider, "psm", 3))
		refuse("ofi_provider", provider,
		       "another provider, as this one aborts the process if a peer is slow to connect");
}

static void define_network(void)
{
	static const char *const links[] = {"auto", "verbs", "ofi", NULL};
	static const char *const local_links[] = {"shm", "network", NULL};
	const int link = define_choice(
		"link",
		"What reaches other nodes: verbs, ofi, or auto for the first of "
		"efa, cxi, verbs and tcp that this node has (default: auto)",
		links, "auto, verbs or ofi");

	cudashm_params.link = link ? links[link] : NULL;
	define_ofi_provider();
	cudashm_params.interface = define_text(
		"interface",
		"Where to listen for other nodes: names, prefixes or subnets, such as ib,eth0 or 10.1.0.0/16 or ^docker (default: the interface of the default route)");
	define_size(
		"network_timeout",
		"Seconds for which another node may be out of reach before operations with it fail (default: 60)",
		&cudashm_params.network_timeout, 1, 36000);
	cudashm_params.local_network = define_choice(
		"local_link",
		"What reaches peers on this node: shm, or network to try that "
		"link on one machine (default: shm)",
		local_links, "shm or network");
}

/* Partition keys are written in hexadecimal, with or without the 0x. */
static void define_pkey(void)
{
	const char *text = define_text(
		"verbs_pkey", "InfiniBand partition key, such as 0x8001 "
			      "(default: the first with full membership)");
	unsigned long key;
	char *end;

	if (!text)
		return;
	key = strtoul(text, &end, 16);
	cudashm_params.verbs_pkey = key & 0x7fff;
	cudashm_params.verbs_pkey_text = text;
	if (*end || key > UINT16_MAX || !cudashm_params.verbs_pkey)
		refuse("verbs_pkey", text, "a partition key such as 0x8001");
}

static void define_verbs(void)
{
	cudashm_params.verbs_device = define_text(
		"verbs_device",
		"RDMA devices to choose among, such as mlx5_0,mlx5_1 "
		"(default: all)");
	define_size("verbs_port",
		    "Port of the RDMA device (default: any that is active)",
		    &cudashm_params.verbs_port, 1, UINT8_MAX);
	define_size("verbs_gid",
		    "Index of the port's GID (default: one that routers "
		    "can reach, and RoCE v2 on Ethernet)",
		    &cudashm_params.verbs_gid, 0, UINT8_MAX);
	define_size("verbs_service_level",
		    "InfiniBand service level, or Ethernet priority "
		    "(default: 0)",
		    &cudashm_params.verbs_service_level, 0, 15);
	define_size("verbs_traffic_class",
		    "Traffic class, whose upper six bits are the DSCP on RoCE "
		    "v2 (default: there the port's or else 106, otherwise 0)",
		    &cudashm_params.verbs_traffic_class, 0, UINT8_MAX);
	define_pkey();
	cudashm_params.verbs_keep_gpu_keys = define_switch(
		"verbs_keep_gpu_keys",
		"Leave whole GPU allocations open to peers between transfers, which "
		"is quicker where the NIC has no windows (default: no)");
}

void cudashm_params_init(void)
{
	static const char *const host_copies[] = {"auto", "ring", "cma", NULL};

	define_size("eager_limit",
		    "Largest send that completes without a matching receive "
		    "(default: 32k)",
		    &cudashm_params.eager_limit, CUDASHM_INJECT_SIZE,
		    CUDASHM_MAX_EAGER_LIMIT);
	define_size("unexpected_limit",
		    "Bytes of unmatched messages that an endpoint stores "
		    "before their senders must keep them (default: 256M)",
		    &cudashm_params.unexpected_limit, 0, SIZE_MAX);
	cudashm_params.host_copy = define_choice(
		"host_copy",
		"How large host messages move: ring, cma, or auto to use "
		"whichever measures faster (default: auto)",
		host_copies, "auto, ring or cma");
	cudashm_params.async_progress = define_switch_from(
		"async_progress",
		"Let a thread poll for a program that computes while a peer needs it (default: yes)",
		true);
	define_gpu();
	define_network();
	define_verbs();
	fi_param_get_bool(NULL, "hmem_disable_p2p",
			  &cudashm_params.p2p_disabled);
	define_size(
		"report_stalls",
		"Seconds without traffic after which an endpoint prints to stderr what it is waiting for (default: never)",
		&cudashm_params.report_stalls, 0, 1U << 20);
	cudashm_params.stats = define_switch(
		"stats", "Print each endpoint's path counters to stderr when "
			 "it closes (default: no)");
}
