#include "cascade/route.h"

#include <fcntl.h>
#include <stdlib.h>

#include "base/file.h"
#include "cli/client/client.h"
#include "sandbox/cell.h"

static void print_routing(const struct routing *routing)
{
    static const char *const places[] = {
        [TIER_WASM] = "WebAssembly",
        [TIER_GVISOR] = "gVisor",
        [TIER_MICROVM] = "microVM",
    };
    print_line(stdout, "tier %d: %s", routing->tier, places[routing->tier]);
    for (size_t i = 0; i < routing->reason_count; i++) {
        const struct route_reason *reason = &routing->reasons[i];
        print_line(stdout, "  line %u, tier %d: %s", reason->line, reason->tier, reason->text);
    }
}

static int route(struct remote *remote, const struct arguments *arguments, struct error *err)
{
    const char *path = arguments->operands.count ? arguments->operands.items[0] : "-";
    AUTO_BUFFER struct buffer code = { 0 };
    if (text_equal(path, "-"))
        path = "/dev/stdin";
    if (file_read(AT_FDCWD, path, CELL_CODE_LIMIT, &code, err) < 0)
        return -1;

    AUTO_ROUTING struct routing routing;
    route_cell(cell_language(arguments->language, err) ?: arguments->language, buffer_text(&code),
               code.len, NULL, &routing);
    AUTO_JSON json_t *answer = routing_json(&routing);
    if (arguments->given & FLAG_JSON)
        print_json(answer);
    else
        print_routing(&routing);
    return EXIT_SUCCESS;
}

static bool always(const struct arguments *arguments)
{
    return true;
}

const struct command route_command = {
    .name = "route",
    .summary = "say which tier of the cascade a piece of code would get",
    .help = "Usage: ramet route [OPTION]... [FILE]\n\n"
            "Reads the code in FILE, or on standard input, as the first cell of a session. It\n"
            "runs nothing and needs no server.\n\n"
            "  --language NAME          the code's language (default: python)\n" JSON_HELP
            "\nExample: echo 'import pandas' | ramet route\n",
    .client = &(const struct client_action){ { FLAG_LANGUAGE | FLAG_JSON, 0, 1 },
                                             route,
                                             .needs_no_server = always },
};
