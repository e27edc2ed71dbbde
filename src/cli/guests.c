#include "cli/guests.h"

#include <fcntl.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#define CA_BUNDLE_LIMIT (4 * MiB)

json_t *guests_parse_env(const char *text, struct error *err)
{
    AUTO_JSON json_t *env = json_object();
    AUTO_STRINGS struct strings words = { 0 };
    strings_split(&words, text ? text : "", " \t");
    for (size_t i = 0; i < words.count; i++) {
        const char *word = words.items[i], *equals = strchr(word, '=');
        if (!equals || equals == word ||
            json_object_setn_new(env, word, equals - word, json_string(equals + 1)) < 0) {
            error_fill(err, ERROR_INVALID, "guest.env: word %zu is not NAME=value in UTF-8", i + 1);
            return NULL;
        }
    }
    return take_pointer(&env);
}

int guests_read_ca_bundle(const char *path, struct buffer *out, struct error *err)
{
    if (!path)
        return 0;
    if (file_read(AT_FDCWD, path, CA_BUNDLE_LIMIT, out, err) < 0)
        return error_wrap(err, "guest.ca_bundle");
    if (!strstr(buffer_text(out), "-----BEGIN CERTIFICATE-----"))
        return error_set(err, ERROR_INVALID, "guest.ca_bundle: %s holds no PEM certificate", path);
    if (strstr(buffer_text(out), "PRIVATE KEY-----"))
        return error_set(err, ERROR_INVALID,
                         "guest.ca_bundle: %s holds a private key, which every sandbox would get",
                         path);
    return 0;
}
