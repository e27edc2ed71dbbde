/*
 * Usage: wasm_host ASSETS RUN_FOLDER SETTINGS
 * The first tier with no router before it, for test_wasm.py. Each line of input is a JSON array of
 * cells, which run side by side; each line of output has their outcomes.
 */
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/embedded.h"
#include "base/file.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/thread.h"
#include "cascade/wasm.h"
#include "runtime/jail.h"

static struct wasm *wasm;

static int64_t number(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

struct visitor {
    int socket;
    int64_t patience; /* 0 for no end of it */
};

static void hang_up(void *argument)
{
    struct visitor *visitor = argument;
    fd_wait(visitor->socket, POLLIN, visitor->patience ? deadline_in(visitor->patience) : NEVER);
    close_fd(&visitor->socket);
}

static void run(void *cells, size_t index)
{
    static const char *const verdicts[] = { "answered", "higher", "interrupted" };
    json_t *cell = json_array_get(cells, index);
    AUTO_BUFFER struct buffer code = { 0 }, state = { 0 };
    buffer_append_text(&code, json_get_text(cell, "code", ""));
    buffer_append_text(&state, json_get_text(cell, "state", ""));
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        abort();
    AUTO_CLOSE int client = ends[0];
    struct visitor visitor = { ends[1], number(cell, "interrupt") * MILLISECOND };
    pthread_t thread;
    struct error err;
    if (thread_start(&thread, "client", hang_up, &visitor, &err) < 0)
        abort();

    AUTO_WASM_OUTCOME struct wasm_outcome out;
    wasm_run(wasm, &(struct wasm_cell){ json_get_text(cell, "tenant", "a"), &code, &state, client },
             &out);
    close_fd(&client);
    pthread_join(thread, NULL);
    json_object_clear(cell);
    json_object_update_new(cell,
                           json_pack("{ss ss so so}", "verdict", verdicts[out.verdict], "reason",
                                     out.reason, "events", json_text(buffer_text(&out.events)),
                                     "change", json_text(buffer_text(&out.change))));
}

int main(int argc, char **argv)
{
    struct error err;
    struct jails *jails = jails_open(argv[2], &err);
    if (!jails) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    AUTO_JSON json_t *settings = json_loads(argv[3], 0, NULL);
    const char *driver = json_get_text(settings, "driver", "");
    const struct embedded_file drivers[] = { { "__init__.py", 0, "" },
                                             { "pure.py", strlen(driver), driver },
                                             { 0 } };
    wasm = wasm_open(&(struct wasm_config){ .assets = argv[1],
                                            .jails = jails,
                                            .drivers = drivers,
                                            .time = number(settings, "time") * MILLISECOND,
                                            .memory = number(settings, "memory") * MiB,
                                            .workers = number(settings, "workers"),
                                            .idle = number(settings, "idle") * MILLISECOND });
    for (json_t *cells; (cells = json_loadf(stdin, JSON_DISABLE_EOF_CHECK, NULL));) {
        thread_for_each(json_array_size(cells), json_array_size(cells), run, cells);
        json_dumpf(cells, stdout, 0);
        puts("");
        fflush(stdout);
        json_decref(cells);
    }
    wasm_close(wasm);
    jails_close(jails);
    return 0;
}
