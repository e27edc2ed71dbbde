/* The commands that make something new of a sandbox's present state: fork and snapshot. */
#include <stdlib.h>

#include "base/memory.h"
#include "cli/client/client.h"
#include "http/url.h"

#define FORK_LIMIT 100

static void keep_if_saved(void *context, json_t *record)
{
    json_t **end = context;
    if (!*end && json_object_get(record, "snapshotID"))
        *end = json_incref(record);
}

/* The record of a turn's end. */
static json_t *find_turn(struct remote *remote, const char *turn, struct error *err)
{
    AUTO_BUFFER struct buffer target = { 0 };
    buffer_append_text(&target, "/ramet/v1/audit?action=turn.end&order=desc");
    url_add_parameter(&target, "sandboxID", remote->id);
    url_add_parameter(&target, "turn", turn);
    AUTO_JSON json_t *end = NULL;
    if (remote_each(remote, buffer_text(&target), keep_if_saved, &end, err) < 0)
        return NULL;
    if (!end || !*turn) {
        error_set(err, ERROR_NOT_FOUND,
                  "no turn \"%s\" of that sandbox has ended in a snapshot, which takes the "
                  "metadata ramet.checkpoint=turn",
                  turn);
        return NULL;
    }
    return json_incref(end);
}

/* The body of a create that makes the sandbox as it was then, with its rules. */
static json_t *describe_turn(const json_t *end)
{
    const json_t *was = json_object_get(end, "input");
    return json_pack("{sO sO* sO* s{sO* sO* sO*}}", "templateID",
                     json_object_get(end, "snapshotID"), "metadata",
                     json_object_get(was, "metadata"), "allow_internet_access",
                     json_object_get(was, "internet"), "network", "allowOut",
                     json_object_get(was, "allowOut"), "denyOut", json_object_get(was, "denyOut"),
                     "allowPublicTraffic", json_object_get(was, "allowPublicTraffic"));
}

/* Gives what a fork of the present would. */
static json_t *fork_turn(struct remote *remote, const struct arguments *arguments, json_int_t count,
                         struct error *err)
{
    if (count < 1 || count > FORK_LIMIT) {
        error_set(err, ERROR_INVALID, "--count must be from 1 to %d", FORK_LIMIT);
        return NULL;
    }
    AUTO_JSON json_t *end = find_turn(remote, arguments->turn, err);
    if (!end)
        return NULL;
    AUTO_JSON json_t *body = describe_turn(end);
    AUTO_FREE char *route = with_tenant(
        "/v2/sandboxes", &(struct arguments){ .tenant = json_get_text(end, "tenant", NULL) });
    json_t *forks = json_array();
    for (json_int_t i = 0; i < count; i++) {
        json_t *made =
            remote_call(remote, "POST", route, with_timeout(json_incref(body), arguments), err);
        json_array_append_new(
            forks, made ? json_pack("{so}", "sandbox", made)
                        : json_pack("{s{so}}", "error", "message", json_text(err->message)));
    }
    return forks;
}

static int fork_sandbox(struct remote *remote, const struct arguments *arguments, struct error *err)
{
    if (remote_choose(remote, arguments->operands.items[0], err) < 0)
        return -1;
    json_int_t count = arguments->given & FLAG_COUNT ? (json_int_t)arguments->count : 1;
    AUTO_JSON json_t *body = with_timeout(json_pack("{sI}", "count", count), arguments);
    AUTO_JSON json_t *forks =
        arguments->turn ? fork_turn(remote, arguments, count, err)
                        : remote_ask(remote, "POST", "/sandboxes/{}/fork", json_incref(body), err);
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
        "  --turn TURN              copy it as it was at the end of this turn, even if it has "
        "ended\n"
        "  --timeout DURATION       end them after this long (default: 5m)\n" JSON_HELP DATA_HELP
        "\nExample: for id in $(ramet fork k3x -n 4); do ramet exec $id make test; done\n",
    .client =
        &(const struct client_action){ { FLAG_COUNT | FLAG_TURN | FLAG_TIMEOUT | FLAG_JSON, 1, 1 },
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
