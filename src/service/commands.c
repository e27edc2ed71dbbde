#include "service/commands.h"

#include <limits.h>

#include "base/memory.h"
#include "govern/redaction.h"
#include "sandbox/guest.h"
#include "service/deed.h"
#include "service/launch.h"
#include "service/recorder_internal.h"
#include "service/traffic.h"

/* How much of a command's text, and of a piece of its input, a record shows. */
#define TEXT_LIMIT (64 * KiB)
#define INPUT_SHOWN (4 * KiB)

void attachment_end(struct attachment *attachment)
{
    if (attachment->reader)
        output_reader_close(attachment->reader);
    visit_end(&attachment->visit);
}

static json_t *describe_launch(const json_t *launch, const char *subject, const json_t *variables)
{
    json_t *envs = json_object_get(launch, "envs");
    json_t *command = redact(subject, strlen(subject), TEXT_LIMIT, variables);
    json_t *input = json_pack("{so so so*}", "text", redaction_one_line(json_string_value(command)),
                              "command", command, "envs", redaction_names(envs));
    static const char *const shown[] = { "cwd", "tag" };
    for (size_t i = 0; i < ARRAY_LEN(shown); i++) {
        const char *text = json_get_text(launch, shown[i], NULL);
        if (text)
            json_object_set_new(input, shown[i], redact(text, strlen(text), PATH_MAX, variables));
    }
    json_t *user = json_object_get(launch, "user");
    if (json_string_length(user) < PATH_MAX)
        json_object_set(input, "user", user);
    json_object_set(input, "timeoutMs", json_object_get(launch, "timeoutMs"));
    return input;
}

static int begin_command(struct deed *deed, const json_t *launch, const struct command_spec *spec,
                         int64_t patience, struct error *err)
{
    deed_take_mark(deed, json_object_get(launch, "envs"));
    AUTO_FREE char *subject = action_command_subject(spec->program, &spec->arguments);
    AUTO_BUFFER struct buffer secret = { 0 };
    json_append(&secret, launch);
    /* A retry has less time left. */
    AUTO_JSON json_t *repeated = json_copy((json_t *)launch);
    json_object_del(repeated, "timeoutMs");
    AUTO_JSON json_t *variables =
        json_pack("[o O*]", sandbox_variables(deed->sandbox), json_object_get(launch, "envs"));
    struct intent intent = {
        .action = spec->has_terminal ? "terminal" : "command",
        .input = describe_launch(launch, subject, variables),
        .secret = &secret,
        .gate = { spec->has_terminal ? ACTION_TERMINAL : ACTION_COMMAND, .subject = subject,
                  .input = repeated, .variables = variables, .patience = patience },
    };
    return deed_begin(deed, intent, err);
}

int service_start_command(struct service *service, const struct visitor *visitor,
                          const struct command_launch *launch, struct attachment *out,
                          struct error *err)
{
    AUTO_DEED struct deed deed = { 0 };
    AUTO_JSON json_t *described = launch_to_json(launch, visitor->user, err);
    if (!described || deed_for_visitor(&deed, service, visitor, err) < 0 ||
        begin_command(&deed, described, &launch->spec, visitor->is_patient ? 0 : launch->lifetime,
                      err) < 0 ||
        deed_visit(&deed, visitor, &out->visit, err) < 0)
        return -1;

    struct command_launch recorded = *launch;
    recorded.record = deed.record;
    out->reader = commands_start(&out->visit, &recorded, err);
    visit_linger(&out->visit);
    if (!out->reader)
        return deed_check(&deed, -1, err);
    if (launch->idempotency_key && output_reader_record(out->reader) != deed.record)
        deed_conclude(&deed, "repeated", NULL, NULL);
    return 0;
}

int service_attach(struct service *service, const struct visitor *visitor,
                   const struct command_selector *selector, struct attachment *out,
                   struct error *err)
{
    if (service_visit(service, visitor, &out->visit, err) < 0)
        return -1;
    out->reader = outputs_attach(guest_outputs(out->visit.guest), selector, err);
    visit_linger(&out->visit);
    return out->reader ? 0 : -1;
}

int service_list_commands(struct service *service, const struct visitor *visitor,
                          struct command_receiver receiver, struct error *err)
{
    AUTO_VISIT struct visit visit = { 0 };
    if (service_visit(service, visitor, &visit, err) < 0)
        return -1;
    return commands_list(&visit, receiver, err);
}

int service_command_status(struct service *service, const struct visitor *visitor,
                           const struct command_selector *selector, struct command_status *out,
                           struct error *err)
{
    AUTO_VISIT struct visit visit = { 0 };
    if (service_visit(service, visitor, &visit, err) < 0)
        return -1;
    return outputs_status(guest_outputs(visit.guest), selector, out, err);
}

/* Something that is done to a running command. */
struct steering {
    struct deed deed;
    struct visit visit;
    struct command_status status; /* zeroed if there is no such command, as the agent will say */
};

static void steering_end(struct steering *steering)
{
    visit_end(&steering->visit);
    deed_end(&steering->deed);
}

