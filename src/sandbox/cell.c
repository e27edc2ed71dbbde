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

int cell_emit_error(struct cell_sink sink, const char *name, const char *value, struct error *err)
{
    AUTO_JSON json_t *error = json_pack("{so so ss}", "name", json_text(name), "value",
                                        json_text(value), "traceback", "");
    AUTO_BUFFER struct buffer line = { 0 };
    json_append_ascii(&line, error);
    return sink.take(sink.context, &(struct cell_event){ CELL_ERROR, buffer_text(&line), line.len },
                     err);
}
