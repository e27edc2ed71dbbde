#include "cli/client/build/context.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include <openssl/evp.h>

#include "base/file.h"
#include "base/memory.h"
#include "cli/client/tree.h"

int context_open(struct context *out, const char *folder, const char *dockerfile, struct error *err)
{
    *out = (struct context){ realpath(folder, NULL) };
    if (!out->folder)
        return error_system(err, errno, "open the folder %s", folder);
    AUTO_FREE char *own = xasprintf("%s.dockerignore", dockerfile);
    AUTO_FREE char *shared = xasprintf("%s/.dockerignore", folder);
    const char *rules = access(own, F_OK) == 0 ? own : shared;
    return access(rules, F_OK) == 0 ? ignore_read(&out->ignore, rules, err) : 0;
}

void context_close(struct context *context)
{
    ignore_free(&context->ignore);
    free(context->folder);
}

/* What follows the folder in an absolute path, or NULL if that is elsewhere. */
static const char *within(const struct context *context, const char *path)
{
    const char *rest = text_after(path, context->folder);
    return rest && (!*rest || *rest == '/' || text_equal(context->folder, "/")) ? rest : NULL;
}

static enum tree_verdict judge(const void *pointer, const char *path)
{
    const struct context *context = pointer;
    if (!ignore_matches(&context->ignore, within(context, path)))
        return TREE_TAKE;
    return context->ignore.has_exceptions ? TREE_SEARCH : TREE_SKIP;
}

struct selection {
    struct buffer parts;  /* of struct tree_part */
    struct strings texts; /* that those borrow */
    size_t folders;
};

static void selection_free(struct selection *selection)
{
    buffer_free(&selection->parts);
    strings_free(&selection->texts);
}

static const char *keep(struct selection *selection, const char *text)
{
    strings_add(&selection->texts, text);
    return selection->texts.items[selection->texts.count - 1];
}

/* A link that is named is followed, but not out of the folder. */
static int select_match(const struct context *context, const char *match,
                        struct selection *selection, struct error *err)
{
    struct stat status;
    bool is_folder = stat(match, &status) == 0 && S_ISDIR(status.st_mode);
    enum tree_verdict verdict = judge(context, match);
    if (verdict == TREE_SKIP || (verdict == TREE_SEARCH && !is_folder))
        return 0;
    AUTO_FREE char *path = realpath(match, NULL);
    if (!path)
        return error_system(err, errno, "read %s", match);
    if (!within(context, path))
        return error_set(err, ERROR_INVALID, "%s leads out of the build's folder", match);

    struct tree_part part = { keep(selection, is_folder ? "." : basename(match)),
                              keep(selection, path), .without_root = is_folder };
    buffer_append(&selection->parts, &part, sizeof(part));
    selection->folders += is_folder;
    return 0;
}

static int compare_texts(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* Replaces each path with those in it that the name matches. What cannot be listed has none. */
static void descend(struct strings *paths, const char *name)
{
    AUTO_STRINGS struct strings folders = *paths;
    *paths = (struct strings){ 0 };
    for (size_t i = 0; i < folders.count; i++) {
        struct error ignored;
        AUTO_STRINGS struct strings entries = { 0 };
        if (text_equal(name, ".") || text_equal(name, ".."))
            strings_add(&entries, name);
        else
            list_folder(AT_FDCWD, folders.items[i], &entries, &ignored);
        for (size_t j = 0; j < entries.count; j++) {
            if (fnmatch(name, entries.items[j], 0) == 0)
                strings_addf(paths, "%s/%s", folders.items[i], entries.items[j]);
        }
    }
    if (paths->count)
        qsort(paths->items, paths->count, sizeof(*paths->items), compare_texts);
}

static int select_source(const struct context *context, const char *source,
                         struct selection *selection, struct error *err)
{
    AUTO_STRINGS struct strings names = { 0 };
    AUTO_STRINGS struct strings matches = { 0 };
    strings_split(&names, source, "/");
    strings_add(&matches, context->folder);
    for (size_t i = 0; i < names.count; i++)
        descend(&matches, names.items[i]);

    size_t before = selection->parts.len;
    for (size_t i = 0; i < matches.count; i++) {
        if (select_match(context, matches.items[i], selection, err) < 0)
            return -1;
    }
    if (selection->parts.len > before || strpbrk(source, "*?["))
        return 0;
    return error_set(err, ERROR_INVALID, "%s %s", source,
                     matches.count ? "is left out by .dockerignore"
                                   : "is not in the build's folder");
}

static int select_all(const struct context *context, const json_t *step,
                      struct selection *selection, struct error *err)
{
    size_t index;
    const char *name;
    json_t *value;
    json_array_foreach (json_object_get(step, "sources"), index, value) {
        if (select_source(context, json_string_value(value), selection, err) < 0)
            return -1;
    }
    json_object_foreach (json_object_get(step, "texts"), name, value) {
        struct tree_part part = { name, .mode = S_IFREG | 0644, .text = json_string_value(value) };
        buffer_append(&selection->parts, &part, sizeof(part));
    }
    /* So that an empty folder is copied too, and the mode of this one is not. */
    if (selection->folders)
        buffer_append(&selection->parts,
                      &(struct tree_part){ ".", .mode = S_IFDIR | 0755, .text = "" },
                      sizeof(struct tree_part));
    return 0;
}

static int write_to_file(void *fd, const void *data, size_t len, struct error *err)
{
    if (write_all(*(int *)fd, data, len) < 0)
        return error_system(err, errno, "write a temporary file");
    return 0;
}

static void add_to_hash(void *hash, const void *data, size_t len)
{
    EVP_DigestUpdate(hash, data, len);
}

int context_pack(const struct context *context, const json_t *step, struct parcel *out,
                 struct error *err)
{
    *out = (struct parcel){ .fd = -1 };
    __attribute__((cleanup(selection_free))) struct selection selection = { 0 };
    if (select_all(context, step, &selection, err) < 0)
        return -1;
    const struct tree_part *parts = (void *)selection.parts.data;
    size_t count = selection.parts.len / sizeof(*parts);
    if (count == 0)
        return 0;
    out->source = xstrdup(count == 1 ? parts->name : ".");

    const char *scratch = getenv("TMPDIR") ?: "/var/tmp";
    if ((out->fd = open(scratch, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)) < 0)
        return error_system(err, errno, "create a temporary file in %s", scratch);
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    EVP_DigestInit(hash, EVP_sha256());
    struct tree_options options = { judge, context, add_to_hash, hash, .is_exact = true };
    int result =
        tree_pack_parts(parts, count, &options, (struct tree_sink){ write_to_file, &out->fd }, err);
    uint8_t digest[EVP_MAX_MD_SIZE];
    EVP_DigestFinal(hash, digest, NULL);
    EVP_MD_CTX_free(hash);
    text_hex(out->hash, digest, UPLOAD_NAME_SIZE / 2);
    return result;
}

void parcel_free(struct parcel *parcel)
{
    close_fd(&parcel->fd);
    free(parcel->source);
}
