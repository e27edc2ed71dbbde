/* What a piece of Python mentions: the router's facts, before any is judged. */
#pragma once

#include "cascade/syntax.h"

enum mention_kind {
    MENTION_READ,      /* of a global name; path is the attributes taken of it, as ".path.join" */
    MENTION_WRITE,     /* of a global name */
    MENTION_DELETE,    /* of a global name, which is read too */
    MENTION_IMPORT,    /* of path as a module */
    MENTION_ALIAS,     /* name stands for path, which was imported; "*" for all of its members */
    MENTION_ATTRIBUTE, /* of any object */
    MENTION_METHOD,    /* a name that a class defines */
    MENTION_SYNTAX,    /* a type of node that is not plain */
    MENTION_STRING,    /* a literal that looks like a URL or an absolute path */
};

struct mention {
    enum mention_kind kind;
    uint32_t line;
    char *name;
    char *path; /* "" if it has none */

    bool settled; /* the code has surely bound the name by then, so no older value is read */
    bool stored;  /* something in what is read is assigned or deleted, as by `a.b[0] = 1` */
    bool literal; /* a call that is plain to see through: getattr(a, "b"), md5(a).hexdigest() */
    bool global;  /* no function around it can have the name as its own */
};

/* Appends struct mention, for every way through the code. The locals of functions are left out. */
void survey(const struct syntax_node *module, struct buffer *mentions);
void survey_free(struct buffer *mentions);

/* A MENTION_SYNTAX of no grammar: a name that CPython may normalise into another, or a huge one. */
#define SYNTAX_ODD_NAME "odd_name"
