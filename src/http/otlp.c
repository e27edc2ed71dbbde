/*
 * A span is encoded where it ends and appended to one buffer, which is the body of the next request
 * but for its head. One thread sends that a second later, or sooner if it is long. While the
 * collector is slow the buffer fills, and then spans are dropped: no request ever waits for it.
 *
 * The few messages are written by hand, with the field numbers of opentelemetry-proto 1.
 */
#include "http/otlp.h"

#include <endian.h>
#include <limits.h>
#include <unistd.h>

#include "base/agenda.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/metrics.h"
#include "base/span.h"
#include "base/thread.h"
#include "http/fetch.h"
#include "http/url.h"

#define TRACES_PATH "/v1/traces"
#define BATCH_DELAY (1 * SECOND)
#define BATCH_SIZE (256 * KiB)
#define QUEUE_LIMIT (4 * MiB)
#define PATIENCE (20 * SECOND)
#define DRAIN_PATIENCE (2 * SECOND)

enum wire_type {
    WIRE_VARINT = 0,
    WIRE_FIXED64 = 1,
    WIRE_BYTES = 2
};

enum field_number {
    REQUEST_RESOURCE_SPANS = 1,
    RESOURCE_SPANS_RESOURCE = 1,
    RESOURCE_SPANS_SCOPE_SPANS = 2,
    RESOURCE_ATTRIBUTES = 1,
    SCOPE_SPANS_SCOPE = 1,
    SCOPE_SPANS_SPANS = 2,
    SCOPE_NAME = 1,
    SPAN_TRACE_ID = 1,
    SPAN_ID = 2,
    SPAN_TRACE_STATE = 3,
    SPAN_PARENT_ID = 4,
    SPAN_NAME = 5,
    SPAN_KIND = 6,
    SPAN_START = 7,
    SPAN_END = 8,
    SPAN_ATTRIBUTES = 9,
    SPAN_STATUS = 15,
    STATUS_MESSAGE = 2,
    STATUS_CODE = 3,
    PAIR_KEY = 1,
    PAIR_VALUE = 2,
    VALUE_STRING = 1,
    VALUE_INT = 3,
};

enum {
    KIND_INTERNAL = 1,
    KIND_SERVER = 2,
    CODE_ERROR = 2
};

static struct metric spans = {
    "ramet_otlp_spans_total",
    METRIC_COUNTER,
    "Spans that the collector took, did not take, or had no room to wait.",
    { "outcome" }
};

struct batch {
    struct buffer spans;
    int64_t count;
};

struct otlp {
    char *url;
    struct strings headers;
    struct agenda *sender;
    atomic_bool cancelled;
    bool is_failing; /* the sender's alone */

    pthread_mutex_t lock; /* all below */
    pthread_cond_t settled;
    struct batch queue;
    int64_t unsettled; /* spans in the queue, or on their way */
};

/* Protobuf */

static size_t write_varint(uint8_t out[10], uint64_t value)
{
    size_t len = 0;
    for (; value >= 0x80; value >>= 7)
        out[len++] = (uint8_t)(value | 0x80);
    out[len++] = (uint8_t)value;
    return len;
}

static void put_varint(struct buffer *out, uint64_t value)
{
    uint8_t bytes[10];
    buffer_append(out, bytes, write_varint(bytes, value));
}

static void put_number(struct buffer *out, enum field_number field, uint64_t value)
{
    put_varint(out, field << 3 | WIRE_VARINT);
    put_varint(out, value);
}

static void put_time(struct buffer *out, enum field_number field, int64_t time)
{
    uint64_t bytes = htole64(time);
    put_varint(out, field << 3 | WIRE_FIXED64);
    buffer_append(out, &bytes, sizeof(bytes));
}

/* What is appended up to close_field() is its contents. Gives where they start. */
static size_t open_field(struct buffer *out, enum field_number field)
{
    put_varint(out, field << 3 | WIRE_BYTES);
    return out->len;
}

static void close_field(struct buffer *out, size_t start)
{
    uint8_t prefix[10];
    size_t len = out->len - start, width = write_varint(prefix, len);
    buffer_append(out, prefix, width);
    memmove(out->data + start + width, out->data + start, len);
    memcpy(out->data + start, prefix, width);
}

static void put_bytes(struct buffer *out, enum field_number field, const void *data, size_t len)
{
    size_t start = open_field(out, field);
    buffer_append(out, data, len);
    close_field(out, start);
}

