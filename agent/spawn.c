/*
 * The child borrows the agent's memory until it runs its command, which spares copying page tables.
 * So the agent prepares everything, and the child only makes system calls.
 */
#include "spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <search.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "crowd.h"
#include "layout.h"
#include "place.h"
#include "tools.h"
#include "wire/protocol.h"

#define DEFAULT_PATH "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* What the SDKs run every command and terminal with, as a login shell. */
#define SDK_SHELL "/bin/bash"

enum stage {
    STAGE_SETUP,
    STAGE_FOLDER,
    STAGE_COMMAND,
};

struct launch {
    struct account user;
    gid_t *groups;
    size_t group_count;
    char *folder;
    bool folder_optional;
    bool folder_is_workdir;
    struct strings arguments;
    struct strings environment;
    const char *search_path;
    bool terminal;
    int child_ends[3]; /* -1 for stdin means /dev/null; with a terminal only stdout is open */
    int agent_ends[3];

    /* What the child leaves behind if it fails. */
    enum stage stage;
    int errnum;
};

static int null_fd = -1;

int spawn_init(struct error *err)
{
    null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    return null_fd < 0 ? error_system(err, errno, "open /dev/null") : 0;
}

static void launch_free(struct launch *launch)
{
    for (int i = 0; i < 3; i++) {
        close_fd(&launch->child_ends[i]);
        close_fd(&launch->agent_ends[i]);
    }
    strings_free(&launch->arguments);
    strings_free(&launch->environment);
    free(launch->groups);
    free(launch->folder);
}

static void add_texts(struct strings *list, const struct message *message, uint8_t tag)
{
    size_t cursor = 0;
    for (const char *text; (text = message_next_text(message, tag, &cursor));)
        strings_add(list, text);
}

static void add_variable(struct strings *list, const char *prefix, const char *value)
{
    AUTO_BUFFER struct buffer variable = { 0 };
    buffer_append_text(&variable, prefix);
    buffer_append_text(&variable, value);
    strings_add(list, buffer_text(&variable));
}

static int compare_names(const void *a, const void *b)
{
    return strncmp(a, b, strchrnul(a, '=') - (const char *)a + 1);
}

static void keep(void *variable)
{
}

/* Goes from the strongest variable to the weakest, and keeps the first of each name. */
static void build_environment(struct launch *launch, const struct message *message)
{
    AUTO_STRINGS struct strings all = { 0 };
    strings_add(&all, DEFAULT_PATH);
    add_variable(&all, "HOME=", launch->user.home);
    if (launch->user.name) {
        add_variable(&all, "USER=", launch->user.name);
        add_variable(&all, "LOGNAME=", launch->user.name);
    }
    add_texts(&all, message, FIELD_SANDBOX_VARIABLE);
    add_texts(&all, message, FIELD_VARIABLE);

    void *seen = NULL;
    for (size_t i = all.count; i-- > 0;) {
        char *const *first = tsearch(all.items[i], &seen, compare_names);
        if (first && *first != all.items[i])
            continue;
        strings_add(&launch->environment, all.items[i]);
        const char *kept = launch->environment.items[launch->environment.count - 1];
        if (text_after(kept, "PATH="))
            launch->search_path = text_after(kept, "PATH=");
    }
    tdestroy(seen, keep);

    if (layout_keeps_path() &&
        !text_equal(launch->search_path, text_after(DEFAULT_PATH, "PATH=")) &&
        text_equal(launch->arguments.items[0], SDK_SHELL) &&
        strings_contain(&launch->arguments, "-l"))
        add_variable(&launch->environment, LAYOUT_KEPT_PATH "=", launch->search_path);
}

int terminal_resize(int terminal, const struct message *message, struct error *err)
{
    struct winsize size = {
        .ws_col = MIN(message_number(message, FIELD_COLUMNS, 80), USHRT_MAX),
        .ws_row = MIN(message_number(message, FIELD_ROWS, 24), USHRT_MAX),
    };
    if (ioctl(terminal, TIOCSWINSZ, &size) < 0)
        return error_system(err, errno, "set the terminal's size");
    return 0;
}

