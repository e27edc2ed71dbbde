/*
 * A device outlives a store that is killed, so each carries its owner's mark, by which the next
 * store finds it. Their numbers come from a range of their own, by which udev tells them from
 * other programs' devices.
 */
#include "store/ublk_control.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <spawn.h>
#include <stdatomic.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <xxhash.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"
#include "store/layer_file.h"
#include "store/layout.h"
#include "store/process.h"

#define CONTROL "/dev/ublk-control"
#define DEVICES_FOLDER "/sys/class/ublk-char"
#define RULES_FOLDER "/run/udev/rules.d"

#define FIRST_ID 900000
#define ID_COUNT 100000

/* Left to itself, udev would parse a guest's disk, and could assemble volumes from it. */
#define UDEV_RULE                                                                       \
    "SUBSYSTEM==\"block\", KERNEL==\"ublkb9?????\", OPTIONS:=\"nowatch\", "             \
    "ENV{UDEV_DISABLE_PERSISTENT_STORAGE_RULES_FLAG}=\"1\", ENV{SYSTEMD_READY}=\"0\", " \
    "ENV{DM_UDEV_DISABLE_OTHER_RULES_FLAG}=\"1\", ENV{UDISKS_IGNORE}=\"1\"\n"

/* Data moves by pread() and pwrite() of the character device, so a device needs no buffers. */
#define FEATURE_USER_COPY (1 << 7)
#define GET_INFO _IOR('u', UBLK_CMD_GET_DEV_INFO, struct ublksrv_ctrl_cmd)
#define COMMAND(name) UBLK_OPCODE(UBLK_CMD_##name, ublksrv_ctrl_cmd)

#define COMMAND_TIMEOUT (45 * SECOND)
#define PROGRAM_TIMEOUT (20 * SECOND)
#define LOOK_INTERVAL (5 * MILLISECOND)

struct command {
    unsigned opcode;
    uint32_t id;
    uint64_t value;
    void *data; /* in and out */
    uint16_t len;
};

void *ublk_prepare(struct io_uring_sqe *entry, int fd, unsigned opcode)
{
    *entry = (struct io_uring_sqe){ .opcode = IORING_OP_URING_CMD, .fd = fd, .cmd_op = opcode };
    return (char *)entry + offsetof(struct io_uring_sqe, cmd);
}

static bool exists(uint32_t id)
{
    AUTO_FREE char *path = xasprintf(DEVICES_FOLDER "/ublkc%" PRIu32, id);
    return access(path, F_OK) == 0;
}

/* Gives the command's result, or -ETIME. */
static int await(struct io_uring *ring, const struct command *command)
{
    for (int64_t deadline = deadline_in(COMMAND_TIMEOUT); clock_now() < deadline;) {
        struct io_uring_cqe *completion;
        struct __kernel_timespec interval = { .tv_nsec = LOOK_INTERVAL };
        if (io_uring_wait_cqe_timeout(ring, &completion, &interval) == 0)
            return completion->res;
        /* All that is left of the deletion is to wait for openers, which ending the ring stops. */
        if (command->opcode == COMMAND(DEL_DEV) && !exists(command->id))
            return 0;
    }
    return -ETIME;
}

/* Each has a ring of its own, so that a slow one holds up no other. */
static int execute(const char *what, struct command command, struct error *err)
{
    AUTO_CLOSE int control = open(CONTROL, O_RDWR | O_CLOEXEC);
    if (control < 0)
        return error_system(err, errno, "open " CONTROL);
    struct io_uring ring;
    int result = io_uring_queue_init(1, &ring, IORING_SETUP_SQE128);
    if (result < 0)
        return error_system(err, -result, "start io_uring");

    /* A copy, which is abandoned if the kernel may yet write to it. */
    void *data = command.data ? memcpy(xmalloc(command.len), command.data, command.len) : NULL;
    struct ublksrv_ctrl_cmd *argument =
        ublk_prepare(io_uring_get_sqe(&ring), control, command.opcode);
    *argument = (struct ublksrv_ctrl_cmd){ .dev_id = command.id,
                                           .queue_id = UINT16_MAX,
                                           .len = command.len,
                                           .addr = (uintptr_t)data,
                                           .data = { command.value } };
    if ((result = io_uring_submit(&ring)) >= 0)
        result = await(&ring, &command);
    io_uring_queue_exit(&ring);
    if (data && result != -ETIME) {
        memcpy(command.data, data, command.len);
        free(data);
    }
    return result < 0 ? error_system(err, -result, "%s ublk device %" PRIu32, what, command.id) : 0;
}

