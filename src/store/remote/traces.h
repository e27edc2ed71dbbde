/*
 * Traces: the blocks that were read as a snapshot first started. One is published beside its
 * snapshot, and later starts prefetch it. They are only hints, so nothing here fails.
 */
#pragma once

#include "store/root.h"

struct traces;

struct traces *traces_new(struct roots *snapshots, struct outside *outside);

/* Waits for its threads. */
void traces_free(struct traces *traces);

/* Call it before a slot is bound to the snapshot. Waits for no more than binding would. */
void traces_expect_start(struct traces *traces, const char *snapshot);
