/* One tenant's policy, ready to judge actions. It is shared between threads, and never changes. */
#pragma once

#include "base/json.h"
#include "govern/action.h"
#include "net/wall.h"

#define RULE_LIMIT 1000

/* The longest subject that is matched. Linux takes no longer argument. */
#define SUBJECT_LIMIT (128 * KiB)

struct rulebook;

/* Of an array of {action, match, effect}. A fault is ERROR_INVALID, and names its rule. */
struct rulebook *rulebook_parse(json_t *rules, struct error *err);

/* From here on NULL is a book with no rules. */
struct rulebook *rulebook_hold(struct rulebook *book);
void rulebook_release(struct rulebook *book);

static inline void rulebook_release_scoped(struct rulebook **book)
{
    rulebook_release(*book);
}

#define AUTO_RULEBOOK __attribute__((cleanup(rulebook_release_scoped)))

/* A new reference to the array that it was made from. */
json_t *rulebook_rules(const struct rulebook *book);

/* The `match` of the rule with that number. */
const char *rulebook_pattern(const struct rulebook *book, int rule);

bool rulebook_covers(const struct rulebook *book, enum action_kind kind);

/* Its egress rules, or NULL if it has none. */
struct wall *rulebook_wall(const struct rulebook *book);

/*
 * The first rule that matches decides. An action that is several, as a move is, gets the strictest
 * of their judgements. Fails for a subject that is too long, or for egress to what is no host.
 */
int rulebook_judge(const struct rulebook *book, const struct action *action, struct judgement *out,
                   struct error *err);

const char *effect_name(enum effect effect);
