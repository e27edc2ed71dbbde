#include "net/doorbell.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/thread.h"
#include "net/plan.h"

/* An event carries the number of its link, or else this. */
#define STOP LINK_LIMIT

struct doorbell {
    void (*ring)(void *context, const char *id);
    void *context;
    int events;
    int stop;
    pthread_t thread;

    pthread_mutex_t lock;
    char ids[LINK_LIMIT][ID_SIZE];
};

static void listen_for_packets(void *pointer)
{
    struct doorbell *doorbell = pointer;
    for (struct epoll_event event;
         TEMP_FAILURE_RETRY(epoll_wait(doorbell->events, &event, 1, -1)) > 0 &&
         event.data.u32 != STOP;) {
        char id[ID_SIZE];
        {
            LOCK(&doorbell->lock);
            TEXT_COPY(id, doorbell->ids[event.data.u32]);
        }
        /* Otherwise the link has been deleted. */
        if (event.events & EPOLLIN)
            doorbell->ring(doorbell->context, id);
    }
}

static void doorbell_free(struct doorbell *doorbell)
{
    close_fd(&doorbell->events);
    close_fd(&doorbell->stop);
    free(doorbell);
}

struct doorbell *doorbell_open(void (*ring)(void *context, const char *id), void *context,
                               struct error *err)
{
    struct doorbell *doorbell = xcalloc(1, sizeof(*doorbell));
    doorbell->ring = ring;
    doorbell->context = context;
    doorbell->events = epoll_create1(EPOLL_CLOEXEC);
    doorbell->stop = eventfd(0, EFD_CLOEXEC);
    struct epoll_event stop = { EPOLLIN, { .u32 = STOP } };
    if (doorbell->events < 0 || doorbell->stop < 0 ||
        epoll_ctl(doorbell->events, EPOLL_CTL_ADD, doorbell->stop, &stop) < 0)
        error_system(err, errno, "listen for packets to sleeping sandboxes");
    else if (thread_start(&doorbell->thread, "doorbell", listen_for_packets, doorbell, err) == 0)
        return doorbell;
    doorbell_free(doorbell);
    return NULL;
}

int doorbell_arm(struct doorbell *doorbell, struct link *link, const char *id, struct error *err)
{
    int echo = link_echo(link, err);
    if (echo < 0)
        return -1;
    /* The socket holds only a few, but a flood would refill it for ever. */
    for (int i = 0; i < 16 && recv(echo, NULL, 0, 0) >= 0; i++)
        continue;
    {
        LOCK(&doorbell->lock);
        TEXT_COPY(doorbell->ids[link_number(link)], id);
    }
    struct epoll_event event = { EPOLLIN | EPOLLONESHOT, { .u32 = link_number(link) } };
    if (epoll_ctl(doorbell->events, EPOLL_CTL_MOD, echo, &event) < 0 &&
        epoll_ctl(doorbell->events, EPOLL_CTL_ADD, echo, &event) < 0)
        return error_system(err, errno, "listen for packets to the sandbox");
    return 0;
}

void doorbell_close(struct doorbell *doorbell)
{
    if (!doorbell)
        return;
    eventfd_write(doorbell->stop, 1);
    pthread_join(doorbell->thread, NULL);
    doorbell_free(doorbell);
}
