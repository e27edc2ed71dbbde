/* What a survey keeps as it goes: its mentions, and Python's scopes. */
#pragma once

#include "base/map.h"
#include "cascade/survey.h"

enum scope_kind {
    SCOPE_MODULE,
    SCOPE_FUNCTION,
    SCOPE_COMPREHENSION,
    SCOPE_CLASS
};

struct scope {
    enum scope_kind kind;
    struct scope *outer;
    size_t first_mention;
    struct map bound; /* these three are sets, whose keys live in `names` */
    struct map imported;
    struct map global;
    struct strings names;
};

struct walk {
    struct buffer *mentions;
    struct scope *scope;
    struct map settled;
    struct buffer settled_order; /* of char *, so that a block can take back what it settled */
};

enum certainty {
    PERHAPS,
    SURELY
};

/* A new string. One that CPython might normalise is noted as SYNTAX_ODD_NAME. */
char *walk_name(struct walk *walk, const struct syntax_node *identifier);

/* The first takes over the name. What they give holds until the next mention. */
struct mention *walk_note(struct walk *walk, enum mention_kind kind, uint32_t line, char *name,
                          const char *path);
struct mention *walk_note_name(struct walk *walk, enum mention_kind kind,
                               const struct syntax_node *identifier, const char *path);
void walk_note_syntax(struct walk *walk, const struct syntax_node *node, const char *type);

void walk_enter(struct walk *walk, struct scope *scope, enum scope_kind kind);
void walk_leave(struct walk *walk);

/* Puts a name in one of the scope's sets. */
void scope_add(struct scope *scope, struct map *set, const char *name);

void walk_read(struct walk *walk, const struct syntax_node *identifier, const char *path,
               bool stored, bool literal);

/* Gives the name, which lasts until its scope is left. */
char *walk_bind(struct walk *walk, struct scope *scope, const struct syntax_node *identifier,
                enum certainty certainty);

/* Takes back what was settled since settled_order had this length. */
void walk_unsettle(struct walk *walk, size_t mark);
