/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Guarded, patterned buffers in host and GPU memory. */
#include "buffer.h"
#include "job.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static pthread_mutex_t live_lock = PTHREAD_MUTEX_INITIALIZER;
static struct buffer *live;

const char *memory_name(enum memory_kind kind)
{
	static const char *const names[MEMORY_KIND_COUNT] = {
		"host", "pinned", "device",	 "managed",
		"pool", "vmm",	  "shared-pool", "shared-vmm",
	};

	return names[kind];
}

static uint64_t pattern_word(uint64_t seed, uint64_t index)
{
	uint64_t word = (seed + 1) * 0x9e3779b97f4a7c15 + index;

	word = (word ^ word >> 32) * 0xd6e8feb86659fd93;
	return word ^ word >> 29;
}

void pattern(void *out, size_t size, uint64_t seed, size_t from)
{
	for (size_t done = 0; done < size;) {
		uint64_t word = pattern_word(seed, (from + done) / 8);
		size_t skipped = (from + done) % 8;
		size_t step = MIN(8 - skipped, size - done);

		if (step == 8)
			memcpy((char *)out + done, &word, 8);
		else
			memcpy((char *)out + done, (char *)&word + skipped,
			       step);
		done += step;
	}
}

static size_t guarded_size(const struct buffer *buf)
{
	return buf->size + 2 * GUARD;
}

static bool cpu_can_touch(const struct buffer *buf)
{
	return buf->kind == MEMORY_HOST || buf->kind == MEMORY_PINNED;
}

/* Only ThreadSanitizer defines these. */
__attribute__((weak)) void AnnotateIgnoreReadsBegin(const char *file, int line);
__attribute__((weak)) void AnnotateIgnoreReadsEnd(const char *file, int line);

/*
 * A test's access may be ordered after a progress thread's by way of another
 * process, which ThreadSanitizer cannot see. It then ignores writes too.
 */
static void copy_unwatched(void *to, const void *from, size_t size)
{
	if (AnnotateIgnoreReadsBegin)
		AnnotateIgnoreReadsBegin(__FILE__, __LINE__);
	memcpy(to, from, size);
	if (AnnotateIgnoreReadsEnd)
		AnnotateIgnoreReadsEnd(__FILE__, __LINE__);
}

static void copy_out(const struct buffer *buf, void *out, const void *from,
		     size_t size)
{
	if (cpu_can_touch(buf))
		copy_unwatched(out, from, size);
	else
		gpu_read(out, from, size);
}

void buffer_store(struct buffer *buf)
{
	char *to = buf->data - GUARD;
	const char *from = buf->model - GUARD;

	if (cpu_can_touch(buf))
		copy_unwatched(to, from, guarded_size(buf));
	else
		gpu_write(to, from, guarded_size(buf));
}

struct buffer *buffer_within(enum memory_kind kind, void *base, size_t room)
{
	static _Atomic uint64_t serial = 1ULL << 40;
	struct buffer *buf = must_calloc(1, sizeof(*buf));
	char *model;

	buf->kind = kind;
	buf->size = room - 2 * GUARD;
	buf->borrowed = true;
	model = must_calloc(1, guarded_size(buf));
	pattern(model, guarded_size(buf), serial++ * MAX_RANKS + rank, 0);
	buf->model = model + GUARD;
	buf->data = (char *)base + GUARD;
	buffer_store(buf);

	pthread_mutex_lock(&live_lock);
	buf->next = live;
	live = buf;
	pthread_mutex_unlock(&live_lock);
	return buf;
}

struct buffer *buffer_new(enum memory_kind kind, size_t size)
{
	const size_t room = size + 2 * GUARD;
	void *base = kind == MEMORY_HOST ? must_calloc(1, room) :
					   gpu_alloc(kind, room);
	struct buffer *buf = buffer_within(kind, base, room);

	buf->borrowed = false;
	return buf;
}

void buffer_deregister(struct buffer *buf)
{
	if (buf->mr)
		CHECK_OK(fi_close(&buf->mr->fid));
	buf->mr = NULL;
	buf->desc = NULL;
}

void buffer_free(struct buffer *buf)
{
	struct buffer **link = &live;

	pthread_mutex_lock(&live_lock);
	while (*link != buf)
		link = &(*link)->next;
	*link = buf->next;
	pthread_mutex_unlock(&live_lock);

	buffer_deregister(buf);
	if (!buf->borrowed && buf->kind == MEMORY_HOST)
		free(buf->data - GUARD);
	else if (!buf->borrowed)
		gpu_free(buf->kind, buf->data - GUARD, guarded_size(buf));
	free(buf->model - GUARD);
	free(buf);
}

void buffer_free_all(void)
{
	while (live)
		buffer_free(live);
}

struct segments buffer_split(const struct buffer *buf, size_t count)
{
	struct segments segments = {.count = count};
	size_t left = buf->size;

	for (size_t i = 0; i < count; i++) {
		size_t size = i == count - 1 ? left : left / 3;

		left -= size;
		segments.iov[i] = (struct iovec){buf->data + left, size};
		segments.desc[i] = buf->desc;
	}
	return segments;
}

void buffer_expect_at(struct buffer *buf, size_t offset, size_t size,
		      uint64_t seed, size_t from)
{
	CHECK(offset + size <= buf->size);
	pattern(buf->model + offset, size, seed, from);
}

void buffer_expect(struct buffer *buf, uint64_t seed)
{
	buffer_expect_at(buf, 0, buf->size, seed, 0);
}

void buffer_expect_split(struct buffer *buf, const struct segments *segments,
			 size_t size, uint64_t seed)
{
	size_t done = 0;

	for (size_t i = 0; i < segments->count; i++) {
		const struct iovec *iov = &segments->iov[i];
		size_t step = MIN(iov->iov_len, size - done);

		buffer_expect_at(buf, (char *)iov->iov_base - buf->data, step,
				 seed, done);
		done += step;
	}
}

void buffer_fill(struct buffer *buf, uint64_t seed)
{
	buffer_expect(buf, seed);
	buffer_store(buf);
}

void buffer_read(const struct buffer *buf, void *out)
{
	copy_out(buf, out, buf->data, buf->size);
}

void buffer_check_at(const char *file, int line, const struct buffer *buf)
{
	const char *model = buf->model - GUARD;
	char *actual = must_calloc(1, guarded_size(buf));

	copy_out(buf, actual, buf->data - GUARD, guarded_size(buf));
	if (memcmp(actual, model, guarded_size(buf)) != 0) {
		size_t first = 0, last = guarded_size(buf) - 1;

		while (actual[first] == model[first])
			first++;
		while (actual[last] == model[last])
			last--;
		fail_at(file, line, "%s buffer of %zu is wrong from %zd to %zd",
			memory_name(buf->kind), buf->size, first - GUARD,
			last - GUARD);
	}
	free(actual);
}
