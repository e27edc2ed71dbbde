#include "base/memory.h"
#include "cli/client/client.h"
#include "http/url.h"

static const char *const headings[] = { "ID",   "TEMPLATE", "STATE",  "AGE",
                                        "LEFT", "CPUS",     "MEMORY", "METADATA" };

/* The server decodes the filter three times: as a parameter, as a whole, and piece by piece. */
static void add_metadata_filter(struct buffer *target, json_t *metadata)
{
    AUTO_BUFFER struct buffer pairs = { 0 };
    const char *key;
    json_t *value;
    json_object_foreach (metadata, key, value) {
        buffer_append_text(&pairs, pairs.len ? "&" : "");
        url_encode(&pairs, key);
        buffer_append_text(&pairs, "=");
        url_encode(&pairs, json_string_value(value));
    }
    AUTO_BUFFER struct buffer whole = { 0 };
    url_encode(&whole, buffer_text(&pairs));
    url_add_parameter(target, "metadata", buffer_text(&whole));
}

static json_t *list_sandboxes(struct remote *remote, const struct arguments *arguments,
                              struct error *err)
{
    AUTO_BUFFER struct buffer target = { 0 };
    buffer_append_text(&target, "/v2/sandboxes?limit=100");
    url_add_parameter(&target, "state", arguments->state ?: "");
    url_add_parameter(&target, "template", arguments->template ?: "");
    add_metadata_filter(&target, arguments->metadata);
    AUTO_FREE char *scoped = with_tenant(buffer_text(&target), arguments);
    return remote_list(remote, scoped, err);
}

/* The time from now to a field's, or with a sign of -1 from that to now. */
static void add_span(struct strings *cells, const json_t *sandbox, const char *field, int sign)
{
    int64_t time = 0;
    clock_parse(json_get_text(sandbox, field, ""), &time);
    intmax_t seconds = MAX(sign * (time / SECOND - clock_wall() / SECOND), 0);
    if (seconds < 60)
        strings_addf(cells, "%jds", seconds);
    else if (seconds < 3600)
        strings_addf(cells, "%jdm%02jds", seconds / 60, seconds % 60);
    else if (seconds < 86400)
        strings_addf(cells, "%jdh%02jdm", seconds / 3600, seconds / 60 % 60);
    else
        strings_addf(cells, "%jdd%02jdh", seconds / 86400, seconds / 3600 % 24);
}

static void add_row(struct strings *cells, const json_t *sandbox)
{
    const char *state = json_get_text(sandbox, "state", "");
    strings_add(cells, json_get_text(sandbox, "sandboxID", ""));
    strings_add(cells, json_get_text(sandbox, "alias", json_get_text(sandbox, "templateID", "")));
    strings_add(cells, state);
    add_span(cells, sandbox, "startedAt", -1);
    if (text_equal(state, "paused"))
        strings_add(cells, "-");
    else
        add_span(cells, sandbox, "endAt", 1);
    strings_addf(cells, "%lld", json_integer_value(json_object_get(sandbox, "cpuCount")));
    strings_addf(cells, "%lldMiB", json_integer_value(json_object_get(sandbox, "memoryMB")));

    AUTO_BUFFER struct buffer labels = { 0 };
    const char *key;
    json_t *value;
    json_object_foreach (json_object_get(sandbox, "metadata"), key, value)
        buffer_printf(&labels, "%s%s=%s", labels.len ? " " : "", key,
                      json_string_value(value) ?: "");
    strings_add(cells, buffer_text(&labels));
}

static void print_sandboxes(const json_t *sandboxes)
{
    AUTO_STRINGS struct strings cells = { 0 };
    for (size_t i = 0; i < ARRAY_LEN(headings); i++)
        strings_add(&cells, headings[i]);
    for (size_t i = 0; i < json_array_size(sandboxes); i++)
        add_row(&cells, json_array_get(sandboxes, i));
    print_table(&cells, ARRAY_LEN(headings));
}

static int list(struct remote *remote, const struct arguments *arguments, struct error *err)
{
    bool of_snapshots = arguments->given & FLAG_SNAPSHOTS;
    if (of_snapshots && arguments->given & (FLAG_STATE | FLAG_TEMPLATE | FLAG_METADATA))
        return error_set(err, ERROR_INVALID, "the filters are for sandboxes, not --snapshots");
    AUTO_FREE char *snapshots = with_tenant("/snapshots?limit=100", arguments);
    AUTO_JSON json_t *rows =
        of_snapshots ? remote_list(remote, snapshots, err) : list_sandboxes(remote, arguments, err);
    if (!rows)
        return -1;
    if (arguments->given & FLAG_JSON) {
        print_json(rows);
    } else if (of_snapshots || arguments->given & FLAG_QUIET) {
        const char *id = of_snapshots ? "snapshotID" : "sandboxID";
        for (size_t i = 0; i < json_array_size(rows); i++)
            print_line(stdout, "%s", json_get_text(json_array_get(rows, i), id, ""));
    } else {
        print_sandboxes(rows);
    }
    return 0;
}

const struct command ls_command = {
    .name = "ls",
    .summary = "list sandboxes, or snapshots",
    .help = "Usage: ramet ls [OPTION]...\n\n"
            "Lists sandboxes, the newest first. Into a pipe, it prints tabs and no headings.\n\n"
            "  --state STATE            only those that are running, or paused\n"
            "  --template NAME          only those from this template\n"
            "  -m, --metadata KEY=VALUE only those with this label; may be repeated\n"
            "  --snapshots              list snapshots instead\n"
            "  -q, --quiet              print only ids\n" FOR_TENANT_HELP JSON_HELP DATA_HELP
            "\nExample: ramet ls --state paused\n",
    .client =
        &(const struct client_action){
            .syntax = { FLAG_TENANT | FLAG_STATE | FLAG_TEMPLATE | FLAG_METADATA | FLAG_SNAPSHOTS |
                        FLAG_QUIET | FLAG_JSON },
            .act = list,
        },
};
