/*
 * Every create, resume and fork waits for this file, in a VMM that has run none of its code yet.
 * So the three files are bound in from a tmpfs, as in Docker, and stay open: a change touches no
 * path, journal or disk, and works when the disk is full. For the same reason nothing calls printf.
 */
#include "identity.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/random.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "cache.h"

#define STAGING "/dev/.identity"
#define OWN_ADDRESS "127.0.1.1\t"

static const char standard_hosts[] = "127.0.0.1\tlocalhost\n"
                                     "::1\tlocalhost ip6-localhost ip6-loopback\n"
                                     "ff02::1\tip6-allnodes\n"
                                     "ff02::2\tip6-allrouters\n";

static int random_fd = -1;
static int hostname_fd = -1;
static int hosts_fd = -1;
static int machine_id_fd = -1;
static char current_id[sizeof(((struct greeting *)NULL)->sandbox_id)];

/* The image may have no such file, or a link to one that its init would have made. */
static int make_mount_point(const char *path)
{
    struct stat status;
    if (lstat(path, &status) == 0 && S_ISREG(status.st_mode))
        return 0;
    unlink(path);
    return mknod(path, S_IFREG | 0644, 0);
}

static int provide(const char *name, int *fd, struct error *err)
{
    AUTO_FREE char *source = xasprintf(STAGING "/%s", name);
    AUTO_FREE char *target = xasprintf("/etc/%s", name);
    *fd = open(source, O_RDWR | O_CREAT | O_CLOEXEC, 0644);
    if (*fd < 0 || make_mount_point(target) < 0 || mount(source, target, NULL, MS_BIND, NULL) < 0)
        return error_system(err, errno, "provide %s", target);
    return 0;
}

int identity_init(struct error *err)
{
    random_fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
    if (random_fd < 0)
        return error_system(err, errno, "open /dev/urandom");
    if (make_folders(STAGING, 0755, err) < 0)
        return -1;
    if (mount("identity", STAGING, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOATIME, "size=16m") < 0)
        return error_system(err, errno, "mount " STAGING);
    if (provide("hostname", &hostname_fd, err) < 0 || provide("hosts", &hosts_fd, err) < 0 ||
        provide("machine-id", &machine_id_fd, err) < 0)
        return -1;
    if (umount2(STAGING, MNT_DETACH) < 0 || rmdir(STAGING) < 0)
        return error_system(err, errno, "remove " STAGING);
    if (pwrite_all(hosts_fd, standard_hosts, strlen(standard_hosts), 0) < 0)
        return error_system(err, errno, "write /etc/hosts");
    return 0;
}

static int reseed(const struct greeting *greeting)
{
    struct {
        int bits;
        int len;
        uint8_t bytes[sizeof(greeting->entropy)];
    } pool = { .bits = 8 * sizeof(pool.bytes), .len = sizeof(pool.bytes) };
    memcpy(pool.bytes, greeting->entropy, sizeof(pool.bytes));
    return ioctl(random_fd, RNDADDENTROPY, &pool) < 0 ? -1 : ioctl(random_fd, RNDRESEEDCRNG, 0);
}

static int overwrite(int fd, const struct buffer *text)
{
    if (pwrite_all(fd, text->data, text->len, 0) < 0)
        return -1;
    return lseek(fd, 0, SEEK_END) > (off_t)text->len ? ftruncate(fd, (off_t)text->len) : 0;
}

static void append_line(struct buffer *out, const char *prefix, const char *name)
{
    buffer_append_text(out, prefix);
    buffer_append_text(out, name);
    buffer_append_text(out, "\n");
}

static int write_line(int fd, const char *line)
{
    AUTO_BUFFER struct buffer text = { 0 };
    append_line(&text, "", line);
    return overwrite(fd, &text);
}

/* Replaces the line of the old name, and keeps what users have added. */
static int write_hosts(const char *name)
{
    off_t size = lseek(hosts_fd, 0, SEEK_END);
    size = MIN(size, (off_t)(16 * MiB));
    AUTO_FREE char *old = xcalloc(MAX(size, 0) + 1, 1);
    if (size < 0 || pread_all(hosts_fd, old, size, 0) < 0)
        return -1;

    AUTO_BUFFER struct buffer text = { 0 };
    bool named = false;
    for (char *rest = old; *rest;) {
        char *line = rest;
        rest = strchrnul(line, '\n');
        if (*rest)
            *rest++ = '\0';
        const char *own = text_after(line, OWN_ADDRESS);
        bool is_old_name = own && text_equal(own, current_id);
        append_line(&text, is_old_name ? OWN_ADDRESS : "", is_old_name ? name : line);
        named |= is_old_name;
    }
    if (!named)
        append_line(&text, OWN_ADDRESS, name);
    return overwrite(hosts_fd, &text);
}

/* The nonce is random, of the right size and no secret. */
static int write_machine_id(const struct greeting *greeting)
{
    char digits[2 * sizeof(greeting->nonce) + 1];
    text_hex(digits, greeting->nonce, sizeof(greeting->nonce));
    return write_line(machine_id_fd, digits);
}

static void check(int result, const char *what)
{
    if (result < 0)
        log_warn("cannot set %s: %s", what, strerrordesc_np(errno));
}

void identity_take(const struct greeting *greeting)
{
    struct timespec now = clock_timespec(greeting->wall_clock);
    check(clock_settime(CLOCK_REALTIME, &now), "the clock");
    identity_take_seed(greeting);
}

void identity_take_seed(const struct greeting *greeting)
{
    check(reseed(greeting), "the random seed");
    identity_take_name(greeting);
}

void identity_take_name(const struct greeting *greeting)
{
    const char *id = greeting->sandbox_id;
    if (text_equal(id, current_id))
        return;
    check(sethostname(id, strlen(id)), "the hostname");
    check(write_line(hostname_fd, id), "/etc/hostname");
    check(write_hosts(id), "/etc/hosts");
    check(write_machine_id(greeting), "/etc/machine-id");
    memcpy(current_id, id, sizeof(current_id));
    cache_inherit();
}
