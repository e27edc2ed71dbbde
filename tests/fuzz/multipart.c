/* A Content-Type on the first line, and then a form. */
#include "http/multipart.h"

#include "base/memory.h"
#include "fuzz.h"

static bool parse(struct feed feed, struct buffer *notes)
{
    const uint8_t *newline = memchr(feed.data, '\n', feed.len);
    if (!newline)
        return false;
    size_t head = newline - feed.data;
    AUTO_FREE char *type = xstrndup((const char *)feed.data, head);
    feed.data += head + 1;
    feed.len -= head + 1;

    struct error err;
    AUTO_MULTIPART struct multipart *form = multipart_open(type, feed_next, &feed, &err);
    struct multipart_part part;
    int found = -1;
    while (form && (found = multipart_next(form, &part, &err)) > 0) {
        buffer_printf(notes, "[%s][%s]", part.name, part.filename ?: "");
        const uint8_t *data;
        ssize_t len;
        while ((len = multipart_read(form, &data, &err)) > 0)
            buffer_append(notes, data, len);
        if (len < 0)
            return false;
    }
    return found == 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    require_same_in_pieces(data, len, parse);
    return 0;
}
