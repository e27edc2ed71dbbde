#include "tools.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "layout.h"

#define MODPROBE TOOLS "/bin/modprobe"
#define MISC_MAJOR 10

/* Opening one of these is what asks for its module, so it has to be there first. */
static const struct {
    const char *path;
    unsigned minor;
    mode_t mode;
} triggers[] = {
    { "/dev/net/tun", 200, 0666 },
    { "/dev/loop-control", 237, 0660 },
    { "/dev/mapper/control", 236, 0600 },
};

static int add_triggers(struct error *err)
{
    for (size_t i = 0; i < ARRAY_LEN(triggers); i++) {
        const char *path = triggers[i].path;
        AUTO_FREE char *folder = xstrndup(path, strrchr(path, '/') - path);
        if (make_folders(folder, 0755, err) < 0)
            return -1;
        if ((mknod(path, S_IFCHR, makedev(MISC_MAJOR, triggers[i].minor)) < 0 && errno != EEXIST) ||
            chmod(path, triggers[i].mode) < 0)
            return error_system(err, errno, "create %s", path);
    }
    return 0;
}

int tools_offer_modules(struct error *err)
{
    struct utsname kernel;
    uname(&kernel);
    AUTO_FREE char *path = xasprintf("/lib/modules/%s", kernel.release);
    if (layout_make_folder(path, err) < 0)
        return -1;
    if (mount(TOOLS, path, NULL, MS_BIND, NULL) < 0)
        return error_system(err, errno, "mount the modules on %s", path);
    /* An old snapshot's tools have none, and leave it to the image's. */
    if (access(MODPROBE, X_OK) == 0 &&
        file_write_text(AT_FDCWD, "/proc/sys/kernel/modprobe", MODPROBE, err) < 0)
        return -1;
    return add_triggers(err);
}
