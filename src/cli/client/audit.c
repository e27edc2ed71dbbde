/* ramet audit: shows, follows, exports and verifies the trail. */
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"
#include "cli/client/client.h"
#include "govern/audit.h"
#include "http/url.h"

#define FOLLOW_INTERVAL (300 * MILLISECOND)

enum style {
    STYLE_TABLE,
    STYLE_LINES,
    STYLE_ARRAY,
};

struct printer {
    enum style style;
    bool of_one_sandbox;
    bool with_output;
    bool has_begun;
    bool has_seen_end;
    json_t *array;
    char *after; /* a number, or in a cluster a cursor */
    bool has_records;
};

/* Rows are printed as they come, so the widths are fixed. */
static const struct column {
    const char *heading;
    const char *member;
    int width;
} columns[] = {
    { "NUMBER", "sequence", 6 }, { "TIME", "time", 24 },       { "SANDBOX", "sandboxID", 20 },
    { "KEY", "keyID", 20 },      { "TURN", "turn", 4 },        { "ROLE", "role", 8 },
    { "ACTION", "action", 16 },  { "OUTCOME", "outcome", 11 },
};

static void print_cell(const struct printer *printer, const struct column *column, const char *text)
{
    AUTO_BUFFER struct buffer visible = { 0 };
    text_append_visible(&visible, text);
    if (!isatty(STDOUT_FILENO))
        printf("%s\t", buffer_text(&visible));
    else if (!printer->of_one_sandbox || !text_equal(column->member, "sandboxID"))
        printf("%-*s  ", column->width, buffer_text(&visible));
}

static void describe(const json_t *record, struct buffer *out)
{
    static const char *const facts[] = { "cause", "exitCode", "bytes", "snapshotID", "error" };
    buffer_append_text(out, json_get_text(json_object_get(record, "input"), "text", ""));
    for (size_t i = 0; i < ARRAY_LEN(facts); i++) {
        const json_t *value = json_object_get(record, facts[i]);
        if (!value)
            continue;
        buffer_printf(out, "%s%s=", out->len ? " " : "", facts[i]);
        if (json_is_string(value))
            buffer_append_text(out, json_string_value(value));
        else
            json_append(out, value);
    }
}

static void print_output(const json_t *record, const char *stream)
{
    AUTO_FREE char *text = xstrdup(json_get_text(record, stream, ""));
    for (char *rest = text; rest && *rest;)
        print_line(stdout, "    %s| %s", stream, strsep(&rest, "\n"));
}

static void print_row(struct printer *printer, const json_t *record)
{
    if (!printer->has_begun && isatty(STDOUT_FILENO)) {
        for (size_t i = 0; i < ARRAY_LEN(columns); i++)
            print_cell(printer, &columns[i], columns[i].heading);
        puts("DETAIL");
    }
    printer->has_begun = true;
    AUTO_FREE char *number = xasprintf("%ju", (uintmax_t)audit_number(record, "sequence"));
    for (size_t i = 0; i < ARRAY_LEN(columns); i++)
        print_cell(printer, &columns[i],
                   json_get_text(record, columns[i].member, i ? "-" : number));
    AUTO_BUFFER struct buffer detail = { 0 };
    describe(record, &detail);
    print_line(stdout, "%s", buffer_text(&detail));
    if (printer->with_output) {
        print_output(record, "stdout");
        print_output(record, "stderr");
    }
}

static void print_record(void *context, json_t *record)
{
    struct printer *printer = context;
    const char *cursor = json_get_text(record, "cursor", NULL);
    if (cursor || !json_object_get(record, "nodeID")) {
        free(printer->after);
        printer->after = cursor ? xstrdup(cursor)
                                : xasprintf("%ju", (uintmax_t)audit_number(record, "sequence"));
    }
    json_object_del(record, "cursor");
    printer->has_records = true;
    if (printer->style == STYLE_TABLE) {
        print_row(printer, record);
    } else if (printer->style == STYLE_ARRAY) {
        json_array_append(printer->array, record);
    } else {
        json_dumpf(record, stdout, JSON_COMPACT | JSON_ENSURE_ASCII);
        putchar('\n');
    }
    printer->has_seen_end |= text_equal(json_get_text(record, "action", ""), "sandbox.end");
}

static void printer_free(struct printer *printer)
{
    free(printer->after);
}

static int show(struct remote *remote, const struct arguments *arguments, const char *id,
                enum style style, struct error *err)
{
    if (arguments->expect)
        return error_set(err, ERROR_INVALID, "--expect is for `ramet audit verify`");
    if (id && remote_choose(remote, id, err) < 0)
        return -1;
    AUTO_JSON json_t *array = json_array();
    __attribute__((cleanup(printer_free))) struct printer printer = {
        style, id, arguments->given & FLAG_OUTPUT, .array = array,
        .after = xasprintf("%ju", (uintmax_t)arguments->after)
    };
    for (;; clock_sleep(FOLLOW_INTERVAL)) {
        AUTO_BUFFER struct buffer target = { 0 };
        buffer_append_text(&target, "/ramet/v1/audit?limit=1000");
        url_add_parameter(&target, "after", printer.after);
        url_add_parameter(&target, "sandboxID", remote->id);
        url_add_parameter(&target, "tenant", arguments->tenant ?: "");
        url_add_parameter(&target, "turn", arguments->turn ?: "");
        url_add_parameter(&target, "action", arguments->action ?: "");
        if (remote_each(remote, buffer_text(&target), print_record, &printer, err) < 0)
            return -1;
        if (id && !printer.has_records && !arguments->after && !arguments->turn &&
            !arguments->action)
            return error_set(err, ERROR_NOT_FOUND, "the audit trail has nothing of sandbox \"%s\"",
                             id);
        if (!(arguments->given & FLAG_FOLLOW) || (id && printer.has_seen_end) ||
            fflush(stdout) != 0)
            break;
    }
    if (style == STYLE_ARRAY)
        print_json(array);
    return EXIT_SUCCESS;
}

