/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The part of the polling loop that serves peers on other nodes. They speak the
 * same frames, but share no claims, so one side moves all of a transfer.
 */
#ifndef CUDASHM_PROTO_INTERNODE_H
#define CUDASHM_PROTO_INTERNODE_H

#include "proto/op.h"

/* Returns whether it found anything to do. The carrier must be open. */
bool cudashm_internode_progress(struct cudashm_ep *ep);
/* For a closing endpoint: lets our frames leave, and drops those that come. */
void cudashm_internode_linger(struct cudashm_ep *ep);
/* Returns whether it is safe to sleep. */
bool cudashm_internode_arm(struct cudashm_ep *ep);

/* Acts on the gate's news, and answers its callers. */
void cudashm_internode_admit(struct cudashm_ep *ep);

/* Puts the operation on one of its peer's lists that wait for the carrier. */
void cudashm_internode_await(struct cudashm_op *op, struct dlist_entry *list);
/* Initiator: completes a send once the frames written so far have departed. */
void cudashm_internode_depart(struct cudashm_op *op);

#endif
