#include "image/source.h"

#include <errno.h>
#include <fcntl.h>

#include "base/file.h"

int blob_parse(const json_t *descriptor, struct blob *out, struct error *err)
{
    const json_t *size = json_object_get(descriptor, "size");
    *out = (struct blob){
        .digest = json_get_text(descriptor, "digest", ""),
        .size = json_integer_value(size),
        .media_type = json_get_text(descriptor, "mediaType", ""),
        .annotations = json_object_get(descriptor, "annotations"),
    };
    if (!oci_digest_is_valid(out->digest))
        return error_set(err, ERROR_INVALID, "\"%.140s\" is not a SHA-256 digest", out->digest);
    if (!json_is_integer(size) || json_integer_value(size) < 0)
        return error_set(err, ERROR_INVALID, "%s has no valid size", out->digest);
    return 0;
}

bool blob_is_manifest(const struct blob *blob)
{
    return text_equal(blob->media_type, "application/vnd.oci.image.manifest.v1+json") ||
           text_equal(blob->media_type, "application/vnd.oci.image.index.v1+json") ||
           text_after(blob->media_type, "application/vnd.docker.distribution.manifest.");
}

int staging_create(const struct staging *staging, struct error *err)
{
    int fd = open(staging->folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    return fd < 0 ? error_system(err, errno, "create a file in %s", staging->folder) : fd;
}

void source_close(struct source *source)
{
    if (source)
        source->ops->close(source);
}

int sink_to_buffer(void *context, const void *data, size_t len, struct error *err)
{
    buffer_append(context, data, len);
    return 0;
}

int sink_to_file(void *context, const void *data, size_t len, struct error *err)
{
    const int *fd = context;
    return write_all(*fd, data, len) < 0 ? error_system(err, errno, "keep it on disk") : 0;
}

int source_check_digest(const char *expected, const char *found, struct error *err)
{
    if (text_equal(expected, found))
        return 0;
    return error_set(err, ERROR_INVALID, "wrong digest: expected %s, but its bytes have %s",
                     expected, found);
}

struct copy {
    struct digester *digester;
    blob_sink_fn *sink;
    void *context;
};

static int pass_on(void *context, const void *data, size_t len, struct error *err)
{
    struct copy *copy = context;
    digester_add(copy->digester, data, len);
    return copy->sink(copy->context, data, len, err);
}

int source_copy(struct source *source, const struct blob *blob, blob_sink_fn *sink, void *context,
                struct error *err)
{
    struct copy copy = { digester_new(), sink, context };
    int result = source->ops->stream(source, blob, pass_on, &copy, err);
    char found[DIGEST_SIZE];
    digester_finish(copy.digester, found);
    return result < 0 ? -1 : source_check_digest(blob->digest, found, err);
}

int source_read(struct source *source, const struct blob *blob, struct buffer *out,
                struct error *err)
{
    if (blob->size > REGISTRY_DOCUMENT_LIMIT)
        return error_set(err, ERROR_TOO_LARGE, "it is longer than %d MiB",
                         (int)(REGISTRY_DOCUMENT_LIMIT / MiB));
    return source_copy(source, blob, sink_to_buffer, out, err);
}
