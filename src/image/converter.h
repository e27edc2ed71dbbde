/*
 * The child's side of convert_layer(). It is `ramet convert first|next DIFF_ID LIMIT`, with the
 * blob as standard input. It prints "SIZE USED", or else why it failed.
 */
#pragma once

#define CONVERTER_DISK_FD 3

/* The exit status of a failure is this plus its enum error_kind. */
#define CONVERTER_FAILURE 64

/* argv[0] is the command's name. */
_Noreturn void converter_main(int argc, char **argv);
