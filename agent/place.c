#include "place.h"

#include <errno.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "wire/protocol.h"

char *place_resolve(const struct message *message, struct account *user, struct error *err)
{
    if (account_find(message_text(message, FIELD_USER, NULL), user, err) < 0)
        return NULL;
    const char *path = message_text(message, FIELD_PATH, "");
    if (!*path)
        path = message_text(message, FIELD_WORKDIR, "");
    if (strlen(path) >= PATH_MAX) {
        error_fill(err, ERROR_INVALID, "the path is longer than %d bytes", PATH_MAX - 1);
        return NULL;
    }
    return path_resolve(user->home, path);
}

int place_make_folder(const char *path, const struct account *user)
{
    if (mkdir(path, 0755) < 0)
        return -1;
    /* Some file systems have no owners. */
    return lchown(path, user->uid, user->gid) < 0 && errno != EPERM ? -1 : 0;
}

int place_make_parents(const char *path, const struct account *user, struct error *err)
{
    AUTO_FREE char *parent = xstrdup(path);
    for (char *slash = parent; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (place_make_folder(parent, user) < 0 && errno != EEXIST)
            return error_system(err, errno, "create the folder %s", parent);
    }
    return 0;
}
