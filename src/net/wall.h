/*
 * A tenant's egress rules, which hold beneath those of each of its sandboxes. They are in order,
 * the first that matches decides, and what none matches is allowed. A wall is built by one thread,
 * and then shared and never changed.
 */
#pragma once

#include <stdatomic.h>

#include "base/glob.h"
#include "net/address.h"

/* From the mildest to the strictest. */
enum effect {
    EFFECT_ALLOW,
    EFFECT_ASK,
    EFFECT_DENY,
};

/* What a list of rules says of something. Zeroed, no rule matches. */
struct judgement {
    enum effect effect;
    int rule; /* its number, from 1 */
};

struct wall_rule {
    struct judgement judgement;
    struct glob *names; /* NULL if it is about addresses */
    struct range range; /* all of them stand for all names too */
};

struct wall {
    atomic_uint holds;
    bool has_names;
    size_t count;
    struct wall_rule *rules;
};

struct wall *wall_new(void);

/* Both take NULL. */
struct wall *wall_hold(struct wall *wall);
void wall_release(struct wall *wall);

/* The pattern is `*`, a glob of names, an address, a CIDR range, or one written as 192.0.2.*. */
int wall_add(struct wall *wall, const char *pattern, struct judgement judgement, struct error *err);

/*
 * Of a connection to a name at an address, of a lookup (range is NULL), or of all the addresses in
 * a range (name is NULL). The name is as name_parse() leaves it. A NULL wall allows everything.
 */
struct judgement wall_judge(const struct wall *wall, const char *name, const struct range *range);

/* Whether a name could meet a rule other than `allow` before this judgement of its address. */
bool wall_needs_name(const struct wall *wall, struct judgement judgement);
