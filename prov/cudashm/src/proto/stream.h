/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Moves bytes through the ring in pieces, so that both cores copy at once.
 * Device memory passes through pinned stages at either end.
 */
#ifndef CUDASHM_PROTO_STREAM_H
#define CUDASHM_PROTO_STREAM_H

#include "proto/op.h"

/* Copies into op->buffer, dropping what does not fit or comes after a failure.
 */
void cudashm_stream_place(struct cudashm_op *op, size_t offset,
			  const char *bytes, size_t length);

/* Target: places and settles the rest of a frame. May free the operation. */
int cudashm_stream_accept(struct cudashm_op *op, size_t offset,
			  const struct cudashm_cursor *cursor);

/* Pays CUDASHM_OWES_DATA, or returns -FI_EAGAIN. May free the operation. */
int cudashm_stream_write(struct cudashm_op *op);

/* Stops streaming. No GPU copy may be pending. */
void cudashm_stream_cancel(struct cudashm_op *op);

int cudashm_stream_on_push(struct cudashm_peer *peer,
			   struct cudashm_frame frame,
			   struct cudashm_cursor *cursor);
int cudashm_stream_on_return(struct cudashm_peer *peer,
			     struct cudashm_frame frame,
			     struct cudashm_cursor *cursor);

#endif
