#include "store/check.h"

#include <errno.h>
#include <fcntl.h>

#include "base/file.h"
#include "base/memory.h"
#include "store/layout.h"
#include "store/manifest.h"
#include "store/protocol.h"

struct store_check {
    int manifests;
    int layers;
    char boot_id[BOOT_ID_SIZE];
    json_t *verdicts; /* for each layer that has been read, its fault or null */
    uint64_t verified;
};

/* A folder that is not there is like an empty one: whatever should be in it is missing. */
static int open_part(const char *data_dir, const char *folder, int *out, struct error *err)
{
    AUTO_FREE char *path = xasprintf("%s/%s", data_dir, folder);
    *out = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return *out < 0 && errno != ENOENT ? error_system(err, errno, "open %s", path) : 0;
}

struct store_check *store_check_open(const char *data_dir, struct error *err)
{
    struct store_check *check = xmalloc(sizeof(*check));
    *check = (struct store_check){ -1, -1, .verdicts = json_object() };
    if (open_part(data_dir, SNAPSHOTS_FOLDER, &check->manifests, err) < 0 ||
        open_part(data_dir, LAYERS_FOLDER, &check->layers, err) < 0 ||
        manifest_boot_id(check->boot_id, err) < 0)
        store_check_close(take_pointer(&check));
    return check;
}

void store_check_close(struct store_check *check)
{
    close_fd(&check->manifests);
    close_fd(&check->layers);
    json_decref(check->verdicts);
    free(check);
}

int store_check_list(struct store_check *check, struct strings *out, struct error *err)
{
    AUTO_STRINGS struct strings files = { 0 };
    if (check->manifests >= 0 && list_folder(check->manifests, ".", &files, err) < 0)
        return error_wrap(err, SNAPSHOTS_FOLDER);
    for (size_t i = 0; i < files.count; i++) {
        const char *suffix = strchrnul(files.items[i], '.');
        if (!*suffix || text_equal(suffix + 1, check->boot_id))
            strings_addf(out, "%.*s", (int)(suffix - files.items[i]), files.items[i]);
    }
    return 0;
}

static void check_layer(struct store_check *check, const char *id, struct strings *faults)
{
    json_t *verdict = json_object_get(check->verdicts, id);
    if (!verdict) {
        struct error err = { .message = "it is missing" };
        bool whole =
            check->layers >= 0 && layer_check(check->layers, id, &check->verified, &err) == 0;
        verdict = whole ? json_null() : json_text(err.message);
        json_object_set_new(check->verdicts, id, verdict);
    }
    if (json_is_string(verdict))
        strings_addf(faults, LAYERS_FOLDER "/%s: %s", id, json_string_value(verdict));
}

/* In the order in which a flush renames it. */
static int read_outline(const struct store_check *check, const char *name, struct outline *out,
                        struct error *err)
{
    AUTO_FREE char *unflushed = xasprintf("%s.%s", name, check->boot_id);
    const char *files[] = { unflushed, name };
    for (size_t i = 0; check->manifests >= 0 && i < ARRAY_LEN(files); i++) {
        if (manifest_read_outline(check->manifests, files[i], out, err) == 0)
            return 0;
        if (err->errnum != ENOENT)
            return -1;
    }
    return error_set(err, ERROR_NOT_FOUND,
                     "it is missing, or was not flushed before the host went down");
}

void store_check_snapshot(struct store_check *check, const char *name, struct strings *faults)
{
    struct error err;
    AUTO_OUTLINE struct outline outline = { 0 };
    if (protocol_check_name("snapshot", name, &err) < 0 ||
        read_outline(check, name, &outline, &err) < 0)
        strings_addf(faults, SNAPSHOTS_FOLDER "/%s: %s", name, err.message);
    for (enum role role = 0; role < ROLE_COUNT; role++)
        for (size_t i = 0; i < outline.layers[role].count; i++)
            check_layer(check, outline.layers[role].items[i], faults);
}

struct check_totals store_check_totals(const struct store_check *check)
{
    return (struct check_totals){ json_object_size(check->verdicts), check->verified };
}
