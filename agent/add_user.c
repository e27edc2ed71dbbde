#include "add_user.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "accounts.h"
#include "base/file.h"
#include "base/memory.h"
#include "layout.h"

#define FIRST_ID 1000
#define NAME_LIMIT 32
#define NAME_START "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"
#define SUDO_RULES "/etc/sudoers.d"

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

/* The file's last line may lack its end. */
PRINTF_LIKE(3)
static int append_line(const char *path, struct error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *line = xvasprintf(format, args);
    va_end(args);

    AUTO_CLOSE int fd = open(path, O_RDWR | O_APPEND | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0644);
    off_t size = fd < 0 ? -1 : lseek(fd, 0, SEEK_END);
    char last = '\n';
    if (size < 0 || (size > 0 && pread_all(fd, &last, 1, size - 1) < 0))
        return error_system(err, errno, "open %s", path);
    AUTO_FREE char *text = xasprintf("%s%s\n", last == '\n' ? "" : "\n", line);
    return write_all(fd, text, strlen(text)) < 0 ? error_system(err, errno, "write %s", path) : 0;
}

static int start_tables(struct error *err)
{
    if (!exists("/etc/passwd") &&
        append_line("/etc/passwd", err, "root:x:0:0:root:/root:/bin/sh") < 0)
        return -1;
    return exists("/etc/group") ? 0 : append_line("/etc/group", err, "root:x:0:");
}

static uint32_t first_free(const char *(*name_of)(uint32_t), uint32_t id)
{
    accounts_refresh();
    while (name_of(id))
        id++;
    return id;
}

static int provide_group(const char *name, uid_t uid, gid_t *gid, struct error *err)
{
    AUTO_FREE char *in_group = xasprintf("root:%s", name);
    struct account member;
    if (account_find(in_group, &member, err) == 0) {
        *gid = member.gid;
        return 0;
    }
    *gid = first_free(accounts_group_name, uid);
    if (append_line("/etc/group", err, "%s:x:%u:", name, *gid) < 0)
        return -1;
    return exists("/etc/gshadow") ? append_line("/etc/gshadow", err, "%s:!::", name) : 0;
}

static int create(const char *name, struct error *err)
{
    if (strlen(name) > NAME_LIMIT || !strspn(name, NAME_START) ||
        name[strspn(name, NAME_START "0123456789.-")])
        return error_set(err, ERROR_INVALID, "'%.64s' cannot be the name of a user", name);
    AUTO_FREE char *home = xasprintf("/home/%s", name);
    uid_t uid = first_free(accounts_user_name, FIRST_ID);
    gid_t gid;
    if (start_tables(err) < 0 || layout_make_folder(home, err) < 0 ||
        provide_group(name, uid, &gid, err) < 0)
        return -1;
    if (chown(home, uid, gid) < 0)
        return error_system(err, errno, "give %s to its user", home);
    if (exists("/etc/shadow") && append_line("/etc/shadow", err, "%s:*:::::::", name) < 0)
        return -1;
    return append_line("/etc/passwd", err, "%s:x:%u:%u:" ACCOUNT_ADDED ":%s:%s", name, uid, gid,
                       home, exists("/bin/bash") ? "/bin/bash" : "/bin/sh");
}

/* sudo skips a file that has a dot in its name. */
static int allow_sudo(const struct account *account, struct error *err)
{
    AUTO_FREE char *path = strpbrk(account->name, "./")
                               ? xasprintf(SUDO_RULES "/uid-%u", account->uid)
                               : xasprintf(SUDO_RULES "/%s", account->name);
    if (!exists("/etc/sudoers") || exists(path))
        return 0;
    if (layout_make_folder(SUDO_RULES, err) < 0 ||
        append_line(path, err, "#%u ALL=(ALL:ALL) NOPASSWD: ALL", account->uid) < 0)
        return -1;
    return chmod(path, 0440) < 0 ? error_system(err, errno, "protect %s", path) : 0;
}

int add_user(struct request *request, const struct message *message, struct error *err)
{
    const char *who = message_text(message, FIELD_USER, "");
    AUTO_FREE char *name = xstrndup(who, strcspn(who, ":"));
    struct account account;
    if (account_find(name, &account, err) < 0 &&
        (err->kind != ERROR_UNAUTHENTICATED || create(name, err) < 0 ||
         account_find(name, &account, err) < 0))
        return -1;
    if (message_flag(message, FIELD_SUDO) && account.name && allow_sudo(&account, err) < 0)
        return -1;
    return reply_done(request);
}
