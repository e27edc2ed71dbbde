#include "store/mount.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/mount.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "store/files.h"
#include "store/layout.h"

#define MIN_THREADS 8
#define MAX_THREADS 64
/* With this many threads, those that wait for the network do hold up the rest. */
#define THREAD_LIMIT 4096
#define STOP_TIMEOUT (10 * SECOND)

struct mount {
    const char *data_dir;
    struct fuse_session *session;
    pthread_mutex_t lock; /* guards the count */
    pthread_cond_t thread_ended;
    size_t thread_count;
};

int mount_open_device(struct error *err)
{
    int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return error_set(err, ERROR_UNSUPPORTED,
                         "Ramet needs FUSE and cannot open /dev/fuse (%m): run it as root after "
                         "`modprobe fuse`, and give a container `--device /dev/fuse`");
    return fd;
}

int mount_clear(const char *data_dir, struct error *err)
{
    AUTO_FREE char *folder = xasprintf("%s/" MOUNT_FOLDER, data_dir);
    /* MNT_FORCE ends the connection, also for the jails that have a part of it mounted. */
    while (umount2(folder, MNT_FORCE | MNT_DETACH | UMOUNT_NOFOLLOW) == 0)
        continue;
    /* Without the right to unmount, the answer is EPERM even where nothing is mounted. */
    if (errno != EINVAL && errno != ENOENT && rmdir(folder) < 0)
        return error_system(err, errno, "unmount %s (this needs root)", folder);
    return 0;
}

/* Gives the descriptor that the mount's requests come from. */
static int mount_device(const char *data_dir, struct error *err)
{
    AUTO_FREE char *folder = xasprintf("%s/" MOUNT_FOLDER, data_dir);
    AUTO_CLOSE int device = mount_open_device(err);
    if (device < 0 || mount_clear(data_dir, err) < 0 || make_folders(folder, 0700, err) < 0)
        return -1;
    AUTO_FREE char *options =
        xasprintf("fd=%d,rootmode=%o,user_id=%u,group_id=%u,allow_other,max_read=%" PRIu64, device,
                  S_IFDIR, geteuid(), getegid(), FILES_REQUEST_LIMIT);
    unsigned long flags = MS_NOSUID | MS_NODEV | MS_NOEXEC | MS_NOATIME;
    if (mount("ramet", folder, "fuse.ramet", flags, options) < 0)
        return error_set(err, ERROR_UNSUPPORTED,
                         "Ramet cannot mount FUSE (%m): run it as root, and give a container "
                         "`--privileged`");
    return take_fd(&device);
}

static void serve(void *pointer);

static int add_thread(struct mount *mount, struct error *err)
{
    LOCK(&mount->lock);
    if (mount->thread_count == THREAD_LIMIT)
        return error_set(err, ERROR_EXHAUSTED, "the store has too many threads");
    if (thread_start(NULL, "fuse", serve, mount, err) < 0)
        return -1;
    mount->thread_count++;
    return 0;
}

struct shift {
    struct mount *mount;
    bool relieved;
};

/* A thread that is about to wait for the network hands over to a new one, and ends afterwards. */
static void step_aside(void *pointer)
{
    struct shift *shift = pointer;
    struct error ignored;
    if (!shift->relieved)
        shift->relieved = add_thread(shift->mount, &ignored) == 0;
}

static void serve(void *pointer)
{
    struct mount *mount = pointer;
    struct shift shift = { mount };
    cache_before_waiting(step_aside, &shift);
    files_serve(mount->session, &shift.relieved);
    if (!shift.relieved)
        kill(getpid(), SIGTERM);
    LOCK(&mount->lock);
    mount->thread_count--;
    pthread_cond_signal(&mount->thread_ended);
}

static bool await_threads(struct mount *mount, int64_t deadline)
{
    LOCK(&mount->lock);
    while (mount->thread_count > 0)
        if (!condition_wait(&mount->thread_ended, &mount->lock, deadline))
            return false;
    return true;
}

static int start_session(struct mount *mount, struct slots *slots, struct error *err)
{
    AUTO_CLOSE int device = mount_device(mount->data_dir, err);
    if (device < 0)
        return -1;
    struct fuse_args arguments = FUSE_ARGS_INIT(1, (char *[]){ "ramet" });
    mount->session =
        fuse_session_new(&arguments, &files_operations, sizeof(files_operations), slots);
    fuse_opt_free_args(&arguments);

    /* This form of path hands libfuse a descriptor that is already mounted. */
    AUTO_FREE char *path = xasprintf("/dev/fd/%d", device);
    if (!mount->session || fuse_session_mount(mount->session, path) < 0)
        return error_set(err, ERROR_INTERNAL, "libfuse could not start a session");
    take_fd(&device);

    size_t wanted = MIN(MAX(2 * sysconf(_SC_NPROCESSORS_ONLN), MIN_THREADS), MAX_THREADS);
    for (size_t i = 0; i < wanted; i++)
        if (add_thread(mount, err) < 0)
            return -1;
    return 0;
}

struct mount *mount_start(const char *data_dir, struct slots *slots, struct error *err)
{
    struct mount *mount = xcalloc(1, sizeof(*mount));
    mount->data_dir = data_dir;
    if (start_session(mount, slots, err) < 0) {
        struct error ignored;
        mount_stop(mount, &ignored);
        return NULL;
    }
    return mount;
}

int mount_stop(struct mount *mount, struct error *err)
{
    if (mount_clear(mount->data_dir, err) < 0)
        return -1;
    if (!await_threads(mount, deadline_in(STOP_TIMEOUT)))
        return error_set(err, ERROR_TIMEOUT, "the store's mount is still in use");
    if (mount->session)
        fuse_session_destroy(mount->session);
    free(mount);
    return 0;
}

void mount_drop_memory(struct mount *mount, uint64_t serial)
{
    files_drop_memory(mount->session, serial);
}
