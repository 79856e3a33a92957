/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An endpoint's address, as fi_getname returns it. */
#ifndef CUDASHM_LINK_ADDRESS_H
#define CUDASHM_LINK_ADDRESS_H

#include "base/shared.h"

/* Compared and hashed as bytes. */
struct cudashm_address {
	uint32_t version;
	uint32_t reserved;
	/* Equal for endpoints that can reach each other's Unix sockets. */
	uint64_t node;
	/* Random, or derived from a service name. */
	uint64_t id[2];
	/* Zero; room for a network address. */
	uint8_t network[24];
};

_Static_assert(sizeof(struct cudashm_address) == 56,
	       "aws-ofi-nccl and NIXL store at most 56 bytes");

#define CUDASHM_ADDRESS_TEXT_SIZE 64

/* A new address on this node. */
int cudashm_address_generate(struct cudashm_address *address);

/*
 * The well-known address of a service. A NULL node is this one. With no
 * service the address is a wildcard, which an endpoint replaces by a new one.
 */
int cudashm_address_resolve(struct cudashm_address *address, const char *node,
			    const char *service, bool numeric);

bool cudashm_address_is_wildcard(const struct cudashm_address *address);
bool cudashm_address_is_valid(const struct cudashm_address *address);
bool cudashm_address_is_local(const struct cudashm_address *address);

/* Returns `text`. cudashm_address_resolve accepts it as a node. */
const char *cudashm_address_format(const struct cudashm_address *address,
				   char text[CUDASHM_ADDRESS_TEXT_SIZE]);

#endif