/* With no remote, it reads the data folder itself. */
static json_t *fetch_finding(struct remote *remote, const struct arguments *arguments,
                             struct error *err)
{
    struct audit_doubt doubt = { arguments->after };
    if (arguments->expect && audit_link_parse(arguments->expect, &doubt.expected, err) < 0)
        return NULL;
    if (!remote)
        return audit_verify(arguments->data, &doubt, err);
    AUTO_FREE char *target = xasprintf("/ramet/v1/audit/verify?after=%ju&expect=%s",
                                       (uintmax_t)doubt.after, arguments->expect ?: "");
    return remote_call(remote, "GET", target, NULL, err);
}

static void print_finding(const json_t *finding)
{
    const char *node = json_get_text(finding, "nodeID", "");
    const char *fault = json_get_text(json_object_get(finding, "fault"), "message", NULL);
    if (fault)
        print_line(stdout, "%s%s%s", node, *node ? ": " : "", fault);
    else
        print_line(stdout, "%s%s%ju records checked, with no fault; the last is %ju:%s", node,
                   *node ? ": " : "", (uintmax_t)audit_number(finding, "records"),
                   (uintmax_t)audit_number(finding, "sequence"),
                   json_get_text(finding, "hash", ""));
}

static int verify(struct remote *remote, const struct arguments *arguments, struct error *err)
{
    if (arguments->operands.count > 1 ||
        arguments->given & ~(FLAG_AFTER | FLAG_EXPECT | FLAG_JSON | FLAG_DATA))
        return error_set(
            err, ERROR_INVALID,
            "verify checks the whole trail, and takes only --after, --expect and --json");
    AUTO_JSON json_t *finding = fetch_finding(remote, arguments, err);
    if (!finding)
        return -1;
    const json_t *nodes = json_object_get(finding, "nodes");
    if (arguments->given & FLAG_JSON)
        print_json(finding);
    else if (!nodes)
        print_finding(finding);
    for (size_t i = 0; !(arguments->given & FLAG_JSON) && i < json_array_size(nodes); i++)
        print_finding(json_array_get(nodes, i));
    return json_is_object(json_object_get(finding, "fault")) ? EXIT_FAILURE : EXIT_SUCCESS;
}

static bool has_verb(const struct arguments *arguments, const char *verb)
{
    return arguments->operands.count > 0 && text_equal(arguments->operands.items[0], verb);
}

static bool verifies_a_folder(const struct arguments *arguments)
{
    return has_verb(arguments, "verify") && arguments->data;
}

static int audit(struct remote *remote, const struct arguments *arguments, struct error *err)
{
    const struct strings *operands = &arguments->operands;
    if (has_verb(arguments, "verify"))
        return verify(remote, arguments, err);
    if (has_verb(arguments, "export"))
        return show(remote, arguments, operands->items[1], STYLE_LINES, err);
    if (operands->count > 1)
        return error_set(err, ERROR_INVALID, "\"%.200s\" is one argument too many",
                         operands->items[1]);
    enum style style = !(arguments->given & FLAG_JSON)  ? STYLE_TABLE
                       : arguments->given & FLAG_FOLLOW ? STYLE_LINES
                                                        : STYLE_ARRAY;
    return show(remote, arguments, operands->count ? operands->items[0] : NULL, style, err);
}

const struct command audit_command = {
    .name = "audit",
    .summary = "show, follow, export or verify the record of what was done",
    .help = "Usage: ramet audit [OPTION]... [ID]\n"
            "       ramet audit export [OPTION]... [ID]\n"
            "       ramet audit verify [--after N] [--expect N:HASH] [--json] [--data DIR]\n\n"
            "Shows the records of a sandbox, or all that the key may see, the oldest first. An\n"
            "ended sandbox needs its whole id. `export` prints them whole, as lines of JSON.\n"
            "`verify` names the first record that is altered, missing or reordered, and then\n"
            "exits with 1. With --data it reads the folder itself, and needs no server.\n\n"
            "  -f, --follow             go on, until the sandbox ends if one is named\n"
            "  --output                 show what each command wrote\n"
            "  --turn TURN              only the records of this turn\n"
            "  --action ACTION          only those of this action, such as command\n"
            "  --tenant NAME            only those of this tenant\n"
            "  --after N                only those after this number\n"
            "  --expect N:HASH          check against a record that was noted earlier\n" JSON_HELP
                DATA_HELP "\nExample: ramet audit k3x --turn 4 --output\n",
    .client =
        &(const struct client_action){
            .syntax = { FLAG_FOLLOW | FLAG_OUTPUT | FLAG_TURN | FLAG_ACTION | FLAG_TENANT |
                            FLAG_AFTER | FLAG_EXPECT | FLAG_JSON,
                        0, 2 },
            .act = audit,
            .needs_no_server = verifies_a_folder,
        },
};
