/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* JSON strings from arbitrary bytes. */
#ifndef CUDASHM_UTIL_JSON_H
#define CUDASHM_UTIL_JSON_H

/* With its quotes. Each byte that is not part of UTF-8 becomes U+FFFD. */
void json_print_string(const char *text);

#endif
