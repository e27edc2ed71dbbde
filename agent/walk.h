/* Walks a tree depth first and by name, in steps so short that the loop never stalls. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* How many steps a job takes before it lets the others have a turn. */
#define WALK_STEPS_PER_TURN 16

struct walk;

enum walk_event {
    WALK_BUSY,  /* nothing to show for this step */
    WALK_ENTRY, /* a file or folder */
    WALK_LEFT,  /* a folder that was entered, after all that it holds */
    WALK_END,
};

/* Valid until the next call on the walk. */
struct walk_item {
    int parent; /* the open folder that holds the name */
    const char *name;
    const char *path; /* begins with the root as it was given */
    size_t depth;     /* 1 for what the root holds */
    bool is_folder;   /* not a link to one */
};

/* The root is an absolute path and may be a link. It is not itself an item. */
struct walk *walk_open(const char *root, struct error *err);

/* Closes *slot unless it is NULL, and sets it to NULL. */
void walk_close(struct walk **slot);

#define AUTO_WALK __attribute__((cleanup(walk_close)))

enum walk_event walk_step(struct walk *walk, struct walk_item *item);

/* Steps on to the next WALK_ENTRY, however long that takes. False at the end. */
bool walk_next_entry(struct walk *walk, struct walk_item *item);

/* Goes into the folder that the last step gave. Like a system call, with errno. */
int walk_enter(struct walk *walk, const struct walk_item *item);

/* Whether a failure only means that the item went away, or was replaced, since it was read. */
bool walk_item_vanished(int errnum);