/* A string that is not UTF-8 would have the whole batch refused. */
static void put_text(struct buffer *out, enum field_number field, const char *text)
{
    size_t start = open_field(out, field);
    text_append_utf8(out, text, strlen(text));
    close_field(out, start);
}

/* Messages */

static void put_attributes(struct buffer *out, enum field_number field,
                           const struct log_field *attributes)
{
    for (const struct log_field *each = attributes; each && each->name; each++) {
        if (!each->text || !*each->text)
            continue;
        size_t pair = open_field(out, field);
        put_text(out, PAIR_KEY, each->name);
        size_t value = open_field(out, PAIR_VALUE);
        if (each->is_number)
            put_number(out, VALUE_INT, strtoll(each->text, NULL, 10));
        else
            put_text(out, VALUE_STRING, each->text);
        close_field(out, value);
        close_field(out, pair);
    }
}

static void put_span(struct buffer *out, const struct span *span, int64_t duration,
                     const struct log_field *attributes)
{
    static const uint8_t nobody[SPAN_ID_BYTES];
    size_t whole = open_field(out, SCOPE_SPANS_SPANS);
    put_bytes(out, SPAN_TRACE_ID, trace_current.id, TRACE_ID_BYTES);
    put_bytes(out, SPAN_ID, span->id, SPAN_ID_BYTES);
    if (trace_current.state)
        put_text(out, SPAN_TRACE_STATE, trace_current.state);
    if (memcmp(span->parent, nobody, SPAN_ID_BYTES) != 0)
        put_bytes(out, SPAN_PARENT_ID, span->parent, SPAN_ID_BYTES);
    put_text(out, SPAN_NAME, span->name);
    put_number(out, SPAN_KIND, span->serves ? KIND_SERVER : KIND_INTERNAL);
    put_time(out, SPAN_START, trace_current.epoch + span->started_at);
    put_time(out, SPAN_END, trace_current.epoch + span->started_at + duration);
    put_attributes(out, SPAN_ATTRIBUTES, attributes);
    if (span->fault) {
        size_t status = open_field(out, SPAN_STATUS);
        put_text(out, STATUS_MESSAGE, span->fault);
        put_number(out, STATUS_CODE, CODE_ERROR);
        close_field(out, status);
    }
    close_field(out, whole);
}

static void put_request(struct buffer *out, const struct batch *batch)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, HOST_NAME_MAX);
    const struct log_field attributes[] = {
        { "service.name", "ramet" },
        { "service.version", RAMET_VERSION },
        { "host.name", host },
        { 0 },
    };
    size_t resource_spans = open_field(out, REQUEST_RESOURCE_SPANS);
    size_t resource = open_field(out, RESOURCE_SPANS_RESOURCE);
    put_attributes(out, RESOURCE_ATTRIBUTES, attributes);
    close_field(out, resource);

    size_t scope_spans = open_field(out, RESOURCE_SPANS_SCOPE_SPANS);
    size_t scope = open_field(out, SCOPE_SPANS_SCOPE);
    put_text(out, SCOPE_NAME, "ramet");
    close_field(out, scope);
    buffer_append(out, batch->spans.data, batch->spans.len);
    close_field(out, scope_spans);
    close_field(out, resource_spans);
}

/* Sending */

static int post(struct otlp *otlp, const struct batch *batch, struct error *err)
{
    AUTO_BUFFER struct buffer body = { 0 };
    put_request(&body, batch);
    const struct fetch_request request = {
        .method = "POST",
        .url = otlp->url,
        .reach = REACH_EVERYWHERE,
        .headers = &otlp->headers,
        .body = body.data,
        .body_len = body.len,
        .body_limit = 64 * KiB,
        .deadline = deadline_in(PATIENCE),
        .cancelled = &otlp->cancelled,
    };
    AUTO_FETCHED struct fetch_reply reply = { 0 };
    int result;
    unsigned attempt = 0;
    do
        result = fetch(&request, &reply, err);
    while (!otlp->cancelled &&
           fetch_should_retry(result, &reply, err, attempt++, request.deadline));
    if (result == 0 && reply.status / 100 != 2)
        return error_set(err, ERROR_DISCONNECTED, "the collector answered %ld", reply.status);
    return result;
}

