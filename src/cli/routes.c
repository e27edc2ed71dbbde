#include <stdio.h>

#include "api/api.h"
#include "cli/command.h"

static int run(int argc, char **argv, struct error *err)
{
    AUTO_JSON json_t *routes = api_list_routes();
    json_dumpf(routes, stdout, JSON_INDENT(1));
    putchar('\n');
    return 0;
}

const struct command routes_command = {
    .name = "routes",
    .help = "Usage: ramet routes\n\n"
            "Prints the server's tables of routes as JSON, for the tests that walk them.\n",
    .run = run,
};
