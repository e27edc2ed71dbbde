#include "cluster/load.h"

#include <stdlib.h>
#include <xxhash.h>

#include "base/base64.h"
#include "base/clock.h"
#include "base/text.h"

#define WARMTH_PROBES 3
#define GENERATION_SIZE 64
#define SHORTEST_INTERVAL (1 * SECOND)
#define REPORTS_PER_SECOND 20

uint64_t warmth_key(const char *template)
{
    const char *tag = strchrnul(template, ':');
    size_t len = text_equal(tag, ":default") ? (size_t)(tag - template) : strlen(template);
    return XXH3_64bits(template, len) ?: 1;
}

static size_t bit_of(uint64_t key, unsigned probe)
{
    return (key >> (16 * probe)) % (8 * sizeof(struct warmth));
}

void warmth_add(struct warmth *warmth, uint64_t key)
{
    for (unsigned probe = 0; probe < WARMTH_PROBES; probe++)
        warmth->bits[bit_of(key, probe) / 8] |= 1 << bit_of(key, probe) % 8;
}

bool warmth_has(const struct warmth *warmth, uint64_t key)
{
    for (unsigned probe = 0; probe < WARMTH_PROBES; probe++) {
        if (!(warmth->bits[bit_of(key, probe) / 8] >> bit_of(key, probe) % 8 & 1))
            return false;
    }
    return true;
}

bool recent_starts_add(struct recent_starts *starts, uint64_t key)
{
    if (warmth_has(&starts->newer, key))
        return false;
    if (starts->count == GENERATION_SIZE)
        *starts = (struct recent_starts){ .older = starts->newer };
    warmth_add(&starts->newer, key);
    starts->count++;
    return true;
}

struct warmth recent_starts_warmth(const struct recent_starts *starts)
{
    struct warmth both;
    for (size_t i = 0; i < sizeof(both.bits); i++)
        both.bits[i] = starts->older.bits[i] | starts->newer.bits[i];
    return both;
}

json_t *load_show(const struct load *load)
{
    return json_pack("{sI sI sI sI sI sI sI}", "memoryMB",
                     (json_int_t)(load->memory_limit / (int64_t)MiB), "memoryUsedMB",
                     (json_int_t)(load->memory_used / (int64_t)MiB), "cpuCount",
                     (json_int_t)load->cpus, "runnable", (json_int_t)load->runnable, "sandboxes",
                     (json_int_t)load->sandboxes, "running", (json_int_t)load->running, "starting",
                     (json_int_t)load->starting);
}

json_t *load_export(const struct load *load)
{
    AUTO_BUFFER struct buffer warmth = { 0 };
    base64_encode(&warmth, load->warmth.bits, sizeof(load->warmth.bits));
    json_t *object = load_show(load);
    json_object_update_new(
        object, json_pack("{sb ss}", "placing", load->placing, "warmth", buffer_text(&warmth)));
    return object;
}

static unsigned read_count(const json_t *object, const char *name)
{
    json_int_t count = json_integer_value(json_object_get(object, name));
    return count > 0 && count <= INT32_MAX ? count : 0;
}

struct load load_import(const json_t *object)
{
    struct load load = {
        .memory_limit = read_count(object, "memoryMB") * (int64_t)MiB,
        .memory_used = read_count(object, "memoryUsedMB") * (int64_t)MiB,
        .cpus = read_count(object, "cpuCount"),
        .runnable = read_count(object, "runnable"),
        .sandboxes = read_count(object, "sandboxes"),
        .running = read_count(object, "running"),
        .starting = read_count(object, "starting"),
        .placing = json_is_true(json_object_get(object, "placing")),
    };
    AUTO_BUFFER struct buffer warmth = { 0 };
    if (base64_decode(&warmth, json_get_text(object, "warmth", "")) &&
        warmth.len == sizeof(load.warmth.bits))
        memcpy(load.warmth.bits, warmth.data, warmth.len);
    return load;
}

bool load_is_news(const struct load *told, const struct load *now)
{
    return told->sandboxes != now->sandboxes || told->running != now->running ||
           told->starting != now->starting || told->placing != now->placing ||
           told->memory_limit != now->memory_limit || told->cpus != now->cpus ||
           llabs(told->memory_used - now->memory_used) > now->memory_limit / 100 ||
           llabs((int64_t)told->runnable - now->runnable) > MAX(now->cpus / 4, 1) ||
           memcmp(&told->warmth, &now->warmth, sizeof(now->warmth)) != 0;
}

int64_t load_interval(size_t nodes)
{
    return MAX(SHORTEST_INTERVAL, (int64_t)nodes * SECOND / REPORTS_PER_SECOND);
}
