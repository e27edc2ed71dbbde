/*
 * Keeps each author's chains short and free of dead blocks, on a thread of its own. It follows an
 * author's newest snapshot and its slot, and changes neither what they read as nor any other
 * snapshot. Every call is quick, and safe from any thread. An empty author is ignored.
 */
#pragma once

#include "store/slot.h"

struct merger;

struct merger *merger_start(struct roots *snapshots, struct slots *slots, struct error *err);

/* Cuts short the merge in progress. Takes NULL. */
void merger_stop(struct merger *merger);

void merger_note_capture(struct merger *merger, const char *author, const char *slot,
                         const char *snapshot);

/* The slot may be where the author goes on from a snapshot of its own. */
void merger_note_bind(struct merger *merger, const char *author, const char *slot,
                      const char *snapshot);

/* A snapshot or a slot of the author's has gone, so some layers may be shared no longer. */
void merger_note_release(struct merger *merger, const char *author);
