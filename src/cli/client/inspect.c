#include "cli/client/client.h"

#define LINE "%-12s"

static json_int_t number_in(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static void print_texts(const json_t *sandbox)
{
    static const char *const rows[][2] = {
        { "sandbox", "sandboxID" }, { "state", "state" },      { "residency", "residency" },
        { "runtime", "runtime" },   { "reason", "endReason" }, { "detail", "endDetail" },
        { "store", "storeError" },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        const char *text = json_get_text(sandbox, rows[i][1], NULL);
        /* The rest of a detail is the end of a log, which follows whole. */
        if (text)
            print_line(stdout, LINE "%.*s", rows[i][0], (int)strcspn(text, "\n"), text);
    }
}

static void print_work(const json_t *sandbox)
{
    const json_t *operation = json_object_get(sandbox, "operation");
    if (json_is_object(operation))
        print_line(stdout, LINE "%s (%s), for %lld ms", "operation",
                   json_get_text(operation, "name", ""), json_get_text(operation, "step", "begun"),
                   number_in(operation, "ageMs"));
    else
        print_line(stdout, LINE "none", "operation");
    print_line(stdout, LINE "%lld in progress", "calls", number_in(sandbox, "calls"));

    const json_t *fetches = json_object_get(sandbox, "pendingFetches");
    if (json_is_object(fetches))
        print_line(stdout, LINE "%lld of memory and %lld of the disk, the oldest for %lld ms",
                   "fetches", number_in(fetches, "memory"), number_in(fetches, "disk"),
                   number_in(fetches, "longestWaitMs"));
}

/* Indented, so that no line of a guest's can pass for one of Ramet's. */
static void print_log(const char *title, const char *text)
{
    if (*text)
        print_line(stdout, "%s", title);
    while (*text) {
        size_t len = strcspn(text, "\n");
        print_line(stdout, "  %.*s", (int)len, text);
        text += len + (text[len] == '\n');
    }
}

static int inspect(struct remote *remote, const struct arguments *arguments, struct error *err)
{
    if (remote_choose(remote, arguments->operands.items[0], err) < 0)
        return -1;
    AUTO_JSON json_t *sandbox =
        remote_ask(remote, "GET", "/ramet/v1/sandboxes/{}/diagnostics", NULL, err);
    if (!sandbox)
        return -1;
    if (arguments->given & FLAG_JSON) {
        print_json(sandbox);
        return 0;
    }
    print_texts(sandbox);
    print_work(sandbox);
    print_log("VMM log", json_get_text(sandbox, "vmmLog", ""));
    print_log("console", json_get_text(sandbox, "console", ""));
    return 0;
}

const struct command inspect_command = {
    .name = "inspect",
    .summary = "show what a sandbox is waiting for, or why it ended",
    .help = "Usage: ramet inspect [OPTION]... ID\n\n"
            "Shows the operation in progress, pending fetches, and the end of the console and of\n"
            "the VMM's log. It asks the guest nothing. An ended sandbox needs its whole "
            "id.\n\n" JSON_HELP DATA_HELP "\nExample: ramet inspect k3x\n",
    .client = &(const struct client_action){ { FLAG_JSON, 1, 1 }, inspect },
};
