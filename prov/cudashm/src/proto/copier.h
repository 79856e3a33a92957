/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Processes that share a GPU take turns on it, and a turn costs 145 us. So one
 * of each pair makes the copies in both directions.
 *
 * That is the process with the lower number, unless it initiates far more than
 * the other does: a target can copy at once, whereas an initiator must first be
 * answered. The lower process decides, and shows its choice in its ring.
 */
#ifndef CUDASHM_PROTO_COPIER_H
#define CUDASHM_PROTO_COPIER_H

#include "proto/op.h"

void cudashm_copier_note_offer(struct cudashm_peer *peer);

/* Target: whether to leave this copy to the initiator, though either could make
 * it. */
bool cudashm_copier_is_peer(struct cudashm_op *op);

#endif
