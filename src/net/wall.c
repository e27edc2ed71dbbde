#include "net/wall.h"

#include <ctype.h>

#include "base/memory.h"
#include "base/text.h"

#define ADDRESS_PARTS 4

struct wall *wall_new(void)
{
    return wall_hold(xcalloc(1, sizeof(struct wall)));
}

struct wall *wall_hold(struct wall *wall)
{
    if (wall)
        wall->holds++;
    return wall;
}

void wall_release(struct wall *wall)
{
    if (!wall || --wall->holds > 0)
        return;
    for (size_t i = 0; i < wall->count; i++)
        free(wall->rules[i].names);
    free(wall->rules);
    free(wall);
}

/* Such as `*`, `10.*` or `10.1.*.*`. */
static bool range_from_stars(const char *pattern, struct range *out)
{
    size_t fixed = strcspn(pattern, "*");
    const char *tail = pattern + fixed;
    while (text_after(tail, "*.*"))
        tail += strlen("*.");
    if (!text_equal(tail, "*") || (fixed > 0 && pattern[fixed - 1] != '.'))
        return false;

    int parts = 0;
    for (size_t i = 0; i < fixed; i++)
        parts += pattern[i] == '.';
    if (parts >= ADDRESS_PARTS)
        return false;
    AUTO_FREE char *block =
        xasprintf("%.*s%s/%d", (int)fixed, pattern, &"0.0.0.0"[2 * (size_t)parts], 8 * parts);
    return range_from_text(block, out);
}

/* A rule that could never match would be a hole that looks like a wall. */
static struct glob *compile_names(const char *pattern, struct error *err)
{
    AUTO_FREE char *lower = xstrdup(pattern);
    size_t len = strlen(lower);
    if (len > 0 && lower[len - 1] == '.')
        lower[--len] = '\0';
    bool possible = strspn(lower, "0123456789.*?[]!^-") < len && *lower != '.';
    for (char *c = lower; *c; c++) {
        possible &= name_allows_character(*c) || strchr(".*?[]!^", *c);
        *c = (char)tolower((unsigned char)*c);
    }
    if (possible)
        return glob_compile(lower, err);
    error_fill(err, ERROR_INVALID,
               "expected a host with no scheme, port or path: example.com, *.example.com, "
               "192.0.2.1, 192.0.2.0/24, 192.0.2.* or *");
    return NULL;
}

int wall_add(struct wall *wall, const char *pattern, struct judgement judgement, struct error *err)
{
    struct wall_rule rule = { judgement };
    if (!range_from_text(pattern, &rule.range) && !range_from_stars(pattern, &rule.range) &&
        !(rule.names = compile_names(pattern, err)))
        return -1;
    wall->rules = xreallocarray(wall->rules, wall->count + 1, sizeof(rule));
    wall->rules[wall->count++] = rule;
    wall->has_names |= rule.names != NULL;
    return 0;
}

struct judgement wall_judge(const struct wall *wall, const char *name, const struct range *range)
{
    struct range where = range ? *range : range_around(0, 0);
    for (size_t i = 0; wall && i < wall->count; i++) {
        const struct wall_rule *rule = &wall->rules[i];
        if (rule->names ? name && glob_matches(rule->names, name)
                        : range_contains(rule->range, where))
            return rule->judgement;
    }
    return (struct judgement){ 0 };
}

bool wall_needs_name(const struct wall *wall, struct judgement judgement)
{
    for (size_t i = 0; i < wall->count && wall->rules[i].judgement.rule != judgement.rule; i++) {
        if (wall->rules[i].names && wall->rules[i].judgement.effect != EFFECT_ALLOW)
            return true;
    }
    return false;
}
