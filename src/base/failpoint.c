#include "base/failpoint.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/clock.h"
#include "base/file.h"

#define TEST_PATIENCE (600 * SECOND)

static void wait_for_test(const char *path, const char *label)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    TEXT_COPY(address.sun_path, path);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return;

    char thread[16] = "";
    prctl(PR_GET_NAME, thread);
    char message[128];
    snprintf(message, sizeof(message), "%s %s", label, thread);
    if (send(fd, message, strlen(message), MSG_NOSIGNAL) > 0)
        fd_wait(fd, POLLIN, deadline_in(TEST_PATIENCE));
}

void failpoint_reach(const char *label)
{
    int saved = errno;
    const char *path = getenv("RAMET_FAILPOINTS");
    if (path)
        wait_for_test(path, label);
    errno = saved;
}
