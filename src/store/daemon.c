/* The store's process: one for a data folder, with a thread for each call. */
#include "store/daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "store/calls.h"
#include "store/layout.h"
#include "store/process.h"
#include "store/protocol.h"

#define DESCRIPTOR_LIMIT (1 << 20)
#define DRAIN_TIMEOUT (20 * SECOND)

struct connection {
    struct daemon *daemon;
    int fd;
    LIST_ENTRY(connection) link;
};

struct daemon {
    struct store_state state;
    pthread_mutex_t lock; /* guards the list */
    pthread_cond_t connection_ended;
    LIST_HEAD(, connection) connections;
};

static void end_connection(struct connection *connection)
{
    struct daemon *daemon = connection->daemon;
    LOCK(&daemon->lock);
    LIST_REMOVE(connection, link);
    close_fd(&connection->fd);
    free(connection);
    pthread_cond_signal(&daemon->connection_ended);
}

static void serve_connection(void *argument)
{
    struct connection *connection = argument;
    calls_serve(&connection->daemon->state, connection->fd);
    end_connection(connection);
}

static struct connection *add_connection(struct daemon *daemon, int fd)
{
    struct connection *connection = xmalloc(sizeof(*connection));
    *connection = (struct connection){ .daemon = daemon, .fd = fd };
    LOCK(&daemon->lock);
    LIST_INSERT_HEAD(&daemon->connections, connection, link);
    return connection;
}

static int accept_connection(struct daemon *daemon, int listener, struct error *err)
{
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0)
        return errno == EAGAIN ? 0 : error_system(err, errno, "accept a call");
    struct connection *connection = add_connection(daemon, fd);
    if (thread_start(NULL, "call", serve_connection, connection, err) < 0) {
        end_connection(connection);
        return -1;
    }
    return 0;
}

static int accept_until_signal(struct daemon *daemon, int data_dir, int signals, struct error *err)
{
    AUTO_CLOSE int listener = protocol_listen(data_dir, err);
    if (listener < 0)
        return -1;
    log_info("the store is serving, as process %d", getpid());
    struct pollfd waits[] = { { signals, POLLIN }, { listener, POLLIN } };
    while (!waits[0].revents) {
        if (poll(waits, ARRAY_LEN(waits), -1) > 0 && waits[1].revents &&
            accept_connection(daemon, listener, err) < 0) {
            log_error("%s", err->message);
            clock_sleep(100 * MILLISECOND);
        }
    }
    unlinkat(data_dir, SOCKET_FILE, 0);
    return 0;
}

/* Lets the calls that have arrived finish, and takes no more. */
static int drain_connections(struct daemon *daemon, struct error *err)
{
    int64_t deadline = deadline_in(DRAIN_TIMEOUT);
    LOCK(&daemon->lock);
    struct connection *connection;
    LIST_FOREACH (connection, &daemon->connections, link)
        shutdown(connection->fd, SHUT_RD);
    while (!LIST_EMPTY(&daemon->connections))
        if (!condition_wait(&daemon->connection_ended, &daemon->lock, deadline))
            return error_set(err, ERROR_TIMEOUT, "the store is ending with calls unfinished");
    return 0;
}

static int serve(const char *path, int data_dir, int signals, struct error *err)
{
    /* Static, because threads that do not end in time go on using it until the process exits. */
    static struct daemon daemon;
    struct store_state *state = &daemon.state;
    state->snapshots = roots_open(path, err);
    if (!state->snapshots)
        return -1;
    state->outside = outside_open(path, err);
    if (state->outside)
        state->remote = remote_calls_open(path, state->snapshots, state->outside, err);
    if (!state->remote) {
        outside_close(state->outside);
        roots_close(state->snapshots);
        return -1;
    }
    roots_layers(state->snapshots)->outside = state->outside;
    state->slots = slots_new(state->snapshots);
    state->devices = ublk_pool_open(path, state->slots);
    state->merger = merger_start(state->snapshots, state->slots, err);
    state->mount = state->merger ? mount_start(path, state->slots, err) : NULL;

    int result = state->mount ? accept_until_signal(&daemon, data_dir, signals, err) : -1;
    outside_stop(state->outside);
    if (state->mount && (drain_connections(&daemon, err) < 0 || mount_stop(state->mount, err) < 0))
        return -1;
    if (ublk_pool_close(state->devices, err) < 0)
        return -1;
    merger_stop(state->merger);
    slots_free(state->slots);
    remote_calls_close(state->remote);
    outside_close(state->outside);
    roots_close(state->snapshots);
    return result;
}

/* Each open layer and each written top takes one. */
static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    rlim_t wanted = MAX(limit.rlim_max, DESCRIPTOR_LIMIT);
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){ wanted, wanted }) < 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}

/* Gives a descriptor that is readable once the store is asked to end. */
static int prepare_process(struct error *err)
{
    raise_descriptor_limit();
    /* Reclaiming memory for the store must not wait for I/O that only the store can serve. */
    if (prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0) < 0)
        log_warn("the store may stall when memory is short: PR_SET_IO_FLUSHER: %m");
    /* Killing it to find memory would end every guest, and killing one guest would do. */
    struct error failure;
    if (file_write_text(AT_FDCWD, "/proc/self/oom_score_adj", "-1000", &failure) < 0)
        log_warn("the store may be killed when memory is short: %s", failure.message);
    if (chdir("/") < 0)
        return error_system(err, errno, "leave the working folder");

    signal(SIGPIPE, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    sigset_t endings;
    sigemptyset(&endings);
    sigaddset(&endings, SIGTERM);
    sigaddset(&endings, SIGINT);
    pthread_sigmask(SIG_BLOCK, &endings, NULL);
    int fd = signalfd(-1, &endings, SFD_CLOEXEC);
    return fd < 0 ? error_system(err, errno, "watch for signals") : fd;
}

int store_daemon_run(const char *data_dir, struct error *err)
{
    AUTO_FREE char *path = NULL;
    AUTO_CLOSE int dir = process_open_data_dir(data_dir, &path, err);
    if (dir < 0)
        return -1;
    AUTO_CLOSE int signals = prepare_process(err);
    /* The lock's descriptor stays open, so that the lock ends with the process and no sooner. */
    if (signals < 0 || process_take_lock(dir, err) < 0)
        return -1;
    return serve(path, dir, signals, err);
}
