/*
 * An empty machine is a whole QEMU that waits for an incoming migration. Restoring maps the
 * snapshot's RAM into it (see ram.h) and sends only the device state, which is 100 KB at most.
 * Capturing asks QEMU for that state and takes the RAM from outside.
 */
#include "runtime/qemu.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "runtime/initramfs.h"
#include "runtime/qemu_command.h"
#include "runtime/qmp.h"
#include "runtime/ram.h"

#define LEAST_VERSION 10
#define PATIENCE (30 * SECOND)
#define LOG_SIZE (64 * KiB)
#define LAST_WORDS 600
#define DEVICE_STATE_LIMIT (16 * MiB)

/* What QEMU needs beside the guest's RAM: itself, translated code and buffers. */
#define MEMORY_OVERHEAD (512 * MiB)
#define THREAD_OVERHEAD 256

struct qemu {
    struct runtime base;
    struct runtime_config config;
    struct host_cpu cpu;
    char *usr;     /* the host's folder that is /usr in the jail */
    char *program; /* in the jail */
    char *kernel;
    char *initramfs;
};

struct qemu_machine {
    struct machine base;
    json_t *needs;
    struct jail jail;
    struct qmp qmp;
    struct ram ram;
    int log;     /* the console, and QEMU's own messages */
    int devices; /* where an empty machine's device state goes */
};

static const struct runtime_ops qemu_ops;

static struct qemu_machine *machine_of(struct machine *machine)
{
    return CONTAINER_OF(machine, struct qemu_machine, base);
}