static int open_peer(int master, int flags)
{
    int peer = ioctl(master, TIOCGPTPEER, flags);
    char path[32];
    /* gVisor knows only the older way. */
    if (peer < 0 && errno == ENOTTY && ptsname_r(master, path, sizeof(path)) == 0)
        return open(path, flags);
    return peer;
}

static int open_terminal(struct launch *launch, const struct message *message, struct error *err)
{
    int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
    int master = launch->agent_ends[STDOUT_FILENO] = open("/dev/ptmx", flags | O_NONBLOCK);
    if (master < 0 || ioctl(master, TIOCSPTLCK, &(int){ 0 }) < 0)
        return error_system(err, errno == ENOSPC ? ENFILE : errno, "open a terminal");
    int slave = launch->child_ends[STDOUT_FILENO] = open_peer(master, flags);
    if (slave < 0 || fchown(slave, launch->user.uid, -1) < 0)
        return error_system(err, errno, "open the other end of a terminal");
    launch->agent_ends[STDIN_FILENO] = fcntl(master, F_DUPFD_CLOEXEC, 0);
    if (launch->agent_ends[STDIN_FILENO] < 0)
        return error_system(err, errno, "open a terminal's input");
    return terminal_resize(master, message, err);
}

/* The user owns them, or else it could not open /dev/stdout and its like. */
static int open_pipes(struct launch *launch, bool with_stdin, struct error *err)
{
    for (int i = with_stdin ? STDIN_FILENO : STDOUT_FILENO; i <= STDERR_FILENO; i++) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) < 0)
            return error_system(err, errno, "create a pipe");
        launch->child_ends[i] = ends[i != STDIN_FILENO];
        launch->agent_ends[i] = ends[i == STDIN_FILENO];
        if (fcntl(launch->agent_ends[i], F_SETFL, O_NONBLOCK) < 0 ||
            fchown(ends[0], launch->user.uid, -1) < 0)
            return error_system(err, errno, "prepare a pipe");
    }
    return 0;
}

static int take_descriptors(const struct launch *launch)
{
    if (launch->terminal && ioctl(launch->child_ends[STDOUT_FILENO], TIOCSCTTY, 0) < 0)
        return -1;
    for (int i = 0; i < 3; i++) {
        int fd = launch->child_ends[launch->terminal ? STDOUT_FILENO : i];
        if (dup2(fd < 0 ? null_fd : fd, i) < 0)
            return -1;
    }
    return 0;
}

/* By system call, because the C library would also change the ids of the agent's threads. */
static int become_user(const struct launch *launch)
{
    /* An agent that is not root can run only as itself, and cannot set groups. */
    if (syscall(SYS_setgroups, launch->group_count, launch->groups) < 0 && errno != EPERM)
        return -1;
    if (syscall(SYS_setgid, launch->user.gid) < 0)
        return -1;
    return (int)syscall(SYS_setuid, launch->user.uid);
}

/* Returns, with errno, only if it failed. The C library would search the agent's PATH. */
static void run_command(const struct launch *launch)
{
    char *const *arguments = launch->arguments.items;
    if (strchr(arguments[0], '/')) {
        execve(arguments[0], arguments, launch->environment.items);
        if (errno == ENOENT && text_equal(arguments[0], SDK_SHELL))
            execve(TOOLS_BASH, arguments, launch->environment.items);
        return;
    }
    int failure = ENOENT;
    for (const char *folder = launch->search_path; *folder; folder += *folder == ':') {
        char path[PATH_MAX];
        size_t len = strchrnul(folder, ':') - folder;
        size_t size = strlen(arguments[0]) + 1;
        if (len && len + 1 + size <= sizeof(path)) {
            memcpy(mempcpy(mempcpy(path, folder, len), "/", 1), arguments[0], size);
            execve(path, arguments, launch->environment.items);
            if (errno == EACCES)
                failure = errno;
            else if (errno != ENOENT && errno != ENOTDIR)
                return;
        }
        folder += len;
    }
    errno = failure;
}

