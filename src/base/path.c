#include "base/path.h"

#include <string.h>

#include "base/memory.h"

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

char *path_resolve(const char *home, const char *path)
{
    const char *base = path[0] == '/' ? "" : home;
    if (path[0] == '~' && (path[1] == '/' || path[1] == '\0'))
        path++;
    char *start = xmalloc(strlen(base) + strlen(path) + sizeof("//"));
    char *end = append_names(start, append_names(start, start, base), path);
    if (end == start)
        *end++ = '/';
    *end = '\0';
    return start;
}
