/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The sizes that settings accept and refuse. */
#include "base/params.h"

#include "unit.h"

static void size_accepts_units_and_spaces(void **state)
{
	static const struct {
		const char *text;
		size_t size;
	} cases[] = {
		{"0", 0},
		{"4096", 4096},
		{"010", 10},
		{"12 B", 12},
		{" 64k", 64 << 10},
		{"64KB\t", 64 << 10},
		{"2 MiB", 2 << 20},
		{"5g", 5ULL << 30},
		{"16777215T", 16777215ULL << 40},
		{"18446744073709551615", SIZE_MAX},
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		size_t size = 1;

		if (!cudashm_parse_size(cases[i].text, &size))
			fail_msg("refused \"%s\"", cases[i].text);
		assert_int_equal(size, cases[i].size);
	}
}

static void size_refuses_junk_and_overflow(void **state)
{
	static const char *const cases[] = {
		"",	" ",	"k",   "-1",	    "+1",
		"1.5M", "0x10", "1 2", "1kk",	    "1ib",
		"1ki",	"1kbs", "1p",  "16777216T", "18446744073709551616",
	};
	size_t size;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		if (cudashm_parse_size(cases[i], &size))
			fail_msg("accepted \"%s\"", cases[i]);
	}
}

int run_params_tests(void)
{
	const struct CMUnitTest params[] = {
		cmocka_unit_test(size_accepts_units_and_spaces),
		cmocka_unit_test(size_refuses_junk_and_overflow),
	};

	return cmocka_run_group_tests(params, NULL, NULL);
}
