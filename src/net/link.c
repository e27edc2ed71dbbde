#include "net/link.h"

#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <linux/if_tun.h>

#include "base/file.h"
#include "base/thread.h"

struct tap_order {
    int fd;
    struct error *err;
};

/* Runs on a thread of its own, which takes the new namespace with it when it ends. */
static void open_in_new_namespace(void *pointer)
{
    struct tap_order *order = pointer;
    if (unshare(CLONE_NEWNET) < 0) {
        error_system(order->err, errno, "create a network namespace");
        return;
    }
    struct ifreq request = { .ifr_name = "tap0", .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR };
    AUTO_CLOSE int fd = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
    if (fd < 0 || ioctl(fd, TUNSETIFF, &request) < 0)
        error_system(order->err, errno, "create a tap with /dev/net/tun (try `modprobe tun`)");
    else
        order->fd = take_fd(&fd);
}

int link_open_tap(struct error *err)
{
    struct tap_order order = { .fd = -1, .err = err };
    pthread_t thread;
    if (thread_start(&thread, "tap", open_in_new_namespace, &order, err) < 0)
        return -1;
    pthread_join(thread, NULL);
    return order.fd;
}
