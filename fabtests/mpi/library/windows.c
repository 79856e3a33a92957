/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Accumulates and the other atomics on a window, in every kind of epoch. Rank 0
 * is the target. An MPI would read a GPU's operands with the CPU, and crash.
 */
#include "test.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

#define COUNT 20003
#define SIZE (COUNT * sizeof(int64_t))
#define ROUNDS 5
#define THREADS 3
#define SHARE (COUNT / THREADS)
/* A target that is late by this much would show an origin that did not wait. */
#define LATE_US 20000

static int64_t *part, *origin, *result, values[COUNT];
static MPI_Win window;

static void fill(int64_t *buffer, int64_t factor)
{
	for (int i = 0; i < COUNT; i++)
		values[i] = factor * (i + 1);
	memory_copy(buffer, values, SIZE, on_gpu);
}

static bool holds(const int64_t *buffer, int64_t factor)
{
	memory_copy(values, buffer, SIZE, on_gpu);
	for (int i = 0; i < COUNT; i++)
		if (values[i] != factor * (i + 1))
			return false;
	return true;
}

static void add(void)
{
	MPI_Accumulate(origin, COUNT, MPI_INT64_T, 0, 0, COUNT, MPI_INT64_T,
		       MPI_SUM, window);
}

/* The target stores its values late, so an atomic that comes early is lost. */
static void store_late(int64_t factor)
{
	if (rank)
		return;
	usleep(LATE_US);
	fill(part, factor);
}

static void reset(int64_t factor)
{
	MPI_Barrier(MPI_COMM_WORLD);
	if (!rank) {
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
		fill(part, factor);
		MPI_Win_unlock(0, window);
	}
	MPI_Barrier(MPI_COMM_WORLD);
}

static void fences(void)
{
	store_late(7);
	MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
	for (int i = 0; i < ROUNDS; i++)
		add();
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
	CHECK(rank || holds(part, 7 + ROUNDS * size));
}

static void posts(void)
{
	MPI_Group world, target, origins;

	MPI_Comm_group(MPI_COMM_WORLD, &world);
	MPI_Group_incl(world, 1, &(int){0}, &target);
	MPI_Group_excl(world, 1, &(int){0}, &origins);
	store_late(3);
	if (rank) {
		MPI_Win_start(target, 0, window);
		add();
		MPI_Win_complete(window);
	} else {
		MPI_Win_post(origins, 0, window);
		MPI_Win_wait(window);
		CHECK(holds(part, 3 + size - 1));
	}
	MPI_Group_free(&origins);
	MPI_Group_free(&target);
	MPI_Group_free(&world);
}

/* The target then waits in a call that the library leaves to the MPI. */
static void locks(void)
{
	if (!rank)
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
	MPI_Barrier(MPI_COMM_WORLD);
	store_late(5);
	if (rank) {
		MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
		add();
	}
	MPI_Win_unlock(0, window);
	if (rank)
		MPI_Send(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
	for (int i = 1; !rank && i < size; i++)
		MPI_Recv(NULL, 0, MPI_BYTE, i, 0, MPI_COMM_WORLD,
			 MPI_STATUS_IGNORE);
	CHECK(rank || holds(part, 5 + size - 1));
}

static void await(MPI_Request *request)
{
	// NOLINTNEXTLINE(clang-analyzer-optin.mpi.*): it knows no RMA calls.
	MPI_Wait(request, MPI_STATUS_IGNORE);
}

static void fetches(void)
{
	MPI_Request request;

	reset(2);
	if (rank != 1)
		return;
	MPI_Win_lock_all(0, window);
	MPI_Get_accumulate(origin, COUNT, MPI_INT64_T, result, COUNT,
			   MPI_INT64_T, 0, 0, COUNT, MPI_INT64_T, MPI_SUM,
			   window);
	MPI_Win_flush_local(0, window);
	CHECK(holds(result, 2));
	MPI_Rget_accumulate(NULL, 0, MPI_INT64_T, result, COUNT, MPI_INT64_T, 0,
			    0, COUNT, MPI_INT64_T, MPI_NO_OP, window, &request);
	await(&request);
	CHECK(holds(result, 3));
	MPI_Raccumulate(origin, COUNT, MPI_INT64_T, 0, 0, COUNT, MPI_INT64_T,
			MPI_REPLACE, window, &request);
	await(&request);
	MPI_Accumulate(origin, 0, MPI_INT64_T, 0, 0, 0, MPI_INT64_T, MPI_SUM,
		       window);
	MPI_Accumulate(origin, 1, MPI_INT64_T, MPI_PROC_NULL, 0, 1, MPI_INT64_T,
		       MPI_SUM, window);
	MPI_Win_flush(0, window);
	MPI_Get_accumulate(NULL, 0, MPI_INT64_T, result, COUNT, MPI_INT64_T, 0,
			   0, COUNT, MPI_INT64_T, MPI_NO_OP, window);
	MPI_Win_unlock_all(window);
	CHECK(holds(result, 1));
}

/* Each ticket must be drawn once, and one rank must win the swap. */
static void words(void)
{
	const int64_t one = 1, zero = 0, mine = rank + 1;
	int64_t ticket, old, sums[2] = {0}, drawn = (int64_t)ROUNDS * size;

	reset(0);
	MPI_Win_lock_all(0, window);
	for (int i = 0; i < ROUNDS; i++) {
		MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, 9, MPI_SUM,
				 window);
		MPI_Win_flush(0, window);
		sums[0] += (int64_t)1 << ticket;
	}
	MPI_Compare_and_swap(&mine, &zero, &old, MPI_INT64_T, 0, 10, window);
	MPI_Win_unlock_all(window);
	sums[1] = !old;
	MPI_Allreduce(MPI_IN_PLACE, sums, 2, MPI_INT64_T, MPI_SUM,
		      MPI_COMM_WORLD);
	CHECK(sums[0] == ((int64_t)1 << drawn) - 1 && sums[1] == 1);
}

