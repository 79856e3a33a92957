/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Memory of any kind, with a host model of what it should hold. A test tells
 * the model what ought to arrive; buffer_check() then compares every byte, and
 * the guards on both sides, so that it sees stray writes as well as lost ones.
 */
#ifndef TEST_BUFFER_H
#define TEST_BUFFER_H

#include "gpu.h"

#include <rdma/fi_domain.h>
#include <sys/uio.h>

#define IOV_LIMIT 4
/* Keeps the data as aligned as a CUDA allocation is. */
#define GUARD ((size_t)256)

struct buffer {
	enum memory_kind kind;
	char *data;
	size_t size;
	char *model;
	/* The memory is someone else's to free. */
	bool borrowed;
	/* NULL unless the buffer is registered. */
	struct fid_mr *mr;
	void *desc;
	struct buffer *next;
};

struct segments {
	struct iovec iov[IOV_LIMIT];
	void *desc[IOV_LIMIT];
	size_t count;
};

const char *memory_name(enum memory_kind kind);

/* Holds bytes unlike any other buffer's. Freed when the case ends, if not
 * before. */
struct buffer *buffer_new(enum memory_kind kind, size_t size);
/* The same in the caller's memory, of which the guards take both ends. */
struct buffer *buffer_within(enum memory_kind kind, void *base, size_t room);
void buffer_deregister(struct buffer *buf);
void buffer_free(struct buffer *buf);
void buffer_free_all(void);

/* Cuts the buffer into unequal pieces, listed in falling address order. */
struct segments buffer_split(const struct buffer *buf, size_t count);

/* Bytes `from` onwards of the endless pattern that `seed` names. */
void pattern(void *out, size_t size, uint64_t seed, size_t from);

/* These change only the model. */
void buffer_expect(struct buffer *buf, uint64_t seed);
void buffer_expect_at(struct buffer *buf, size_t offset, size_t size,
		      uint64_t seed, size_t from);
void buffer_expect_split(struct buffer *buf, const struct segments *segments,
			 size_t size, uint64_t seed);

/* Makes the memory equal to the model. */
void buffer_store(struct buffer *buf);
void buffer_fill(struct buffer *buf, uint64_t seed);
void buffer_read(const struct buffer *buf, void *out);

void buffer_check_at(const char *file, int line, const struct buffer *buf);
#define buffer_check(buf) buffer_check_at(__FILE__, __LINE__, buf)
#define buffer_check_holds(buf, seed) \
	(buffer_expect(buf, seed), buffer_check(buf))

#endif
