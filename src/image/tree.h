/*
 * The names in a file system, as one layer changes them. A folder is read when a path first leads
 * through it, changed in memory, and written once, at the end.
 */
#pragma once

#include "base/map.h"
#include "image/ext4_folder.h"
#include "image/ext4_inode.h"

/* How many names one layer may add, and how deep they may lie. */
#define TREE_NAME_LIMIT 4000000
#define TREE_DEPTH_LIMIT 2048

enum origin {
    ORIGIN_BELOW,   /* only the layers below have it */
    ORIGIN_IMPLIED, /* a folder that this layer has put something in, but has not described */
    ORIGIN_HERE,
};

struct node {
    struct folder_entry entry;
    struct node *parent;
    enum origin origin;
    unsigned depth;

    /* For a folder. */
    struct map children;
    bool loaded;
    bool changed;
    bool opaque; /* nothing in it, at any depth, is from below */

    char name[];
};

struct tree {
    struct ext4 *ext4;
    struct node *root;
    size_t added;
};

/* With `first`, it makes the root folder. */
int tree_open(struct tree *tree, struct ext4 *ext4, bool first, struct error *err);
int tree_commit(struct tree *tree, struct error *err);

/* A zeroed one is fine. */
void tree_close(struct tree *tree);

/* In these two, symbolic links are followed as if the tree were the root. */

/* *out is NULL if the path leads to no folder. */
int tree_find_folder(struct tree *tree, const char *path, struct node **out, struct error *err);

/* Makes what is missing. A file from below that is in the way is replaced. */
int tree_make_folder(struct tree *tree, const char *path, struct node **out, struct error *err);

/* In the rest, the folder is one that those gave. */

/* Gives a name to a new inode, in place of what had it. A folder over a folder keeps its entries.
 */
int tree_put(struct tree *tree, struct node *folder, const char *name,
             const struct attributes *attributes, ext2_ino_t *out, struct error *err);

/* Gives one more name to a file, in place of what had it. */
int tree_link(struct tree *tree, struct node *folder, const char *name, const struct node *file,
              struct error *err);

/* Removes what the layers below have under a name, and keeps what this one has. */
int tree_hide(struct tree *tree, struct node *folder, const char *name, struct error *err);

/* The same for every name in the folder. */
int tree_hide_all(struct tree *tree, struct node *folder, struct error *err);
