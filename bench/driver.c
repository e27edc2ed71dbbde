/*
 * The part of the benchmark's baseline that is Ramet's own code.
 *
 * `driver describe ASSETS AGENT INITRAMFS` writes the initramfs and prints, as JSON, the size of
 * the disk of `base` and the arguments with which the runtime would boot it.
 *
 * `driver talk FD FOLDER` talks to the agent on a socket. Each line of its input is an order, and
 * is answered with "done" or with what went wrong.
 */
#include <limits.h>
#include <stdio.h>

#include "base/memory.h"
#include "cli/config.h"
#include "runtime/initramfs.h"
#include "runtime/qemu_command.h"
#include "sandbox/errand.h"

#define PATIENCE (100 * SECOND)
#define DEFAULT_USER "user"

static int describe(const char *assets, const char *agent, const char *initramfs, struct error *err)
{
    struct host_cpu cpu;
    if (host_cpu_read(&cpu, err) < 0 || initramfs_write(initramfs, assets, agent, err) < 0)
        return -1;
    struct config config;
    config_init(&config);
    struct machine_spec spec = {
        .shape = { .cpus = config.base.cpus,
                   .memory = config.base.memory,
                   .disk = config.base.disk },
        .boot = true,
    };
    config_free(&config);

    AUTO_STRINGS struct strings argv = { 0 };
    qemu_command_build(&argv, "qemu", &cpu, &spec);
    json_t *arguments = json_array();
    for (size_t i = 0; i < argv.count; i++)
        json_array_append_new(arguments, json_text(argv.items[i]));
    AUTO_JSON json_t *description =
        json_pack("{sI so}", "disk", (json_int_t)spec.shape.disk, "arguments", arguments);
    return json_dumpf(description, stdout, 0);
}

static int read_file(struct guest *guest, const char *path, struct error *err)
{
    AUTO_ERRAND struct errand errand;
    struct message_writer request = errand_begin(&errand, guest, -1, REQUEST_READ);
    message_add_text(request, FIELD_USER, DEFAULT_USER);
    message_add_text(request, FIELD_PATH, path);
    struct message reply;
    if (errand_ask(&errand, REPLY_CONTENT, &reply, err) < 0)
        return -1;

    const uint8_t *data;
    size_t total = 0;
    ssize_t len;
    while ((len = errand_read(&errand, &data, err)) > 0)
        total += len;
    if (len == 0 && total == 0)
        return error_set(err, ERROR_INTERNAL, "%s came back empty", path);
    return (int)len;
}

static int run_script(struct guest *guest, const char *script, struct error *err)
{
    AUTO_ERRAND struct errand errand;
    struct message_writer request = errand_begin(&errand, guest, -1, REQUEST_SPAWN);
    message_add_text(request, FIELD_USER, DEFAULT_USER);
    message_add_text(request, FIELD_COMMAND, "/bin/bash");
    message_add_texts(request, FIELD_ARGUMENT, (char *[]){ "-l", "-c", (char *)script, NULL });
    struct message reply;
    if (errand_ask(&errand, REPLY_EXIT, &reply, err) < 0)
        return -1;
    if (message_number(&reply, FIELD_EXIT_CODE, 1) != 0)
        return error_set(err, ERROR_INTERNAL, "this command failed: %s", script);
    return 0;
}

static int obey(struct guest *guest, int fd, const char *order, struct error *err)
{
    const char *rest;
    if ((rest = text_after(order, "connect ")))
        return guest_connect(guest, fd, rest, NULL, NULL, deadline_in(PATIENCE), err);
    if ((rest = text_after(order, "read ")))
        return read_file(guest, rest, err);
    if ((rest = text_after(order, "run ")))
        return run_script(guest, rest, err);
    if (text_equal(order, "nothing"))
        return 0;
    return error_set(err, ERROR_INVALID, "no such order: %s", order);
}

static int talk(int fd, const char *folder, struct error *err)
{
    struct guest *guest = guest_open(folder, &(struct buffer){ 0 }, err);
    if (!guest)
        return -1;
    AUTO_FREE char *line = NULL;
    size_t size = 0;
    while (getline(&line, &size, stdin) > 0) {
        line[strcspn(line, "\n")] = '\0';
        puts(obey(guest, fd, line, err) < 0 ? err->message : "done");
        fflush(stdout);
    }
    guest_release(guest);
    return 0;
}

static int dispatch(int argc, char **argv, struct error *err)
{
    uint64_t fd;
    if (argc == 5 && text_equal(argv[1], "describe"))
        return describe(argv[2], argv[3], argv[4], err);
    if (argc == 4 && text_equal(argv[1], "talk") && text_to_u64(argv[2], INT_MAX, &fd))
        return talk((int)fd, argv[3], err);
    return error_set(err, ERROR_INVALID, "usage: describe ASSETS AGENT INITRAMFS | talk FD FOLDER");
}

int main(int argc, char **argv)
{
    struct error err = { .message = "cannot write the description" };
    if (dispatch(argc, argv, &err) == 0)
        return 0;
    fprintf(stderr, "driver: %s\n", err.message);
    return 1;
}
