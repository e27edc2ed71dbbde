#include "link.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <linux/vm_sockets.h>

#include "base/file.h"

/* The most that a virtio port moves per read or write. Vectors of these save system calls. */
#define PORT_READ_SIZE (4 * KiB)
#define PORT_WRITE_SIZE (32 * KiB)
#define VECTOR_LIMIT 32

static int split(const uint8_t *data, size_t len, size_t piece, struct iovec out[VECTOR_LIMIT])
{
    int count = 0;
    for (size_t done = 0; done < len && count < VECTOR_LIMIT; done += piece)
        out[count++] = (struct iovec){ (void *)(data + done), MIN(piece, len - done) };
    return count;
}

void link_received(struct link *link, size_t len)
{
    struct error never;
    session_received(link->session, len, &never);
    for (const struct greeting *greeting; (greeting = session_greeting(link->session));) {
        if (link->greet)
            link->greet(greeting);
        session_answer(link->session);
    }
}

static void receive(struct source *source)
{
    struct link *link = CONTAINER_OF(source, struct link, source);
    for (;;) {
        size_t room;
        uint8_t *input = session_input(link->session, &room);
        struct iovec vector[VECTOR_LIMIT];
        ssize_t n = readv(source->fd, vector, split(input, room, PORT_READ_SIZE, vector));
        link->host_away = n == 0 || (n < 0 && errno != EAGAIN);
        if (n <= 0)
            return;
        link_received(link, n);
    }
}

/* By edge, because a port with no host reports a hang-up for as long as that lasts. */
static void use_pipe(struct link *link, int fd)
{
    source_close(&link->source);
    link->source.fd = fd;
    source_wait_for(&link->source, EPOLLIN | EPOLLET);
}

/* The guest's own processes can reach the port too, and must not get to be its host. */
static void take_connection(struct source *listener)
{
    struct sockaddr_vm peer = { 0 };
    AUTO_CLOSE int fd = accept4(listener->fd, (struct sockaddr *)&peer,
                                &(socklen_t){ sizeof(peer) }, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0 && peer.svm_cid == VMADDR_CID_HOST)
        use_pipe(CONTAINER_OF(listener, struct link, listener), take_fd(&fd));
}

int link_open(struct link *link, int fd, bool listens,
              void (*greet)(const struct greeting *greeting), struct error *err)
{
    if (fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
        return error_system(err, errno, "use descriptor %d as the channel", fd);
    *link = (struct link){
        .source = { .fd = -1, .ready = receive },
        .listener = { .fd = listens ? fd : -1, .ready = take_connection },
        .session = session_new(SESSION_GUEST),
        .greet = greet,
    };
    if (listens)
        source_wait_for(&link->listener, EPOLLIN);
    else
        use_pipe(link, fd);
    return 0;
}

void link_flush(struct link *link)
{
    const uint8_t *output;
    size_t len;
    while ((len = session_output(link->session, &output))) {
        struct iovec vector[VECTOR_LIMIT];
        ssize_t n = writev(link->source.fd, vector, split(output, len, PORT_WRITE_SIZE, vector));
        if (n <= 0)
            break;
        session_sent(link->session, n);
    }
    source_wait_for(&link->source, EPOLLIN | EPOLLET | (len ? EPOLLOUT : 0));
}
