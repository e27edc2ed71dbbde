/*
 * Every name is first noted as global. A function's locals are known only at its end, so that is
 * when their mentions are taken back. In doubt a mention stays.
 */
#include "cascade/walk.h"

#include "base/memory.h"

void scope_add(struct scope *scope, struct map *set, const char *name)
{
    if (map_get(set, name))
        return;
    strings_add(&scope->names, name);
    map_put(set, scope->names.items[scope->names.count - 1], scope);
}

struct mention *walk_note(struct walk *walk, enum mention_kind kind, uint32_t line, char *name,
                          const char *path)
{
    struct mention *new = (void *)buffer_reserve(walk->mentions, sizeof(*new));
    *new = (struct mention){ .kind = kind, .line = line, .name = name, .path = xstrdup(path) };
    buffer_commit(walk->mentions, sizeof(*new));
    return new;
}

static void mention_free(struct mention *mention)
{
    free(mention->name);
    free(mention->path);
}

void walk_note_syntax(struct walk *walk, const struct syntax_node *node, const char *type)
{
    walk_note(walk, MENTION_SYNTAX, node->line, xstrdup(type), "");
}

/* Whether NFKC surely leaves it alone: common letters of Latin, Greek, Cyrillic and CJK. */
static bool is_normal(const struct syntax_node *identifier)
{
    static const uint32_t ranges[][2] = {
        { 0, 0x7f },        { 0xc0, 0x131 },    { 0x391, 0x3c9 },   { 0x400, 0x45f },
        { 0x3041, 0x3096 }, { 0x30a1, 0x30fc }, { 0x4e00, 0x9fff }, { 0xac00, 0xd7a3 },
    };
    const uint8_t *at = (const uint8_t *)identifier->text, *end = at + identifier->len;
    while (at < end) {
        uint32_t point = *at < 0x80 ? *at : *at & (*at < 0xe0 ? 0x1f : 0x0f);
        for (at++; at < end && (*at & 0xc0) == 0x80; at++)
            point = point << 6 | (*at & 0x3f);
        size_t i = 0;
        while (i < ARRAY_LEN(ranges) && point > ranges[i][1])
            i++;
        if (i == ARRAY_LEN(ranges) || point < ranges[i][0])
            return false;
    }
    return true;
}

char *walk_name(struct walk *walk, const struct syntax_node *identifier)
{
    if (!is_normal(identifier))
        walk_note_syntax(walk, identifier, SYNTAX_ODD_NAME);
    return xstrndup(identifier->text, identifier->len);
}

struct mention *walk_note_name(struct walk *walk, enum mention_kind kind,
                               const struct syntax_node *identifier, const char *path)
{
    return walk_note(walk, kind, identifier->line, walk_name(walk, identifier), path);
}

void walk_enter(struct walk *walk, struct scope *scope, enum scope_kind kind)
{
    *scope = (struct scope){ kind, walk->scope, walk->mentions->len / sizeof(struct mention) };
    walk->scope = scope;
}

/* Says whether a mention from within the scope still counts outside it. */
static bool outlives(const struct scope *scope, struct mention *each)
{
    if (each->kind > MENTION_DELETE || each->global || scope->kind == SCOPE_MODULE)
        return true;
    if (map_get(&scope->global, each->name))
        return each->global = true;
    if (!map_get(&scope->bound, each->name))
        return true;
    if (each->kind != MENTION_READ)
        return false;
    /* A class reads the global of a name that it has yet to bind. An import must be followed. */
    each->settled |= scope->kind != SCOPE_CLASS;
    return each->global = scope->kind == SCOPE_CLASS || map_get(&scope->imported, each->name);
}

void walk_leave(struct walk *walk)
{
    struct scope *scope = walk->scope;
    struct mention *all = (void *)walk->mentions->data;
    size_t count = walk->mentions->len / sizeof(*all), kept = scope->first_mention;
    for (size_t i = kept; i < count; i++) {
        if (outlives(scope, &all[i]))
            all[kept++] = all[i];
        else
            mention_free(&all[i]);
    }
    map_free(&scope->bound);
    map_free(&scope->imported);
    map_free(&scope->global);
    strings_free(&scope->names);
    walk->mentions->len = kept * sizeof(*all);
    walk->scope = scope->outer;
}

char *walk_bind(struct walk *walk, struct scope *scope, const struct syntax_node *identifier,
                enum certainty certainty)
{
    if (scope->kind == SCOPE_CLASS)
        walk_note_name(walk, MENTION_METHOD, identifier, "");
    char *name = walk_note_name(walk, MENTION_WRITE, identifier, "")->name;
    scope_add(scope, &scope->bound, name);
    if (certainty == SURELY && scope->kind == SCOPE_MODULE && !map_get(&walk->settled, name)) {
        map_put(&walk->settled, name, name);
        buffer_append(&walk->settled_order, &name, sizeof(name));
    }
    return name;
}

void walk_unsettle(struct walk *walk, size_t mark)
{
    for (size_t at = mark; at < walk->settled_order.len; at += sizeof(char *))
        map_remove(&walk->settled, *(char **)(walk->settled_order.data + at));
    walk->settled_order.len = mark;
}

void walk_read(struct walk *walk, const struct syntax_node *identifier, const char *path,
               bool stored, bool literal)
{
    struct mention *read = walk_note_name(walk, MENTION_READ, identifier, path);
    read->settled = map_get(&walk->settled, read->name);
    read->stored = stored;
    read->literal = literal;
}

void survey_free(struct buffer *mentions)
{
    BUFFER_FOREACH (struct mention, each, mentions)
        mention_free(each);
    buffer_free(mentions);
}
