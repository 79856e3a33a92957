/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Checks an unmodified MPI program under the MPI library. The model of each
 * buffer is an image in host memory, which only MPI_Unpack writes: the library
 * does not wrap that, so the MPI's own reading of a datatype is the reference.
 */
#ifndef TEST_MPI_LIBRARY_H
#define TEST_MPI_LIBRARY_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof(*(array)))
#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)

void check(bool holds, const char *text, const char *file, int line);
int class_of(int code);

/* In MPI_COMM_WORLD, with the neighbours in a ring. */
extern int rank, size, left, right;
/* Where this rank's arrays are. */
extern bool on_gpu;
/* How often the loops over random datatypes run. */
extern int rounds;
/* This rank's collectives that the provider must have served. */
extern _Atomic int served;

void memory_start(void);
void *memory_alloc(size_t length, bool gpu);
void memory_free(void *memory, bool gpu);
void memory_copy(void *to, const void *from, size_t length, bool gpu);

struct array {
	/* What MPI is given. */
	char *buf;
	MPI_Datatype type;
	/* All that the elements span, with a margin, and its model. */
	char *memory, *image;
	size_t length;
	int count;
	bool gpu;
};

/* Its bytes start as a pattern, which the gaps must keep. */
struct array array_new(int count, MPI_Datatype type, bool gpu);
/* Puts `length` packed bytes in the model's elements from `first` on. */
void array_expect(struct array *array, int first, const void *packed,
		  size_t length);
/* The same, with the bytes of the stream that `seed` names. */
void array_expect_stream(struct array *array, int first, int seed,
			 size_t length);
/* Makes the memory equal to the model. */
void array_store(struct array *array);
bool array_is_right(const struct array *array);
void array_release(struct array *array);
#define array_free(array) (CHECK(array_is_right(array)), array_release(array))
/* An array that holds the stream `seed`, and one that is about to. */
struct array array_holding(int count, MPI_Datatype type, bool gpu, int seed);
struct array array_awaiting(int count, MPI_Datatype type, bool gpu, int seed);

int type_size(MPI_Datatype type);
/* A committed type of ints, which is the same on every rank for one seed. */
MPI_Datatype random_type(unsigned int seed);
/* Every third int, `count` times. */
MPI_Datatype strided_type(int count);

void test_exchanges(void);
void test_communicators(void);
void test_reductions(void);
void test_other_reductions(void);
void test_collective_errors(void);
void test_progress(void);
void test_types(void);
void test_absolute_addresses(void);
void test_modes(void);
void test_lengths(void);
void test_completion(void);
void test_repeats(void);
void test_lifetimes(void);
void test_windows(void);
void test_threads(void);
void test_window_threads(void);
void test_faces(void);
void test_huge(void);

#endif
