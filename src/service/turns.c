#include "service/turns.h"

#include "base/clock.h"
#include "base/memory.h"
#include "service/births.h"
#include "service/recorder_internal.h"

#define CHECKPOINT_KEY "ramet.checkpoint"

/* Under the 60 s that an SDK waits for an answer. */
#define CHANGE_PATIENCE (50 * SECOND)

int turns_check_metadata(const struct service *service, const json_t *metadata, struct error *err)
{
    const char *value = json_get_text(metadata, CHECKPOINT_KEY, NULL);
    if (value && !turns_have_snapshots(metadata))
        return error_set(err, ERROR_INVALID,
                         "metadata \"" CHECKPOINT_KEY "\" takes \"turn\", not \"%.100s\"", value);
    if (value && !service->audit)
        return error_set(err, ERROR_INVALID, "metadata \"" CHECKPOINT_KEY "\": " AUDIT_IS_OFF);
    return 0;
}

bool turns_have_snapshots(const json_t *metadata)
{
    return text_equal(json_get_text(metadata, CHECKPOINT_KEY, ""), "turn");
}

static int check_name(const char *what, const char *name, struct error *err)
{
    if (!name)
        return 0;
    AUTO_BUFFER struct buffer visible = { 0 };
    text_append_visible(&visible, name);
    if (visible.len < AUDIT_MARK_SIZE && text_equal(buffer_text(&visible), name))
        return 0;
    return error_set(
        err, ERROR_INVALID,
        "a %s takes up to %d bytes of UTF-8 with no control characters, not \"%.100s\"", what,
        AUDIT_MARK_SIZE - 1, buffer_text(&visible));
}

/* The right to change one sandbox's turn. */
struct change {
    struct recorder *recorder;
    struct sandbox *sandbox;
    const struct principal *who;
    struct audit_mark mark; /* as it was once that right was had */
    bool held;
};

static int change_begin(struct change *change, struct error *err)
{
    struct recorder *recorder = change->recorder;
    const char *id = sandbox_id(change->sandbox);
    {
        int64_t deadline = deadline_in(CHANGE_PATIENCE);
        LOCK(&recorder->lock);
        while (map_get(&recorder->changing, id))
            if (!condition_wait(&recorder->changed, &recorder->lock, deadline))
                return error_set(err, ERROR_CONFLICT, "sandbox \"%s\" is still ending a turn", id);
        map_put(&recorder->changing, id, change);
        change->held = true;
    }
    return audit_mark_of(recorder->audit, id, &change->mark, err);
}

static void change_end(struct change *change)
{
    if (!change->held)
        return;
    LOCK(&change->recorder->lock);
    map_remove(&change->recorder->changing, sandbox_id(change->sandbox));
    pthread_cond_broadcast(&change->recorder->changed);
}

#define AUTO_CHANGE __attribute__((cleanup(change_end)))

static struct audit_entry entry_of(const struct change *change, const char *action)
{
    return (struct audit_entry){ .tenant = sandbox_tenant(change->sandbox),
                                 .who = change->who,
                                 .sandbox_id = sandbox_id(change->sandbox),
                                 .action = action,
                                 .outcome = "ok",
                                 .mark = &change->mark };
}

int turns_keep(struct recorder *recorder, const struct sandbox_record *source,
               struct snapshot *snapshot, json_t **id, struct error *err)
{
    struct template_record record = { .tag = DEFAULT_TAG, .automatic = true };
    if (service_keep_snapshot(recorder->templates, &record, source, snapshot, err) < 0)
        return -1;
    *id = json_pack("s+", record.id, ":" DEFAULT_TAG);
    return 0;
}

