#include "service/commands.h"

#include "sandbox/guest.h"
#include "service/internal.h"
#include "service/traffic.h"

void attachment_end(struct attachment *attachment)
{
    if (attachment->reader)
        output_reader_close(attachment->reader);
    visit_end(&attachment->visit);
}

int service_start_command(struct service *service, const struct visitor *visitor,
                          const struct command_launch *launch, struct attachment *out,
                          struct error *err)
{
    if (service_visit(service, visitor, &out->visit, err) < 0)
        return -1;
    out->reader = commands_start(&out->visit, launch, err);
    visit_linger(&out->visit);
    return out->reader ? 0 : -1;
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

int service_send_input(struct service *service, const struct visitor *visitor,
                       const struct command_selector *selector, const struct command_input *input,
                       struct error *err)
{
    AUTO_VISIT struct visit visit = { 0 };
    if (service_visit(service, visitor, &visit, err) < 0)
        return -1;
    return commands_send_input(&visit, selector, input, err);
}

int service_close_stdin(struct service *service, const struct visitor *visitor,
                        const struct command_selector *selector, struct error *err)
{
    AUTO_VISIT struct visit visit = { 0 };
    if (service_visit(service, visitor, &visit, err) < 0)
        return -1;
    return commands_close_stdin(&visit, selector, err);
}

int service_signal(struct service *service, const struct visitor *visitor,
                   const struct command_selector *selector, int signal, struct error *err)
{
    AUTO_VISIT struct visit visit = { 0 };
    if (service_visit(service, visitor, &visit, err) < 0)
        return -1;
    return commands_signal(&visit, selector, signal, err);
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

static int look_in(struct service *service, const struct caller *caller, const char *id,
                   struct visit *out, struct error *err)
{
    AUTO_SANDBOX struct sandbox *sandbox = service_find(service, caller, MAY_VIEW, id, NULL, err);
    return sandbox ? sandbox_look_in(sandbox, out, err) : -1;
}

int service_inspect_command(struct service *service, const struct caller *caller, const char *id,
                            const struct command_selector *selector, struct command_status *out,
                            struct error *err)
{
    AUTO_VISIT struct visit visit = { 0 };
    if (look_in(service, caller, id, &visit, err) < 0)
        return -1;
    return outputs_status(guest_outputs(visit.guest), selector, out, err);
}

int service_read_output(struct service *service, const struct caller *caller, const char *id,
                        const struct command_selector *selector, struct output_slice *slice,
                        struct error *err)
{
    AUTO_VISIT struct visit visit = { 0 };
    if (look_in(service, caller, id, &visit, err) < 0)
        return -1;
    return outputs_slice(guest_outputs(visit.guest), selector, slice, err);
}
