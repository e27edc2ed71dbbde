#include "template/builds/expand.h"

#include <fnmatch.h>

#include "base/memory.h"
#include "base/text.h"

#define LETTERS "_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define DEPTH_LIMIT 16

/* Each cut is tried, so the cost is the square of this. */
#define TRIMMED_LIMIT (4 * KiB)

struct expansion {
    const char *rest;
    const json_t *variables;
    unsigned depth;
    struct error *err;
};

static int expand_up_to(struct expansion *expansion, char end, struct buffer *out);

size_t expand_name_length(const char *text)
{
    return strspn(text, LETTERS) ? strspn(text, LETTERS "0123456789") : 0;
}

static char *take_name(struct expansion *expansion)
{
    const char *start = expansion->rest;
    expansion->rest += expand_name_length(start);
    return xstrndup(start, expansion->rest - start);
}

/* The sign is # or %, or either of them twice for the longest match. */
static void append_trimmed(struct buffer *out, const char *value, const char *sign,
                           const char *pattern)
{
    bool from_front = *sign == '#', longest = sign[1];
    size_t len = strlen(value);
    for (size_t i = 0; i <= len; i++) {
        size_t cut = longest ? len - i : i;
        AUTO_FREE char *part = xstrndup(from_front ? value : value + len - cut, cut);
        if (fnmatch(pattern, part, 0) == 0) {
            buffer_append(out, from_front ? value + cut : value, len - cut);
            return;
        }
    }
    buffer_append_text(out, value);
}

static int apply(const struct expansion *expansion, const char *name, const char *sign,
                 const char *word, struct buffer *out)
{
    const char *value = json_get_text(expansion->variables, name, NULL);
    if (*sign == ':' && value && !*value)
        value = NULL;
    char action = sign[*sign == ':'];
    if (action == '?' && !value)
        return error_set(expansion->err, ERROR_INVALID, "%.200s: %.200s", name,
                         *word ? word : "it is not set");
    if (action == '+')
        buffer_append_text(out, value ? word : "");
    else if (action != '#' && action != '%')
        buffer_append_text(out, value ?: word);
    else if (strlen(value ?: "") <= TRIMMED_LIMIT)
        append_trimmed(out, value ?: "", sign, word);
    else
        return error_set(expansion->err, ERROR_INVALID, "%.200s is too long to trim", name);
    return 0;
}

static const char *take_sign(struct expansion *expansion)
{
    static const char *const signs[] = { ":-", ":+", ":?", "-", "+", "?", "##", "%%", "#", "%" };
    for (size_t i = 0; i < ARRAY_LEN(signs); i++) {
        const char *after = text_after(expansion->rest, signs[i]);
        if (after) {
            expansion->rest = after;
            return signs[i];
        }
    }
    return *expansion->rest == '}' ? "" : NULL;
}

static int expand_braces(struct expansion *expansion, struct buffer *out)
{
    const char *start = expansion->rest++;
    AUTO_FREE char *name = take_name(expansion);
    const char *sign = take_sign(expansion);
    AUTO_BUFFER struct buffer word = { 0 };
    bool valid = *name && sign && ++expansion->depth <= DEPTH_LIMIT;
    if (valid && expand_up_to(expansion, '}', &word) < 0)
        return -1;
    if (!valid || *expansion->rest++ != '}')
        return error_set(expansion->err, ERROR_INVALID, "cannot expand \"$%.200s\"", start);
    expansion->depth--;
    return apply(expansion, name, sign, buffer_text(&word), out);
}

static int expand_up_to(struct expansion *expansion, char end, struct buffer *out)
{
    while (*expansion->rest && *expansion->rest != end) {
        const char *at = expansion->rest++;
        if (text_after(at, "\\$")) {
            buffer_append(out, expansion->rest++, 1);
        } else if (text_after(at, "${")) {
            if (expand_braces(expansion, out) < 0)
                return -1;
        } else if (*at == '$') {
            AUTO_FREE char *name = take_name(expansion);
            buffer_append_text(out, *name ? json_get_text(expansion->variables, name, "") : "$");
        } else {
            buffer_append(out, at, 1);
        }
        if (out->len > EXPANSION_LIMIT)
            return error_set(expansion->err, ERROR_INVALID, "a value is longer than %d KiB",
                             (int)(EXPANSION_LIMIT / KiB));
    }
    return 0;
}

char *expand_variables(const char *text, const json_t *variables, struct error *err)
{
    struct expansion expansion = { .rest = text, .variables = variables, .err = err };
    AUTO_BUFFER struct buffer out = { 0 };
    if (expand_up_to(&expansion, '\0', &out) < 0)
        return NULL;
    /* A pattern can cut a character in two. */
    AUTO_BUFFER struct buffer whole = { 0 };
    text_append_utf8(&whole, out.data, out.len);
    return xstrdup(buffer_text(&whole));
}