static int add_with_free_id(struct ublksrv_ctrl_dev_info *info, struct error *err)
{
    /* Stores that share a host start far apart. */
    static atomic_uint tried;
    for (unsigned tries = 0; tries < ID_COUNT; tries++) {
        info->dev_id = FIRST_ID + (info->ublksrv_flags + tried++) % ID_COUNT;
        struct command add = { COMMAND(ADD_DEV), info->dev_id, .data = info, sizeof(*info) };
        if (execute("add", add, err) == 0)
            return 0;
        if (err->errnum != EEXIST)
            break;
    }
    if (err->errnum == EACCES)
        return error_set(err, ERROR_EXHAUSTED,
                         "the kernel allows no more ublk devices: raise "
                         "/sys/module/ublk_drv/parameters/ublks_max");
    return -1;
}

/* With no volatile cache declared, the kernel sends no flush. */
static int describe(uint32_t id, uint64_t size, struct error *err)
{
    uint8_t block_shift = __builtin_ctz(LAYER_BLOCK);
    struct ublk_params parameters = {
        .len = sizeof(parameters),
        .types = UBLK_PARAM_TYPE_BASIC | UBLK_PARAM_TYPE_DISCARD,
        .basic = { .logical_bs_shift = __builtin_ctz(UBLK_SECTOR),
                   .physical_bs_shift = block_shift,
                   .io_min_shift = block_shift,
                   .io_opt_shift = block_shift,
                   .max_sectors = UBLK_REQUEST_LIMIT / UBLK_SECTOR,
                   .dev_sectors = size / UBLK_SECTOR },
        .discard = { .discard_granularity = LAYER_BLOCK,
                     .max_discard_sectors = GiB / UBLK_SECTOR,
                     .max_write_zeroes_sectors = GiB / UBLK_SECTOR,
                     .max_discard_segments = 1 },
    };
    struct command set = { COMMAND(SET_PARAMS), id, .data = &parameters, sizeof(parameters) };
    return execute("describe", set, err);
}

int ublk_control_add(uint64_t owner, uint64_t size, uint32_t *id, struct error *err)
{
    struct ublksrv_ctrl_dev_info info = { .nr_hw_queues = 1,
                                          .queue_depth = UBLK_DEPTH,
                                          .max_io_buf_bytes = UBLK_REQUEST_LIMIT,
                                          .flags = FEATURE_USER_COPY,
                                          .ublksrv_flags = owner };
    if (add_with_free_id(&info, err) < 0)
        return -1;
    *id = info.dev_id;
    if (!(info.flags & FEATURE_USER_COPY))
        error_fill(err, ERROR_UNSUPPORTED, "ublk is too old before Linux 6.5");
    else if (describe(*id, size, err) == 0)
        return 0;
    struct error ignored;
    ublk_control_delete(*id, &ignored);
    return -1;
}

int ublk_control_start(uint32_t id, struct error *err)
{
    if (execute("start", (struct command){ COMMAND(START_DEV), id, getpid() }, err) < 0)
        return -1;
    /*
     * If the store dies with every tag in hand, some kernels notice only when a request times out,
     * by default after 30 s. While the store lives, a time-out does nothing.
     */
    struct error ignored;
    AUTO_FREE char *setting = xasprintf("/sys/block/ublkb%" PRIu32 "/queue/io_timeout", id);
    file_write_text(AT_FDCWD, setting, "1000", &ignored);
    return 0;
}

int ublk_control_stop(uint32_t id, struct error *err)
{
    return execute("stop", (struct command){ COMMAND(STOP_DEV), id }, err);
}

int ublk_control_delete(uint32_t id, struct error *err)
{
    return execute("delete", (struct command){ COMMAND(DEL_DEV), id }, err);
}

