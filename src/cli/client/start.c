#include <unistd.h>

#include "cli/client/attach.h"
#include "cli/client/client.h"

static int check_flags(const struct arguments *arguments, struct error *err)
{
    bool detached = arguments->given & FLAG_DETACH;
    if (detached && arguments->given & (FLAG_REMOVE | FLAG_USER | FLAG_CWD))
        return error_set(err, ERROR_INVALID, "--detach opens no shell for --rm, --user or --cwd");
    if (!detached && arguments->given & FLAG_JSON)
        return error_set(err, ERROR_INVALID, "--json needs --detach");
    if (arguments->template && arguments->operands.count)
        return error_set(err, ERROR_INVALID, "the template is named twice");
    return 0;
}

static int visit(struct remote *remote, const struct arguments *arguments, struct error *err)
{
    print_line(stderr, "Started sandbox %s", remote->id);
    int status = attach_shell(remote, arguments, !(arguments->given & FLAG_TIMEOUT), err);
    struct error failure;
    if (status >= 0 && !(arguments->given & FLAG_REMOVE)) {
        if (isatty(STDERR_FILENO))
            print_line(stderr, "It runs on until its timeout: `ramet shell %s` returns to it",
                       remote->id);
    } else if (arguments->given & FLAG_REMOVE &&
               remote_tell(remote, "DELETE", "/sandboxes/{}", NULL, &failure) < 0 &&
               failure.kind != ERROR_NOT_FOUND) {
        print_failure(&failure);
    }
    return status;
}

static int start(struct remote *remote, const struct arguments *arguments, struct error *err)
{
    if (check_flags(arguments, err) < 0)
        return -1;
    const char *template =
        arguments->operands.count ? arguments->operands.items[0] : arguments->template ?: "base";
    json_t *body =
        json_pack("{so sO sO sb}", "templateID", json_text(template), "envVars", arguments->env,
                  "metadata", arguments->metadata, "memory", !(arguments->given & FLAG_DISK_ONLY));
    AUTO_JSON json_t *sandbox =
        remote_call(remote, "POST", "/v2/sandboxes", with_timeout(body, arguments), err);
    if (!sandbox)
        return -1;
    remote_adopt(remote, sandbox, arguments->user);
    if (!(arguments->given & FLAG_DETACH))
        return visit(remote, arguments, err);
    if (arguments->given & FLAG_JSON)
        print_json(sandbox);
    else
        print_line(stdout, "%s", remote->id);
    return 0;
}

const struct command start_command = {
    .name = "start",
    .summary = "start a sandbox, and open a shell in it",
    .help = "Usage: ramet start [OPTION]... [TEMPLATE]\n\n"
            "Starts a sandbox from a template or a snapshot (default: base), and opens a shell.\n"
            "Without --timeout it lives while the shell is open, and up to 5 minutes longer.\n\n"
            "  -d, --detach             print its id, and open no shell\n"
            "  --rm                     remove it when the shell ends\n"
            "  --template NAME          the same as TEMPLATE\n"
            "  --disk-only              boot its disk, and do without its memory\n"
            "  --timeout DURATION       end it after this long, like 90s or 2h\n"
            "  -m, --metadata KEY=VALUE label it; may be repeated\n" ENV_HELP USER_HELP CWD_HELP
                JSON_HELP DATA_HELP
            "\nExample: id=$(ramet start --detach --timeout 1h --metadata job=nightly)\n",
    .client =
        &(const struct client_action){
            .syntax = { FLAG_DETACH | FLAG_REMOVE | FLAG_TEMPLATE | FLAG_TIMEOUT | FLAG_METADATA |
                            FLAG_ENV | FLAG_USER | FLAG_CWD | FLAG_JSON | FLAG_DISK_ONLY,
                        .most = 1 },
            .act = start,
        },
};
