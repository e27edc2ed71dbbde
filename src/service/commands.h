/* The actions on a sandbox's commands. sandbox/commands.h and outputs.h say what they do. */
#pragma once

#include "sandbox/commands.h"
#include "service/service.h"

/* A client's hold on a command's output. Starts zeroed, and is ended even after a failure. */
struct attachment {
    struct visit visit;
    struct output_reader *reader;
};

void attachment_end(struct attachment *attachment);

#define AUTO_ATTACHMENT __attribute__((cleanup(attachment_end)))

int service_start_command(struct service *service, const struct visitor *visitor,
                          const struct command_launch *launch, struct attachment *out,
                          struct error *err);
int service_attach(struct service *service, const struct visitor *visitor,
                   const struct command_selector *selector, struct attachment *out,
                   struct error *err);

int service_list_commands(struct service *service, const struct visitor *visitor,
                          struct command_receiver receiver, struct error *err);
int service_command_status(struct service *service, const struct visitor *visitor,
                           const struct command_selector *selector, struct command_status *out,
                           struct error *err);
int service_send_input(struct service *service, const struct visitor *visitor,
                       const struct command_selector *selector, const struct command_input *input,
                       struct error *err);
int service_close_stdin(struct service *service, const struct visitor *visitor,
                        const struct command_selector *selector, struct error *err);
int service_signal(struct service *service, const struct visitor *visitor,
                   const struct command_selector *selector, int signal, struct error *err);
int service_resize_terminal(struct service *service, const struct visitor *visitor,
                            const struct command_selector *selector, struct terminal_size size,
                            struct error *err);

/* These two are the control plane's. They read what the host keeps, and wake nothing. */
int service_inspect_command(struct service *service, const struct caller *caller, const char *id,
                            const struct command_selector *selector, struct command_status *out,
                            struct error *err);
int service_read_output(struct service *service, const struct caller *caller, const char *id,
                        const struct command_selector *selector, struct output_slice *slice,
                        struct error *err);
