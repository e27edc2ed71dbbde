/* Traces, the log, metrics, and the bounds of the queues of spans and of webhooks' events. */
#include <unistd.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/metrics.h"
#include "base/span.h"
#include "base/thread.h"
#include "govern/webhooks.h"
#include "http/otlp.h"
#include "http/reach.h"
#include "http/socket.h"
#include "sandbox/scratch.h"

#define TRACE "0af7651916cd43dd8448eb211c80319c"
#define SPAN "b7ad6b7169203331"

static void test_a_traceparent_is_continued_only_if_it_is_sound(void **state)
{
    static const struct {
        const char *header;
        bool continued, sampled;
    } cases[] = {
        { "00-" TRACE "-" SPAN "-01", true, true },
        { "00-" TRACE "-" SPAN "-03", true, true },
        { "00-" TRACE "-" SPAN "-02", true, false },
        { "01-" TRACE "-" SPAN "-01-more", true, true },
        { "00-" TRACE "-" SPAN "-01-more" },
        { "ff-" TRACE "-" SPAN "-01" },
        { "00-" TRACE "-" SPAN "-1" },
        { "00-" TRACE "0-" SPAN "-01" },
        { "00-" TRACE "-0000000000000000-01" },
        { "00-00000000000000000000000000000000-" SPAN "-01" },
        { "00-0AF7651916CD43DD8448EB211C80319C-" SPAN "-01" },
        { "00-" TRACE },
        { "" },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        char id[2 * TRACE_ID_BYTES + 1], span[2 * SPAN_ID_BYTES + 1];
        trace_begin(NULL, cases[i].header, "a=b", 0);
        text_hex(id, trace_current.id, TRACE_ID_BYTES);
        text_hex(span, trace_current.span, SPAN_ID_BYTES);
        assert_int_equal(text_equal(id, TRACE), cases[i].continued);
        assert_string_equal(span, cases[i].continued ? SPAN : "0000000000000000");
        assert_int_equal(trace_current.state != NULL, cases[i].continued);
        assert_int_equal(trace_current.sampled, cases[i].sampled);
    }
    trace_begin(NULL, "00-" TRACE "-" SPAN "-00", NULL, 100);
    assert_false(trace_current.sampled);
    trace_begin(NULL, NULL, NULL, 100);
    assert_true(trace_current.sampled);
    trace_end();
}

#define ODD_TEXT "a \"b\\\n{\x1b\x7f \xc3\xa9"

/* The barrier has each index run on a thread of its own. */
static void log_something(void *barrier, size_t index)
{
    pthread_barrier_wait(barrier);
    const struct log_field fields[] = { { "n", "7", true }, { "none", "" }, { 0 } };
    log_fields(LOG_LEVEL_WARN, ODD_TEXT "\xff", fields);
}

static void log_on_two_threads(enum log_format format, struct strings *lines)
{
    AUTO_CLOSE int saved = dup(STDERR_FILENO);
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    dup2(ends[1], STDERR_FILENO);
    log_configure((struct log_options){ LOG_LEVEL_INFO, format });
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, 2);
    trace_begin("mine", NULL, NULL, 0);
    thread_for_each(2, 2, log_something, &barrier);
    trace_end();
    dup2(saved, STDERR_FILENO);

    char text[1024] = "";
    assert_true(read(ends[0], text, sizeof(text) - 1) > 0);
    close(ends[0]);
    close(ends[1]);
    strings_split(lines, text, "\n");
    assert_int_equal(lines->count, 2);
}

static void test_lines_stay_whole_and_name_their_request_on_any_thread(void **state)
{
    AUTO_STRINGS struct strings objects = { 0 };
    AUTO_STRINGS struct strings lines = { 0 };
    log_on_two_threads(LOG_FORMAT_JSON, &objects);
    log_on_two_threads(LOG_FORMAT_TEXT, &lines);
    for (size_t i = 0; i < 2; i++) {
        AUTO_JSON json_t *line = json_loads(objects.items[i], 0, NULL);
        AUTO_JSON json_t *expected =
            json_pack("{ss ss si ss}", "level", "warn", "message", ODD_TEXT "\xef\xbf\xbd", "n", 7,
                      "requestID", "mine");
        assert_int_equal(json_object_del(line, "time"), 0);
        assert_true(json_equal(line, expected));
        assert_string_equal(lines.items[i] + RFC3339_SIZE,
                            "warn  a \"b\\\\x0a{\\x1b\\x7f \xc3\xa9\xff n=7 requestID=mine");
    }
}

static double figure(const char *series)
{
    AUTO_BUFFER struct buffer text = { 0 };
    AUTO_FREE char *start = xasprintf("\n%s ", series);
    metrics_write_kept(&text);
    const char *line = strstr(buffer_text(&text), start);
    return line ? strtod(line + strlen(start), NULL) : -1;
}

