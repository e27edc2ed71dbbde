/*
 * Files as a source. An OCI layout, in a folder or an archive, has an index of its images and its
 * blobs under their digests. What `docker save` writes has a list of file names instead, in both
 * its old layout and its new one, and a manifest is made up from that.
 */
#include <inttypes.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "image/bundle.h"
#include "image/manifest.h"

#define BLOB_FOLDER "blobs/sha256/"

struct local_source {
    struct source base;
    struct bundle *bundle;
    char *wanted;  /* a tag, or NULL for the only image */
    json_t *names; /* of the files whose digests do not tell where they are */
};

static struct local_source *local_of(struct source *source)
{
    return CONTAINER_OF(source, struct local_source, base);
}

static int stream(struct source *source, const struct blob *blob, blob_sink_fn *sink, void *context,
                  struct error *err)
{
    struct local_source *local = local_of(source);
    AUTO_FREE char *usual = xasprintf(BLOB_FOLDER "%s", text_after(blob->digest, DIGEST_PREFIX));
    const char *name = json_get_text(local->names, blob->digest, usual);
    uint64_t size;
    if (bundle_measure(local->bundle, name, &size, err) < 0)
        return -1;
    if (size != blob->size)
        return error_set(err, ERROR_INVALID, "it is %s: it has %" PRIu64 " bytes, not %" PRIu64,
                         size < blob->size ? "truncated" : "too long", size, blob->size);
    return bundle_stream(local->bundle, name, sink, context, err);
}

static json_t *read_json(struct local_source *local, const char *name, struct error *err)
{
    uint64_t size;
    AUTO_BUFFER struct buffer text = { 0 };
    if (bundle_measure(local->bundle, name, &size, err) < 0 ||
        (size <= REGISTRY_DOCUMENT_LIMIT &&
         bundle_stream(local->bundle, name, sink_to_buffer, &text, err) < 0))
        return NULL;
    json_t *value = json_loadb(buffer_text(&text), text.len, 0, NULL);
    if (!value)
        error_set(err, ERROR_INVALID, "%s is not JSON of at most %d MiB", name,
                  (int)(REGISTRY_DOCUMENT_LIMIT / MiB));
    return value;
}

/* A label is a tag, or a whole name. */
static bool is_wanted(const char *wanted, const char *label)
{
    struct reference ours, theirs;
    struct error ignored;
    if (text_equal(wanted, label))
        return true;
    if (!strchr(label, ':') || reference_parse(label, &theirs, &ignored) < 0)
        return false;
    return text_equal(wanted, theirs.tag) ||
           (reference_parse(wanted, &ours, &ignored) == 0 && text_equal(ours.host, theirs.host) &&
            text_equal(ours.repository, theirs.repository) && text_equal(ours.tag, theirs.tag));
}

/* Gives a new array of the entries that bear the wanted label; with none wanted, the only label. */
static json_t *choose(const struct local_source *local, const json_t *entries,
                      json_t *(*labels_of)(const json_t *entry), struct error *err)
{
    AUTO_JSON json_t *chosen = json_array();
    AUTO_BUFFER struct buffer all = { 0 };
    size_t labelled = 0, index, number;
    json_t *entry, *label;
    json_array_foreach (entries, index, entry) {
        AUTO_JSON json_t *labels = labels_of(entry);
        bool matches = !local->wanted;
        labelled += json_array_size(labels) > 0;
        json_array_foreach (labels, number, label) {
            const char *text = json_string_value(label) ?: "";
            buffer_printf(&all, "%s%s", all.len ? ", " : "", text);
            matches = matches || is_wanted(local->wanted, text);
        }
        if (matches)
            json_array_append(chosen, entry);
    }
    if (!local->wanted && labelled > 1)
        error_set(err, ERROR_INVALID, "it holds several images; add a colon and one of %.500s",
                  buffer_text(&all));
    else if (json_array_size(chosen) == 0)
        error_set(err, ERROR_NOT_FOUND, "it holds no such image; its tags are: %.500s",
                  all.len ? buffer_text(&all) : "none");
    else
        return take_pointer(&chosen);
    return NULL;
}

static json_t *layout_labels(const json_t *entry)
{
    const json_t *notes = json_object_get(entry, "annotations");
    return json_pack("[O*O*]", json_object_get(notes, "org.opencontainers.image.ref.name"),
                     json_object_get(notes, "io.containerd.image.name"));
}

static int read_layout_root(struct source *source, struct buffer *out, struct error *err)
{
    AUTO_JSON json_t *index = read_json(local_of(source), "index.json", err);
    if (!index)
        return error_wrap(err, "it is not an OCI layout");
    AUTO_JSON json_t *chosen =
        choose(local_of(source), json_object_get(index, "manifests"), layout_labels, err);
    if (!chosen)
        return -1;
    AUTO_JSON json_t *root = json_pack("{si sO}", "schemaVersion", 2, "manifests", chosen);
    if (json_array_size(chosen) > 1) {
        json_append(out, root); /* one for each platform */
        return 0;
    }
    struct blob blob;
    if (blob_parse(json_array_get(chosen, 0), &blob, err) < 0 ||
        source_read(source, &blob, out, err) < 0)
        return error_wrap(err, "its manifest");
    return 0;
}

