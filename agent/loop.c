#include "loop.h"

#include <errno.h>
#include <poll.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"

LIST_HEAD(timers, timer);

static int epoll_fd = -1;
static struct timers waiting;
static struct timers due;
static struct epoll_event batch[32];
static int batch_len;

int loop_init(struct error *err)
{
    epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    return epoll_fd < 0 ? error_system(err, errno, "create the event loop") : 0;
}

static int poll_timeout(void)
{
    int64_t nearest = NEVER;
    struct timer *timer;
    LIST_FOREACH (timer, &waiting, link)
        nearest = MIN(nearest, timer->deadline);
    return nearest == NEVER ? -1 : deadline_poll_timeout(nearest);
}

static void fire_timers(void)
{
    int64_t now = clock_now();
    for (struct timer *timer = LIST_FIRST(&waiting), *next; timer; timer = next) {
        next = LIST_NEXT(timer, link);
        if (timer->deadline <= now) {
            LIST_REMOVE(timer, link);
            LIST_INSERT_HEAD(&due, timer, link);
        }
    }
    for (struct timer *timer; (timer = LIST_FIRST(&due));) {
        timer_cancel(timer);
        timer->fire(timer);
    }
}

void loop_turn(void)
{
    batch_len = epoll_wait(epoll_fd, batch, ARRAY_LEN(batch), poll_timeout());
    for (int i = 0; i < batch_len; i++) {
        struct source *source = batch[i].data.ptr;
        if (source)
            source->ready(source);
    }
    batch_len = 0;
    if (!LIST_EMPTY(&waiting))
        fire_timers();
}

bool loop_has_work(void)
{
    return poll_timeout() == 0 || fd_wait(epoll_fd, POLLIN, 0);
}

bool loop_has_timer(void)
{
    struct timer *timer;
    LIST_FOREACH (timer, &waiting, link)
        if (!timer->incidental)
            return true;
    return false;
}

static void drop_from_batch(const struct source *source)
{
    for (int i = 0; i < batch_len; i++) {
        if (batch[i].data.ptr == source)
            batch[i].data.ptr = NULL;
    }
}

void source_wait_for(struct source *source, uint32_t events)
{
    if (source->fd < 0 || source->events == events)
        return;
    int operation = source->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    if (!events) {
        operation = EPOLL_CTL_DEL;
        drop_from_batch(source);
    }
    struct epoll_event event = { .events = events, .data.ptr = source };
    if (epoll_ctl(epoll_fd, operation, source->fd, &event) < 0)
        log_error("cannot wait for a descriptor: errno %d", errno);
    else
        source->events = events;
}

void source_close(struct source *source)
{
    source_wait_for(source, 0);
    close_fd(&source->fd);
}

void timer_set(struct timer *timer, int64_t deadline)
{
    timer_cancel(timer);
    timer->set = true;
    timer->deadline = deadline;
    LIST_INSERT_HEAD(&waiting, timer, link);
}

void timer_cancel(struct timer *timer)
{
    if (timer->set)
        LIST_REMOVE(timer, link);
    timer->set = false;
}
