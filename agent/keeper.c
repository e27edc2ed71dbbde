/*
 * gVisor's kernel, the sentry, polls even while its sandbox is paused. So whenever the sandbox does
 * not run the sentry is frozen by SIGSTOP, and it is thawed only for the length of an order.
 *
 * Starting runsc takes some 30 ms, so pausing and resuming go straight to the sentry's control
 * socket. Both calls count, and one resume too many is fatal, which is why the keeper makes them.
 */
#include "keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "keeper_shape.h"
#include "wire/keeper.h"

#define NAME "sandbox"
#define STATE KEEPER_BUNDLE "/state"
#define CONTROL_SOCKET STATE "/runsc-" NAME ".sock"
#define PID_FILE KEEPER_BUNDLE "/pid"
#define PANIC_FILE KEEPER_BUNDLE "/panic"
#define BUNDLE_FLAG ("--bundle=" KEEPER_BUNDLE)
#define FILES_FLAG ("--image-path=" KEEPER_BUNDLE "/" KEEPER_FILES)

/* A panic names its cause first, and then goes on for pages. */
#define PANIC_SHOWN 500

#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })

struct keeper {
    char **runsc; /* the program and its flags */
    uint64_t cpus, memory;
    pid_t sentry;
    bool running, paused;
};

static _Noreturn void become_runsc(char *const *argv, bool with_channel)
{
    sigprocmask(SIG_SETMASK, &(sigset_t){ 0 }, NULL);
    if (with_channel) {
        dup2(KEEPER_FD_CONSOLE, STDERR_FILENO);
        dup2(KEEPER_FD_CHANNEL, STDIN_FILENO);
    }
    execve(argv[0], argv, (char *[]){ NULL });
    log_error("execute runsc: %s", strerrordesc_np(errno));
    _exit(127);
}

static int run_runsc(const struct keeper *keeper, const char *const *words, bool with_channel,
                     struct error *err)
{
    AUTO_STRINGS struct strings argv = { 0 };
    for (char **each = keeper->runsc; *each; each++)
        strings_add(&argv, *each);
    strings_add(&argv, "--root=" STATE);
    strings_add(&argv, "--panic-log=" PANIC_FILE);
    for (const char *const *each = words; *each; each++)
        strings_add(&argv, *each);
    strings_add(&argv, NAME);

    pid_t pid = fork();
    if (pid == 0)
        become_runsc(argv.items, with_channel);
    if (pid < 0)
        return error_system(err, errno, "start runsc");
    int status;
    if (waitpid(pid, &status, 0) < 0 || status != 0)
        return error_set(err, ERROR_INTERNAL, "runsc %s failed", words[0]);
    return 0;
}