static void become_command(struct launch *launch)
{
    sigset_t none;
    sigemptyset(&none);
    /* As under Docker, a command starts in WORKDIR even if its user could not walk there. */
    bool arrived = launch->folder_is_workdir && chdir(launch->folder) == 0;
    if (setsid() < 0 || take_descriptors(launch) < 0 || become_user(launch) < 0 ||
        sigprocmask(SIG_SETMASK, &none, NULL) < 0)
        return;
    launch->stage = STAGE_FOLDER;
    if (!arrived && chdir(launch->folder) < 0 && (!launch->folder_optional || chdir("/") < 0))
        return;
    launch->stage = STAGE_COMMAND;
    run_command(launch);
}

static int child_main(void *argument)
{
    struct launch *launch = argument;
    become_command(launch);
    launch->errnum = errno;
    _exit(127);
}

static int explain_failure(const struct launch *launch, struct error *err)
{
    if (launch->stage == STAGE_SETUP)
        return error_system(err, launch->errnum, "set up a process of uid %u", launch->user.uid);
    if (launch->stage == STAGE_FOLDER)
        error_fill_system(err, launch->errnum, "cwd '%.512s'", launch->folder);
    else
        error_fill_system(err, launch->errnum, "start '%.512s'", launch->arguments.items[0]);
    if (launch->errnum != EAGAIN && launch->errnum != ENOMEM && launch->errnum != E2BIG)
        err->kind = ERROR_INVALID;
    return -1;
}

static int prepare(struct launch *launch, const struct message *message, struct error *err)
{
    const char *command = message_text(message, FIELD_COMMAND, "");
    if (!*command)
        return error_set(err, ERROR_INVALID, "the command is empty");
    launch->folder = place_resolve(message, &launch->user, err);
    if (!launch->folder)
        return -1;
    bool is_default = !*message_text(message, FIELD_PATH, "");
    launch->folder_is_workdir = is_default && *message_text(message, FIELD_WORKDIR, "");
    /* Accounts such as nobody have a home that does not exist. */
    launch->folder_optional = is_default && !launch->folder_is_workdir;
    /* An image need not hold its WORKDIR: Docker makes it. */
    if (launch->folder_is_workdir && access(launch->folder, F_OK) < 0 &&
        make_folders(launch->folder, 0755, err) < 0)
        return -1;
    launch->groups = account_groups(&launch->user, &launch->group_count);
    strings_add(&launch->arguments, command);
    add_texts(&launch->arguments, message, FIELD_ARGUMENT);
    build_environment(launch, message);

    launch->terminal = message_flag(message, FIELD_PTY);
    if (launch->terminal)
        return open_terminal(launch, message, err);
    return open_pipes(launch, message_flag(message, FIELD_STDIN), err);
}

static pid_t start_child(struct launch *launch)
{
    static _Alignas(16) char stack[16 * KiB];
    return clone(child_main, stack + sizeof(stack), CLONE_VM | CLONE_VFORK | SIGCHLD, launch);
}

int spawn(const struct message *message, struct child *out, struct error *err)
{
    __attribute__((cleanup(launch_free))) struct launch launch = {
        .search_path = "",
        .child_ends = { -1, -1, -1 },
        .agent_ends = { -1, -1, -1 },
    };
    if (prepare(&launch, message, err) < 0)
        return -1;

    pid_t pid = start_child(&launch);
    if (pid < 0 && errno == EAGAIN && crowd_leave())
        pid = start_child(&launch);
    if (pid < 0)
        return error_system(err, errno, "create a process");
    if (launch.errnum)
        return explain_failure(&launch, err);
    *out = (struct child){
        .pid = pid,
        .input = take_fd(&launch.agent_ends[STDIN_FILENO]),
        .output = take_fd(&launch.agent_ends[STDOUT_FILENO]),
        .errors = take_fd(&launch.agent_ends[STDERR_FILENO]),
    };
    return 0;
}
