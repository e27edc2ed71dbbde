#include "sandbox/cell.h"

#include <strings.h>

#include "base/text.h"

static const struct {
    const char *alias;
    struct cell_context context;
} languages[] = {
    { "py", { "default-python", "python", CONTEXT_FOLDER } },
    { "js", { "default-javascript", "javascript", CONTEXT_FOLDER } },
    { "ts", { "default-typescript", "typescript", CONTEXT_FOLDER } },
    { "sh", { "default-bash", "bash", CONTEXT_FOLDER } },
};

const char *cell_language(const char *asked, struct error *err)
{
    for (size_t i = 0; i < ARRAY_LEN(languages); i++) {
        if (!asked || !*asked || strcasecmp(asked, languages[i].alias) == 0 ||
            strcasecmp(asked, languages[i].context.language) == 0)
            return languages[i].context.language;
    }
    error_set(err, ERROR_INVALID,
              "\"language\" must be python, javascript, typescript or bash, not \"%.100s\"", asked);
    return NULL;
}

struct cell_context cell_default_context(const char *language)
{
    size_t at = ARRAY_LEN(languages) - 1;
    while (at > 0 && !text_equal(language, languages[at].context.language))
        at--;
    return languages[at].context;
}

static bool is_object(const char *data, size_t len)
{
    if (len < 4 || data[0] != '{' || data[1] != '"' || data[len - 1] != '}')
        return false;
    for (size_t i = 0; i < len; i++) {
        if ((uint8_t)data[i] < 0x20 || (uint8_t)data[i] > 0x7f)
            return false;
    }
    return true;
}

bool cell_event_is_sound(const struct cell_event *event)
{
    if (event->len > CELL_EVENT_LIMIT)
        return false;
    if (event->kind == CELL_RESULT || event->kind == CELL_ERROR)
        return is_object(event->data, event->len);
    if (event->kind != CELL_STARTED)
        return true;
    char digits[24] = { 0 };
    uint64_t count;
    memcpy(digits, event->data, MIN(event->len, sizeof(digits) - 1));
    return strlen(digits) == event->len && text_to_u64(digits, INT64_MAX, &count);
}

int cell_emit_error(struct cell_sink sink, const char *name, const char *value, struct error *err)
{
    AUTO_JSON json_t *error = json_pack("{so so ss}", "name", json_text(name), "value",
                                        json_text(value), "traceback", "");
    AUTO_BUFFER struct buffer line = { 0 };
    json_append_ascii(&line, error);
    return sink.take(sink.context, &(struct cell_event){ CELL_ERROR, buffer_text(&line), line.len },
                     err);
}
