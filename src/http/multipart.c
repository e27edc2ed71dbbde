/*
 * The window holds what has arrived and is not handed out yet. Whatever in it cannot be the start
 * of a delimiter is data. It begins with a line end of ours, so that the first delimiter looks like
 * the others and the preamble is just a part to skip.
 */
#include "http/multipart.h"

#include <strings.h>

#include "base/memory.h"
#include "base/text.h"

#define BOUNDARY_LIMIT 200

struct multipart {
    multipart_source *source;
    void *context;
    char *delimiter; /* CR LF, two dashes and the boundary */
    struct buffer window;
    size_t lent; /* bytes at the window's front that the last read gave out */
    char *name;
    char *filename;
};

/* Takes a token or a quoted string. A backslash escapes only a quote or another backslash. */
static char *take_value(const char **cursor)
{
    const char *at = *cursor;
    if (*at != '"') {
        *cursor += strcspn(at, "; \t");
        return xstrndup(at, *cursor - at);
    }
    char *value = xcalloc(1, strlen(at));
    char *out = value;
    for (at++; *at && *at != '"'; at++) {
        /* Browsers escape no backslash, so one may stand before the closing quote. */
        if (at[0] == '\\' && (at[1] == '\\' || (at[1] == '"' && at[2])))
            at++;
        *out++ = *at;
    }
    *cursor = at;
    return value;
}

/* The value of a parameter in `kind; a=1; b="2"` as a new string, or NULL. */
static char *find_parameter(const char *header, const char *name)
{
    for (const char *at = strchr(header, ';'); at; at = strchr(at, ';')) {
        at += strspn(at, "; \t");
        size_t len = strcspn(at, "=;");
        if (at[len] != '=')
            continue;
        bool wanted = len == strlen(name) && strncasecmp(at, name, len) == 0;
        at += len + 1;
        char *value = take_value(&at);
        if (wanted)
            return value;
        free(value);
    }
    return NULL;
}

/* Undoes, in place, the three escapes that HTML forms use. text may be NULL. */
static char *unescape(char *text)
{
    if (!text)
        return NULL;
    char *out = text;
    for (const char *in = text; *in; out++) {
        const char *meant = text_after(in, "%22")   ? "\""
                            : text_after(in, "%0D") ? "\r"
                            : text_after(in, "%0A") ? "\n"
                                                    : NULL;
        *out = *(meant ? meant : in);
        in += meant ? 3 : 1;
    }
    *out = '\0';
    return text;
}

struct multipart *multipart_open(const char *content_type, multipart_source *source, void *context,
                                 struct error *err)
{
    AUTO_FREE char *boundary = find_parameter(content_type, "boundary");
    if (!boundary || !*boundary || strlen(boundary) > BOUNDARY_LIMIT) {
        error_fill(err, ERROR_INVALID, "Content-Type needs a multipart boundary of 1 to %d bytes",
                   BOUNDARY_LIMIT);
        return NULL;
    }
    struct multipart *multipart = xmalloc(sizeof(*multipart));
    *multipart = (struct multipart){
        .source = source,
        .context = context,
        .delimiter = xasprintf("\r\n--%s", boundary),
    };
    buffer_append_text(&multipart->window, "\r\n");
    return multipart;
}

static int widen(struct multipart *multipart, struct error *err)
{
    const uint8_t *data;
    ssize_t len = multipart->source(multipart->context, &data, err);
    if (len < 0)
        return -1;
    if (len == 0)
        return error_set(err, ERROR_INVALID, "the multipart body ends before its last boundary");
    buffer_append(&multipart->window, data, len);
    return 0;
}

ssize_t multipart_read(struct multipart *multipart, const uint8_t **data, struct error *err)
{
    struct buffer *window = &multipart->window;
    size_t delimiter_len = strlen(multipart->delimiter);
    buffer_consume(window, multipart->lent);
    multipart->lent = 0;
    while (window->len < delimiter_len) {
        if (widen(multipart, err) < 0)
            return -1;
    }
    const uint8_t *found = memmem(window->data, window->len, multipart->delimiter, delimiter_len);
    multipart->lent = found ? (size_t)(found - window->data) : window->len - (delimiter_len - 1);
    *data = window->data;
    return (ssize_t)multipart->lent;
}

/* With the window just past a delimiter: gives the length of the head there, or 0 at the end. */
static ssize_t await_head(struct multipart *multipart, struct error *err)
{
    struct buffer *window = &multipart->window;
    for (size_t searched = 0;;) {
        if (text_after(buffer_text(window), "--"))
            return 0;
        size_t len = MIN(window->len, MULTIPART_HEAD_LIMIT);
        const uint8_t *end = memmem(window->data + searched, len - searched, "\r\n\r\n", 4);
        if (end)
            return end + 4 - window->data;
        if (len == MULTIPART_HEAD_LIMIT)
            return error_set(err, ERROR_TOO_LARGE, "a part's headers are longer than %u KiB",
                             (unsigned)(MULTIPART_HEAD_LIMIT / KiB));
        searched = len - MIN(len, 3);
        if (widen(multipart, err) < 0)
            return -1;
    }
}

static int read_head(struct multipart *multipart, size_t len, struct error *err)
{
    static const char label[] = "\r\nContent-Disposition:";
    AUTO_FREE char *head = xstrndup(buffer_text(&multipart->window), len);
    buffer_consume(&multipart->window, len);
    if (strlen(head) != len || !text_after(head + strspn(head, " \t"), "\r\n"))
        return error_set(err, ERROR_INVALID, "a part's boundary or headers are malformed");

    free(take_pointer(&multipart->name));
    free(take_pointer(&multipart->filename));
    char *disposition = strcasestr(head, label);
    if (disposition) {
        disposition += strlen(label);
        disposition[strcspn(disposition, "\r")] = '\0';
        multipart->name = unescape(find_parameter(disposition, "name"));
        multipart->filename = unescape(find_parameter(disposition, "filename"));
    }
    return 0;
}

int multipart_next(struct multipart *multipart, struct multipart_part *out, struct error *err)
{
    const uint8_t *skipped;
    ssize_t len;
    while ((len = multipart_read(multipart, &skipped, err)) > 0)
        continue;
    if (len < 0)
        return -1;
    buffer_consume(&multipart->window, strlen(multipart->delimiter));

    len = await_head(multipart, err);
    if (len <= 0)
        return (int)len;
    if (read_head(multipart, len, err) < 0)
        return -1;
    *out =
        (struct multipart_part){ .name = multipart->name ?: "", .filename = multipart->filename };
    return 1;
}

void multipart_close(struct multipart **multipart)
{
    AUTO_FREE struct multipart *closed = take_pointer(multipart);
    if (!closed)
        return;
    buffer_free(&closed->window);
    free(closed->delimiter);
    free(closed->name);
    free(closed->filename);
}
