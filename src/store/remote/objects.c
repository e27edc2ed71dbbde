#include "store/remote/objects.h"

#include <stdio.h>

#include "base/text.h"

struct object_key object_key(const char *folder, const struct digest *digest)
{
    struct object_key key;
    snprintf(key.text, sizeof(key.text), "%s%s", folder, digest_format(digest).hex);
    return key;
}

int object_parse_key(const char *folder, const json_t *hex, struct object_key *out,
                     struct error *err)
{
    struct digest digest;
    if (!digest_parse(json_string_value(hex), &digest))
        return error_set(err, ERROR_INTERNAL, "a reference to one of %s is damaged", folder);
    *out = object_key(folder, &digest);
    return 0;
}

int object_get(struct remote_store *remote, const struct object_key *key, struct buffer *out,
               struct error *err)
{
    size_t start = out->len;
    if (remote_get(remote, key->text, OBJECT_LIMIT, out, err) < 0)
        return -1;
    struct digest digest = digest_of(buffer_text(out) + start, out->len - start);
    if (!text_equal(digest_format(&digest).hex, strchr(key->text, '/') + 1))
        return error_set(err, ERROR_INTERNAL, "%s/%s is damaged", remote->url, key->text);
    return 0;
}

int object_get_document(struct remote_store *remote, const struct object_key *key,
                        const char *magic, struct document *out, struct error *err)
{
    AUTO_BUFFER struct buffer bytes = { 0 };
    if (object_get(remote, key, &bytes, err) < 0)
        return -1;
    return document_decode(magic, &bytes, out, err) < 0 ? error_wrap(err, "%s", key->text) : 0;
}
