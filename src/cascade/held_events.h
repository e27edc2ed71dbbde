/*
 * The events that a run in WebAssembly has held back, as drivers/pure.py writes them: for each, a
 * byte of enum cell_event_kind, a 4-byte length, and its data. The cell may have forged them.
 */
#pragma once

#include "sandbox/cell.h"

/* Whether they are those of one whole run. */
bool held_events_are_sound(const struct buffer *events);

/* Gives sound ones to a sink. */
int held_events_tell(const struct buffer *events, struct cell_sink sink, struct error *err);
