#include "boot.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <termios.h>
#include <unistd.h>

#include <linux/vm_sockets.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "identity.h"
#include "layout.h"
#include "network.h"
#include "tools.h"
#include "walk.h"
#include "wire/protocol.h"

#define NEW_ROOT "/sysroot"
#define DEVICE_TIMEOUT (20 * SECOND)
#define EXT4_IOC_RESIZE_FS _IOW('f', 16, uint64_t)
#define NO_PROGRAMS (MS_NOSUID | MS_NODEV | MS_NOEXEC)

/*
 * Whatever the disk does unasked lands in every clone's layer, and costs emulated time. Deleted
 * blocks are discarded with the journal's next commit, which needs no sweep while the guest idles.
 */
#define ROOT_OPTIONS "no_prefetch_block_bitmaps,noauto_da_alloc,discard"

struct file_system {
    const char *type;
    const char *path;
    unsigned long flags;
    const char *options;
    const char *device;
};

/* The first two are all that the initramfs needs. */
#define EARLY_FILE_SYSTEMS 2
static const struct file_system file_systems[] = {
    { "devtmpfs", "/dev", MS_NOSUID, "mode=755,size=64m" },
    { "sysfs", "/sys", NO_PROGRAMS },
    { "proc", "/proc", NO_PROGRAMS },
    { "cgroup2", "/sys/fs/cgroup", NO_PROGRAMS, "nsdelegate" },
    { "devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666" },
    { "tmpfs", "/dev/shm", MS_NOSUID | MS_NODEV, "mode=1777" },
    { "mqueue", "/dev/mqueue", NO_PROGRAMS },
};

static const struct {
    const char *path;
    const char *target;
} links[] = {
    { "/dev/fd", "/proc/self/fd" },
    { "/dev/stdin", "/proc/self/fd/0" },
    { "/dev/stdout", "/proc/self/fd/1" },
    { "/dev/stderr", "/proc/self/fd/2" },
};

/* A kernel that lacks one of these does without. */
static const struct {
    const char *path;
    const char *value;
} settings[] = {
    { "/proc/sys/net/ipv4/ip_unprivileged_port_start", "0" },
    { "/proc/sys/net/ipv4/ping_group_range", "0 2147483647" },
    { "/proc/sys/fs/inotify/max_user_instances", "1024" },
    { "/proc/sys/fs/inotify/max_user_watches", "131072" },
    /* Each command leads a session, so a fork bomb gets one share of the CPU, as the agent does. */
    { "/proc/sys/kernel/sched_autogroup_enabled", "1" },
    /* These would wake an idle guest. */
    { "/proc/sys/net/ipv6/conf/eth0/disable_ipv6", "1" },
    { "/proc/sys/vm/compaction_proactiveness", "0" },
    { "/proc/sys/kernel/watchdog", "0" },
};

static int mount_one(const struct file_system *system, struct error *err)
{
    if (layout_make_folder(system->path, err) < 0)
        return -1;
    const char *source = system->device ? system->device : system->type;
    if (mount(source, system->path, system->type, system->flags, system->options) < 0)
        return error_system(err, errno, "mount %s on %s", source, system->path);
    return 0;
}

static int mount_first(size_t count, struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        if (mount_one(&file_systems[i], err) < 0)
            return -1;
    }
    return 0;
}

/* An operator's kernel refuses these. It has its drivers built in, or a device will be missing. */
static int load_modules(struct error *err)
{
    AUTO_WALK struct walk *walk = walk_open("/modules", err);
    if (!walk)
        return err->errnum == ENOENT ? 0 : -1;
    for (struct walk_item item; walk_next_entry(walk, &item);) {
        AUTO_CLOSE int fd = open(item.path, O_RDONLY | O_CLOEXEC);
        if (fd < 0 || (syscall(SYS_finit_module, fd, "", 0) < 0 && errno != EEXIST))
            log_warn("%s is not loaded: errno %d", item.path, errno);
    }
    return 0;
}

/* The node of the device in a class of /sys whose attribute has the value, or NULL. */
static char *find_device(const char *class, const char *attribute, const char *value)
{
    struct error ignored;
    AUTO_WALK struct walk *walk = walk_open(class, &ignored);
    for (struct walk_item item; walk && walk_next_entry(walk, &item);) {
        AUTO_FREE char *path = xasprintf("%s/%s", item.path, attribute);
        AUTO_BUFFER struct buffer text = { 0 };
        if (file_read(AT_FDCWD, path, 4 * KiB, &text, &ignored) < 0)
            continue;
        const char *rest = text_after(buffer_text(&text), value);
        if (rest && (*rest == '\0' || *rest == '\n'))
            return xasprintf("/dev/%s", item.name);
    }
    return NULL;
}

/* The kernel's command line may name the node instead, as ramet_VALUE=NODE. */
static char *await_device(const char *class, const char *attribute, const char *value,
                          struct error *err)
{
    AUTO_FREE char *option = xasprintf("ramet_%s", value);
    const char *named = getenv(option);
    for (int64_t deadline = deadline_in(DEVICE_TIMEOUT); clock_now() < deadline;) {
        AUTO_FREE char *node = named ? xstrdup(named) : find_device(class, attribute, value);
        if (node && access(node, F_OK) == 0)
            return take_pointer(&node);
        clock_sleep(5 * MILLISECOND);
    }
    error_fill(err, ERROR_NOT_FOUND, "the kernel has found no \"%s\" device in %s", value, class);
    return NULL;
}

