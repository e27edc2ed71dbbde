#include "layout.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"

#define LINK_LIMIT 40

/* It comes first in its folder, so that the other scripts and ~/.profile add to the right PATH. */
#define PATH_SCRIPT "/etc/profile.d/00-ramet-path.sh"

static const char path_script[] =
    "# /etc/profile may have replaced the PATH that the image or the sandbox sets.\n"
    "PATH=${" LAYOUT_KEPT_PATH "-$PATH}\n"
    "unset " LAYOUT_KEPT_PATH "\n";

static bool keeps_path;

static int make_folder(const char *path, int *links_left)
{
    struct stat status;
    if (!*path || stat(path, &status) == 0)
        return 0;
    AUTO_FREE char *parent = xstrndup(path, strrchr(path, '/') - path);
    if (errno != ENOENT || make_folder(parent, links_left) < 0)
        return -1;

    char target[PATH_MAX] = "";
    if (readlink(path, target, sizeof(target) - 1) < 0)
        return mkdir(path, 0755) < 0 && errno != EEXIST ? -1 : 0;
    AUTO_FREE char *resolved = xasprintf("%s/%s", *target == '/' ? "" : parent, target);
    errno = ELOOP;
    return (*links_left)-- > 0 ? make_folder(resolved, links_left) : -1;
}

int layout_make_folder(const char *path, struct error *err)
{
    if (make_folder(path, &(int){ LINK_LIMIT }) < 0)
        return error_system(err, errno, "create the folder %s", path);
    return 0;
}

void layout_complete(void)
{
    struct error ignored;
    if (access("/tmp", F_OK) < 0 && layout_make_folder("/tmp", &ignored) == 0)
        chmod("/tmp", 01777);
    layout_make_folder("/run", &ignored);
    layout_make_folder("/etc", &ignored);
    (void)!symlink("/proc/mounts", "/etc/mtab");

    AUTO_CLOSE int script = open(PATH_SCRIPT, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    keeps_path =
        script < 0 ? errno == EEXIST : write_all(script, path_script, strlen(path_script)) == 0;
}

bool layout_keeps_path(void)
{
    return keeps_path;
}
