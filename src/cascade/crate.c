#include "cascade/crate.h"

#include <zlib.h>

#include "base/memory.h"
#include "cascade/state.h"

#define MAGIC "RAMETVAL"
#define VERSION 1
#define SEAL_SIZE 20
#define RECORD_HEAD_SIZE 5
#define BINDING_TAIL_SIZE 12
#define TEXT_SIZE 256

struct binding *binding_new(const char *name, const char *why)
{
    size_t size = strlen(name) + 1;
    struct binding *binding = xcalloc(1, sizeof(*binding) + size);
    memcpy(binding->name, name, size);
    binding->why = why ? xstrdup(why) : NULL;
    return binding;
}

static void group_free(struct group *group)
{
    buffer_free(&group->values.source);
    free(group);
}

void binding_free(struct binding *binding)
{
    if (!binding)
        return;
    if (binding->group) {
        *binding->link = binding->next;
        if (binding->next)
            binding->next->link = binding->link;
        if (--binding->group->name_count == 0)
            group_free(binding->group);
    }
    free(binding->why);
    free(binding);
}

void bindings_free(struct map *bindings)
{
    size_t count = bindings->count;
    AUTO_FREE void **all = map_values(bindings);
    map_free(bindings);
    for (size_t i = 0; i < count; i++)
        binding_free(all[i]);
}

size_t binding_size(const struct binding *binding)
{
    size_t size = 1 + strlen(binding->name);
    if (binding->group)
        return size + BINDING_TAIL_SIZE;
    return size + RECORD_HEAD_SIZE + (binding->why ? 1 + strlen(binding->why) : 0);
}

size_t group_size(const struct group *group)
{
    return RECORD_HEAD_SIZE + 4 + group->len;
}

void crate_free(struct crate *crate)
{
    bindings_free(&crate->names);
    bindings_free(&crate->held);
    bindings_free(&crate->ties);
    bindings_free(&crate->stale);
    free(take_pointer(&crate->anchor));
}

/* One line of UTF-8. */
static int take_text(struct cursor *record, char out[TEXT_SIZE], struct error *err)
{
    struct cursor text = cursor_take(record, cursor_little(record, 1));
    bool is_sound = values_count_characters(text, false) > 0;
    for (size_t i = 0; i < text.len; i++)
        is_sound &= text.data[i] >= ' ' && text.data[i] != 0x7f;
    if (!is_sound)
        return error_set(err, ERROR_INVALID, "a name or a reason is not a line of text");
    memcpy(out, text.data, text.len);
    out[text.len] = '\0';
    return 0;
}

static bool is_identifier(const char *text)
{
    for (const char *at = text; *at; at++) {
        bool is_letter = (*at | 0x20) >= 'a' && (*at | 0x20) <= 'z';
        bool is_digit = *at >= '0' && *at <= '9';
        if (!is_letter && *at != '_' && !(*at & 0x80) && !(is_digit && at > text))
            return false;
    }
    return *text;
}

static int take_name(struct cursor *record, char out[TEXT_SIZE], struct error *err)
{
    if (take_text(record, out, err) < 0)
        return -1;
    const char *cell = text_after(out, "%in ") ?: text_after(out, "%out ");
    uint64_t number;
    if (cell ? text_to_u64(cell, UINT32_MAX, &number)
             : is_identifier(text_after(out, "%type ") ?: text_after(out, "%module ") ?: out) ||
                   text_after(out, "%set "))
        return 0;
    return error_set(err, ERROR_INVALID, "\"%s\" is no name", out);
}

static struct binding *add_name(struct map *map, const char *name, const char *why,
                                struct error *err)
{
    if (map->count >= STATE_NAMES_LIMIT) {
        error_fill(err, ERROR_TOO_LARGE, "it has over %d names", STATE_NAMES_LIMIT);
        return NULL;
    }
    if (map_get(map, name)) {
        error_fill(err, ERROR_INVALID, "it has \"%s\" twice", name);
        return NULL;
    }
    struct binding *binding = binding_new(name, why);
    map_put(map, binding->name, binding);
    return binding;
}

