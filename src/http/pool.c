#include "http/pool.h"

#include <poll.h>
#include <strings.h>
#include <sys/eventfd.h>
#include <sys/queue.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/thread.h"

#define IDLE_LIMIT 512
#define CONNECT_TIMEOUT (3 * SECOND)

struct connection {
    char *url;
    struct http_client *client;
    TAILQ_ENTRY(connection) link;
};

struct http_pool {
    struct tls_client *tls;
    int halted; /* an eventfd */

    pthread_mutex_t lock;
    TAILQ_HEAD(connections, connection) idle; /* the last used first */
    size_t count;
};

static void connection_free(struct connection *connection)
{
    if (!connection)
        return;
    http_client_free(connection->client);
    free(connection->url);
    free(connection);
}

struct http_pool *http_pool_new(struct tls_client *tls)
{
    struct http_pool *pool = xmalloc(sizeof(*pool));
    *pool = (struct http_pool){ tls, eventfd(0, EFD_CLOEXEC) };
    TAILQ_INIT(&pool->idle);
    return pool;
}

void http_pool_halt(struct http_pool *pool)
{
    eventfd_write(pool->halted, 1);
}

/* With url NULL, any. */
static struct connection *take_idle(struct http_pool *pool, const char *url)
{
    LOCK(&pool->lock);
    struct connection *connection = TAILQ_FIRST(&pool->idle);
    while (connection && url && !text_equal(connection->url, url))
        connection = TAILQ_NEXT(connection, link);
    if (connection) {
        TAILQ_REMOVE(&pool->idle, connection, link);
        pool->count--;
    }
    return connection;
}

static void drop_idle(struct http_pool *pool, const char *url)
{
    for (struct connection *connection; (connection = take_idle(pool, url));)
        connection_free(connection);
}

void http_pool_free(struct http_pool *pool)
{
    if (!pool)
        return;
    drop_idle(pool, NULL);
    close_fd(&pool->halted);
    free(pool);
}

/* Gives the one that has had to make room, or NULL. */
static struct connection *keep(struct http_pool *pool, struct connection *connection)
{
    LOCK(&pool->lock);
    TAILQ_INSERT_HEAD(&pool->idle, connection, link);
    if (++pool->count <= IDLE_LIMIT)
        return NULL;
    struct connection *oldest = TAILQ_LAST(&pool->idle, connections);
    TAILQ_REMOVE(&pool->idle, oldest, link);
    pool->count--;
    return oldest;
}

static struct connection *obtain(struct http_pool *pool, const char *url, struct error *err)
{
    struct connection *connection = take_idle(pool, url);
    struct http_client *client = connection ? NULL : http_client_new(url, pool->halted, err);
    if (client) {
        connection = xmalloc(sizeof(*connection));
        *connection = (struct connection){ xstrdup(url), client };
    }
    return connection;
}

static int read_answer(struct http_client *client, int64_t deadline, struct http_answer *answer,
                       struct error *err)
{
    struct http_head head;
    if (http_client_await(client, deadline, &head, err) < 0)
        return -1;
    answer->status = head.status;
    for (size_t i = 0; i < head.header_count; i++) {
        strings_add(&answer->names, head.headers[i].name);
        strings_add(&answer->values, head.headers[i].value);
    }
    const uint8_t *data;
    ssize_t len;
    while ((len = http_client_read(client, &data, deadline, err)) > 0) {
        if (answer->body.len + len > HTTP_ANSWER_LIMIT)
            return error_set(err, ERROR_TOO_LARGE, "the answer is longer than %u MiB",
                             (unsigned)(HTTP_ANSWER_LIMIT / MiB));
        buffer_append(&answer->body, data, len);
    }
    return (int)len;
}

static int converse(struct http_client *client, const struct http_question *question,
                    struct http_answer *answer, struct error *err)
{
    const struct buffer *body = question->body ?: &(struct buffer){ 0 };
    if (http_client_begin(client, question->method, question->target,
                          question->headers ?: &(struct strings){ 0 }, (int64_t)body->len, err) < 0)
        return -1;
    answer->was_asked = true;
    if (http_client_write(client, body->data, body->len, err) < 0)
        return -1;
    return read_answer(client, question->deadline, answer, err);
}

int http_pool_ask(struct http_pool *pool, const struct http_question *question,
                  struct http_answer *answer, struct error *err)
{
    http_answer_free(answer);
    if (fd_wait(pool->halted, POLLIN, 0))
        return error_set(err, ERROR_DISCONNECTED, "the server is stopping");
    struct connection *connection = obtain(pool, question->url, err);
    if (!connection)
        return -1;
    http_client_dial_with(connection->client, pool->tls,
                          MIN(question->deadline - clock_now(), CONNECT_TIMEOUT));
    if (converse(connection->client, question, answer, err) == 0) {
        connection_free(keep(pool, connection));
        return 0;
    }
    /* What broke this one has likely broken its siblings. */
    connection_free(connection);
    drop_idle(pool, question->url);
    return -1;
}

const char *http_answer_header(const struct http_answer *answer, const char *name)
{
    for (size_t i = 0; i < answer->names.count; i++) {
        if (strcasecmp(answer->names.items[i], name) == 0)
            return answer->values.items[i];
    }
    return NULL;
}

void http_answer_free(struct http_answer *answer)
{
    strings_free(&answer->names);
    strings_free(&answer->values);
    buffer_free(&answer->body);
    *answer = (struct http_answer){ 0 };
}
