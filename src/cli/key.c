#include "cli/key.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "govern/keys.h"

char *key_check(const char *text, const char *source, struct error *err)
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

static char *file_of(const char *data_dir)
{
    return xasprintf("%s/api-key", data_dir);
}

char *key_find(const char *data_dir, struct error *err)
{
    const char *given = getenv("RAMET_API_KEY");
    if (given)
        return key_check(given, "RAMET_API_KEY", err);
    AUTO_FREE char *path = file_of(data_dir);
    AUTO_BUFFER struct buffer text = { 0 };
    if (file_read(AT_FDCWD, path, 4 * KiB, &text, err) < 0)
        return NULL;
    return key_check(buffer_text(&text), path, err);
}

int key_save(const char *data_dir, const char *key, struct error *err)
{
    AUTO_FREE char *path = file_of(data_dir);
    AUTO_FREE char *line = xasprintf("%s\n", key);
    return file_replace(AT_FDCWD, path, line, strlen(line), true, err);
}

char *key_obtain(const char *data_dir, struct error *err)
{
    AUTO_FREE char *path = file_of(data_dir);
    char *key = key_find(data_dir, err);
    if (!key && err->errnum == ENOENT) {
        char secret[KEY_SECRET_SIZE];
        key_make_secret(secret);
        key = key_save(data_dir, secret, err) < 0 ? NULL : xstrdup(secret);
    }
    if (key && !getenv("RAMET_API_KEY"))
        log_info("the API key is in %s", path);
    return key;
}
