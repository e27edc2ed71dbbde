#include "govern/redaction.h"

#include "base/memory.h"
#include "base/text.h"

#define LINE_LIMIT 200

/* Their values are all over ordinary output, or are shown elsewhere in a record. */
static bool is_public(const char *name)
{
    static const char *const names[] = {
        "E2B_SANDBOX_ID", "E2B_TEMPLATE_ID", "HOME",  "LANG", "LC_ALL", "LOGNAME", "PATH", "PWD",
        "RAMET_ROLE",     "RAMET_TURN",      "SHELL", "TERM", "USER",
    };
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        if (text_equal(name, names[i]))
            return true;
    return false;
}

struct page {
    const char *data;
    size_t len;
    size_t shown;
    const char **covers; /* for each byte that is shown, the name that hides it; NULL if none is */
};

static void cover_text(struct page *page, const char *name, const char *value, size_t size)
{
    if (size < REDACTION_LEAST)
        return;
    const char *end = page->data + MIN(page->len, page->shown + size - 1);
    for (const char *at = page->data; (at = memmem(at, end - at, value, size)); at += size) {
        page->covers = page->covers ?: xcalloc(page->shown, sizeof(*page->covers));
        for (size_t i = at - page->data; i < MIN(at - page->data + size, page->shown); i++)
            page->covers[i] = name;
    }
}

/* A terminal rewrites the ends of lines, and a shell drops the last. */
static void cover(struct page *page, const char *name, const char *value)
{
    if (is_public(name))
        return;
    cover_text(page, name, value, strlen(value));
    if (!strpbrk(value, "\r\n"))
        return;
    for (size_t size; *value; value += size + strspn(value + size, "\r\n")) {
        size = strcspn(value, "\r\n");
        cover_text(page, name, value, size);
    }
}

static void append_text(struct buffer *out, const char *data, size_t len)
{
    for (const char *nul; (nul = memchr(data, '\0', len)); len -= nul + 1 - data, data = nul + 1) {
        text_append_utf8(out, data, nul - data);
        buffer_append_text(out, "\xef\xbf\xbd");
    }
    text_append_utf8(out, data, len);
}

json_t *redact(const void *data, size_t len, size_t limit, const json_t *variables)
{
    struct page page = { data, len, MIN(len, limit) };
    for (size_t i = 0; page.shown > 0 && i < json_array_size(variables); i++) {
        const char *name;
        json_t *value;
        json_object_foreach (json_array_get(variables, i), name, value)
            cover(&page, name, json_string_value(value) ?: "");
    }
    AUTO_FREE const char **covers = page.covers;
    AUTO_BUFFER struct buffer text = { 0 };
    for (size_t start = 0, end; start < page.shown; start = end) {
        end = covers ? start + 1 : page.shown;
        while (end < page.shown && covers[end] == covers[start])
            end++;
        if (covers && covers[start])
            buffer_printf(&text, "${%.64s}", covers[start]);
        else
            append_text(&text, page.data + start, end - start);
    }
    return json_text(buffer_text(&text));
}

json_t *redact_text(const char *text, const json_t *variables)
{
    return redact(text, strlen(text), SIZE_MAX, variables);
}

json_t *redaction_one_line(const char *text)
{
    AUTO_BUFFER struct buffer line = { 0 };
    text += strspn(text, " \t\r\n");
    /* It is cut between characters. */
    for (; *text && (line.len < LINE_LIMIT || (*text & 0xc0) == 0x80); text++) {
        if (*text != '\n' && *text != '\r')
            buffer_append(&line, text, 1);
        else if (text[1] && text[1] != '\n')
            buffer_append_text(&line, " \xe2\x86\xb5 "); /* U+21B5 */
    }
    buffer_append_text(&line, *text ? "..." : "");
    return json_text(buffer_text(&line));
}

json_t *redaction_names(const json_t *object)
{
    json_t *names = json_object_size(object) ? json_array() : NULL;
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)object, name, value)
        json_array_append_new(names, json_string(name));
    return names;
}