#define AUTO_STEERING __attribute__((cleanup(steering_end)))

static int steering_find(struct steering *out, struct service *service,
                         const struct visitor *visitor, const struct command_selector *selector,
                         struct error *err)
{
    if (deed_for_visitor(&out->deed, service, visitor, err) < 0 ||
        deed_visit(&out->deed, visitor, &out->visit, err) < 0)
        return -1;
    if (outputs_status(guest_outputs(out->visit.guest), selector, &out->status, err) < 0)
        out->status.pid = selector->pid;
    return 0;
}

static int steering_begin(struct steering *steering, struct intent intent, struct error *err)
{
    json_object_set_new(intent.input, "pid", json_integer(steering->status.pid));
    if (steering->status.record)
        json_object_set_new(intent.input, "of", json_integer((json_int_t)steering->status.record));
    return deed_begin(&steering->deed, intent, err);
}

static int begin_input(struct steering *steering, const struct command_input *input,
                       struct error *err)
{
    struct audit *audit = steering->deed.service->audit;
    if (!audit)
        return 0;
    AUTO_JSON json_t *start = NULL;
    AUTO_JSON json_t *variables =
        recorder_variables(audit, steering->deed.sandbox, steering->status.record, &start);
    json_t *data = redact(input->data, input->len, INPUT_SHOWN, variables);
    AUTO_BUFFER struct buffer secret = { 0 };
    if (input->len > 0 && input->len <= audit_config(audit)->input_limit)
        buffer_append(&secret, input->data, input->len);
    struct intent intent = {
        .action = input->to_terminal ? "terminal.input" : "command.input",
        .input = json_pack("{so so sI}", "text", redaction_one_line(json_string_value(data)),
                           "data", data, "bytes", (json_int_t)input->len),
        .secret = &secret,
    };
    return steering_begin(steering, intent, err);
}

int service_send_input(struct service *service, const struct visitor *visitor,
                       const struct command_selector *selector, const struct command_input *input,
                       struct error *err)
{
    AUTO_STEERING struct steering steering = { 0 };
    if (steering_find(&steering, service, visitor, selector, err) < 0 ||
        begin_input(&steering, input, err) < 0)
        return -1;
    return deed_check(&steering.deed, commands_send_input(&steering.visit, selector, input, err),
                      err);
}

int service_close_stdin(struct service *service, const struct visitor *visitor,
                        const struct command_selector *selector, struct error *err)
{
    AUTO_STEERING struct steering steering = { 0 };
    if (steering_find(&steering, service, visitor, selector, err) < 0)
        return -1;
    struct intent intent = { "command.close", json_pack("{ss}", "text", "close standard input") };
    if (steering_begin(&steering, intent, err) < 0)
        return -1;
    return deed_check(&steering.deed, commands_close_stdin(&steering.visit, selector, err), err);
}

int service_signal(struct service *service, const struct visitor *visitor,
                   const struct command_selector *selector, int signal, struct error *err)
{
    AUTO_STEERING struct steering steering = { 0 };
    if (steering_find(&steering, service, visitor, selector, err) < 0)
        return -1;
    struct intent intent = {
        .action = "command.signal",
        .input = json_pack("{ss+ si}", "text", "SIG", sigabbrev_np(signal), "signal", signal),
        .unrefusable = true, /* it may be what is filling the disk */
    };
    if (steering_begin(&steering, intent, err) < 0)
        return -1;
    return deed_check(&steering.deed, commands_signal(&steering.visit, selector, signal, err), err);
}

int service_resize_terminal(struct service *service, const struct visitor *visitor,
                            const struct command_selector *selector, struct terminal_size size,
                            struct error *err)
{
    AUTO_VISIT struct visit visit = { 0 };
    if (service_visit(service, visitor, &visit, err) < 0)
        return -1;
    return commands_resize(&visit, selector, size, err);
}

static int look_in(struct service *service, const struct caller *caller, enum permission permission,
                   const char *id, struct visit *out, struct error *err)
{
    AUTO_SANDBOX struct sandbox *sandbox = service_find(service, caller, permission, id, NULL, err);
    return sandbox ? sandbox_look_in(sandbox, out, err) : -1;
}

int service_inspect_command(struct service *service, const struct caller *caller, const char *id,
                            const struct command_selector *selector, struct command_status *out,
                            struct error *err)
{
    AUTO_VISIT struct visit visit = { 0 };
    if (look_in(service, caller, MAY_VIEW, id, &visit, err) < 0)
        return -1;
    return outputs_status(guest_outputs(visit.guest), selector, out, err);
}

int service_read_output(struct service *service, const struct caller *caller, const char *id,
                        const struct command_selector *selector, struct output_slice *slice,
                        struct error *err)
{
    AUTO_VISIT struct visit visit = { 0 };
    /* The bytes are as they were written, with the values of any variables that were printed. */
    if (look_in(service, caller, MAY_ACT, id, &visit, err) < 0)
        return -1;
    return outputs_slice(guest_outputs(visit.guest), selector, slice, err);
}