/* If the sandbox has asked for one. The record gets what a fork of it needs beside. */
static int take_snapshot(const struct change *change, json_t *input, json_t *result,
                         struct error *err)
{
    AUTO_RECORD struct sandbox_record before = { 0 };
    sandbox_describe(change->sandbox, &before);
    if (!turns_have_snapshots(before.options.metadata))
        return 0;
    AUTO_RECORD struct sandbox_record source = { 0 };
    AUTO_SNAPSHOT struct snapshot *snapshot =
        sandbox_capture(change->sandbox, CAPTURE_LASTING, &source, err);
    json_t *id;
    if (!snapshot || turns_keep(change->recorder, &source, snapshot, &id, err) < 0)
        return error_wrap(err, "take the snapshot that ends turn \"%s\"", change->mark.turn);
    json_object_set_new(result, "snapshotID", id);
    json_object_update_new(input, birth_describe_options(&source.options));
    return 0;
}

/* Unless it is the last, a turn whose snapshot fails goes on. */
static int end_turn(const struct change *change, bool is_last, uint64_t *record, struct error *err)
{
    AUTO_JSON json_t *input = json_pack("{ss+}", "text", "end turn ", change->mark.turn);
    AUTO_JSON json_t *result = json_object();
    bool failed = audit_check_room(change->recorder->audit, err) < 0 ||
                  take_snapshot(change, input, result, err) < 0;
    if (failed && !is_last)
        return -1;
    if (failed)
        json_object_set_new(result, "error", json_text(err->message));
    struct audit_entry entry = entry_of(change, AUDIT_TURN_END);
    entry.input = input;
    entry.result = result;
    entry.outcome = failed ? "failed" : "ok";
    entry.unrefusable = true;
    return audit_append_numbered(change->recorder->audit, &entry, record, err);
}

int turns_enter(const struct deed *deed, struct error *err)
{
    const struct asked_mark *asked = &deed->asked;
    struct audit *audit = deed->service->audit;
    if (check_name("turn", asked->turn, err) < 0 || check_name("role", asked->role, err) < 0)
        return -1;
    if (!asked->turn || !deed->sandbox || !audit)
        return 0;

    AUTO_CHANGE struct change change = { deed->service->recorder, deed->sandbox, &deed->who };
    if (change_begin(&change, err) < 0)
        return -1;
    if (text_equal(change.mark.turn, asked->turn))
        return 0;
    if (*change.mark.turn && end_turn(&change, false, &(uint64_t){ 0 }, err) < 0)
        return -1;
    TEXT_COPY(change.mark.turn, asked->turn);
    TEXT_COPY(change.mark.role, asked->role ?: "");
    AUTO_JSON json_t *input = json_pack("{ss+}", "text", "begin turn ", asked->turn);
    struct audit_entry entry = entry_of(&change, AUDIT_TURN_BEGIN);
    entry.input = input;
    return audit_append(audit, &entry, err);
}

void turns_close(struct recorder *recorder, const struct principal *who, struct sandbox *sandbox)
{
    struct error err;
    AUTO_CHANGE struct change change = { recorder, sandbox, who };
    if (recorder && change_begin(&change, &err) == 0 && *change.mark.turn)
        end_turn(&change, true, &(uint64_t){ 0 }, &err);
}

static int end_turn_now(const struct deed *deed, uint64_t *record, struct error *err)
{
    if (service_require_audit(deed->service, err) < 0)
        return -1;
    AUTO_CHANGE struct change change = { deed->service->recorder, deed->sandbox, &deed->who };
    if (change_begin(&change, err) < 0)
        return -1;
    if (!*change.mark.turn)
        return error_set(err, ERROR_CONFLICT, "sandbox \"%s\" is in no turn",
                         sandbox_id(deed->sandbox));
    return end_turn(&change, false, record, err);
}

json_t *service_end_turn(struct service *service, const struct caller *caller, const char *id,
                         struct error *err)
{
    AUTO_DEED struct deed deed = { 0 };
    uint64_t record;
    if (deed_for_caller(&deed, service, caller, id, err) < 0 ||
        end_turn_now(&deed, &record, err) < 0)
        return NULL;
    return audit_read(service->audit, record, NULL, err);
}
