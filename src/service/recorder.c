#include "service/recorder.h"

#include "base/clock.h"
#include "base/memory.h"
#include "govern/redaction.h"
#include "sandbox/events.h"
#include "sandbox/outputs.h"
#include "service/deed.h"
#include "service/recorder_internal.h"
#include "service/turns.h"

static const char *const lane_names[LANE_COUNT][2] = {
    [LANE_STDOUT] = { "stdout", "stdoutBytes" },
    [LANE_STDERR] = { "stderr", "stderrBytes" },
};

struct recorder *recorder_new(struct audit *audit)
{
    if (!audit)
        return NULL;
    struct recorder *recorder = xcalloc(1, sizeof(*recorder));
    recorder->audit = audit;
    return recorder;
}

void recorder_free(struct recorder *recorder)
{
    free(recorder);
}

int service_require_audit(const struct service *service, struct error *err)
{
    return service->audit ? 0 : error_set(err, ERROR_CONFLICT, AUDIT_IS_OFF);
}

/* The ends of commands */

json_t *recorder_variables(struct audit *audit, struct sandbox *sandbox, uint64_t command,
                           json_t **start)
{
    json_t *variables = json_pack("[o]", sandbox_variables(sandbox));
    struct error ignored;
    AUTO_BUFFER struct buffer secret = { 0 };
    AUTO_JSON json_t *record = command ? audit_read(audit, command, &secret, &ignored) : NULL;
    AUTO_JSON json_t *launch = json_parse_object(secret.data, secret.len, &ignored);
    /* A snapshot from another node has commands whose numbers are of that node's trail. */
    if (!json_object_get(launch, "cmd") ||
        !text_equal(json_get_text(record, "tenant", ""), sandbox_tenant(sandbox)))
        return variables;
    json_array_append(variables, json_object_get(launch, "envs"));
    *start = take_pointer(&record);
    return variables;
}

static json_t *describe_output(const struct spool *spool, size_t limit, const json_t *variables)
{
    json_t *output = json_object();
    bool truncated = false;
    for (enum output_lane lane = 0; lane < LANE_COUNT; lane++) {
        AUTO_BUFFER struct buffer data = { 0 };
        uint64_t written = spool->header.status.written[lane], offset = 0;
        struct error ignored; /* what cannot be read shows as truncated */
        if (written > 0 && limit > 0)
            spool_copy_lane(spool, lane, &offset, limit + REDACTION_REACH, &data, &ignored);
        json_object_set_new(output, lane_names[lane][0],
                            redact(data.data, data.len, limit, variables));
        truncated |= MIN(data.len, limit) < written;
    }
    json_object_set_new(output, "truncated", json_boolean(truncated));
    return output;
}

static json_t *describe_status(const struct command_status *status, const struct error *refusal,
                               const json_t *variables)
{
    if (refusal)
        return json_pack("{so}", "error", redact_text(refusal->message, variables));
    json_t *result =
        json_pack("{sI sI}", "pid", (json_int_t)status->pid, "durationMs",
                  ((status->ended_at ?: clock_wall()) - status->started_at) / MILLISECOND);
    if (status->state == COMMAND_EXITED || status->state == COMMAND_KILLED)
        json_object_set_new(result, "exitCode",
                            json_integer(status->state == COMMAND_EXITED ? status->result : -1));
    if (status->state == COMMAND_KILLED)
        json_object_set_new(result, "signal", json_integer(status->result));
    if (status->out_of_memory)
        json_object_set_new(result, "outOfMemory", json_true());
    for (enum output_lane lane = 0; lane < LANE_COUNT; lane++)
        json_object_set_new(result, lane_names[lane][1],
                            json_integer((json_int_t)status->written[lane]));
    return result;
}