/* Blocks of 3 in every 4 go into blocks of 2 in every 5, from element 1 on. */
static void datatypes(void)
{
	MPI_Datatype from, to;

	MPI_Type_vector(4, 3, 4, MPI_INT64_T, &from);
	MPI_Type_vector(6, 2, 5, MPI_INT64_T, &to);
	MPI_Type_commit(&from);
	MPI_Type_commit(&to);
	reset(0);
	MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
	MPI_Accumulate(origin, 1, from, 0, 1, 1, to, MPI_SUM, window);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
	memory_copy(values, part, SIZE, on_gpu);
	for (int i = 0; !rank && i < 12; i++)
		values[1 + i / 2 * 5 + i % 2] -= (int64_t)size *
						 (i / 3 * 4 + i % 3 + 1);
	for (int i = 0; !rank && i < COUNT; i++)
		CHECK(!values[i]);
	MPI_Type_free(&from);
	MPI_Type_free(&to);
}

/* The empty member must not decide how the elements are added. */
static void struct_with_empty_member(void)
{
	MPI_Datatype type;

	MPI_Type_create_struct(2, (int[]){0, COUNT}, (MPI_Aint[]){0, 0},
			       (MPI_Datatype[]){MPI_INT8_T, MPI_INT64_T},
			       &type);
	MPI_Type_commit(&type);
	reset(0);
	MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
	MPI_Accumulate(origin, COUNT, MPI_INT64_T, 0, 0, 1, type, MPI_SUM,
		       window);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
	CHECK(rank || holds(part, size));
	MPI_Type_free(&type);
}

/* Each rank puts to its right neighbour, and gets the same values back. */
static void puts_and_gets(void)
{
	MPI_Win_fence(0, window);
	for (int round = 1; round <= 3; round++) {
		fill(origin, rank + round * size);
		store_late(0);
		MPI_Win_fence(0, window);
		MPI_Put(origin, 3, MPI_INT64_T, right, 0, 3, MPI_INT64_T,
			window);
		MPI_Put(origin + 3, COUNT - 3, MPI_INT64_T, right, 3, COUNT - 3,
			MPI_INT64_T, window);
		MPI_Win_fence(0, window);
		CHECK(holds(part, left + round * size));
		MPI_Get(result, COUNT, MPI_INT64_T, right, 0, COUNT,
			MPI_INT64_T, window);
		MPI_Win_fence(0, window);
		CHECK(holds(result, rank + round * size));
	}
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
	fill(origin, 1);
}

/* One rank alone gives the MPI a put, amid epochs in which it has had none. */
static void put_by_the_mpi(void)
{
	MPI_Datatype whole;

	MPI_Type_contiguous(COUNT, MPI_INT64_T, &whole);
	MPI_Type_commit(&whole);
	fill(origin, 77);
	for (int i = 0; i < 3; i++)
		MPI_Win_fence(MPI_MODE_NOSTORE * (i > 0), window);
	/* An MPI without CUDA needs host memory, which even ranks have. */
	if (!rank && !on_gpu && size > 2)
		MPI_Put(origin, 1, whole, 2, 0, 1, whole, window);
	MPI_Win_fence(0, window);
	CHECK(rank != 2 || on_gpu || holds(part, 77));
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
	MPI_Type_free(&whole);
	fill(origin, 1);
}

static void locked_puts_and_gets(void)
{
	fill(origin, rank + 7);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, window);
	MPI_Put(origin, 3, MPI_INT64_T, right, 0, 3, MPI_INT64_T, window);
	MPI_Put(origin + 3, COUNT - 3, MPI_INT64_T, right, 3, COUNT - 3,
		MPI_INT64_T, window);
	MPI_Win_flush(right, window);
	MPI_Get(result, COUNT - 5, MPI_INT64_T, right, 0, COUNT - 5,
		MPI_INT64_T, window);
	MPI_Get(result + COUNT - 5, 5, MPI_INT64_T, right, COUNT - 5, 5,
		MPI_INT64_T, window);
	MPI_Win_unlock(right, window);
	CHECK(holds(result, rank + 7));
	MPI_Barrier(MPI_COMM_WORLD);
	CHECK(holds(part, left + 7));
	fill(origin, 1);
}

