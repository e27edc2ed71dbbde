/*
 * The guest's side of wire/protocol.h: one thread, one event loop, no wake-up while idle.
 *
 * As the init of a VM it boots the machine and owns it; the kernel then spares it both the OOM
 * killer and every signal from inside. With `--fd N` it serves that descriptor until it closes, as
 * a subreaper, and leaves the system around it as it is. With `--stdin` it is the first process of
 * a gVisor sandbox, which has been furnished for it. With `--lambda` it waits for its host in an
 * AWS Lambda MicroVM: see lambda.h. With `--keep` it is not in a guest at all: see keeper.h.
 */
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "activity.h"
#include "add_user.h"
#include "base/log.h"
#include "base/text.h"
#include "boot.h"
#include "cache.h"
#include "crowd.h"
#include "dial.h"
#include "files.h"
#include "identity.h"
#include "keeper.h"
#include "lambda.h"
#include "link.h"
#include "machine.h"
#include "network.h"
#include "oom.h"
#include "process.h"
#include "transfer.h"
#include "unpack.h"
#include "watch.h"
#include "wire/keeper.h"
#include "wire/lambda.h"

static request_handler *const handlers[] = {
    [REQUEST_SPAWN] = process_spawn,     [REQUEST_PROCESSES] = process_list,
    [REQUEST_INPUT] = process_input,     [REQUEST_CLOSE_STDIN] = process_close_stdin,
    [REQUEST_SIGNAL] = process_signal,   [REQUEST_RESIZE] = process_resize,
    [REQUEST_STAT] = files_stat,         [REQUEST_MAKE_FOLDER] = files_make_folder,
    [REQUEST_MOVE] = files_move,         [REQUEST_REMOVE] = files_remove,
    [REQUEST_LIST] = files_list,         [REQUEST_READ] = transfer_read,
    [REQUEST_WRITE] = transfer_write,    [REQUEST_UNPACK] = unpack_tree,
    [REQUEST_WATCH] = watch_stream,      [REQUEST_WATCHER_CREATE] = watch_create,
    [REQUEST_WATCHER_POLL] = watch_poll, [REQUEST_WATCHER_REMOVE] = watch_remove,
    [REQUEST_DIAL] = dial_port,          [REQUEST_SYNC] = machine_sync,
    [REQUEST_METRICS] = machine_metrics, [REQUEST_NETWORK] = network_configure,
    [REQUEST_ADD_USER] = add_user,       [REQUEST_ACTIVITY] = activity_report,
};

static enum {
    ROLE_SUBREAPER,
    ROLE_INIT,
    ROLE_GVISOR_INIT,
    ROLE_LAMBDA_INIT,
} role;

static int dispatch(struct request *request, const struct message *message, struct error *err)
{
    if (message->type >= ARRAY_LEN(handlers) || !handlers[message->type])
        return error_set(err, ERROR_UNSUPPORTED, "this sandbox's agent is too old for request %u",
                         message->type);
    if (message->type == REQUEST_NETWORK && role != ROLE_INIT)
        return error_set(err, ERROR_UNSUPPORTED, "this sandbox has no network of its own");
    if (message->type == REQUEST_ACTIVITY && role == ROLE_SUBREAPER)
        return error_set(err, ERROR_UNSUPPORTED, "this sandbox has no kernel of its own");
    if (message->type == REQUEST_ACTIVITY && role != ROLE_INIT)
        return activity_report_roughly(request, message, err);
    if (message->type != REQUEST_ACTIVITY && message->type != REQUEST_METRICS)
        cache_note_request(message->type == REQUEST_SPAWN || message->type == REQUEST_WRITE ||
                           message->type == REQUEST_UNPACK);
    return handlers[message->type](request, message, err);
}

static void prepare_process(void)
{
    umask(022);

    /* Buffers come and go with each stream, and must not cost fresh pages every time. */
    mallopt(M_MMAP_THRESHOLD, 2 * MiB);
    mallopt(M_TRIM_THRESHOLD, 4 * MiB);
    mallopt(M_ARENA_MAX, 1);

    /* Blocked, not ignored: a child clears its mask in one call, but would keep ignoring. */
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGCHLD);
    sigaddset(&blocked, SIGPIPE);
    sigaddset(&blocked, SIGXFSZ);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
}

/* Takes the channel from the command line, and keeps what was inherited from the children. */
static int move_in(const char *descriptor, struct error *err)
{
    uint64_t fd;
    if (!text_to_u64(descriptor, INT32_MAX, &fd) || fd <= STDERR_FILENO)
        return error_set(err, ERROR_INVALID, "--fd takes the number of a descriptor above 2");
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    if (close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC) < 0 ||
        prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
        return error_system(err, errno, "become a subreaper");
    return (int)fd;
}

static int serve(int fd, bool listens, struct error *err)
{
    static void (*const greeters[])(const struct greeting *) = {
        [ROLE_INIT] = identity_take,
        [ROLE_GVISOR_INIT] = identity_take_name,
        [ROLE_LAMBDA_INIT] = identity_take_seed,
    };
    static struct link link;
    if (loop_init(err) < 0 || processes_init(err) < 0)
        return -1;
    if (role == ROLE_LAMBDA_INIT)
        lambda_open(&link, fd, greeters[role]);
    else if (link_open(&link, fd, listens, greeters[role], err) < 0)
        return -1;
    if (role == ROLE_INIT) {
        crowd_init();
        oom_listen(processes_note_oom_kill);
    }
    while (role != ROLE_SUBREAPER || !link.host_away) {
        loop_turn();
        for (struct wire_stream *stream; (stream = session_next_changed(link.session));)
            request_serve(stream, dispatch);
        (role == ROLE_LAMBDA_INIT ? lambda_flush : link_flush)(&link);
    }
    processes_kill_all();
    return 0;
}

int main(int argc, char **argv)
{
    prepare_process();
    /* The kernel passes the words of its command line that it does not know on to its init. */
    const char *option = argc > 1 ? argv[1] : "";
    if (text_equal(option, KEEPER_OPTION))
        return keeper_main(argc - 2, argv + 2);

    struct error err;
    bool listens = false;
    int fd;
    if (argc == 3 && text_equal(option, "--fd")) {
        fd = move_in(argv[2], &err);
    } else if (argc == 2 && text_equal(option, LAMBDA_AGENT_OPTION)) {
        role = ROLE_LAMBDA_INIT;
        fd = lambda_move_in(&err);
    } else if (getpid() != 1) {
        log_error("ramet-agent runs as the init of a guest, or with --fd N");
        return 2;
    } else if (text_equal(option, AGENT_STDIN_OPTION)) {
        role = ROLE_GVISOR_INIT;
        fd = boot_in_gvisor(argv[0], &err);
    } else {
        role = ROLE_INIT;
        fd = boot(&listens, &err);
    }
    if (fd >= 0 && serve(fd, listens, &err) == 0)
        return 0;
    log_error("ramet-agent cannot start: %s", err.message);
    if (role == ROLE_INIT)
        boot_halt();
    return 1;
}
