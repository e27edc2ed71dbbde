/* The commands that make something new of a sandbox's present state: fork and snapshot. */
#include <stdlib.h>

#include "cli/client/client.h"

static int fork_sandbox(struct remote *remote, const struct arguments *arguments, struct error *err)
{
    if (remote_choose(remote, arguments->operands.items[0], err) < 0)
        return -1;
    json_int_t count = arguments->given & FLAG_COUNT ? (json_int_t)arguments->count : 1;
    json_t *body = with_timeout(json_pack("{sI}", "count", count), arguments);
    AUTO_JSON json_t *forks = remote_ask(remote, "POST", "/sandboxes/{}/fork", body, err);
    if (!forks)
        return -1;

    int status = EXIT_SUCCESS;
    size_t index;
    json_t *fork;
    json_array_foreach (forks, index, fork) {
        const char *id = json_get_text(json_object_get(fork, "sandbox"), "sandboxID", NULL);
        if (!id) {
            print_line(stderr, "ramet: fork %zu: %s", index + 1,
                       json_get_text(json_object_get(fork, "error"), "message", "it failed"));
            status = EXIT_FAILURE;
        } else if (!(arguments->given & FLAG_JSON)) {
            print_line(stdout, "%s", id);
        }
    }
    if (arguments->given & FLAG_JSON)
        print_json(forks);
    return status;
}

const struct command fork_command = {
    .name = "fork",
    .summary = "copy a sandbox, with its running processes",
    .help =
        "Usage: ramet fork [OPTION]... ID\n\n"
        "Starts copies of a running or paused sandbox, and prints their ids.\n\n"
        "  -n, --count N            how many, up to 100 (default: 1)\n"
        "  --timeout DURATION       end them after this long (default: 5m)\n" JSON_HELP DATA_HELP
        "\nExample: for id in $(ramet fork k3x -n 4); do ramet exec $id make test; done\n",
    .client = &(const struct client_action){ { FLAG_COUNT | FLAG_TIMEOUT | FLAG_JSON, 1, 1 },
                                             fork_sandbox },
};

static int snapshot(struct remote *remote, const struct arguments *arguments, struct error *err)
{
    if (remote_choose(remote, arguments->operands.items[0], err) < 0)
        return -1;
    const char *name = arguments->operands.items[1];
    json_t *body = json_pack("{so* sb}", "name", name ? json_text(name) : NULL, "memory",
                             !(arguments->given & FLAG_DISK_ONLY));
    AUTO_JSON json_t *made = remote_ask(remote, "POST", "/sandboxes/{}/snapshots", body, err);
    if (!made)
        return -1;
    if (arguments->given & FLAG_JSON)
        print_json(made);
    else
        print_line(stdout, "%s", json_get_text(made, "snapshotID", ""));
    return 0;
}

const struct command snapshot_command = {
    .name = "snapshot",
    .summary = "save a sandbox's state, to start from or roll back to",
    .help = "Usage: ramet snapshot [OPTION]... ID [NAME[:TAG]]\n\n"
            "Saves the memory and disk, and prints the snapshot's id. The sandbox runs on.\n"
            "A name that is in use moves to the new snapshot.\n\n"
            "  --disk-only              save only the disk\n" JSON_HELP DATA_HELP
            "\nExample: ramet snapshot k3x before-upgrade\n",
    .client = &(const struct client_action){ { FLAG_DISK_ONLY | FLAG_JSON, 1, 2 }, snapshot },
};
