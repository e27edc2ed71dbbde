/*
 * The part of the benchmark's baseline that is Ramet's own code.
 *
 * `driver describe ASSETS AGENT INITRAMFS` writes the initramfs and prints, as JSON, the size of
 * the disk of `base` and the arguments with which the runtime would boot it.
 *
 * `driver talk FD FOLDER` talks to the agent on a socket. Each line of its input is an order, and
 * is answered with "done" or with what went wrong:
 *
 *     connect NAME       starts an epoch
 *     run SCRIPT         runs it in a login shell
 *     read SIZE PATH     reads a whole file, which must have at least SIZE bytes
 *     write SIZE PATH    writes SIZE random bytes
 *     get SIZE PORT      sends a GET, and reads the response, which must have at least SIZE bytes
 *     nothing
 */
#include <limits.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/random.h"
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

static void begin_at(struct errand *errand, struct guest *guest, enum request_type type,
                     const char *path)
{
    struct message_writer request = errand_begin(errand, guest, -1, type);
    message_add_text(request, FIELD_USER, DEFAULT_USER);
    message_add_text(request, FIELD_PATH, path);
}

static int read_to_end(struct errand *errand, size_t least, struct error *err)
{
    const uint8_t *data;
    size_t total = 0;
    ssize_t len;
    while ((len = errand_read(errand, &data, err)) > 0)
        total += len;
    if (len == 0 && total < least)
        return error_set(err, ERROR_INTERNAL, "only %zu of %zu bytes came", total, least);
    return (int)len;
}

static int read_file(struct guest *guest, size_t size, const char *path, struct error *err)
{
    AUTO_ERRAND struct errand errand;
    begin_at(&errand, guest, REQUEST_READ, path);
    struct message reply;
    if (errand_ask(&errand, REPLY_CONTENT, &reply, err) < 0)
        return -1;
    return read_to_end(&errand, size, err);
}

/* They are kept, so only the first order of a size pays for them. */
static const uint8_t *noise(size_t size)
{
    static struct buffer kept;
    if (kept.len < size) {
        random_bytes(buffer_reserve(&kept, size), size);
        buffer_commit(&kept, size);
    }
    return kept.data;
}

/* The contents go to the channel in one call, without the copy that errand_write() would make. */
static int write_file(struct guest *guest, size_t size, const char *path, struct error *err)
{
    AUTO_ERRAND struct errand errand;
    begin_at(&errand, guest, REQUEST_WRITE, path);
    const struct buffer *request = &errand.out;
    int64_t deadline = deadline_in(PATIENCE);
    struct message reply;
    errand.stream = channel_open(guest_channel(guest), deadline, err);
    if (!errand.stream ||
        channel_write(errand.stream, request->data, request->len, false, -1, deadline, err) < 0 ||
        channel_write(errand.stream, noise(size), size, true, -1, deadline, err) < 0)
        return -1;
    return errand_next(&errand, REPLY_ENTRY, &reply, err) < 0 ? -1 : 0;
}

/* The dial, the request and its end are one write, which is the least that the channel allows. */
static int get_page(struct guest *guest, size_t size, const char *port, struct error *err)
{
    AUTO_ERRAND struct errand errand;
    message_add_number(errand_begin(&errand, guest, -1, REQUEST_DIAL), FIELD_PORT,
                       strtoul(port, NULL, 10));
    buffer_append_text(&errand.out, "GET / HTTP/1.1\r\nHost: guest\r\nConnection: close\r\n\r\n");
    return errand_run(&errand, err) < 0 ? -1 : read_to_end(&errand, size, err);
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
    if ((rest = text_after(order, "run ")))
        return run_script(guest, rest, err);
    if (text_equal(order, "nothing"))
        return 0;

    static const struct {
        const char *verb;
        int (*move)(struct guest *guest, size_t size, const char *where, struct error *err);
    } transfers[] = { { "read ", read_file }, { "write ", write_file }, { "get ", get_page } };
    for (size_t i = 0; i < ARRAY_LEN(transfers); i++) {
        if (!(rest = text_after(order, transfers[i].verb)))
            continue;
        char *where;
        size_t size = strtoul(rest, &where, 10);
        return transfers[i].move(guest, size, where + strspn(where, " "), err);
    }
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