int ublk_owner_of(const char *data_dir, uint64_t *owner, struct error *err)
{
    AUTO_FREE char *path = xasprintf("%s/" RUN_FOLDER, data_dir);
    struct stat folder;
    if (stat(path, &folder) < 0)
        return error_system(err, errno, "examine %s", path);
    uint64_t identity[] = { folder.st_dev, folder.st_ino };
    *owner = XXH3_64bits(identity, sizeof(identity));
    return 0;
}

/* It must sort before the rules that it turns off. */
static char *rule_path(uint64_t owner)
{
    return xasprintf(RULES_FOLDER "/10-ramet-%016" PRIx64 ".rules", owner);
}

/* The host may lack the program, so its failure is none of the store's. */
static void try_program(char *const arguments[])
{
    pid_t pid;
    if (posix_spawnp(&pid, arguments[0], NULL, NULL, arguments, environ) != 0)
        return;
    AUTO_CLOSE int child = pidfd_open(pid, 0);
    if (child >= 0 && fd_wait(child, POLLIN, deadline_in(PROGRAM_TIMEOUT)))
        process_reap(child);
}

/* Unlike FUSE or tun, the driver is not loaded on demand. This does as the kernel would. */
static void load_driver(void)
{
    struct error ignored;
    AUTO_BUFFER struct buffer setting = { 0 };
    if (file_read(AT_FDCWD, "/proc/sys/kernel/modprobe", PATH_MAX, &setting, &ignored) < 0)
        return;
    AUTO_FREE char *program = xstrndup(buffer_text(&setting), strcspn(buffer_text(&setting), "\n"));
    try_program((char *[]){ program, "-q", "ublk_drv", NULL });
}

int ublk_host_prepare(uint64_t owner, struct error *err)
{
    if (access(CONTROL, F_OK) < 0)
        load_driver();
    if (access(CONTROL, F_OK) < 0)
        return error_set(err, ERROR_UNSUPPORTED,
                         "there is no " CONTROL ": it needs the kernel's ublk_drv module, and in a "
                         "container the host's /dev");
    if (access("/run/udev", F_OK) < 0)
        return 0;
    AUTO_FREE char *path = rule_path(owner);
    if (make_folders(RULES_FOLDER, 0755, err) < 0 ||
        file_replace(AT_FDCWD, path, UDEV_RULE, strlen(UDEV_RULE), false, err) < 0)
        return -1;
    /* By itself udev may take three seconds to notice. */
    try_program((char *[]){ "udevadm", "control", "--reload", NULL });
    return 0;
}

struct sweep {
    uint64_t owner;
    struct strings names;
    atomic_size_t failures;
};

static void remove_if_owned(void *context, size_t index)
{
    struct sweep *sweep = context;
    uint64_t id;
    const char *number = text_after(sweep->names.items[index], "ublkc");
    if (!number || !text_to_u64(number, FIRST_ID + ID_COUNT - 1, &id) || id < FIRST_ID)
        return;
    struct error err;
    struct ublksrv_ctrl_dev_info info = { 0 };
    if (execute("examine", (struct command){ GET_INFO, id, .data = &info, sizeof(info) }, &err) <
            0 ||
        info.ublksrv_flags != sweep->owner)
        return;
    /* Deleting would stop it too, but under a lock that all devices share. */
    if (ublk_control_stop(id, &err) < 0 || ublk_control_delete(id, &err) < 0) {
        log_warn("%s", err.message);
        sweep->failures++;
    }
}

int ublk_host_clear(const char *data_dir, struct error *err)
{
    struct sweep sweep = { 0 };
    if (ublk_owner_of(data_dir, &sweep.owner, err) < 0)
        return -1;
    if (list_folder(AT_FDCWD, DEVICES_FOLDER, &sweep.names, err) == 0)
        thread_for_each(sweep.names.count, UBLK_REMOVALS_AT_ONCE, remove_if_owned, &sweep);
    strings_free(&sweep.names);
    if (sweep.failures > 0)
        return error_set(err, ERROR_INTERNAL, "%zu ublk devices could not be removed",
                         (size_t)sweep.failures);
    AUTO_FREE char *path = rule_path(sweep.owner);
    unlink(path);
    return 0;
}
