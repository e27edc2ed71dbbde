#include "cli/key.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"

static char *checked(const char *text, const char *source, struct error *err)
{
    text += strspn(text, " \t\r\n");
    size_t len = 0;
    while (isgraph((unsigned char)text[len]))
        len++;
    if (len > 0 && !text[len + strspn(text + len, " \t\r\n")])
        return xstrndup(text, len);
    error_set(err, ERROR_INVALID, "%s must hold one key: ASCII, with no blanks inside", source);
    return NULL;
}

char *key_obtain(const char *data_dir, struct error *err)
{
    const char *given = getenv("RAMET_API_KEY");
    if (given)
        return checked(given, "RAMET_API_KEY", err);

    AUTO_FREE char *path = xasprintf("%s/api-key", data_dir);
    AUTO_BUFFER struct buffer text = { 0 };
    if (file_read(AT_FDCWD, path, 4 * KiB, &text, err) < 0) {
        if (err->errnum != ENOENT)
            return NULL;
        /* Older SDKs refuse a key of any other form. */
        char digits[41];
        random_hex(digits, sizeof(digits));
        buffer_printf(&text, "e2b_%s\n", digits);
        if (file_replace(AT_FDCWD, path, text.data, text.len, true, err) < 0)
            return NULL;
    }
    log_info("the API key is in %s", path);
    return checked(buffer_text(&text), path, err);
}
