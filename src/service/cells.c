#include "service/cells.h"

#include <stdatomic.h>
#include <zlib.h>

#include "base/memory.h"
#include "cascade/cascade.h"
#include "govern/redaction.h"
#include "sandbox/kernels.h"
#include "service/deed.h"
#include "service/internal.h"
#include "service/transcript.h"

/* How much of a cell's code a record shows. */
#define CODE_SHOWN (64 * KiB)

/* Of the changes to one sandbox's contexts by visitors with no token, each of which is recorded. */
#define STRANGERS_BURST 200
#define STRANGERS_INTERVAL SECOND

/* Cells */

static json_t *describe_context(const struct cell_context *context)
{
    return json_pack("{so ss* so*}", "contextID", json_text(context->id), "language",
                     context->language, "cwd", context->folder ? json_text(context->folder) : NULL);
}

static int begin_cell(struct deed *deed, const struct cell *cell, const json_t *variables,
                      struct error *err)
{
    deed_take_mark(deed, cell->env);
    AUTO_JSON json_t *whole = describe_context(&cell->context);
    json_t *input = json_copy(whole);
    json_object_set_new(whole, "code", json_text(cell->code));
    json_object_set(whole, "envs", (json_t *)cell->env);
    AUTO_BUFFER struct buffer secret = { 0 };
    json_append(&secret, whole);

    json_t *code = redact(cell->code, strlen(cell->code), CODE_SHOWN, variables);
    json_object_set_new(input, "text", redaction_one_line(json_string_value(code)));
    json_object_set_new(input, "code", code);
    json_object_set_new(input, "envs", redaction_names(cell->env));
    AUTO_FREE char *subject = action_trim(cell->code);
    struct intent intent = {
        .action = "code",
        .input = input,
        .secret = &secret,
        .gate = { ACTION_CODE, .subject = subject, .input = whole, .variables = variables },
    };
    return deed_begin(deed, intent, err);
}

static int run(struct deed *deed, const struct visitor *visitor, const struct cell *cell,
               struct cell_sink sink, struct cell_report *report, struct error *err)
{
    if (sandbox_tier(deed->sandbox))
        return cascade_run(deed->service->cascade, deed->sandbox, cell, visitor->client_fd, sink,
                           report, err);
    AUTO_VISIT struct visit visit = { 0 };
    if (deed_visit(deed, visitor, &visit, err) < 0)
        return -1;
    report->tier = 3;
    return kernels_run(&visit, cell, NULL, sink, err);
}

int service_run_cell(struct service *service, const struct visitor *visitor,
                     const struct cell *cell, struct cell_sink sink, struct error *err)
{
    AUTO_DEED struct deed deed = { 0 };
    if (deed_for_visitor(&deed, service, visitor, err) < 0)
        return -1;
    AUTO_JSON json_t *variables = json_pack("[o O*]", sandbox_variables(deed.sandbox), cell->env);
    if (begin_cell(&deed, cell, variables, err) < 0)
        return -1;

    AUTO_TRANSCRIPT struct transcript transcript = { 0 };
    struct cell_sink recorded = transcript_begin(&transcript, &deed, sink);
    int result = run(&deed, visitor, cell, recorded, &transcript.report, err);
    transcript_conclude(&transcript, &deed, variables, result < 0 ? err : NULL);
    return result;
}

/* Contexts */

static int admit(struct deed *deed, struct service *service, const struct port_visitor *who,
                 struct error *err)
{
    if (who->visitor.token)
        return deed_for_visitor(deed, service, &who->visitor, err);
    *deed = (struct deed){ service, .client_fd = who->visitor.client_fd };
    deed->sandbox =
        service_find_for_ports(service, &who->visitor, who->traffic_token, &deed->who, err);
    return deed->sandbox ? 0 : -1;
}

int service_admit_to_contexts(struct service *service, const struct port_visitor *who,
                              struct error *err)
{
    AUTO_DEED struct deed deed = { 0 };
    return admit(&deed, service, who, err);
}

