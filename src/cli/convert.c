#include "cli/command.h"
#include "image/converter.h"

static int run(int argc, char **argv, struct error *err)
{
    converter_main(argc, argv);
}

const struct command convert_command = {
    .name = "convert",
    .help = "Usage: ramet convert first|next DIFF_ID LIMIT\n\n"
            "Writes one layer of an image to a disk. `ramet serve` starts it.\n",
    .run = run,
};