static void record_command_end(void *context, struct sandbox *sandbox, const struct spool *spool,
                               const struct error *refusal)
{
    static const char *const outcomes[] = { [COMMAND_RUNNING] = "interrupted",
                                            [COMMAND_EXITED] = "exited",
                                            [COMMAND_KILLED] = "killed",
                                            [COMMAND_LOST] = "lost" };
    struct audit *audit = ((struct recorder *)context)->audit;
    const struct command_status *status = &spool->header.status;
    AUTO_JSON json_t *start = NULL;
    AUTO_JSON json_t *variables = recorder_variables(audit, sandbox, status->record, &start);
    /* Without its start, the command's own variables are not known, and nothing can hide them. */
    AUTO_JSON json_t *output =
        describe_output(spool, start ? audit_config(audit)->output_limit : 0, variables);
    AUTO_JSON json_t *result = describe_status(status, refusal, variables);

    /* For replay. In the open, they would let a short secret be guessed. */
    AUTO_BUFFER struct buffer checksums = { 0 };
    if (status->written[LANE_STDOUT] || status->written[LANE_STDERR])
        buffer_printf(&checksums, "%08x %08x", status->checksums[LANE_STDOUT],
                      status->checksums[LANE_STDERR]);

    struct principal who = { 0 };
    TEXT_COPY(who.key_id, json_get_text(start, "keyID", ""));
    struct audit_mark mark = audit_record_mark(start);
    char name[AUDIT_ACTION_SIZE];
    struct audit_entry entry = {
        .tenant = sandbox_tenant(sandbox),
        .who = &who,
        .sandbox_id = sandbox_id(sandbox),
        .action = deed_result_name(status->has_terminal ? "terminal" : "command", name),
        .outcome = refusal ? "failed" : outcomes[MIN(status->state, COMMAND_LOST)],
        .cause = status->record,
        .result = result,
        .output = output,
        .secret = &checksums,
        .mark = &mark,
        .unrefusable = true,
    };
    audit_append(audit, &entry, &(struct error){ 0 });
}

static void catch_up(void *context, struct sandbox *sandbox, const struct spool *spool)
{
    struct error err;
    struct audit_query query = { .cause = spool->header.status.record };
    AUTO_JSON json_t *end = audit_find(((struct recorder *)context)->audit, &query, &err);
    if (!end && err.kind == ERROR_NOT_FOUND)
        record_command_end(context, sandbox, spool, NULL);
}

static void close_last_turn(void *recorder, struct sandbox *sandbox)
{
    turns_close(recorder, NULL, sandbox);
}

struct fleet_witness recorder_witness(struct recorder *recorder)
{
    if (!recorder)
        return (struct fleet_witness){ 0 };
    return (struct fleet_witness){ recorder, record_command_end, catch_up, close_last_turn };
}

/* Changes of state */

/* Takes the references to input and result. */
static void record_change(struct recorder *recorder, const struct sandbox_record *sandbox,
                          const char *action, json_t *input, json_t *result)
{
    struct audit_entry entry = { .tenant = sandbox->tenant,
                                 .sandbox_id = sandbox->id,
                                 .action = action,
                                 .input = input,
                                 .outcome = "ok",
                                 .result = result,
                                 .unrefusable = true };
    audit_append(recorder->audit, &entry, &(struct error){ 0 });
    json_decref(input);
    json_decref(result);
}

/* What a request has asked for is recorded with it, and sleep is not seen. */
static void observe(void *recorder, const struct sandbox_event *event)
{
    const struct sandbox_record *sandbox = event->record;
    if (event->kind == HAPPENED_END) {
        const char *reason = end_reason_name(sandbox->end_reason);
        record_change(recorder, sandbox, "sandbox.end",
                      json_pack("{ss+}", "text", "ended: ", reason),
                      json_pack("{ss}", "endReason", reason));
    } else if (event->kind == HAPPENED_LEAVE) {
        record_change(recorder, sandbox, "sandbox.leave",
                      json_pack("{ss}", "text", "leave this node"), NULL);
    } else if (event->kind == HAPPENED_ARRIVE) {
        record_change(recorder, sandbox, "sandbox.arrive",
                      json_pack("{ss}", "text", "arrive from another node"), NULL);
    } else if (event->kind == HAPPENED_PAUSE && event->value) {
        record_change(
            recorder, sandbox, "sandbox.pause",
            json_pack("{ss sb}", "text", "pause at its deadline", "memory", !sandbox->disk_only),
            NULL);
    } else if (event->kind == HAPPENED_RESUME && event->value) {
        record_change(recorder, sandbox, "sandbox.resume",
                      json_pack("{ss}", "text", "resume for traffic"), NULL);
    }
}

static bool lives(void *fleet, const char *id)
{
    AUTO_SANDBOX struct sandbox *sandbox = fleet_find(fleet, id);
    return sandbox;
}

int recorder_start(struct recorder *recorder, struct fleet *fleet, struct templates *templates,
                   struct error *err)
{
    if (!recorder)
        return 0;
    recorder->fleet = fleet;
    recorder->templates = templates;
    fleet_observe(fleet, observe, recorder);
    return audit_start(recorder->audit, lives, fleet, err);
}