static int bind_names(struct cursor names, struct group *group, struct crate *out,
                      struct error *err)
{
    struct binding **last = &group->first;
    while (names.len) {
        char name[TEXT_SIZE];
        struct binding *binding;
        if (take_name(&names, name, err) < 0 || !(binding = add_name(&out->names, name, NULL, err)))
            return -1;
        binding->root = (uint32_t)cursor_little(&names, 4);
        binding->place = cursor_little(&names, 8);
        binding->group = group;
        binding->link = last;
        *last = binding;
        last = &binding->next;
        group->name_count++;
    }
    return 0;
}

static int parse_group(struct cursor record, struct crate *out, struct error *err)
{
    uint64_t count = cursor_little(&record, 4);
    struct cursor names = record;
    for (uint64_t i = 0; i < count && !record.overrun; i++)
        cursor_take(&record, cursor_little(&record, 1) + BINDING_TAIL_SIZE);
    if (count == 0 || record.overrun)
        return error_set(err, ERROR_INVALID, "a group's names are cut short");
    names.len -= record.len;

    struct group *group = xmalloc(sizeof(*group) + record.len);
    *group = (struct group){ .len = record.len };
    memcpy(group->body, record.data, record.len);
    int bound = bind_names(names, group, out, err);
    if (!group->first) {
        group_free(group);
        return -1;
    }
    const char *first = group->first->name;
    if (bound < 0 || values_check(record, *first == '%' ? NULL : first, &group->values, err) < 0)
        return error_wrap(err, "the value of \"%s\"", first);
    for (const struct binding *binding = group->first; binding; binding = binding->next) {
        if (binding->root >= group->values.count)
            return error_set(err, ERROR_INVALID, "\"%s\" has no value", binding->name);
    }
    return 0;
}

static int parse_record(uint8_t kind, struct cursor record, struct crate *out, struct error *err)
{
    uint8_t origin = out->header.origin;
    if (kind < RECORD_GROUP || kind > RECORD_ANCHOR ||
        (origin == CRATE_FROM_WASM && kind != RECORD_GROUP && kind != RECORD_DROP))
        return error_set(err, ERROR_INVALID, "it may have no record of kind %u", kind);
    if (kind == RECORD_GROUP)
        return parse_group(record, out, err);

    char name[TEXT_SIZE], why[TEXT_SIZE];
    bool has_reason = kind != RECORD_HELD && kind != RECORD_DROP;
    if ((kind != RECORD_ANCHOR && take_name(&record, name, err) < 0) ||
        (has_reason && take_text(&record, why, err) < 0))
        return -1;
    if (record.len || (kind == RECORD_ANCHOR && out->anchor))
        return error_set(err, ERROR_INVALID, "a record of kind %u has too much", kind);
    if (kind == RECORD_ANCHOR) {
        out->anchor = xstrdup(why);
        return 0;
    }
    struct map *map = kind == RECORD_HELD                            ? &out->held
                      : kind == RECORD_TIE                           ? &out->ties
                      : kind == RECORD_DROP && origin == CRATE_WHOLE ? &out->stale
                                                                     : &out->names;
    return add_name(map, name, has_reason ? why : NULL, err) ? 0 : -1;
}

static int unseal(struct cursor *all, struct error *err)
{
    struct cursor magic = cursor_take(all, strlen(MAGIC));
    uint64_t version = cursor_little(all, 4);
    uint64_t len = cursor_little(all, 4);
    uint64_t checksum = cursor_little(all, 4);
    if (all->overrun || memcmp(magic.data, MAGIC, magic.len) != 0)
        return error_set(err, ERROR_INVALID, "it does not begin as a state does");
    if (version != VERSION)
        return error_set(err, ERROR_UNSUPPORTED, "it is of version %u, and this Ramet reads %d",
                         (unsigned)version, VERSION);
    /* A change also names what it drops, which the state's own limit does not count. */
    if (all->len > 2 * STATE_LIMIT)
        return error_set(err, ERROR_TOO_LARGE, "it is larger than %d MiB",
                         (int)(STATE_LIMIT / MiB));
    if (len != all->len || checksum != crc32_z(0, all->data, all->len))
        return error_set(err, ERROR_INVALID, "its length or its checksum is wrong");
    return 0;
}

