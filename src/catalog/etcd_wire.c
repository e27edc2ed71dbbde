#include "catalog/etcd_wire.h"

#include <inttypes.h>

#include "base/base64.h"
#include "base/memory.h"

json_t *etcd_wire_bytes(const void *data, size_t len)
{
    AUTO_BUFFER struct buffer text = { 0 };
    base64_encode(&text, data, len);
    return json_string(buffer_text(&text));
}

json_t *etcd_wire_keys(const char *prefix, const char *key, bool is_prefix)
{
    AUTO_FREE char *whole = xasprintf("%s%s", prefix, key);
    size_t len = strlen(whole);
    json_t *keys = json_pack("{so}", "key", etcd_wire_bytes(whole, len));
    if (is_prefix) {
        whole[len - 1]++; /* text never ends in 0xff */
        json_object_set_new(keys, "range_end", etcd_wire_bytes(whole, len));
    }
    return keys;
}

static json_t *write_condition(const char *prefix, const struct etcd_condition *condition)
{
    bool of_creation = condition->test == ETCD_CREATED_AT;
    bool is_bound = condition->test == ETCD_UNCHANGED_SINCE;
    json_t *compare = etcd_wire_keys(prefix, condition->key, false);
    json_object_update_new(compare,
                           json_pack("{ss ss sI}", "target", of_creation ? "CREATE" : "MOD",
                                     "result", is_bound ? "LESS" : "EQUAL",
                                     of_creation ? "create_revision" : "mod_revision",
                                     (json_int_t)condition->revision + is_bound));
    return compare;
}

static json_t *write_step(const char *prefix, const struct etcd_step *step)
{
    static const char *const verbs[] = {
        [ETCD_GET] = "request_range",
        [ETCD_PUT] = "request_put",
        [ETCD_DELETE] = "request_delete_range",
    };
    json_t *request = etcd_wire_keys(prefix, step->key, step->is_prefix);
    if (step->verb == ETCD_PUT) {
        AUTO_BUFFER struct buffer value = { 0 };
        json_append(&value, step->value);
        json_object_set_new(request, "value", etcd_wire_bytes(value.data, value.len));
        json_object_set_new(request, "lease", json_sprintf("%" PRId64, step->lease));
    }
    return json_pack("{so}", verbs[step->verb], request);
}

static json_t *write_steps(const char *prefix, const struct etcd_step *step)
{
    json_t *steps = json_array();
    for (; step && step->key; step++)
        json_array_append_new(steps, write_step(prefix, step));
    return steps;
}

json_t *etcd_wire_transaction(const char *prefix, struct etcd_transaction transaction)
{
    json_t *compares = json_array();
    for (const struct etcd_condition *each = transaction.conditions; each && each->key; each++)
        json_array_append_new(compares, write_condition(prefix, each));
    return json_pack("{so so so}", "compare", compares, "success",
                     write_steps(prefix, transaction.then), "failure",
                     write_steps(prefix, transaction.otherwise));
}

int64_t etcd_wire_number(const json_t *object, const char *name)
{
    uint64_t number;
    return text_to_u64(json_get_text(object, name, ""), INT64_MAX - 1, &number) ? (int64_t)number
                                                                                : 0;
}

int64_t etcd_wire_revision(const json_t *message)
{
    return etcd_wire_number(json_object_get(message, "header"), "revision");
}

static json_t *read_value(const json_t *pair)
{
    AUTO_BUFFER struct buffer text = { 0 };
    struct error ignored;
    base64_decode(&text, json_get_text(pair, "value", ""));
    return json_parse_object(buffer_text(&text), text.len, &ignored) ?: json_object();
}

static void read_pair(const char *prefix, const json_t *pair, bool deleted,
                      struct etcd_reply *reply)
{
    AUTO_BUFFER struct buffer whole = { 0 };
    base64_decode(&whole, json_get_text(pair, "key", ""));
    const char *key = text_after(buffer_text(&whole), prefix);
    if (!key)
        return;
    if ((reply->count & (reply->count - 1)) == 0)
        reply->entries =
            xreallocarray(reply->entries, MAX(2 * reply->count, 1), sizeof(*reply->entries));
    reply->entries[reply->count++] = (struct etcd_entry){
        .key = xstrdup(key),
        .value = deleted ? NULL : read_value(pair),
        .created = etcd_wire_number(pair, "create_revision"),
        .modified = etcd_wire_number(pair, "mod_revision"),
        .lease = etcd_wire_number(pair, "lease"),
    };
}

void etcd_wire_read_range(const char *prefix, const json_t *message, struct etcd_reply *reply)
{
    size_t index;
    const json_t *pair;
    json_array_foreach (json_object_get(message, "kvs"), index, pair)
        read_pair(prefix, pair, false, reply);
    reply->more |= json_is_true(json_object_get(message, "more"));
}

void etcd_wire_read_transaction(const char *prefix, const json_t *message, struct etcd_reply *reply)
{
    size_t index;
    const json_t *response;
    json_array_foreach (json_object_get(message, "responses"), index, response)
        etcd_wire_read_range(prefix, json_object_get(response, "response_range"), reply);
}

void etcd_wire_read_events(const char *prefix, const json_t *message, struct etcd_reply *reply)
{
    size_t index;
    const json_t *event;
    json_array_foreach (json_object_get(message, "events"), index, event)
        read_pair(prefix, json_object_get(event, "kv"),
                  text_equal(json_get_text(event, "type", ""), "DELETE"), reply);
}

void etcd_reply_free(struct etcd_reply *reply)
{
    for (size_t i = 0; i < reply->count; i++) {
        free(reply->entries[i].key);
        json_decref(reply->entries[i].value);
    }
    free(reply->entries);
    *reply = (struct etcd_reply){ 0 };
}