static void test_buckets_accumulate_and_series_are_bounded(void **state)
{
    static struct metric times = { "t_seconds", METRIC_HISTOGRAM, "T.", { "a" } };
    metric_observe(&times, LABELS("x"), MILLISECOND);
    metric_observe(&times, LABELS("x"), 2 * SECOND);
    metric_observe(&times, LABELS("x"), 1000 * SECOND);
    assert_true(figure("t_seconds_bucket{a=\"x\",le=\"0.0005\"}") == 0);
    assert_true(figure("t_seconds_bucket{a=\"x\",le=\"0.001\"}") == 1);
    assert_true(figure("t_seconds_bucket{a=\"x\",le=\"300\"}") == 2);
    assert_true(figure("t_seconds_bucket{a=\"x\",le=\"+Inf\"}") == 3);
    assert_true(figure("t_seconds_count{a=\"x\"}") == 3);
    assert_true(figure("t_seconds_sum{a=\"x\"}") == 1002.001);

    static struct metric counts = { "c_total", METRIC_COUNTER, "C.", { "a" } };
    metric_add(&counts, LABELS("\"\\\n"), 2);
    for (int i = 1; i <= METRIC_SERIES_LIMIT; i++) {
        AUTO_FREE char *value = xasprintf("%d", i);
        metric_add(&counts, LABELS(value), 1);
    }
    assert_true(figure("c_total{a=\"\\\"\\\\\\n\"}") == 2);
    assert_int_equal(counts.series.count, METRIC_SERIES_LIMIT);
}

/* A listener that never accepts, so that whatever is sent to it waits. */
static char *listen_silently(int *fd)
{
    struct error err;
    assert_ok(*fd = socket_listen("127.0.0.1:0", &err));
    AUTO_FREE char *address = socket_local_address(*fd);
    reach_allow(address);
    return xasprintf("http://%s/", address);
}

static void test_spans_are_dropped_while_the_collector_hangs(void **state)
{
    struct error err;
    AUTO_CLOSE int listener = -1;
    AUTO_FREE char *url = listen_silently(&listener);
    struct otlp *otlp = otlp_open(url, NULL, &err);
    assert_non_null(otlp);
    AUTO_FREE char *long_id = xasprintf("%*s", (int)(64 * KiB), "");
    trace_begin(NULL, NULL, NULL, 100);
    for (int i = 0; i < 200; i++) {
        TIME_OPERATION("step", long_id);
    }
    trace_end();
    assert_true(figure("ramet_otlp_spans_total{outcome=\"dropped\"}") > 0);
    otlp_close(otlp);
}

static void test_a_webhooks_queue_is_bounded_kept_and_deleted_with_it(void **state)
{
    struct error err;
    AUTO_CLOSE int listener = -1;
    AUTO_FREE char *url = listen_silently(&listener);
    char *folder = scratch_create();
    struct catalog *catalog = catalog_open(folder, &err);
    struct webhooks *webhooks = webhooks_open(catalog, 3600 * SECOND, &err);
    struct webhook_record record;
    webhook_record_init(&record, "ours");
    assert_ok(webhook_record_change(&record, &(struct webhook_settings){ .url = url }, &err));
    assert_ok(webhooks_add(webhooks, &record, &err));

    AUTO_FREE char *text = xasprintf("%*s\xc3\xa9", (int)MiB, "");
    for (int i = 0; i < 20; i++)
        webhooks_send(webhooks, "ours", WEBHOOK_APPROVAL_REQUESTED, json_pack("{ss}", "a", text));
    struct webhook_status before, after;
    assert_ok(webhooks_get(webhooks, NULL, record.id, &before, &err));
    assert_int_equal(before.backlog.events, WEBHOOK_BACKLOG_LIMIT / MiB - 1);
    assert_int_equal(before.backlog.events + before.dropped, 20);

    webhooks_close(webhooks);
    webhooks = webhooks_open(catalog, 3600 * SECOND, &err);
    assert_ok(webhooks_get(webhooks, "ours", record.id, &after, &err));
    assert_memory_equal(&before.backlog, &after.backlog, sizeof(after.backlog));

    assert_ok(webhooks_remove(webhooks, record.id, &err));
    assert_ok(catalog_get_backlog(catalog, record.id, &after.backlog, &err));
    assert_int_equal(after.backlog.events, 0);
    assert_true(figure("ramet_webhook_pending_events") == 0);
    webhooks_close(webhooks);
    catalog_close(catalog);
    scratch_remove(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_traceparent_is_continued_only_if_it_is_sound),
        cmocka_unit_test(test_lines_stay_whole_and_name_their_request_on_any_thread),
        cmocka_unit_test(test_buckets_accumulate_and_series_are_bounded),
        cmocka_unit_test(test_spans_are_dropped_while_the_collector_hangs),
        cmocka_unit_test(test_a_webhooks_queue_is_bounded_kept_and_deleted_with_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
