/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Runs the target that CUDASHM_FUZZ names. */
#include "fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static void (*target)(struct input *input);

void take_bytes(struct input *input, void *to, size_t size)
{
	const size_t taken = size < input->left ? size : input->left;

	memset(to, 0, size);
	if (!taken)
		return;
	memcpy(to, input->next, taken);
	input->next += taken;
	input->left -= taken;
}

uint8_t take_byte(struct input *input)
{
	uint8_t byte;

	take_bytes(input, &byte, 1);
	return byte;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	const char *name = getenv("CUDASHM_FUZZ") ?: "";

	target = !strcmp(name, "address")   ? fuzz_address :
		 !strcmp(name, "frames")    ? fuzz_frames :
		 !strcmp(name, "handshake") ? fuzz_handshake :
					      NULL;
	if (!target) {
		fputs("set CUDASHM_FUZZ to address, frames or handshake\n",
		      stderr);
		exit(EXIT_FAILURE);
	}
	/* libFuzzer follows only the code that is loaded by now. */
	victim_open(NULL);
	victim_close();
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	target(&(struct input){bytes, size});
	return 0;
}
