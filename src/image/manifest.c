#include "image/manifest.h"

#include <sys/utsname.h>

#include "base/memory.h"
#include "base/text.h"

#define INDEX_DEPTH_LIMIT 4
#define SETTINGS_LIMIT (120 * KiB) /* of ENV, USER and WORKDIR together */

static const char *const tar_types[] = {
    OCI_LAYER_TYPE,
    OCI_LAYER_TYPE "+gzip",
    OCI_LAYER_TYPE "+zstd",
    "application/vnd.oci.image.layer.nondistributable.v1.tar",
    "application/vnd.oci.image.layer.nondistributable.v1.tar+gzip",
    "application/vnd.oci.image.layer.nondistributable.v1.tar+zstd",
    "application/vnd.docker.image.rootfs.diff.tar",
    "application/vnd.docker.image.rootfs.diff.tar.gzip",
    "application/vnd.docker.image.rootfs.diff.tar.zstd",
};

/* Images go by Go's names. */
static const char *architecture_of(const char *machine)
{
    return text_equal(machine, "x86_64")    ? "amd64"
           : text_equal(machine, "aarch64") ? "arm64"
                                            : machine;
}

/* Takes a configuration, or an index's platform. */
static char *platform_of(const json_t *object)
{
    return xasprintf("%.30s/%.30s", json_get_text(object, "os", "unknown"),
                     architecture_of(json_get_text(object, "architecture", "unknown")));
}

char *manifest_own_platform(void)
{
    struct utsname system;
    uname(&system);
    return xasprintf("linux/%s", architecture_of(system.machine));
}

/* The lowest variant runs on every CPU. An entry that names no platform is the last resort. */
static int choose_manifest(const json_t *entries, struct blob *out, struct error *err)
{
    AUTO_FREE char *ours = manifest_own_platform();
    AUTO_BUFFER struct buffer others = { 0 };
    const char *lowest = NULL;
    size_t index;
    json_t *entry, *best = NULL;
    json_array_foreach (entries, index, entry) {
        const json_t *platform = json_object_get(entry, "platform");
        const char *variant = json_get_text(platform, "variant", "");
        AUTO_FREE char *theirs = platform_of(platform);
        if (!platform && !best) {
            best = entry;
        } else if (text_equal(theirs, ours) && (!lowest || strcmp(variant, lowest) < 0)) {
            best = entry;
            lowest = variant;
        } else if (!text_equal(theirs, "unknown/unknown")) {
            buffer_printf(&others, "%s%s", others.len ? ", " : "", theirs);
        }
    }
    if (!best)
        return error_set(err, ERROR_INVALID,
                         "it is for another architecture: it has %.400s, and this machine is %s",
                         others.len ? buffer_text(&others) : "none", ours);
    if (blob_parse(best, out, err) < 0)
        return -1;
    if (!blob_is_manifest(out))
        return error_set(err, ERROR_INVALID, "its index lists the unknown media type \"%.200s\"",
                         out->media_type);
    return 0;
}

static json_t *parse_document(const struct buffer *text, struct error *err)
{
    return json_parse_object(buffer_text(text), text->len, err);
}

static json_t *read_document(struct source *source, const struct blob *blob, struct error *err)
{
    AUTO_BUFFER struct buffer text = { 0 };
    return source_read(source, blob, &text, err) < 0 ? NULL : parse_document(&text, err);
}

static int find_manifest(struct source *source, const struct buffer *root, struct image *out,
                         struct error *err)
{
    out->manifest = parse_document(root, err);
    for (int depth = 0; json_object_get(out->manifest, "manifests"); depth++) {
        if (depth == INDEX_DEPTH_LIMIT)
            return error_set(err, ERROR_INVALID, "its indexes nest more than %d deep", depth);
        AUTO_JSON json_t *index = take_pointer(&out->manifest);
        struct blob blob;
        if (choose_manifest(json_object_get(index, "manifests"), &blob, err) < 0)
            return -1;
        out->manifest = read_document(source, &blob, err);
    }
    if (!out->manifest)
        return error_wrap(err, "its manifest");
    if (json_integer_value(json_object_get(out->manifest, "schemaVersion")) != 2 ||
        !json_object_get(out->manifest, "config"))
        return error_set(err, ERROR_INVALID,
                         "its manifest has Docker's retired schema 1, or the unknown media type "
                         "\"%.200s\"",
                         json_get_text(out->manifest, "mediaType", ""));
    return 0;
}

static int read_config(struct source *source, struct image *out, struct error *err)
{
    struct blob blob;
    if (blob_parse(json_object_get(out->manifest, "config"), &blob, err) < 0)
        return -1;
    if (!text_equal(blob.media_type, OCI_CONFIG_TYPE) &&
        !text_equal(blob.media_type, "application/vnd.docker.container.image.v1+json") &&
        !text_equal(blob.media_type, "application/octet-stream"))
        return error_set(err, ERROR_INVALID, "unknown media type \"%.200s\"", blob.media_type);
    out->id = blob.digest;
    return (out->config = read_document(source, &blob, err)) ? 0 : -1;
}