int crate_parse(const void *data, size_t len, struct crate *out, struct error *err)
{
    *out = (struct crate){ 0 };
    struct cursor all = { data ?: "", len };
    if (unseal(&all, err) < 0)
        return -1;
    struct crate_header *header = &out->header;
    header->origin = (uint8_t)cursor_little(&all, 1);
    header->flags = (uint8_t)cursor_little(&all, 1);
    uint32_t *fields[] = { &header->serial,    &header->cells,     &header->future,   &header->room,
                           &header->recent[0], &header->recent[1], &header->recent[2] };
    for (size_t i = 0; i < ARRAY_LEN(fields); i++)
        *fields[i] = (uint32_t)cursor_little(&all, 4);
    while (all.len) {
        uint8_t kind = (uint8_t)cursor_little(&all, 1);
        struct cursor record = cursor_take(&all, cursor_little(&all, 4));
        if (!all.overrun && parse_record(kind, record, out, err) < 0)
            return -1;
    }
    return all.overrun ? error_set(err, ERROR_INVALID, "it is cut short") : 0;
}

static void put_number(uint8_t *at, uint64_t number, size_t size)
{
    for (size_t i = 0; i < size; i++)
        at[i] = (uint8_t)(number >> (8 * i));
}

static void add_number(struct buffer *out, uint64_t number, size_t size)
{
    put_number(buffer_reserve(out, size), number, size);
    buffer_commit(out, size);
}

static void add_text(struct buffer *out, const char *text)
{
    add_number(out, strlen(text), 1);
    buffer_append_text(out, text);
}

size_t crate_begin(struct buffer *out, const struct crate_header *header)
{
    size_t start = out->len;
    buffer_append_text(out, MAGIC);
    add_number(out, VERSION, 4);
    add_number(out, 0, 8);
    add_number(out, header->origin, 1);
    add_number(out, header->flags, 1);
    uint32_t fields[] = { header->serial,    header->cells,     header->future,   header->room,
                          header->recent[0], header->recent[1], header->recent[2] };
    for (size_t i = 0; i < ARRAY_LEN(fields); i++)
        add_number(out, fields[i], 4);
    return start;
}

void crate_end(struct buffer *out, size_t start)
{
    uint8_t *rest = out->data + start + SEAL_SIZE;
    size_t len = out->len - start - SEAL_SIZE;
    put_number(rest - 8, len, 4);
    put_number(rest - 4, crc32_z(0, rest, len), 4);
}

void crate_add_group(struct buffer *out, const struct group *group)
{
    size_t size = group_size(group) - RECORD_HEAD_SIZE;
    for (const struct binding *binding = group->first; binding; binding = binding->next)
        size += binding_size(binding);
    add_number(out, RECORD_GROUP, 1);
    add_number(out, size, 4);
    add_number(out, group->name_count, 4);
    for (const struct binding *binding = group->first; binding; binding = binding->next) {
        add_text(out, binding->name);
        add_number(out, binding->root, 4);
        add_number(out, binding->place, 8);
    }
    buffer_append(out, group->body, group->len);
}

void crate_add(struct buffer *out, enum record_kind kind, const char *name, const char *why)
{
    add_number(out, kind, 1);
    add_number(out, (name ? 1 + strlen(name) : 0) + (why ? 1 + strlen(why) : 0), 4);
    if (name)
        add_text(out, name);
    if (why)
        add_text(out, why);
}
