/* What comes from other people's servers and archives: OCI documents, and the replies around them.
 */
#include "base/clock.h"
#include "http/fetch.h"
#include "image/manifest.h"
#include "scratch.h"
#include "store/remote/remote.h"

#define DOCUMENT_LIMIT 8
#define NEXT_DOCUMENT '\1'

static void require_sound(struct source *source, const struct buffer *root)
{
    AUTO_IMAGE struct image image = { 0 };
    struct error err;
    if (image_read(source, root, &image, &err) < 0)
        return;
    REQUIRE(oci_digest_is_valid(image.id) && json_is_object(image.env) && image.defaults);
    REQUIRE(image.layer_count > 0 && image.layer_count <= IMAGE_LAYER_LIMIT);
    for (size_t i = 0; i < image.layer_count; i++) {
        REQUIRE(oci_digest_is_valid(image.layers[i].blob.digest));
        AUTO_BUFFER struct buffer layer = { 0 };
        source_read(source, &image.layers[i].blob, &layer, &err);
    }
    image_check_tars(&image, &err);
}

struct documents {
    struct source base;
    struct buffer texts[DOCUMENT_LIMIT + 1];
    char digests[DOCUMENT_LIMIT + 1][DIGEST_SIZE];
};

static int stream_document(struct source *source, const struct blob *blob, blob_sink_fn *sink,
                           void *context, struct error *err)
{
    struct documents *all = CONTAINER_OF(source, struct documents, base);
    for (size_t i = 0; i < DOCUMENT_LIMIT; i++) {
        if (text_equal(all->digests[i], blob->digest))
            return sink(context, buffer_text(&all->texts[i]), all->texts[i].len, err);
    }
    return error_set(err, ERROR_NOT_FOUND, "there is no such document");
}

/* In each, the first NEXT_DOCUMENT becomes the digest and the size of the one that follows. */
static void read_documents(const uint8_t *data, size_t len)
{
    static const struct source_ops ops = { .stream = stream_document };
    struct documents all = { { &ops } };
    size_t count = 0;
    while (count < DOCUMENT_LIMIT && take_part(&data, &len, &all.texts[count]))
        count++;
    while (count-- > 0) {
        struct buffer *text = &all.texts[count];
        AUTO_FREE char *given = xstrdup(buffer_text(text));
        char *rest = given;
        const char *start = strsep(&rest, (char[]){ NEXT_DOCUMENT, 0 });
        if (rest) {
            buffer_clear(text);
            buffer_printf(text, "%s\"digest\":\"%s\",\"size\":%zu%s", start, all.digests[count + 1],
                          text[1].len, rest);
        }
        oci_digest_of(buffer_text(text), text->len, all.digests[count]);
    }
    require_sound(&all.base, &all.texts[0]);
    for (size_t i = 0; i < DOCUMENT_LIMIT; i++)
        buffer_free(&all.texts[i]);
}

/* "oci" or "docker", perhaps with a colon and a tag, and then the archive. */
static void read_archive(const uint8_t *data, size_t len)
{
    AUTO_BUFFER struct buffer tag = { 0 };
    AUTO_BUFFER struct buffer tar = { 0 };
    AUTO_BUFFER struct buffer root = { 0 };
    take_part(&data, &len, &tag);
    take_part(&data, &len, &tar);
    mend_tar(&tar);
    AUTO_SCRATCH struct scratch_file file = scratch_file_of(tar.data, tar.len);
    const char *wanted = text_after(buffer_text(&tag), "oci");
    AUTO_FREE char *name = xasprintf("%s-archive:%s%s", wanted ? "oci" : "docker", file.path,
                                     strchr(buffer_text(&tag), ':') ?: "");
    struct error err;
    struct source *source = source_open_local(name, &(struct staging){ "/dev/shm", MiB }, &err);
    if (source && source->ops->read_root(source, &root, &err) == 0)
        require_sound(source, &root);
    source_close(source);
}

/* The linker puts these two in place of fetch.h's, so nothing is ever sent. */
int answer(const struct fetch_request *request, struct fetch_reply *reply,
           struct error *err) __asm__("__wrap_fetch");
bool retry_once(int result, const struct fetch_reply *reply, const struct error *err,
                unsigned attempt, int64_t deadline) __asm__("__wrap_fetch_should_retry");

static struct feed replies;

/* A reply is a status, lines of headers, an empty line and a body. */
int answer(const struct fetch_request *request, struct fetch_reply *reply, struct error *err)
{
    REQUIRE(strncasecmp(request->url, "https://", strlen("https://")) == 0);
    fetch_reply_free(reply);
    AUTO_BUFFER struct buffer text = { 0 };
    if (!take_part(&replies.data, &replies.len, &text))
        return error_set(err, ERROR_DISCONNECTED, "there are no more replies");
    const char *gap = strstr(buffer_text(&text), "\n\n");
    AUTO_FREE char *head =
        xstrndup(buffer_text(&text), gap ? (size_t)(gap - buffer_text(&text)) : text.len);
    strings_split(&reply->headers, head, "\r\n");
    reply->status = strtol(head, NULL, 10) % 1000;
    buffer_consume(&text, gap ? strlen(head) + 2 : text.len);
    if (reply->status / 100 == 2 && request->sink)
        return text.len ? request->sink(request->context, reply, text.data, text.len, err) : 0;
    if (reply->status / 100 == 2 && text.len > request->body_limit)
        return error_set(err, ERROR_TOO_LARGE, "the reply is too long");
    buffer_append(&reply->body, text.data, text.len);
    return 0;
}

bool retry_once(int result, const struct fetch_reply *reply, const struct error *err,
                unsigned attempt, int64_t deadline)
{
    return attempt == 0 && (result < 0 || reply->status / 100 == 5);
}

static void ask_registry(const uint8_t *data, size_t len)
{
    replies = (struct feed){ data, len };
    AUTO_JSON json_t *description =
        json_pack("{ss ss ss}", "url", "https://a.test", "repository", "app",
                  len % 2 ? "username" : "identityToken", "secret");
    struct error err;
    struct registry *registry = registry_open(description, &err);
    AUTO_BUFFER struct buffer got = { 0 };
    registry_read_manifest(registry, "latest", &got, NEVER, &err);
    buffer_clear(&got);
    int result = registry_stream_blob(registry, "blob", 8, sink_to_buffer, &got, NEVER, &err);
    REQUIRE(result < 0 ? got.len <= 8 : got.len == 8);
    char range[4];
    registry_read_range(registry, "blob", range, sizeof(range), 2, NEVER, &err);
    registry_close(registry);
}

static void visit_object(void *context, const struct remote_object *object)
{
    REQUIRE(object->key && object->stamp);
}

static void ask_s3(const uint8_t *data, size_t len)
{
    replies = (struct feed){ data, len };
    AUTO_JSON json_t *settings = json_pack("{ss ss ss ss}", "url", "s3://bucket/p", "endpoint",
                                           "https://a.test", "accessKey", "a", "secretKey", "b");
    struct error err;
    AUTO_REMOTE struct remote_store *s3 = remote_open(settings, &err);
    REQUIRE(s3);
    AUTO_BUFFER struct buffer got = { 0 };
    s3->ops->list(s3, "packs/", visit_object, NULL, &err);
    s3->ops->discard_drafts(s3, NEVER, &err);
    s3->ops->get(s3, "packs/a", (struct remote_range){ 2, 4 }, &got, &err);
    REQUIRE(got.len <= 4);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    static parser_fn *const parsers[] = { read_documents, read_archive, ask_registry, ask_s3 };
    return run_chosen(parsers, ARRAY_LEN(parsers), data, len);
}
