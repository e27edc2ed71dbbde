#include "store/remote/remote.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"

#define REST_AFTER_FAILURE (500 * MILLISECOND)
#define KEY_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.@/"

static const struct {
    const char *scheme;
    struct remote_store *(*open)(const char *location, const json_t *settings, struct error *err);
} back_ends[] = {
    { "s3://", s3_open },
    { "file://", folder_open },
};

struct remote_store *remote_open(const json_t *settings, struct error *err)
{
    const char *url = json_get_text(settings, "url", "");
    for (size_t i = 0; i < ARRAY_LEN(back_ends); i++) {
        const char *location = text_after(url, back_ends[i].scheme);
        if (!location)
            continue;
        struct remote_store *remote = back_ends[i].open(location, settings, err);
        if (remote) {
            remote->url = xstrdup(url);
            remote->holders = 1;
        }
        return remote;
    }
    error_fill(err, ERROR_INVALID, "store.remote takes s3://BUCKET/PREFIX or file:///FOLDER");
    return NULL;
}

struct remote_store *remote_hold(struct remote_store *remote)
{
    if (remote)
        remote->holders++;
    return remote;
}

void remote_release(struct remote_store **held)
{
    struct remote_store *remote = take_pointer(held);
    if (!remote || --remote->holders > 0)
        return;
    free(remote->url);
    remote->ops->close(remote);
}

void remote_stop(struct remote_store *remote)
{
    remote->stopping = true;
}

static int begin(struct remote_store *remote, const char *key, struct error *err)
{
    /* A key may become a path, and some are made from what the remote itself holds. */
    if (key[strspn(key, KEY_CHARACTERS)] || strchr("./", *key) || strstr(key, "/."))
        return error_set(err, ERROR_INVALID, "\"%.100s\" cannot be a key of the remote", key);
    if (remote->stopping)
        return error_set(err, ERROR_DISCONNECTED, "the store is ending");
    LOCK(&remote->lock);
    if (remote->down && clock_now() < remote->next_try) {
        *err = remote->outage;
        return -1;
    }
    remote->next_try = NEVER;
    return 0;
}

static int end(struct remote_store *remote, int result, struct error *err)
{
    bool down = result < 0 && (err->kind == ERROR_DISCONNECTED || err->kind == ERROR_TIMEOUT);
    if (down) {
        err->kind = ERROR_DISCONNECTED;
        error_prefix(err, "the remote %s is out of reach", remote->url);
    } else if (result < 0) {
        error_prefix(err, "the remote %s", remote->url);
    }

    LOCK(&remote->lock);
    if (down && !remote->down && !remote->stopping)
        log_warn("%s", err->message);
    else if (remote->down && !down)
        log_info("the remote %s is back", remote->url);
    remote->down = down;
    remote->next_try = deadline_in(REST_AFTER_FAILURE);
    if (down)
        remote->outage = *err;
    return result;
}

static int get(struct remote_store *remote, const char *key, struct remote_range range,
               struct buffer *out, struct error *err)
{
    size_t before = out->len;
    if (begin(remote, key, err) < 0)
        return -1;
    int result = remote->ops->get(remote, key, range, out, err);
    if (result == 0 && !range.whole && out->len - before != range.len)
        result = error_set(err, ERROR_INTERNAL, "%s is damaged: it was cut short", key);
    return end(remote, result, err);
}

int remote_get(struct remote_store *remote, const char *key, size_t limit, struct buffer *out,
               struct error *err)
{
    return get(remote, key, (struct remote_range){ .len = limit, .whole = true }, out, err);
}

int remote_get_range(struct remote_store *remote, const char *key, uint64_t offset, size_t len,
                     struct buffer *out, struct error *err)
{
    return get(remote, key, (struct remote_range){ offset, len }, out, err);
}

int remote_has(struct remote_store *remote, const char *key, struct error *err)
{
    AUTO_BUFFER struct buffer first = { 0 };
    if (remote_get_range(remote, key, 0, 1, &first, err) == 0)
        return 1;
    return err->kind == ERROR_NOT_FOUND ? 0 : -1;
}

int remote_put(struct remote_store *remote, const char *key, const struct buffer *data,
               struct error *err)
{
    if (begin(remote, key, err) < 0)
        return -1;
    return end(remote, remote->ops->put(remote, key, data ?: &(struct buffer){ 0 }, err), err);
}

int remote_remove(struct remote_store *remote, const char *key, struct error *err)
{
    if (begin(remote, key, err) < 0)
        return -1;
    int result = end(remote, remote->ops->remove(remote, key, err), err);
    return result < 0 && err->kind != ERROR_NOT_FOUND ? -1 : 0;
}

int remote_walk(struct remote_store *remote, const char *folder, remote_visit_fn *visit,
                void *context, struct error *err)
{
    if (begin(remote, folder, err) < 0)
        return -1;
    return end(remote, remote->ops->list(remote, folder, visit, context, err), err);
}

int remote_discard_drafts(struct remote_store *remote, int64_t before, struct error *err)
{
    return end(remote, remote->ops->discard_drafts(remote, before, err), err);
}