/* Or a stranger could fill the disk with records. Few sandboxes share a slot at one time. */
static int pace_strangers(const char *id, struct error *err)
{
    static _Atomic int64_t paid_until[4096];
    _Atomic int64_t *slot =
        &paid_until[crc32_z(0, (const uint8_t *)id, strlen(id)) % ARRAY_LEN(paid_until)];
    int64_t now = clock_now(), before = *slot;
    do {
        if (before > now + STRANGERS_BURST * STRANGERS_INTERVAL)
            return error_set(err, ERROR_EXHAUSTED,
                             "too many changes of contexts: wait, or send X-Access-Token");
    } while (!atomic_compare_exchange_weak(slot, &before, MAX(before, now) + STRANGERS_INTERVAL));
    return 0;
}

static int begin_change(struct deed *deed, struct service *service, const struct port_visitor *who,
                        const char *action, const struct cell_context *context, struct error *err)
{
    if (admit(deed, service, who, err) < 0 ||
        (!*deed->who.key_id && pace_strangers(sandbox_id(deed->sandbox), err) < 0))
        return -1;
    AUTO_FREE char *text = xasprintf("%s context %s", strchr(action, '.') + 1, context->id);
    json_t *input = describe_context(context);
    json_object_set_new(input, "text", redaction_one_line(text));
    return deed_begin(deed, (struct intent){ action, input }, err);
}

int service_create_context(struct service *service, const struct port_visitor *who,
                           const struct cell_context *context, struct error *err)
{
    AUTO_DEED struct deed deed = { 0 };
    AUTO_VISIT struct visit visit = { 0 };
    if (begin_change(&deed, service, who, "context.create", context, err) < 0)
        return -1;
    if (sandbox_tier(deed.sandbox))
        return deed_check(
            &deed, cascade_create_context(service->cascade, deed.sandbox, context, err), err);
    if (deed_visit(&deed, &who->visitor, &visit, err) < 0)
        return -1;
    return deed_check(&deed, kernels_create(&visit, context, err), err);
}

int service_list_contexts(struct service *service, const struct port_visitor *who,
                          struct context_receiver receiver, struct error *err)
{
    AUTO_DEED struct deed deed = { 0 };
    AUTO_VISIT struct visit visit = { 0 };
    if (admit(&deed, service, who, err) < 0)
        return -1;
    if (sandbox_tier(deed.sandbox))
        return cascade_list_contexts(service->cascade, deed.sandbox, receiver, err);
    if (deed_visit(&deed, &who->visitor, &visit, err) < 0)
        return -1;
    return kernels_list(&visit, receiver, err);
}

int service_restart_context(struct service *service, const struct port_visitor *who, const char *id,
                            struct error *err)
{
    AUTO_DEED struct deed deed = { 0 };
    AUTO_VISIT struct visit visit = { 0 };
    struct cell_context context = { id };
    if (begin_change(&deed, service, who, "context.restart", &context, err) < 0)
        return -1;
    if (sandbox_tier(deed.sandbox))
        return deed_check(&deed, cascade_restart_context(service->cascade, deed.sandbox, id, err),
                          err);
    if (deed_visit(&deed, &who->visitor, &visit, err) < 0)
        return -1;
    return deed_check(&deed, kernels_restart(&visit, id, err), err);
}

int service_delete_context(struct service *service, const struct port_visitor *who, const char *id,
                           struct error *err)
{
    AUTO_DEED struct deed deed = { 0 };
    AUTO_VISIT struct visit visit = { 0 };
    struct cell_context context = { id };
    if (begin_change(&deed, service, who, "context.delete", &context, err) < 0)
        return -1;
    if (sandbox_tier(deed.sandbox))
        return deed_check(&deed, cascade_delete_context(service->cascade, deed.sandbox, id, err),
                          err);
    if (deed_visit(&deed, &who->visitor, &visit, err) < 0)
        return -1;
    return deed_check(&deed, kernels_delete(&visit, id, err), err);
}
