#include "order.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <unistd.h>

#define SERVER STDIN_FILENO
#define REASON_LIMIT 512

static struct {
    char *parts;
    size_t len, offset;
    bool replied;
} order;

static void run_out_of_time(int signal)
{
    _exit(WASM_OUT_OF_TIME);
}

/* CPU time, so that a busy host sends no more cells higher than an idle one. */
static void set_timer(uint32_t milliseconds)
{
    struct itimerval timer = { .it_value = { milliseconds / 1000, milliseconds % 1000 * 1000 } };
    setitimer(ITIMER_PROF, &timer, NULL);
}

__attribute__((constructor)) static void watch_timer(void)
{
    signal(SIGPROF, run_out_of_time);
}

static bool receive(void *out, size_t len)
{
    return !len || recv(SERVER, out, len, MSG_WAITALL) == (ssize_t)len;
}

bool order_receive(struct wasm_head *out)
{
    if (!receive(out, sizeof(*out)))
        return false;
    order.replied = false;
    if (out->magic != WASM_MAGIC)
        order_fail("the assets are of another version");
    order.offset = 0;
    order.len = (size_t)out->sizes[0] + out->sizes[1];
    order.parts = malloc(order.len + 1);
    if (!order.parts || !receive(order.parts, order.len))
        return false;
    set_timer(out->milliseconds);
    return true;
}

bool order_read(void *out, size_t len)
{
    if (len > order.len - order.offset)
        return false;
    memcpy(out, order.parts + order.offset, len);
    order.offset += len;
    return true;
}

static void reply(enum wasm_kind kind, struct iovec first, struct iovec second)
{
    if (order.replied)
        return;
    set_timer(0);
    struct wasm_head head = { WASM_MAGIC, kind, { first.iov_len, second.iov_len } };
    struct iovec pieces[] = { { &head, sizeof(head) }, first, second };
    if (writev(SERVER, pieces, 3) != (ssize_t)(sizeof(head) + first.iov_len + second.iov_len))
        _exit(EXIT_FAILURE);
    free(order.parts);
    order = (__typeof__(order)){ .replied = true };
}

void order_answer(const void *first, size_t first_len, const void *second, size_t second_len)
{
    reply(WASM_ANSWER, (struct iovec){ (void *)first, first_len },
          (struct iovec){ (void *)second, second_len });
}

void order_give_up(const char *reason, size_t len)
{
    reply(WASM_GIVE_UP, (struct iovec){ (void *)reason, MIN(len, REASON_LIMIT) },
          (struct iovec){ 0 });
}

void order_fail(const char *format, ...)
{
    char reason[REASON_LIMIT];
    va_list args;
    va_start(args, format);
    vsnprintf(reason, sizeof(reason), format, args);
    va_end(args);
    order_give_up(reason, strlen(reason));
    _exit(EXIT_FAILURE);
}
