#include "base/span.h"

#include <string.h>

#include "base/clock.h"
#include "base/metrics.h"
#include "base/random.h"

static struct metric operations = {
    "ramet_operation_duration_seconds",
    METRIC_HISTOGRAM,
    "How long lifecycle operations and their steps took, for requests and in the background.",
    { "operation", "origin" },
};

static struct {
    span_sink_fn *take;
    void *context;
} sink;

void span_set_sink(span_sink_fn *take, void *context)
{
    sink.take = take;
    sink.context = context;
}

struct span span_begin(const char *name)
{
    struct span span = { name, clock_now() };
    if (trace_current.sampled && sink.take) {
        random_bytes(span.id, SPAN_ID_BYTES);
        memcpy(span.parent, trace_current.span, SPAN_ID_BYTES);
        memcpy(trace_current.span, span.id, SPAN_ID_BYTES);
    }
    return span;
}

int64_t span_end(struct span *span, const struct log_field *attributes)
{
    int64_t duration = clock_now() - span->started_at;
    if (trace_current.sampled && sink.take) {
        memcpy(trace_current.span, span->parent, SPAN_ID_BYTES);
        sink.take(sink.context, span, duration, attributes);
    }
    return duration;
}

void operation_span_end(struct operation_span *operation)
{
    const struct log_field attributes[] = { { "ramet.sandbox.id", operation->sandbox_id }, { 0 } };
    int64_t duration = span_end(&operation->span, attributes);
    const char *origin = *trace_current.request_id ? "request" : "background";
    metric_observe(&operations, LABELS(operation->span.name, origin), duration);
}
