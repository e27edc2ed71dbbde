#include "sandbox/commands.h"

#include <zlib.h>

#include "base/memory.h"
#include "sandbox/errand.h"

void command_spec_free(struct command_spec *spec)
{
    strings_free(&spec->arguments);
    strings_free(&spec->variables);
}

static int check_label(const char *what, const char *label, struct error *err)
{
    if (label && strlen(label) >= COMMAND_LABEL_SIZE)
        return error_set(err, ERROR_INVALID, "the %s is longer than %d bytes", what,
                         COMMAND_LABEL_SIZE - 1);
    return 0;
}

static void add_size(struct message_writer request, struct terminal_size size)
{
    message_add_number(request, FIELD_COLUMNS, size.columns);
    message_add_number(request, FIELD_ROWS, size.rows);
}

static void add_launch(struct message_writer request, const struct command_launch *launch)
{
    message_add_text(request, FIELD_PATH, launch->spec.folder);
    message_add_text(request, FIELD_COMMAND, launch->spec.program);
    message_add_texts(request, FIELD_ARGUMENT, launch->spec.arguments.items);
    message_add_texts(request, FIELD_VARIABLE, launch->spec.variables.items);
    message_add_text(request, FIELD_TAG, launch->spec.tag);
    message_add_number(request, FIELD_STDIN, launch->has_stdin);
    message_add_number(request, FIELD_PTY, launch->spec.has_terminal);
    if (launch->spec.has_terminal)
        add_size(request, launch->size);
}

static void add_sandbox_variables(struct message_writer request, json_t *env)
{
    const char *name;
    json_t *value;
    json_object_foreach (env, name, value) {
        AUTO_FREE char *variable = xasprintf("%s=%s", name, json_string_value(value));
        message_add_text(request, FIELD_SANDBOX_VARIABLE, variable);
    }
}

struct output_reader *commands_start(const struct visit *visit, const struct command_launch *launch,
                                     struct error *err)
{
    if (check_label("tag", launch->spec.tag, err) < 0 ||
        check_label("idempotency key", launch->idempotency_key, err) < 0)
        return NULL;

    AUTO_BUFFER struct buffer spawn = { 0 };
    struct message_writer writer = message_begin(&spawn, REQUEST_SPAWN);
    message_add_text(writer, FIELD_USER, visit->user);
    if (visit->workdir)
        message_add_text(writer, FIELD_WORKDIR, visit->workdir);
    add_launch(writer, launch);
    struct output_request request = {
        .spawn = &spawn,
        .client_fd = visit->client_fd,
        .has_terminal = launch->spec.has_terminal,
        .tag = launch->spec.tag,
        .idempotency_key = launch->idempotency_key,
        .digest = crc32_z(0, spawn.data, spawn.len),
        .record = launch->record,
    };

    /* These differ between a request and its repetition: a retry has less time, a fork a new id. */
    message_add_number(writer, FIELD_LIFETIME, launch->lifetime);
    add_sandbox_variables(writer, visit->env);
    if (errand_check_size(&spawn, err) < 0)
        return NULL;
    struct outputs *outputs = guest_outputs(visit->guest);
    outputs_retry(outputs);
    int64_t patience = MIN(launch->lifetime ?: NEVER, ERRAND_TIMEOUT);
    return outputs_start(outputs, &request, deadline_in(patience), err);
}

static void pass_on_process(void *context, const struct message *reply)
{
    const struct command_receiver *receiver = context;
    struct command_spec spec = {
        .program = message_text(reply, FIELD_COMMAND, ""),
        .arguments = reply_texts(reply, FIELD_ARGUMENT),
        .variables = reply_texts(reply, FIELD_VARIABLE),
        .folder = message_text(reply, FIELD_PATH, NULL),
        .tag = message_text(reply, FIELD_TAG, NULL),
        .has_terminal = message_flag(reply, FIELD_PTY),
    };
    receiver->add(receiver->context, message_number(reply, FIELD_PID, 0), &spec);
    command_spec_free(&spec);
}

int commands_list(const struct visit *visit, struct command_receiver receiver, struct error *err)
{
    AUTO_ERRAND struct errand errand;
    errand_begin(&errand, visit->guest, visit->client_fd, REQUEST_PROCESSES);
    return errand_list(&errand, REPLY_PROCESS, pass_on_process, &receiver, err);
}

static struct message_writer begin_about(struct errand *errand, const struct visit *visit,
                                         enum request_type type,
                                         const struct command_selector *selector)
{
    struct message_writer request = errand_begin(errand, visit->guest, visit->client_fd, type);
    if (selector->tag)
        message_add_text(request, FIELD_TAG, selector->tag);
    else
        message_add_number(request, FIELD_PID, selector->pid);
    return request;
}

int commands_send_input(const struct visit *visit, const struct command_selector *selector,
                        const struct command_input *input, struct error *err)
{
    AUTO_ERRAND struct errand errand;
    message_add_number(begin_about(&errand, visit, REQUEST_INPUT, selector), FIELD_PTY,
                       input->to_terminal);
    if (errand_write(&errand, input->data, input->len, err) < 0)
        return -1;
    return errand_run(&errand, err);
}

int commands_close_stdin(const struct visit *visit, const struct command_selector *selector,
                         struct error *err)
{
    AUTO_ERRAND struct errand errand;
    begin_about(&errand, visit, REQUEST_CLOSE_STDIN, selector);
    return errand_run(&errand, err);
}

int commands_signal(const struct visit *visit, const struct command_selector *selector, int signal,
                    struct error *err)
{
    AUTO_ERRAND struct errand errand;
    message_add_number(begin_about(&errand, visit, REQUEST_SIGNAL, selector), FIELD_SIGNAL, signal);
    return errand_run(&errand, err);
}

int commands_resize(const struct visit *visit, const struct command_selector *selector,
                    struct terminal_size size, struct error *err)
{
    AUTO_ERRAND struct errand errand;
    add_size(begin_about(&errand, visit, REQUEST_RESIZE, selector), size);
    return errand_run(&errand, err);
}