static int call_sentry(const char *method, struct error *err)
{
    static const struct sockaddr_un address = { AF_UNIX, CONTROL_SOCKET };
    AUTO_FREE char *call = xasprintf("{\"method\":\"containerManager.%s\",\"arg\":null}", method);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    char answer[512] = "";
    if (connect(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 ||
        write_all(fd, call, strlen(call)) < 0 || read(fd, answer, sizeof(answer) - 1) < 0)
        return error_system(err, errno, "call gVisor's %s", method);
    if (!strstr(answer, "\"success\":true"))
        return error_set(err, ERROR_INTERNAL, "gVisor's %s failed: %s", method, answer);
    return 0;
}

static int create(struct keeper *keeper, struct error *err)
{
    if (shape_show_memory(keeper->memory, KEEPER_BUNDLE, err) < 0)
        return -1;
    cpu_set_t all = shape_narrow_cpus(keeper->cpus);
    int result = run_runsc(keeper, WORDS("create", BUNDLE_FLAG, "--pid-file=" PID_FILE), true, err);
    shape_widen_cpus(&all);
    AUTO_BUFFER struct buffer pid = { 0 };
    if (result < 0 || file_read(AT_FDCWD, PID_FILE, KiB, &pid, err) < 0)
        return -1;
    keeper->sentry = (pid_t)text_figure(buffer_text(&pid), "");
    shape_spare_sentry(keeper->sentry);
    return 0;
}

static int set_paused(struct keeper *keeper, bool paused, struct error *err)
{
    if (keeper->paused != paused && call_sentry(paused ? "Pause" : "Resume", err) < 0)
        return -1;
    keeper->paused = paused;
    keeper->running = !paused;
    return 0;
}

static int obey(struct keeper *keeper, enum keeper_verb verb, struct error *err)
{
    switch (verb) {
    case KEEPER_CREATE:
        return create(keeper, err);
    case KEEPER_START:
        keeper->running = true;
        return run_runsc(keeper, WORDS("start"), false, err);
    case KEEPER_RESTORE:
        keeper->running = true;
        return run_runsc(keeper, WORDS("restore", "--detach", BUNDLE_FLAG, FILES_FLAG), false, err);
    case KEEPER_STOP:
    case KEEPER_RUN:
        return set_paused(keeper, verb == KEEPER_STOP, err);
    case KEEPER_CHECKPOINT:
        return run_runsc(keeper,
                         WORDS("checkpoint", "--leave-running", "--compression=none", FILES_FLAG),
                         false, err);
    case KEEPER_PING:
        return 0;
    }
    return error_set(err, ERROR_UNSUPPORTED, "this keeper is too old for order %u", verb);
}

static void take_order(struct keeper *keeper)
{
    struct keeper_order order;
    if (recv(KEEPER_FD_ORDERS, &order, sizeof(order), MSG_DONTWAIT) != sizeof(order))
        return;
    if (keeper->sentry && !keeper->running)
        kill(keeper->sentry, SIGCONT);
    struct error err;
    order.failed = obey(keeper, order.verb, &err) < 0;
    if (order.failed)
        log_error("%s", err.message);
    if (keeper->sentry && !keeper->running)
        kill(keeper->sentry, SIGSTOP);
    send(KEEPER_FD_ORDERS, &order, sizeof(order), MSG_DONTWAIT);
}

static enum keeper_status read_end(int status)
{
    char words[PANIC_SHOWN];
    AUTO_CLOSE int panic = open(PANIC_FILE, O_RDONLY | O_CLOEXEC);
    ssize_t len = read(panic, words, sizeof(words));
    if (len > 0)
        write_all(KEEPER_FD_MESSAGES, words, len);
    if (WIFSIGNALED(status))
        return WTERMSIG(status) == SIGKILL ? KEEPER_KERNEL_KILLED : KEEPER_KERNEL_CRASHED;
    return len > 0 && WEXITSTATUS(status) != 0 ? KEEPER_KERNEL_CRASHED : KEEPER_GUEST_ENDED;
}

int keeper_main(int argc, char **argv)
{
    struct keeper keeper = { .runsc = argv + 2 };
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    AUTO_CLOSE int ends = signalfd(-1, &children, SFD_NONBLOCK | SFD_CLOEXEC);
    if (argc < 3 || !text_to_u64(argv[0], CPU_SETSIZE, &keeper.cpus) ||
        !text_to_u64(argv[1], UINT64_MAX, &keeper.memory) || getpid() != 1 || ends < 0 ||
        close_range(KEEPER_FD_ORDERS, ~0U, CLOSE_RANGE_CLOEXEC) < 0) {
        log_error(KEEPER_OPTION " is for the server, which starts it in a jail");
        return KEEPER_FAILED;
    }

    for (;;) {
        struct pollfd events[] = { { KEEPER_FD_ORDERS, POLLIN }, { ends, POLLIN } };
        poll(events, ARRAY_LEN(events), -1);
        (void)!read(ends, &(struct signalfd_siginfo){ 0 }, sizeof(struct signalfd_siginfo));
        int status;
        for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
            if (pid == keeper.sentry)
                return read_end(status);
        }
        take_order(&keeper);
    }
}
