#include <stdlib.h>

#include "cli/client/client.h"
#include "http/url.h"

#define NODES "/ramet/v1/nodes"

static int list(struct remote *remote, const struct arguments *arguments, struct error *err)
{
    static const struct heading headings[] = {
        { "ID", "nodeID" },
        { "ROLE", "role" },
        { "STATE", "state" },
        { "SANDBOXES", "load.sandboxes" },
        { "RUNNING", "load.running" },
        { "USED", "load.memoryUsedMB", "MiB" },
        { "MEMORY", "load.memoryMB", "MiB" },
        { "CPUS", "load.cpuCount" },
        { "VERSION", "version" },
        { "URL", "url" },
    };
    AUTO_JSON json_t *nodes = remote_call(remote, "GET", NODES, NULL, err);
    if (!nodes)
        return -1;
    if (arguments->given & FLAG_JSON)
        print_json(nodes);
    else if (json_array_size(nodes) == 0)
        print_line(stderr, "This server is in no cluster; cluster.etcd would make it join one.");
    else
        print_rows(nodes, headings, arguments->given & FLAG_QUIET ? 1 : ARRAY_LEN(headings));
    return EXIT_SUCCESS;
}

static int forget(struct remote *remote, const char *id, struct error *err)
{
    AUTO_BUFFER struct buffer target = { 0 };
    buffer_append_text(&target, NODES "/");
    url_encode(&target, id);
    AUTO_JSON json_t *reply = remote_call(remote, "DELETE", buffer_text(&target), NULL, err);
    return reply ? EXIT_SUCCESS : -1;
}

static int act(struct remote *remote, const struct arguments *arguments, struct error *err)
{
    const char *verb = arguments->operands.items[0], *id = arguments->operands.items[1];
    if (text_equal(verb, "ls") && !id)
        return list(remote, arguments, err);
    if (text_equal(verb, "forget") && id)
        return forget(remote, id, err);
    return error_set(err, ERROR_INVALID, "`ramet node` takes ls, or forget and a node's id");
}

const struct command node_command = {
    .name = "node",
    .summary = "list or manage the nodes of a cluster",
    .help = "Usage: ramet node ls [OPTION]...\n"
            "       ramet node forget [OPTION]... NODE-ID\n\n"
            "ls shows each node's state and load. forget takes one that is lost off that list.\n\n"
            "  -q, --quiet              list only ids\n" JSON_HELP DATA_HELP
            "\nExample: ramet node ls\n",
    .client = &(const struct client_action){ { FLAG_QUIET | FLAG_JSON, 1, 2 }, act },
};
