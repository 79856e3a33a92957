/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A transfer between two GPU buffers of which neither can be mapped by the
 * other process. It passes, a window at a time, through the target's relay
 * area: the initiator copies to or from that as if it were the target's buffer.
 */
#ifndef CUDASHM_PROTO_RELAY_H
#define CUDASHM_PROTO_RELAY_H

#include "proto/op.h"

/* Returns -FI_EAGAIN while the area is full, or another error if there is none.
 */
int cudashm_relay_begin(struct cudashm_op *op);

/* The initiator is done with the window. May free the operation. */
void cudashm_relay_on_done(struct cudashm_op *op);

/* Gives the room back, and on to the operations that wait for it. */
void cudashm_relay_end(struct cudashm_op *op);

/* Fills and returns what the ANSWER describes in place of op->buffer. */
const struct cudashm_buffer *
cudashm_relay_window(const struct cudashm_op *op,
		     struct cudashm_buffer *window);

#endif
