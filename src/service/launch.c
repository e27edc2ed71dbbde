#include "service/launch.h"

#include "base/clock.h"
#include "base/memory.h"

static size_t size_of(const struct strings *list)
{
    size_t size = 0;
    for (size_t i = 0; i < list->count; i++)
        size += strlen(list->items[i]) + 1;
    return size;
}

static json_t *optional_text(const char *text)
{
    return text ? json_text(text) : NULL;
}

json_t *launch_to_json(const struct command_launch *launch, const char *user, struct error *err)
{
    const struct command_spec *spec = &launch->spec;
    if (strlen(spec->program) + strlen(spec->folder ?: "") + strlen(spec->tag ?: "") +
            size_of(&spec->arguments) + size_of(&spec->variables) >
        MESSAGE_SIZE_LIMIT) {
        error_set(err, ERROR_INVALID, "the command and its variables take more than %u MiB",
                  (unsigned)(MESSAGE_SIZE_LIMIT / MiB));
        return NULL;
    }
    json_t *arguments = json_array(), *envs = json_object();
    for (size_t i = 0; i < spec->arguments.count; i++)
        json_array_append_new(arguments, json_text(spec->arguments.items[i]));
    for (size_t i = 0; i < spec->variables.count; i++) {
        const char *pair = spec->variables.items[i], *equals = strchr(pair, '=');
        json_object_setn_new(envs, pair, equals - pair, json_text(equals + 1));
    }
    json_t *size =
        spec->has_terminal ? json_pack("[ii]", launch->size.columns, launch->size.rows) : NULL;
    json_int_t timeout = (launch->lifetime + MILLISECOND - 1) / MILLISECOND;
    return json_pack("{so so so so* so* so* so* sb so* so*}", "cmd", json_text(spec->program),
                     "args", arguments, "envs", envs, "cwd", optional_text(spec->folder), "tag",
                     optional_text(spec->tag), "user", optional_text(user), "pty", size, "stdin",
                     launch->has_stdin, "timeoutMs", timeout ? json_integer(timeout) : NULL,
                     "idempotencyKey", optional_text(launch->idempotency_key));
}

void launch_from_json(const json_t *object, struct command_launch *out)
{
    const json_t *size = json_object_get(object, "pty");
    *out = (struct command_launch){
        .spec = { .program = json_get_text(object, "cmd", ""),
                  .folder = json_get_text(object, "cwd", NULL),
                  .tag = json_get_text(object, "tag", NULL),
                  .has_terminal = size },
        .size = { json_integer_value(json_array_get(size, 0)),
                  json_integer_value(json_array_get(size, 1)) },
        .has_stdin = json_is_true(json_object_get(object, "stdin")),
        .lifetime = json_integer_value(json_object_get(object, "timeoutMs")) * MILLISECOND,
        .idempotency_key = json_get_text(object, "idempotencyKey", NULL),
    };
    size_t index;
    const char *name;
    json_t *value;
    json_array_foreach (json_object_get(object, "args"), index, value)
        strings_add(&out->spec.arguments, json_string_value(value));
    json_object_foreach (json_object_get(object, "envs"), name, value)
        strings_addf(&out->spec.variables, "%s=%s", name, json_string_value(value));
}