/*
 * Growing leaves the new inode tables alone only while the kernel means to zero them later, which
 * it is then told not to do. Otherwise it would write a sixty-fourth of the disk.
 */
static int grow_root(const char *device, struct error *err)
{
    AUTO_CLOSE int disk = open(device, O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int root = open(NEW_ROOT, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    uint64_t size;
    struct statfs system;
    if (disk < 0 || root < 0 || ioctl(disk, BLKGETSIZE64, &size) < 0 || fstatfs(root, &system) < 0)
        return error_system(err, errno, "measure the root disk");
    uint64_t blocks = size / system.f_bsize;
    /* One that an image brings ready-made may be of a kind that cannot grow while it is mounted. */
    if (ioctl(root, EXT4_IOC_RESIZE_FS, &blocks) < 0 && errno != EOPNOTSUPP)
        return error_system(err, errno, "grow the root file system to %ju bytes", (uintmax_t)size);
    if (mount(NULL, NEW_ROOT, NULL, MS_REMOUNT | MS_NOATIME, ROOT_OPTIONS ",noinit_itable") < 0)
        return error_system(err, errno, "mount the root disk anew");
    return 0;
}

static int switch_root(struct error *err)
{
    AUTO_FREE char *device = await_device("/sys/block", "serial", "root", err);
    struct file_system root = { "ext4", NEW_ROOT, MS_NOATIME, ROOT_OPTIONS, device };
    if (!device || mount_one(&root, err) < 0 || grow_root(device, err) < 0)
        return -1;

    for (size_t i = 0; i < EARLY_FILE_SYSTEMS; i++)
        umount2(file_systems[i].path, MNT_DETACH);
    if (remove_tree("/modules", err) < 0 || remove_tree("/init", err) < 0)
        return -1;
    if (chdir(NEW_ROOT) < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0 ||
        chdir("/") < 0)
        return error_system(err, errno, "switch to the root disk");
    return 0;
}

static int mount_tools(struct error *err)
{
    AUTO_FREE char *device = await_device("/sys/block", "serial", "tools", err);
    struct file_system tools = { "ext4", TOOLS, MS_RDONLY | MS_NOSUID | MS_NODEV, NULL, device };
    if (!device || mount_one(&tools, err) < 0)
        return -1;
    if (tools_offer_modules(err) < 0)
        log_warn("no module will be loaded: %s", err->message);
    return 0;
}

/* What every process inherits or expects. */
static int furnish(struct error *err)
{
    for (size_t i = 0; i < ARRAY_LEN(links); i++) {
        if (symlink(links[i].target, links[i].path) < 0)
            return error_system(err, errno, "create %s", links[i].path);
    }
    layout_complete();
    struct error ignored;
    for (size_t i = 0; i < ARRAY_LEN(settings); i++)
        file_write_text(AT_FDCWD, settings[i].path, settings[i].value, &ignored);

    /* Some programs close every descriptor up to the soft limit, so it is not the hard one. */
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){ .rlim_cur = 65536, .rlim_max = 1048576 }) < 0)
        return error_system(err, errno, "raise the limit on open files");
    return network_raise_loopback(err);
}

static int open_port(struct error *err)
{
    AUTO_FREE char *device = await_device("/sys/class/virtio-ports", "name", "agent", err);
    if (!device)
        return -1;
    int fd = open(device, O_RDWR | O_CLOEXEC);
    return fd < 0 ? error_system(err, errno, "open %s", device) : fd;
}

static int listen_on_vsock(struct error *err)
{
    struct sockaddr_vm address = { .svm_family = AF_VSOCK,
                                   .svm_cid = VMADDR_CID_ANY,
                                   .svm_port = AGENT_VSOCK_PORT };
    AUTO_CLOSE int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(fd, SOMAXCONN) < 0)
        return error_system(err, errno, "listen on vsock");
    return take_fd(&fd);
}

int boot(bool *listens, struct error *err)
{
    if (mount_first(EARLY_FILE_SYSTEMS, err) < 0 || load_modules(err) < 0)
        return -1;
    /* At once, so that the host waits instead of knocking. */
    *listens = text_equal(getenv("ramet_channel") ?: "", "vsock");
    AUTO_CLOSE int listener = *listens ? listen_on_vsock(err) : -1;
    if ((*listens && listener < 0) || switch_root(err) < 0 ||
        mount_first(ARRAY_LEN(file_systems), err) < 0 || mount_tools(err) < 0 || furnish(err) < 0 ||
        identity_init(err) < 0)
        return -1;
    return *listens ? take_fd(&listener) : open_port(err);
}

int boot_in_gvisor(const char *program, struct error *err)
{
    AUTO_CLOSE int channel = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    AUTO_CLOSE int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (channel < 0 || dup2(null, STDIN_FILENO) < 0)
        return error_system(err, errno, "take the channel");
    unlink(program);
    layout_complete();
    if (chmod("/dev/shm", 01777) < 0)
        return error_system(err, errno, "share /dev/shm");
    return identity_init(err) < 0 ? -1 : take_fd(&channel);
}

void boot_halt(void)
{
    tcdrain(STDERR_FILENO);
    reboot(RB_AUTOBOOT);
    _exit(EXIT_FAILURE);
}
