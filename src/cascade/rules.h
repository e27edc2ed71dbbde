/* The router's knowledge of Python: which tier each module, builtin and attribute needs, and why.
 */
#pragma once

#include "cascade/route.h"

enum rule_flag {
    RULE_OPAQUE = 1 << 0,         /* as in struct routing */
    RULE_FILES = 1 << 1,          /* a string may be opened, as a path or a URL */
    RULE_UNKNOWN = 1 << 2,        /* a module that the template lacks */
    RULE_UNLESS_LITERAL = 1 << 3, /* it does not apply to a `literal` mention */
};

struct rule {
    enum tier tier;
    unsigned flags;
    const char *why; /* follows "which"; NULL if the name says enough */
};

/* For a module, or anything that is reached from one by attributes. Never NULL. */
const struct rule *rule_for_path(const char *path);

/* For a path that is handed on as a value: the highest rule within it, if it is a module. */
const struct rule *rule_for_escape(const char *path);

/* These give NULL for a name that any tier may have. */
const struct rule *rule_for_builtin(const char *name);
const struct rule *rule_for_attribute(const char *name);
const struct rule *rule_for_method(const char *name);
const struct rule *rule_for_location(const char *url_or_absolute_path);

/* Whether IPython takes a line that begins with this word as a magic, if no variable has it. */
bool rules_know_magic(const char *word);