static void send_queue(void *pointer, const char *key)
{
    struct otlp *otlp = pointer;
    struct batch batch;
    {
        LOCK(&otlp->lock);
        batch = otlp->queue;
        otlp->queue = (struct batch){ 0 };
    }
    if (batch.count == 0)
        return;
    struct error err;
    bool failed = post(otlp, &batch, &err) < 0;
    if (failed && !otlp->is_failing && !otlp->cancelled)
        log_warn("spans are being lost: %s", err.message);
    otlp->is_failing = failed;
    metric_add(&spans, LABELS(failed ? "failed" : "exported"), batch.count);
    buffer_free(&batch.spans);

    LOCK(&otlp->lock);
    otlp->unsettled -= batch.count;
    pthread_cond_broadcast(&otlp->settled);
}

static void send_within(struct otlp *otlp, int64_t delay)
{
    agenda_add(otlp->sender, "batch", send_queue, deadline_in(delay));
}

static void take_span(void *pointer, const struct span *span, int64_t duration,
                      const struct log_field *attributes)
{
    struct otlp *otlp = pointer;
    AUTO_BUFFER struct buffer encoded = { 0 };
    buffer_reserve(&encoded, 1 * KiB);
    put_span(&encoded, span, duration, attributes);

    LOCK(&otlp->lock);
    struct batch *queue = &otlp->queue;
    if (queue->spans.len + encoded.len > QUEUE_LIMIT) {
        metric_add(&spans, LABELS("dropped"), 1);
        return;
    }
    buffer_append(&queue->spans, encoded.data, encoded.len);
    otlp->unsettled++;
    if (++queue->count == 1 || queue->spans.len >= BATCH_SIZE)
        send_within(otlp, queue->spans.len >= BATCH_SIZE ? 0 : BATCH_DELAY);
}

/* A value may be a secret, so no error quotes one. */
static int read_headers(const char *text, struct strings *out, struct error *err)
{
    static const char token[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_.";
    AUTO_STRINGS struct strings pairs = { 0 };
    strings_split(&pairs, text, ",");
    for (size_t i = 0; i < pairs.count; i++) {
        const char *name = pairs.items[i] + strspn(pairs.items[i], " ");
        size_t len = strspn(name, token);
        const char *rest = text_after(name + len + strspn(name + len, " "), "=");
        AUTO_FREE char *value = len && rest ? url_decode(rest, strlen(rest), err) : NULL;
        if (!value || strpbrk(value, "\r\n"))
            return error_set(err, ERROR_INVALID,
                             "otlp.headers: entry %zu is not name=value, with any comma or percent "
                             "sign in the value written as %%2C or %%25",
                             i + 1);
        strings_addf(out, "%.*s: %s", (int)len, name, value + strspn(value, " "));
    }
    return 0;
}

static char *traces_url(const char *endpoint)
{
    int len = (int)strcspn(endpoint, "?#");
    const char *query = endpoint + len;
    while (len > 0 && endpoint[len - 1] == '/')
        len--;
    bool is_whole = memmem(endpoint, len, TRACES_PATH, strlen(TRACES_PATH));
    return xasprintf("%.*s%s%s", len, endpoint, is_whole ? "" : TRACES_PATH, query);
}

struct otlp *otlp_open(const char *endpoint, const char *headers, struct error *err)
{
    if (fetch_check_url(endpoint, REACH_EVERYWHERE, err) < 0) {
        error_wrap(err, "otlp.endpoint");
        return NULL;
    }
    struct otlp *otlp = xmalloc(sizeof(*otlp));
    *otlp = (struct otlp){ traces_url(endpoint), .sender = agenda_new(otlp) };
    strings_add(&otlp->headers, "Content-Type: application/x-protobuf");
    if (read_headers(headers ?: "", &otlp->headers, err) < 0 ||
        agenda_start(otlp->sender, "otlp", 1, err) < 0) {
        otlp_close(otlp);
        return NULL;
    }
    metric_add(&spans, LABELS("failed"), 0);
    metric_add(&spans, LABELS("dropped"), 0);
    span_set_sink(take_span, otlp);
    return otlp;
}

void otlp_drain(struct otlp *otlp)
{
    if (!otlp)
        return;
    int64_t deadline = deadline_in(DRAIN_PATIENCE);
    LOCK(&otlp->lock);
    send_within(otlp, 0);
    while (otlp->unsettled > 0 && condition_wait(&otlp->settled, &otlp->lock, deadline))
        continue;
}

void otlp_close(struct otlp *otlp)
{
    if (!otlp)
        return;
    span_set_sink(NULL, NULL);
    otlp->cancelled = true;
    agenda_free(otlp->sender);
    buffer_free(&otlp->queue.spans);
    strings_free(&otlp->headers);
    free(otlp->url);
    free(otlp);
}