static void get_all(void)
{
	fill(result, 0);
	MPI_Get(result, COUNT, MPI_INT64_T, right, 0, COUNT, MPI_INT64_T,
		window);
}

/* Each call that completes a get is the only one between it and its check. */
static void completing_calls(void)
{
	const int64_t expected = right + 9;
	MPI_Group world, target, source;

	fill(part, rank + 9);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Win_lock_all(0, window);
	get_all();
	MPI_Win_flush(right, window);
	CHECK(holds(result, expected));
	get_all();
	MPI_Win_flush_all(window);
	CHECK(holds(result, expected));
	get_all();
	MPI_Win_flush_local(right, window);
	CHECK(holds(result, expected));
	get_all();
	MPI_Win_flush_local_all(window);
	CHECK(holds(result, expected));
	get_all();
	MPI_Win_unlock_all(window);
	CHECK(holds(result, expected));

	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Comm_group(MPI_COMM_WORLD, &world);
	MPI_Group_incl(world, 1, &right, &target);
	MPI_Group_incl(world, 1, &left, &source);
	MPI_Win_post(source, 0, window);
	MPI_Win_start(target, 0, window);
	get_all();
	MPI_Win_complete(window);
	CHECK(holds(result, expected));
	MPI_Win_wait(window);
	MPI_Group_free(&source);
	MPI_Group_free(&target);
	MPI_Group_free(&world);
}

static void out_of_range(void)
{
	MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
	MPI_Win_lock_all(0, window);
	CHECK(class_of(MPI_Accumulate(origin, COUNT, MPI_INT64_T, 0, 1, COUNT,
				      MPI_INT64_T, MPI_SUM, window)) ==
	      MPI_ERR_RMA_RANGE);
	/* Whenever any rank has GPU memory, rank 1 has. */
	MPI_Put(origin, COUNT, MPI_INT64_T, 1, 1, COUNT, MPI_INT64_T, window);
	CHECK(class_of(MPI_Win_flush(1, window)) == MPI_ERR_RMA_RANGE);
	CHECK(MPI_Win_unlock_all(window) == MPI_SUCCESS);
}

/* Returns false for a window of host memory alone, which is the MPI's. */
static bool open_window(void)
{
	int any_on_gpu = on_gpu;

	MPI_Allreduce(MPI_IN_PLACE, &any_on_gpu, 1, MPI_INT, MPI_LOR,
		      MPI_COMM_WORLD);
	if (!any_on_gpu)
		return false;
	part = memory_alloc(SIZE, on_gpu);
	origin = memory_alloc(SIZE, on_gpu);
	result = memory_alloc(SIZE, on_gpu);
	fill(origin, 1);
	MPI_Win_create(part, SIZE, sizeof(*part), MPI_INFO_NULL, MPI_COMM_WORLD,
		       &window);
	return true;
}

static void close_window(void)
{
	MPI_Win_free(&window);
	memory_free(part, on_gpu);
	memory_free(origin, on_gpu);
	memory_free(result, on_gpu);
}

void test_windows(void)
{
	if (!open_window())
		return;
	fences();
	posts();
	locks();
	fetches();
	words();
	datatypes();
	struct_with_empty_member();
	puts_and_gets();
	locked_puts_and_gets();
	completing_calls();
	put_by_the_mpi();
	out_of_range();
	close_window();
}

/* Puts new values in a share of the neighbour's part, and gets them back. */
static void *use_share(void *arg)
{
	const MPI_Aint first = (intptr_t)arg * SHARE;
	int64_t sent[SHARE], back[SHARE];

	memory_start();
	for (int round = 0; round < 20 * rounds; round++) {
		for (int i = 0; i < SHARE; i++)
			sent[i] = (int64_t)round * COUNT + first + i;
		memory_copy(origin + first, sent, sizeof(sent), on_gpu);
		MPI_Put(origin + first, SHARE, MPI_INT64_T, right, first, SHARE,
			MPI_INT64_T, window);
		MPI_Win_flush(right, window);
		MPI_Get(result + first, SHARE, MPI_INT64_T, right, first, SHARE,
			MPI_INT64_T, window);
		MPI_Win_flush(right, window);
		memory_copy(back, result + first, sizeof(back), on_gpu);
		CHECK(!memcmp(back, sent, sizeof(sent)));
	}
	return NULL;
}

/* Each thread's puts and gets start while the others wait in their flushes. */
void test_window_threads(void)
{
	pthread_t threads[THREADS];

	if (!open_window())
		return;
	MPI_Win_lock_all(0, window);
	for (intptr_t i = 0; i < THREADS; i++)
		CHECK(!pthread_create(&threads[i], NULL, use_share, (void *)i));
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	MPI_Win_unlock_all(window);
	close_window();
}