static int check_platform(const struct image *image, struct error *err)
{
    AUTO_FREE char *ours = manifest_own_platform();
    AUTO_FREE char *theirs = platform_of(image->config);
    if (text_equal(ours, theirs))
        return 0;
    return error_set(err, ERROR_INVALID,
                     "it is for another architecture: it is %s, and this machine is %s", theirs,
                     ours);
}

int image_check_layer_count(size_t count, struct error *err)
{
    if (count > 0 && count <= IMAGE_LAYER_LIMIT)
        return 0;
    return error_set(err, ERROR_INVALID, "it has %zu layers, and must have 1 to %d", count,
                     IMAGE_LAYER_LIMIT);
}

static int read_layers(struct image *out, struct error *err)
{
    const json_t *descriptors = json_object_get(out->manifest, "layers");
    const json_t *diff_ids = json_object_get(json_object_get(out->config, "rootfs"), "diff_ids");
    size_t count = json_array_size(descriptors);
    if (image_check_layer_count(count, err) < 0)
        return -1;
    if (json_array_size(diff_ids) != count)
        return error_set(err, ERROR_INVALID, "its manifest has %zu layers, its configuration %zu",
                         count, json_array_size(diff_ids));

    out->layers = xcalloc(count, sizeof(*out->layers));
    out->layer_count = count;
    for (size_t i = 0; i < count; i++) {
        struct image_layer *layer = &out->layers[i];
        if (blob_parse(json_array_get(descriptors, i), &layer->blob, err) < 0)
            return error_wrap(err, "layer %zu", i + 1);
        layer->diff_id = json_string_value(json_array_get(diff_ids, i)) ?: "";
        if (!oci_digest_is_valid(layer->diff_id))
            return error_set(err, ERROR_INVALID, "layer %zu: its diff id is not a SHA-256 digest",
                             i + 1);
        /* Unlike OCI's, the first is hashed too, so that no diff id can pose as a whole chain. */
        AUTO_FREE char *chain = xasprintf("%s %s", i ? layer[-1].chain_id : "", layer->diff_id);
        oci_digest_of(chain, strlen(chain), layer->chain_id);
    }
    return 0;
}

static int read_settings(struct image *out, struct error *err)
{
    const json_t *settings = json_object_get(out->config, "config");
    const char *user = json_get_text(settings, "User", "");
    const char *workdir = json_get_text(settings, "WorkingDir", "");
    AUTO_FREE char *absolute = xasprintf("%s%s", *workdir == '/' ? "" : "/", workdir);
    out->defaults =
        json_pack("{ss ss*}", "user", *user ? user : "root", "workdir", *workdir ? absolute : NULL);

    out->env = json_object();
    size_t total = strlen(user) + strlen(workdir), index;
    json_t *item;
    json_array_foreach (json_object_get(settings, "Env"), index, item) {
        const char *pair = json_string_value(item) ?: "", *equals = strchr(pair, '=');
        total += strlen(pair) + 1;
        if (equals && equals > pair)
            json_object_setn_new(out->env, pair, equals - pair, json_string(equals + 1));
    }
    if (total > SETTINGS_LIMIT)
        return error_set(err, ERROR_TOO_LARGE, "its ENV, USER and WORKDIR come to more than %d KiB",
                         (int)(SETTINGS_LIMIT / KiB));
    return 0;
}

int image_read(struct source *source, const struct buffer *root, struct image *out,
               struct error *err)
{
    if (find_manifest(source, root, out, err) < 0)
        return -1;
    if (read_config(source, out, err) < 0)
        return error_wrap(err, "its configuration");
    if (check_platform(out, err) < 0 || read_layers(out, err) < 0)
        return -1;
    return read_settings(out, err);
}

void image_free(struct image *image)
{
    free(image->layers);
    json_decref(image->env);
    json_decref(image->defaults);
    json_decref(image->manifest);
    json_decref(image->config);
}

static bool is_tar(const char *media_type)
{
    for (size_t i = 0; i < ARRAY_LEN(tar_types); i++) {
        if (text_equal(media_type, tar_types[i]))
            return true;
    }
    return false;
}

int image_check_tars(const struct image *image, struct error *err)
{
    for (size_t i = 0; i < image->layer_count; i++) {
        const char *media_type = image->layers[i].blob.media_type;
        if (!is_tar(media_type))
            return error_set(err, ERROR_INVALID, "layer %zu has the unknown media type \"%.200s\"",
                             i + 1, media_type);
    }
    return 0;
}
