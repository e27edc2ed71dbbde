#include "place.h"

#include <errno.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "wire/protocol.h"

/* Appends each name after a slash, and returns the new end. */
static char *append_names(char *start, char *end, const char *path)
{
    for (const char *name = path; *name; name += *name == '/') {
        size_t len = strchrnul(name, '/') - name;
        if (len == 2 && name[0] == '.' && name[1] == '.') {
            end = end == start ? start : memrchr(start, '/', end - start);
        } else if (len > 1 || (len == 1 && name[0] != '.')) {
            *end++ = '/';
            end = mempcpy(end, name, len);
        }
        name += len;
    }
    return end;
}

char *place_path(const struct account *user, const char *path)
{
    const char *base = path[0] == '/' ? "" : user->home;
    if (path[0] == '~' && (path[1] == '/' || path[1] == '\0'))
        path++;
    char *start = xmalloc(strlen(base) + strlen(path) + sizeof("//"));
    char *end = append_names(start, append_names(start, start, base), path);
    if (end == start)
        *end++ = '/';
    *end = '\0';
    return start;
}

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
    return place_path(user, path);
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