static int sink_to_digester(void *digester, const void *data, size_t len, struct error *err)
{
    digester_add(digester, data, len);
    return 0;
}

/* Only an old layout's layers have names that are not their digests. Their diff ids check them. */
static int find_digest(struct local_source *local, const char *name, char out[DIGEST_SIZE],
                       struct error *err)
{
    const char *hex = text_after(name, BLOB_FOLDER) ?: text_after(name, DIGEST_PREFIX) ?: name;
    snprintf(out, DIGEST_SIZE, DIGEST_PREFIX "%s", hex);
    const char *rest = hex + strlen(out) - strlen(DIGEST_PREFIX);
    if (oci_digest_is_valid(out) && (!*rest || text_equal(rest, ".json")))
        return 0;
    struct digester *digester = digester_new();
    int result = bundle_stream(local->bundle, name, sink_to_digester, digester, err);
    digester_finish(digester, out);
    return result;
}

static json_t *describe_file(struct local_source *local, const json_t *file, const char *media_type,
                             struct error *err)
{
    const char *name = json_string_value(file) ?: "";
    uint64_t size;
    char digest[DIGEST_SIZE];
    if (bundle_measure(local->bundle, name, &size, err) < 0 ||
        find_digest(local, name, digest, err) < 0)
        return NULL;
    json_object_set_new(local->names, digest, json_string(name));
    return json_pack("{ss ss sI}", "mediaType", media_type, "digest", digest, "size",
                     (json_int_t)size);
}

static json_t *docker_labels(const json_t *entry)
{
    return json_incref(json_object_get(entry, "RepoTags"));
}

static int read_docker_root(struct source *source, struct buffer *out, struct error *err)
{
    struct local_source *local = local_of(source);
    AUTO_JSON json_t *list = read_json(local, "manifest.json", err);
    if (!list)
        return error_wrap(err, "it is not what `docker save` writes");
    AUTO_JSON json_t *chosen = choose(local, list, docker_labels, err);
    if (!chosen)
        return -1;
    if (json_array_size(chosen) > 1)
        return error_set(err, ERROR_INVALID, "it holds several such images; name one in full");
    const json_t *entry = json_array_get(chosen, 0), *files = json_object_get(entry, "Layers");
    if (image_check_layer_count(json_array_size(files), err) < 0)
        return -1;

    AUTO_JSON json_t *layers = json_array();
    for (size_t i = 0; i < json_array_size(files); i++) {
        json_t *layer = describe_file(local, json_array_get(files, i), OCI_LAYER_TYPE, err);
        if (json_array_append_new(layers, layer) < 0)
            return -1;
    }
    AUTO_JSON json_t *config =
        describe_file(local, json_object_get(entry, "Config"), OCI_CONFIG_TYPE, err);
    if (!config)
        return -1;
    AUTO_JSON json_t *manifest =
        json_pack("{si sO sO}", "schemaVersion", 2, "config", config, "layers", layers);
    json_append(out, manifest);
    return 0;
}

static void close_source(struct source *source)
{
    struct local_source *local = local_of(source);
    bundle_close(local->bundle);
    json_decref(local->names);
    free(local->wanted);
    free(local);
}

static const struct source_ops layout_ops = {
    .read_root = read_layout_root,
    .stream = stream,
    .close = close_source,
};

static const struct source_ops docker_ops = {
    .read_root = read_docker_root,
    .stream = stream,
    .close = close_source,
};

/* Both a path and a tag may hold colons, so the path is the longest start that exists. */
static char *find_path(const char *text)
{
    char *path = xstrdup(text);
    for (char *colon; access(path, F_OK) < 0 && (colon = strrchr(path, ':'));)
        *colon = '\0';
    return path;
}

struct source *source_open_local(const char *name, const struct staging *staging, struct error *err)
{
    const char *text = reference_local_path(name);
    if (*text != '/') {
        error_set(err, ERROR_INVALID, "its path must be absolute");
        return NULL;
    }
    AUTO_FREE char *path = find_path(text);
    struct bundle *bundle = text_after(name, "oci:") ? bundle_open_folder(path, err)
                                                     : bundle_open_archive(path, staging, err);
    if (!bundle)
        return NULL;
    const char *rest = text + strlen(path);
    struct local_source *local = xmalloc(sizeof(*local));
    *local = (struct local_source){
        .base.ops = text_after(name, "docker-archive:") ? &docker_ops : &layout_ops,
        .bundle = bundle,
        .wanted = *rest ? xstrdup(rest + 1) : NULL,
        .names = json_object(),
    };
    return &local->base;
}
