#include "cli/command.h"
#include "cli/flags.h"
#include "store/daemon.h"

static int run(int argc, char **argv, struct error *err)
{
    struct config config;
    config_init(&config);
    int result = flags_read(&config, argc, argv, err);
    if (result == 0)
        result = store_daemon_run(config.server.data, err);
    config_free(&config);
    return result;
}

const struct command store_command = {
    .name = "store",
    .help = "Usage: ramet store --data DIR\n\n"
            "Serves guests' RAM and disks. `ramet serve` starts it, and `ramet down` ends it.\n",
    .run = run,
};
