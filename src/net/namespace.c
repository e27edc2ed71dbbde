#include "net/namespace.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"

static int open_own(struct error *err)
{
    int fd = open(NAMESPACE_OF_THREAD, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? error_system(err, errno, "open " NAMESPACE_OF_THREAD) : fd;
}

int namespace_enter(int namespace, struct error *err)
{
    AUTO_CLOSE int home = open_own(err);
    if (home >= 0 && setns(namespace, CLONE_NEWNET) < 0)
        return error_system(err, errno, "enter a network namespace");
    return take_fd(&home);
}

int namespace_enter_new(struct error *err)
{
    AUTO_CLOSE int home = open_own(err);
    if (home >= 0 && unshare(CLONE_NEWNET) < 0)
        return error_system(err, errno, "create a network namespace");
    return take_fd(&home);
}

void namespace_return(int *home)
{
    /* A thread that went on would open its sockets in the wrong network. */
    if (*home >= 0 && setns(*home, CLONE_NEWNET) < 0) {
        log_error("cannot return to the host's network namespace: %m");
        abort();
    }
    close_fd(home);
}

int namespace_socket(int namespace, int domain, int type, struct error *err)
{
    AUTO_RETURN int home = namespace_enter(namespace, err);
    if (home < 0)
        return -1;
    int fd = socket(domain, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    return fd < 0 ? error_system(err, errno, "open a socket") : fd;
}

int namespace_make_router(struct error *err)
{
    static const struct {
        const char *path;
        const char *value;
    } settings[] = {
        { "/proc/sys/net/ipv4/ip_forward", "1" },
        { "/proc/sys/net/ipv4/conf/default/forwarding", "1" },
        { "/proc/sys/net/ipv4/conf/all/accept_source_route", "0" },
        /* All namespaces share one small table of neighbours, which forged ARP could fill. */
        { "/proc/sys/net/ipv4/conf/all/arp_ignore", "2" },
        { "/proc/sys/net/ipv6/conf/default/disable_ipv6", "1" },
    };
    for (size_t i = 0; i < ARRAY_LEN(settings); i++) {
        /* A kernel without IPv6 lacks its setting too. */
        if (file_write_text(AT_FDCWD, settings[i].path, settings[i].value, err) < 0 &&
            err->errnum != ENOENT)
            return -1;
    }
    return 0;
}
