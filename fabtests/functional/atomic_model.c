/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Works in the widest integer or complex type, and narrows the result. */
#include "atomic_model.h"
#include "../common/job.h"

#include <complex.h>
#include <string.h>

typedef unsigned __int128 bits_t;

enum family {
	SIGNED,
	UNSIGNED,
	REAL,
	COMPLEX,
};

static const struct {
	enum family family;
	size_t size;
} types[] = {
	[FI_INT8] = {SIGNED, 1},
	[FI_UINT8] = {UNSIGNED, 1},
	[FI_INT16] = {SIGNED, 2},
	[FI_UINT16] = {UNSIGNED, 2},
	[FI_INT32] = {SIGNED, 4},
	[FI_UINT32] = {UNSIGNED, 4},
	[FI_INT64] = {SIGNED, 8},
	[FI_UINT64] = {UNSIGNED, 8},
	[FI_INT128] = {SIGNED, 16},
	[FI_UINT128] = {UNSIGNED, 16},
	[FI_FLOAT] = {REAL, sizeof(float)},
	[FI_DOUBLE] = {REAL, sizeof(double)},
	[FI_LONG_DOUBLE] = {REAL, sizeof(long double)},
	[FI_FLOAT_COMPLEX] = {COMPLEX, 2 * sizeof(float)},
	[FI_DOUBLE_COMPLEX] = {COMPLEX, 2 * sizeof(double)},
	[FI_LONG_DOUBLE_COMPLEX] = {COMPLEX, 2 * sizeof(long double)},
};

/* An integer has only `bits`, and any other type only `number`. */
struct value {
	bits_t bits;
	long double complex number;
};

union real {
	float f;
	double d;
	long double ld;
};

size_t model_size(enum fi_datatype type)
{
	return types[type].size;
}

static bool is_integer(enum fi_datatype type)
{
	return types[type].family <= UNSIGNED;
}

bool model_requires(enum fi_datatype type, enum fi_op op)
{
	bool bitwise = op == FI_BOR || op == FI_BAND || op == FI_BXOR ||
		       op == FI_MSWAP;

	return type <= FI_UINT64 || (type <= FI_DOUBLE && !bitwise);
}

static long double load_real(const char *from, size_t size)
{
	union real real;

	memcpy(&real, from, size);
	if (size == sizeof(float))
		return real.f;
	return size == sizeof(double) ? real.d : real.ld;
}

static void store_real(char *to, size_t size, long double number)
{
	union real real = {.ld = number};

	if (size == sizeof(float))
		real.f = (float)number;
	else if (size == sizeof(double))
		real.d = (double)number;
	memcpy(to, &real, size);
}

/* Integers are taken to be little-endian, as on every CUDA platform. */
static struct value load(enum fi_datatype type, const char *from)
{
	size_t size = model_size(type);
	struct value value = {0};

	if (is_integer(type)) {
		if (types[type].family == SIGNED && from[size - 1] & 0x80)
			value.bits = ~value.bits;
		memcpy(&value.bits, from, size);
	} else if (types[type].family == REAL) {
		value.number = load_real(from, size);
	} else {
		value.number = load_real(from, size / 2) +
			       load_real(from + size / 2, size / 2) * I;
	}
	return value;
}

static void store(enum fi_datatype type, char *to, struct value value)
{
	size_t size = model_size(type);

	if (is_integer(type)) {
		memcpy(to, &value.bits, size);
	} else if (types[type].family == REAL) {
		store_real(to, size, creall(value.number));
	} else {
		store_real(to, size / 2, creall(value.number));
		store_real(to + size / 2, size / 2, cimagl(value.number));
	}
}

void model_sample(enum fi_datatype type, void *element, uint64_t choice)
{
	/* Few enough that equal pairs and zeroes are common. */
	static const struct value samples[] = {
		{0, 0},
		{1, 1},
		{~(bits_t)2, -2.5 + 2 * I},
		{(bits_t)0x1234 << 64 | 0x5a0000c33c00a566, 6.25 - 3 * I},
	};

	store(type, element, samples[choice % COUNT_OF(samples)]);
}

static bool equal(struct value a, struct value b)
{
	return a.bits == b.bits && a.number == b.number;
}

bool model_equal(enum fi_datatype type, const void *a, const void *b)
{
	return equal(load(type, a), load(type, b));
}

static bool less(enum fi_datatype type, struct value a, struct value b)
{
	if (types[type].family == SIGNED)
		return (__int128)a.bits < (__int128)b.bits;
	if (types[type].family == UNSIGNED)
		return a.bits < b.bits;
	return creall(a.number) < creall(b.number);
}

/* For the operations that either keep the old value or take the operand. */
static bool replaces(enum fi_datatype type, enum fi_op op, struct value old,
		     struct value operand, struct value compare)
{
	switch (op) {
	case FI_MIN:
		return less(type, operand, old);
	case FI_MAX:
		return less(type, old, operand);
	case FI_CSWAP:
		return equal(compare, old);
	case FI_CSWAP_NE:
		return !equal(compare, old);
	case FI_CSWAP_LE:
		return !less(type, old, compare);
	case FI_CSWAP_LT:
		return less(type, compare, old);
	case FI_CSWAP_GE:
		return !less(type, compare, old);
	case FI_CSWAP_GT:
		return less(type, old, compare);
	default:
		return op == FI_ATOMIC_WRITE;
	}
}

static struct value result_of(enum fi_datatype type, enum fi_op op,
			      struct value a, struct value b, struct value c)
{
	const struct value zero = {0}, one = {1, 1};
	bool a_true = !equal(a, zero), b_true = !equal(b, zero);

	switch (op) {
	case FI_SUM:
		return (struct value){a.bits + b.bits, a.number + b.number};
	case FI_PROD:
		return (struct value){a.bits * b.bits, a.number * b.number};
	case FI_LOR:
		return a_true || b_true ? one : zero;
	case FI_LAND:
		return a_true && b_true ? one : zero;
	case FI_LXOR:
		return a_true != b_true ? one : zero;
	case FI_BOR:
		return (struct value){.bits = a.bits | b.bits};
	case FI_BAND:
		return (struct value){.bits = a.bits & b.bits};
	case FI_BXOR:
		return (struct value){.bits = a.bits ^ b.bits};
	case FI_MSWAP:
		return (struct value){.bits = (b.bits & c.bits) |
					      (a.bits & ~c.bits)};
	default:
		return replaces(type, op, a, b, c) ? b : a;
	}
}

void model_apply(enum fi_datatype type, enum fi_op op, void *target,
		 const void *operand, const void *compare)
{
	store(type, target,
	      result_of(type, op, load(type, target), load(type, operand),
			load(type, compare)));
}
