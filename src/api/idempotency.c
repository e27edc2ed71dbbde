#include "api/idempotency.h"

#include <openssl/sha.h>
#include <sys/queue.h>

#include "base/map.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/thread.h"

#define KEY_LIMIT 255

struct attempt {
    char *name;                           /* the key, then whose it is */
    uint8_t digest[SHA256_DIGEST_LENGTH]; /* of the request */
    int64_t began;
    int status; /* 0 until it has finished */
    char *reply;
    TAILQ_ENTRY(attempt) link;
};

struct idempotency {
    pthread_mutex_t lock; /* guards all of it */
    struct map attempts;
    TAILQ_HEAD(, attempt) finished; /* the oldest first */
    size_t spent;                   /* on those; the others end with their connections */
    size_t budget;
};

struct idempotency *idempotency_new(size_t budget)
{
    struct idempotency *memory = xcalloc(1, sizeof(*memory));
    TAILQ_INIT(&memory->finished);
    memory->budget = budget;
    return memory;
}

static size_t cost(const struct attempt *attempt)
{
    return sizeof(*attempt) + strlen(attempt->name) + strlen(attempt->reply);
}

static void drop(struct idempotency *memory, struct attempt *attempt)
{
    if (attempt->status) {
        TAILQ_REMOVE(&memory->finished, attempt, link);
        memory->spent -= cost(attempt);
    }
    map_remove(&memory->attempts, attempt->name);
    free(attempt->name);
    free(attempt->reply);
    free(attempt);
}

static void prune(struct idempotency *memory, int64_t now)
{
    struct attempt *oldest;
    while ((oldest = TAILQ_FIRST(&memory->finished)) &&
           (memory->spent > memory->budget || now - oldest->began > IDEMPOTENCY_LIFETIME))
        drop(memory, oldest);
}

void idempotency_free(struct idempotency *memory)
{
    prune(memory, NEVER);
    free(memory);
}

/* The same fields in another order are the same request. */
static void digest_request(const struct idempotent_request *request, uint8_t *out)
{
    AUTO_FREE char *body = json_dumps(request->body, JSON_COMPACT | JSON_SORT_KEYS);
    AUTO_FREE char *whole = xasprintf("%s %s", request->path, body);
    SHA256((const uint8_t *)whole, strlen(whole), out);
}

int idempotency_begin(struct idempotency *memory, const struct idempotent_request *request,
                      int64_t now, struct attempt **attempt, struct buffer *reply,
                      struct error *err)
{
    size_t len = strspn(request->key, "abcdefghijklmnopqrstuvwxyz0123456789-");
    if (len == 0 || len > KEY_LIMIT || request->key[len])
        return error_set(err, ERROR_INVALID,
                         "Idempotency-Key must be 1 to %d lowercase letters, digits and hyphens",
                         KEY_LIMIT);
    AUTO_FREE char *name = xasprintf("%s %s", request->key, request->key_id);
    uint8_t digest[SHA256_DIGEST_LENGTH];
    digest_request(request, digest);

    LOCK(&memory->lock);
    prune(memory, now);
    const struct attempt *first = map_get(&memory->attempts, name);
    if (!first) {
        *attempt = xmalloc(sizeof(**attempt));
        **attempt = (struct attempt){ .name = take_pointer(&name), .began = now };
        memcpy((*attempt)->digest, digest, sizeof(digest));
        map_put(&memory->attempts, (*attempt)->name, *attempt);
        return 0;
    }
    if (memcmp(first->digest, digest, sizeof(digest)) != 0)
        return error_set(err, ERROR_CONFLICT, "this Idempotency-Key was used for another request");
    if (!first->status)
        return error_set(err, ERROR_CONFLICT,
                         "the first request with this Idempotency-Key has not finished");
    buffer_append_text(reply, first->reply);
    return first->status;
}

void idempotency_finish(struct idempotency *memory, struct attempt *attempt, int status,
                        const json_t *reply)
{
    AUTO_BUFFER struct buffer text = { 0 };
    json_append(&text, reply);
    LOCK(&memory->lock);
    attempt->status = status;
    attempt->reply = xstrdup(buffer_text(&text));
    TAILQ_INSERT_TAIL(&memory->finished, attempt, link);
    memory->spent += cost(attempt);
    prune(memory, attempt->began);
}

void idempotency_forget(struct idempotency *memory, struct attempt *attempt)
{
    LOCK(&memory->lock);
    drop(memory, attempt);
}