/* A file in memory that cannot grow, so that a guest which floods its console costs nothing. */
static int open_log(struct error *err)
{
    AUTO_CLOSE int log = memfd_create("log", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (log < 0 || ftruncate(log, LOG_SIZE) < 0 || fcntl(log, F_ADD_SEALS, F_SEAL_GROW) < 0)
        return error_system(err, errno, "create QEMU's log");
    return take_fd(&log);
}

static void read_log_tail(int log, struct buffer *out)
{
    char tail[LAST_WORDS];
    off_t end = lseek(log, 0, SEEK_CUR);
    ssize_t len = pread(log, tail, MIN(MAX(end, 0), LAST_WORDS), MAX(end - LAST_WORDS, 0));
    while (len > 0 && (tail[len - 1] == '\n' || tail[len - 1] == '\r'))
        len--;
    text_append_utf8(out, tail, strnlen(tail, MAX(len, 0)));
}

static int add_last_words(const struct qemu_machine *machine, struct error *err)
{
    AUTO_BUFFER struct buffer words = { 0 };
    read_log_tail(machine->log, &words);
    if (words.len == 0)
        return -1;
    return error_set(err, err->kind, "%s; it last said: %s", err->message, buffer_text(&words));
}

/* The jail shows QEMU one /usr, so the program must come with its libraries under one. */
static int locate(struct qemu *qemu, struct error *err)
{
    AUTO_FREE char *bundled = xasprintf("%s/" BUNDLED_QEMU, qemu->config.assets);
    const char *wanted = qemu->config.qemu ?: bundled;
    AUTO_FREE char *path = realpath(wanted, NULL);
    if (!path)
        return error_set(err, ERROR_NOT_FOUND,
                         "QEMU is not at %s: run `make assets`, or set runtime.qemu to QEMU %d or "
                         "later",
                         wanted, LEAST_VERSION);
    const char *usr = NULL;
    for (const char *at = path; (at = strstr(at, "/usr/")); at++)
        usr = at;
    if (!usr)
        return error_set(err, ERROR_INVALID,
                         "runtime.qemu is %s: install it under a folder named usr, which the jail "
                         "shows it with its libraries",
                         path);
    qemu->program = xstrdup(usr);
    qemu->usr = xstrndup(path, usr - path + strlen("/usr"));
    return 0;
}

static int ask_version(struct qemu *qemu, struct buffer *answer, struct error *err)
{
    AUTO_CLOSE int log = open_log(err);
    if (log < 0)
        return -1;
    char name[ID_SIZE];
    random_id(name);
    struct jail jail;
    struct jail_spec spec = {
        .name = name,
        .usr = qemu->usr,
        .limits = { .cpus = 1, .memory = MEMORY_OVERHEAD, .threads = THREAD_OVERHEAD },
        .argv = (char *[]){ qemu->program, "--version", NULL },
        .fds = (int[]){ log, log, log },
        .fd_count = 3,
    };
    if (jail_start(qemu->base.jails, &spec, &jail, err) < 0)
        return -1;
    jail_ended(&jail, deadline_in(PATIENCE));
    jail_destroy(&jail);
    read_log_tail(log, answer);
    return 0;
}

static int qemu_probe(struct runtime *runtime, struct error *err)
{
    struct qemu *qemu = CONTAINER_OF(runtime, struct qemu, base);
    AUTO_BUFFER struct buffer answer = { 0 };
    if (host_cpu_read(&qemu->cpu, err) < 0 || locate(qemu, err) < 0 ||
        ask_version(qemu, &answer, err) < 0)
        return -1;

    const char *number = text_after(buffer_text(&answer), "QEMU emulator version ");
    if (!number)
        return error_set(err, ERROR_INVALID,
                         "%s%s is not a working QEMU; unset runtime.qemu and run `make assets` "
                         "(it said: %s)",
                         qemu->usr, qemu->program + strlen("/usr"), buffer_text(&answer));
    char *rest;
    unsigned long major = strtoul(number, &rest, 10);
    AUTO_FREE char *version = xasprintf("%lu.%lu", major, strtoul(rest + (*rest == '.'), NULL, 10));
    if (major < LEAST_VERSION)
        return error_set(err, ERROR_UNSUPPORTED,
                         "QEMU %s is too old (7.2 corrupts emulated guests' CPU flags on "
                         "cmpxchg16b): use %d or later, as `make assets` provides",
                         version, LEAST_VERSION);

    runtime->needs = json_pack("{ss ss ss ss so}", "runtime", qemu_ops.name, "version", version,
                               "accelerator", qemu->cpu.hardware_kvm ? "kvm" : "tcg", "devices",
                               QEMU_DEVICE_LAYOUT, "cpu", json_text(qemu_cpu_identity(&qemu->cpu)));
    if (!qemu->cpu.hardware_kvm)
        runtime->notice = "this host has no hardware KVM, so guests are emulated: they run 6 to 22 "
                          "times slower, and QEMU does not promise that emulation is a security "
                          "boundary";
    return initramfs_write(qemu->initramfs, qemu->config.assets, qemu->config.agent, err);
}

static void qemu_close(struct runtime *runtime)
{
    struct qemu *qemu = CONTAINER_OF(runtime, struct qemu, base);
    free(qemu->usr);
    free(qemu->program);
    free(qemu->kernel);
    free(qemu->initramfs);
    free(qemu);
}

static struct qemu_machine *machine_new(json_t *needs)
{
    struct qemu_machine *machine = xmalloc(sizeof(*machine));
    *machine = (struct qemu_machine){
        .base = { .ops = &qemu_ops, .channel = -1 },
        .needs = json_incref(needs),
        .jail.pidfd = -1,
        .qmp.fd = -1,
        .ram.jail = &machine->jail,
        .log = -1,
        .devices = -1,
    };
    return machine;
}

static void qemu_detach(struct machine *base)
{
    struct qemu_machine *machine = machine_of(base);
    jail_detach(&machine->jail);
    qmp_close(&machine->qmp);
    close_fd(&machine->base.channel);
    close_fd(&machine->log);
    close_fd(&machine->devices);
    json_decref(machine->needs);
    free(machine);
}

static void qemu_destroy(struct machine *base)
{
    jail_destroy(&machine_of(base)->jail);
    qemu_detach(base);
}

static int open_pair(int *ours, int *theirs, struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_system(err, errno, "create a socket pair");
    *ours = ends[0];
    *theirs = ends[1];
    return 0;
}

static int start_process(struct qemu *qemu, const struct machine_spec *spec,
                         struct qemu_machine *machine, struct error *err)
{
    AUTO_CLOSE int monitor = -1;
    AUTO_CLOSE int channel = -1;
    AUTO_CLOSE int devices = -1;
    AUTO_CLOSE int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (null < 0)
        return error_system(err, errno, "open /dev/null");
    if ((machine->log = open_log(err)) < 0 || open_pair(&machine->qmp.fd, &monitor, err) < 0 ||
        open_pair(&machine->base.channel, &channel, err) < 0 ||
        open_pair(&machine->devices, &devices, err) < 0)
        return -1;

    int fds[QEMU_FD_COUNT] = {
        [QEMU_FD_STDIN] = null,
        [QEMU_FD_CONSOLE] = machine->log,
        [QEMU_FD_LOG] = machine->log,
        [QEMU_FD_MONITOR] = monitor,
        [QEMU_FD_MONITOR_HOST] = machine->qmp.fd,
        [QEMU_FD_CHANNEL] = channel,
        [QEMU_FD_CHANNEL_HOST] = machine->base.channel,
        [QEMU_FD_TAP] = spec->tap,
        [QEMU_FD_DEVICES] = devices,
    };
    AUTO_STRINGS struct strings argv = { 0 };
    qemu_command_build(&argv, qemu->program, &qemu->cpu, spec);
    struct jail_spec jail = {
        .name = spec->name,
        .usr = qemu->usr,
        .folder = spec->folder,
        .disk = spec->disk,
        .kernel = spec->boot ? qemu->kernel : NULL,
        .initramfs = spec->boot ? qemu->initramfs : NULL,
        .kvm = qemu->cpu.hardware_kvm,
        .background = spec->background,
        .limits = { .cpus = spec->shape.cpus + 1,
                    .memory = spec->shape.memory + MEMORY_OVERHEAD,
                    .threads = spec->shape.cpus + THREAD_OVERHEAD },
        .argv = argv.items,
        .fds = fds,
        .fd_count = QEMU_FD_COUNT,
    };
    return jail_start(qemu->base.jails, &jail, &machine->jail, err);
}

static int find_ram(struct qemu_machine *machine, int64_t deadline, struct error *err)
{
    AUTO_JSON json_t *answer =
        qmp_query(&machine->qmp, "human-monitor-command",
                  json_pack("{ss}", "command-line", "gpa2hva 0"), -1, deadline, err);
    if (!answer)
        return -1;
    const char *text = json_string_value(answer) ?: "";
    const char *address = strstr(text, " is 0x");
    if (!address)
        return error_set(err, ERROR_INTERNAL, "QEMU does not say where its RAM is: %s", text);
    machine->ram.address = strtoull(address + strlen(" is "), NULL, 16);
    return 0;
}

static struct machine *qemu_spawn(struct runtime *runtime, const struct machine_spec *spec,
                                  struct error *err)
{
    struct qemu_machine *machine = machine_new(runtime->needs);
    machine->ram.size = spec->shape.memory;
    if (start_process(CONTAINER_OF(runtime, struct qemu, base), spec, machine, err) < 0) {
        qemu_detach(&machine->base);
        return NULL;
    }

    int64_t deadline = deadline_in(PATIENCE);
    if (qmp_run(&machine->qmp, "qmp_capabilities", NULL, -1, deadline, err) < 0 ||
        find_ram(machine, deadline, err) < 0 || ram_prepare(&machine->ram, deadline, err) < 0) {
        add_last_words(machine, err);
        qemu_destroy(&machine->base);
        return NULL;
    }
    return &machine->base;
}

static json_t *qemu_describe(struct machine *base)
{
    struct qemu_machine *machine = machine_of(base);
    return json_pack("{ss sO si sI sI si}", "name", machine->jail.name, "needs", machine->needs,
                     "pid", machine->jail.pid, "ramAddress", (json_int_t)machine->ram.address,
                     "ramSize", (json_int_t)machine->ram.size, "tracker", machine->ram.tracker);
}

static struct machine *qemu_attach(struct runtime *runtime, const json_t *description,
                                   struct error *err)
{
    const char *name;
    json_t *needs;
    int pid, tracker;
    json_int_t address, size;
    if (json_unpack((json_t *)description, "{ss so si sI sI si}", "name", &name, "needs", &needs,
                    "pid", &pid, "ramAddress", &address, "ramSize", &size, "tracker",
                    &tracker) < 0) {
        error_set(err, ERROR_INTERNAL, "the catalog's description of its VMM is damaged");
        return NULL;
    }

    struct qemu_machine *machine = machine_new(needs);
    machine->ram = (struct ram){ &machine->jail, address, size, tracker };
    random_bytes(&machine->qmp.next_id, sizeof(machine->qmp.next_id));
    if (jail_attach(runtime->jails, name, pid, &machine->jail, err) < 0 ||
        (machine->qmp.fd = jail_borrow_fd(&machine->jail, QEMU_FD_MONITOR_HOST, err)) < 0 ||
        (machine->base.channel = jail_borrow_fd(&machine->jail, QEMU_FD_CHANNEL_HOST, err)) < 0 ||
        (machine->log = jail_borrow_fd(&machine->jail, QEMU_FD_LOG, err)) < 0) {
        qemu_detach(&machine->base);
        return NULL;
    }
    return &machine->base;
}

static int send_devices(struct qemu_machine *machine, const struct buffer *devices,
                        int64_t deadline, struct error *err)
{
    AUTO_CLOSE int socket = take_fd(&machine->devices);
    for (size_t sent = 0; sent < devices->len;) {
        if (!fd_wait(socket, POLLOUT, deadline))
            return error_set(err, ERROR_TIMEOUT, "QEMU did not read the device state in time");
        ssize_t n =
            send(socket, devices->data + sent, devices->len - sent, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (n < 0 && errno != EAGAIN)
            return error_system(err, errno, "send the device state to QEMU");
        sent += MAX(n, 0);
    }
    return 0;
}

static int qemu_restore(struct machine *base, const struct buffer *devices, struct error *err)
{
    struct qemu_machine *machine = machine_of(base);
    int64_t deadline = deadline_in(PATIENCE);
    if (ram_map_file(&machine->ram, "/vm/ram", deadline, err) < 0 ||
        send_devices(machine, devices, deadline, err) < 0 ||
        qmp_await_event(&machine->qmp, "RESUME", deadline, err) < 0)
        return add_last_words(machine, err);
    return 0;
}

static int qemu_run(struct machine *base, struct error *err)
{
    return qmp_run(&machine_of(base)->qmp, "cont", NULL, -1, deadline_in(PATIENCE), err);
}

/* This also waits for the disk I/O in flight. */
static int qemu_stop(struct machine *base, struct error *err)
{
    return qmp_run(&machine_of(base)->qmp, "stop", NULL, -1, deadline_in(PATIENCE), err);
}

/* The only stock command that saves the devices without the RAM is Xen's, which works anywhere. */
static int ask_for_devices(struct qmp *qmp, int file, struct error *err)
{
    int64_t deadline = deadline_in(PATIENCE);
    AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", file);
    AUTO_CLOSE int writable = open(path, O_WRONLY | O_CLOEXEC); /* QEMU insists on this mode */
    if (writable < 0)
        return error_system(err, errno, "reopen the file for the device state");
    AUTO_JSON json_t *added = qmp_query(qmp, "add-fd", NULL, writable, deadline, err);
    if (!added)
        return -1;

    json_int_t set = json_integer_value(json_object_get(added, "fdset-id"));
    json_t *arguments =
        json_pack("{so sb}", "filename", json_sprintf("/dev/fdset/%lld", set), "live", false);
    if (qmp_run(qmp, "xen-save-devices-state", arguments, -1, deadline, err) < 0)
        return -1;
    return qmp_run(qmp, "remove-fd", json_pack("{sI}", "fdset-id", set), -1, deadline, err);
}

static int save_devices(struct qemu_machine *machine, struct buffer *out, struct error *err)
{
    /* An incoming migration wants a section that names the machine, after the 8-byte header. */
    static const char configuration[] = "\x07\0\0\0\x07microvm";
    enum {
        HEADER = 8
    };

    struct stat status;
    AUTO_CLOSE int file = memfd_create("devices", MFD_CLOEXEC);
    if (file < 0)
        return error_system(err, errno, "create a file for the device state");
    if (ask_for_devices(&machine->qmp, file, err) < 0)
        return -1;
    if (fstat(file, &status) < 0 || status.st_size < HEADER ||
        (uint64_t)status.st_size > DEVICE_STATE_LIMIT)
        return error_set(err, ERROR_INTERNAL, "QEMU's device state has an impossible size");

    size_t len = status.st_size;
    AUTO_FREE uint8_t *state = xmalloc(len);
    if (pread_all(file, state, len, 0) < 0)
        return error_system(err, errno, "read the device state");
    buffer_append(out, state, HEADER);
    buffer_append(out, configuration, sizeof(configuration) - 1);
    buffer_append(out, state + HEADER, len - HEADER);
    return 0;
}

static int qemu_capture(struct machine *base, machine_keep_fn *keep, void *context,
                        struct error *err)
{
    struct qemu_machine *machine = machine_of(base);
    AUTO_BUFFER struct buffer devices = { 0 };
    struct memory_changes changes;
    if (save_devices(machine, &devices, err) < 0 ||
        ram_find_changes(&machine->ram, &changes, err) < 0)
        return -1;
    int result = keep(context, &devices, &changes, err);
    free((void *)changes.ranges);
    if (result == 0)
        ram_changes_kept(&machine->ram);
    return result;
}

static int qemu_touched(struct machine *base, struct buffer *ranges, struct error *err)
{
    return ram_find_touched(&machine_of(base)->ram, ranges, err);
}

static void qemu_set_background(struct machine *base, bool background)
{
    jail_set_background(&machine_of(base)->jail, background);
}

static enum end_reason qemu_autopsy(struct machine *base, struct buffer *detail)
{
    struct qemu_machine *machine = machine_of(base);
    /* This reads what QEMU left unread, and fails at once if QEMU has ended. */
    struct error err;
    bool alive = qmp_run(&machine->qmp, "query-status", NULL, -1, deadline_in(SECOND), &err) == 0;
    qmp_await_event(&machine->qmp, "SHUTDOWN", deadline_in(alive ? 0 : SECOND), &err);

    bool by_guest = machine->qmp.guest_shut_down;
    buffer_append_text(detail, by_guest ? "the guest shut down, rebooted or panicked"
                               : alive  ? "the guest's agent stopped keeping to its protocol"
                                        : "its VMM died");
    AUTO_BUFFER struct buffer words = { 0 };
    read_log_tail(machine->log, &words);
    if (words.len > 0)
        buffer_printf(detail, "; it last said: %s", buffer_text(&words));
    return by_guest || alive ? END_GUEST_EXIT : END_HOST_FAULT;
}

static void qemu_kill(struct machine *base)
{
    jail_kill(&machine_of(base)->jail);
}

static const struct runtime_ops qemu_ops = {
    .name = "qemu",
    .probe = qemu_probe,
    .close = qemu_close,
    .spawn = qemu_spawn,
    .attach = qemu_attach,
    .describe = qemu_describe,
    .restore = qemu_restore,
    .run = qemu_run,
    .stop = qemu_stop,
    .capture = qemu_capture,
    .touched = qemu_touched,
    .set_background = qemu_set_background,
    .autopsy = qemu_autopsy,
    .kill = qemu_kill,
    .destroy = qemu_destroy,
    .detach = qemu_detach,
};

struct runtime *qemu_open(const struct runtime_config *config)
{
    struct qemu *qemu = xmalloc(sizeof(*qemu));
    *qemu = (struct qemu){
        .base.ops = &qemu_ops,
        .config = *config,
        .kernel = xasprintf("%s/vmlinux", config->assets),
        .initramfs = xasprintf("%s/initramfs", config->run_dir),
    };
    return &qemu->base;
}
