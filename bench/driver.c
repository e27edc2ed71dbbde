/*
 * The part of the benchmark's baseline that is Ramet's own code.
 *
 * `driver describe ASSETS AGENT INITRAMFS [KEY=VALUE]...` writes the initramfs and prints, as JSON,
 * the runtime that a server with those settings would choose, and how it would boot `base`.
 *
 * `driver talk FD FOLDER` talks to the agent on a socket. Each line of its input is an order, and
 * is answered with "done" or with what went wrong:
 *
 *     api METHOD PATH JSON  makes a request of the Firecracker that runs in the driver's folder
 *     vsock              replaces the socket with a new connection through that Firecracker
 *     connect NAME       starts an epoch
 *     suspend            ends it, as a capture does
 *     run SCRIPT         runs it in a login shell
 *     read SIZE PATH     reads a whole file, which must have at least SIZE bytes
 *     write SIZE PATH    writes SIZE random bytes
 *     get SIZE PORT      sends a GET, and reads the response, which must have at least SIZE bytes
 *     nothing
 */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/random.h"
#include "cli/node.h"
#include "runtime/firecracker_boot.h"
#include "runtime/initramfs.h"
#include "runtime/qemu_command.h"
#include "sandbox/errand.h"

#define PATIENCE (170 * SECOND)
#define DEFAULT_USER "user"

static json_t *qemu_arguments(const struct platform *platform, const struct shape *shape)
{
    AUTO_STRINGS struct strings argv = { 0 };
    qemu_command_build(&argv, "qemu", platform,
                       &(struct machine_spec){ .shape = *shape, .boot = true });
    json_t *arguments = json_array();
    for (size_t i = 0; i < argv.count; i++)
        json_array_append_new(arguments, json_text(argv.items[i]));
    return arguments;
}

static int print_description(const struct config *config, const char *assets, struct error *err)
{
    struct platform platform = { .config = node_runtime_config(config, assets) };
    if (host_cpu_read(&platform.cpu, err) < 0)
        return -1;
    const struct runtime_ops *runtime = runtimes_choose(&platform.config, &platform.cpu);
    AUTO_FREE char *program = runtime->find_program(&platform.config, err);
    if (!program)
        return -1;
    struct shape shape = { config->base.cpus, config->base.memory, config->base.disk };
    AUTO_JSON json_t *description =
        json_pack("{ss ss ss? sb sI so so}", "runtime", runtime->name, "program", program, "kernel",
                  config->runtime.kernel, "kvm", platform_has_kvm(&platform.config, &platform.cpu),
                  "disk", (json_int_t)shape.disk, "qemu", qemu_arguments(&platform, &shape),
                  "firecracker", firecracker_describe_boot(&shape, config->runtime.cpu));
    return json_dumpf(description, stdout, 0);
}

static int describe(const char *assets, const char *agent, const char *initramfs, char **settings,
                    struct error *err)
{
    struct config config;
    config_init(&config);
    int result = initramfs_write(initramfs, assets, agent, err);
    while (result == 0 && *settings)
        result = config_set(&config, *settings++, err);
    if (result == 0)
        result = print_description(&config, assets, err);
    config_free(&config);
    return result;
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

struct peer {
    struct guest *guest;
    int fd;
    struct firecracker_api api;
};

static int call_api(struct firecracker_api *api, char *request, struct error *err)
{
    const char *method = strsep(&request, " "), *path = strsep(&request, " ");
    if (!request)
        return error_set(err, ERROR_INVALID, "a request needs a method, a path and a body");
    json_t *body = json_parse_object(request, strlen(request), err);
    return body ? firecracker_call(api, method, path, body, deadline_in(PATIENCE), err) : -1;
}

static int dial_vsock(struct peer *peer, struct error *err)
{
    guest_suspend(peer->guest);
    close_fd(&peer->fd);
    peer->fd = firecracker_dial_guest(&peer->api, AGENT_VSOCK_PORT, deadline_in(PATIENCE), err);
    return peer->fd;
}

static int obey(struct peer *peer, char *order, struct error *err)
{
    struct guest *guest = peer->guest;
    const char *rest;
    if (text_after(order, "api "))
        return call_api(&peer->api, order + strlen("api "), err);
    if (text_equal(order, "vsock"))
        return dial_vsock(peer, err);
    if ((rest = text_after(order, "connect ")))
        return guest_connect(guest, peer->fd, rest, NULL, NULL, deadline_in(PATIENCE), err);
    if ((rest = text_after(order, "run ")))
        return run_script(guest, rest, err);
    if (text_equal(order, "suspend")) {
        guest_suspend(guest);
        return 0;
    }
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
    static const struct jail no_jail = { .pidfd = -1 };
    struct peer peer = { guest, fd, { &no_jail, open(".", O_PATH | O_CLOEXEC) } };
    AUTO_FREE char *line = NULL;
    size_t size = 0;
    while (getline(&line, &size, stdin) > 0) {
        line[strcspn(line, "\n")] = '\0';
        puts(obey(&peer, line, err) < 0 ? err->message : "done");
        fflush(stdout);
    }
    guest_release(guest);
    firecracker_api_close(&peer.api);
    return 0;
}

static int dispatch(int argc, char **argv, struct error *err)
{
    uint64_t fd;
    if (argc >= 5 && text_equal(argv[1], "describe"))
        return describe(argv[2], argv[3], argv[4], argv + 5, err);
    if (argc == 4 && text_equal(argv[1], "talk") && text_to_u64(argv[2], INT_MAX, &fd))
        return talk((int)fd, argv[3], err);
    return error_set(err, ERROR_INVALID,
                     "usage: describe ASSETS AGENT INITRAMFS [KEY=VALUE]... | talk FD FOLDER");
}

int main(int argc, char **argv)
{
    struct error err = { .message = "cannot write the description" };
    if (dispatch(argc, argv, &err) == 0)
        return 0;
    fprintf(stderr, "driver: %s\n", err.message);
    return 1;
}
