/* `ramet exec` and `ramet shell`. */
#include "cli/client/attach.h"
#include "cli/client/client.h"

static int exec(struct remote *remote, const struct arguments *arguments, struct error *err)
{
    const char *const *operands = (const char *const *)arguments->operands.items;
    for (size_t i = 1; operands[i]; i++) {
        if (argument_check_utf8(operands[i], err) < 0)
            return -1;
    }
    if (remote_enter(remote, operands[0], arguments->user, err) < 0)
        return -1;
    struct attach_options options = { .terminal = arguments->given & FLAG_TTY };
    return attach_command(remote, operands + 1, arguments, options, err);
}

const struct command exec_command = {
    .name = "exec",
    .summary = "run a command in a sandbox",
    .help =
        "Usage: ramet exec [OPTION]... ID [--] COMMAND [ARGUMENT]...\n\n"
        "Runs a command with this standard input, output and error, and exits with its status.\n"
        "No shell reads the arguments. Ctrl-C interrupts the command, and a second kills it.\n"
        "Status 125 is a failure of Ramet's own; 126 and 127 mean that it could not start.\n\n"
        "  -t, --tty                give it a terminal\n"
        "  -n, --no-stdin           leave standard input unread\n" ENV_HELP USER_HELP CWD_HELP
            DATA_HELP "\nExample: ramet exec k3x -- python3 - <script.py\n",
    .client =
        &(const struct client_action){
            .syntax = { FLAG_TTY | FLAG_NO_STDIN | FLAG_ENV | FLAG_USER | FLAG_CWD, 2, ANY_NUMBER,
                        .ends_with_command = true },
            .act = exec,
            .passes_status_on = true,
        },
};

static int shell(struct remote *remote, const struct arguments *arguments, struct error *err)
{
    if (remote_enter(remote, arguments->operands.items[0], arguments->user, err) < 0)
        return -1;
    return attach_shell(remote, arguments, false, err);
}

const struct command shell_command = {
    .name = "shell",
    .summary = "open a shell in a sandbox",
    .help =
        "Usage: ramet shell [OPTION]... ID\n\n"
        "Opens a login shell, and exits with its status. The sandbox's deadline stays as it "
        "is.\n\n" ENV_HELP USER_HELP CWD_HELP DATA_HELP "\nExample: ramet shell k3x --user root\n",
    .client =
        &(const struct client_action){
            .syntax = { FLAG_ENV | FLAG_USER | FLAG_CWD, 1, 1 },
            .act = shell,
            .passes_status_on = true,
        },
};
