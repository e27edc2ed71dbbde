#include "service/transcript.h"

#include <zlib.h>

#include "base/memory.h"
#include "govern/redaction.h"

/* A longer error is recorded without its words, as it would take long to parse. */
#define ERROR_LIMIT (256 * KiB)
#define ERROR_SHOWN KiB

static const char *const lane_names[TRANSCRIPT_LANES][2] = {
    [TRANSCRIPT_STDOUT] = { "stdout", "stdoutBytes" },
    [TRANSCRIPT_STDERR] = { "stderr", "stderrBytes" },
    [TRANSCRIPT_RESULTS] = { NULL, "resultBytes" },
};

static void note(struct transcript *transcript, enum transcript_lane which,
                 const struct cell_event *event)
{
    __auto_type lane = &transcript->lanes[which];
    size_t room = lane_names[which][0] ? transcript->limit + REDACTION_REACH - lane->start.len : 0;
    buffer_append(&lane->start, event->data, MIN(event->len, room));
    lane->len += event->len;
    lane->checksum = crc32_z(lane->checksum, (const uint8_t *)event->data, event->len);
}

static int take(void *context, const struct cell_event *event, struct error *err)
{
    struct transcript *transcript = context;
    if (event->kind == CELL_STDOUT && event->len)
        note(transcript, TRANSCRIPT_STDOUT, event);
    else if (event->kind == CELL_STDERR && event->len)
        note(transcript, TRANSCRIPT_STDERR, event);
    else if (event->kind == CELL_RESULT)
        note(transcript, TRANSCRIPT_RESULTS, event);
    else if (event->kind == CELL_ERROR && !transcript->has_raised && event->len <= ERROR_LIMIT)
        buffer_append(&transcript->error, event->data, event->len);
    transcript->has_raised |= event->kind == CELL_ERROR;
    return transcript->client.take(transcript->client.context, event, err);
}

struct cell_sink transcript_begin(struct transcript *transcript, const struct deed *deed,
                                  struct cell_sink client)
{
    if (!deed->record)
        return client;
    transcript->client = client;
    transcript->limit = audit_config(deed->service->audit)->output_limit;
    transcript->began = clock_now();
    return (struct cell_sink){ take, transcript };
}

static json_t *describe_error(const struct buffer *line, const json_t *variables)
{
    AUTO_JSON json_t *error = json_parse_object(line->data, line->len, &(struct error){ 0 });
    AUTO_FREE char *text = xasprintf("%s: %s", json_get_text(error, "name", "Error"),
                                     json_get_text(error, "value", ""));
    return redact(text, strlen(text), ERROR_SHOWN, variables);
}

static const char *outcome_of(const struct transcript *transcript, const struct error *failure)
{
    if (!failure)
        return transcript->has_raised ? "raised" : "ok";
    bool was_cut = failure->kind == ERROR_DISCONNECTED || failure->kind == ERROR_SANDBOX_GONE;
    return was_cut ? "interrupted" : "failed";
}

void transcript_conclude(const struct transcript *transcript, struct deed *deed,
                         const json_t *variables, const struct error *failure)
{
    if (!deed->record)
        return;
    const struct cell_report *report = &transcript->report;
    json_t *result =
        json_pack("{sI so* so*}", "durationMs", (clock_now() - transcript->began) / MILLISECOND,
                  "tier", report->tier ? json_integer(report->tier) : NULL, "reason",
                  *report->reason ? redact_text(report->reason, variables) : NULL);
    if (failure)
        json_object_set_new(result, "error", redact_text(failure->message, variables));
    else if (transcript->has_raised)
        json_object_set_new(result, "error", describe_error(&transcript->error, variables));

    /* For replay. In the open, they would let a short secret be guessed. */
    AUTO_BUFFER struct buffer checksums = { 0 };
    AUTO_JSON json_t *output = json_object();
    bool truncated = false;
    for (enum transcript_lane which = 0; which < TRANSCRIPT_LANES; which++) {
        __auto_type lane = &transcript->lanes[which];
        buffer_printf(&checksums, "%08x", lane->checksum);
        json_object_set_new(result, lane_names[which][1], json_integer((json_int_t)lane->len));
        if (!lane_names[which][0])
            continue;
        json_object_set_new(
            output, lane_names[which][0],
            redact(lane->start.data, lane->start.len, transcript->limit, variables));
        truncated |= lane->len > transcript->limit;
    }
    json_object_set_new(output, "truncated", json_boolean(truncated));
    deed_conclude_with_output(deed, outcome_of(transcript, failure), result, output, &checksums);
}

void transcript_free(struct transcript *transcript)
{
    for (enum transcript_lane which = 0; which < TRANSCRIPT_LANES; which++)
        buffer_free(&transcript->lanes[which].start);
    buffer_free(&transcript->error);
}
