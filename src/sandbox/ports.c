#include "sandbox/ports.h"

/* For a guest that reads nothing. The client's hang-up may be stuck behind what it has sent. */
#define SEND_TIMEOUT (60 * SECOND)

static struct errand *errand_of(struct transport *transport)
{
    return &CONTAINER_OF(transport, struct port, transport)->errand;
}

static ssize_t port_receive(struct transport *transport, void *out, size_t size, int64_t deadline,
                            struct error *err)
{
    struct errand *errand = errand_of(transport);
    size_t early = MIN(errand->in.len, size); /* it came with the answer to the dial */
    if (early == 0)
        return channel_read(errand->stream, out, size, errand->client_fd, deadline, err);
    memcpy(out, errand->in.data, early);
    buffer_consume(&errand->in, early);
    return (ssize_t)early;
}

static int port_send(struct transport *transport, const void *data, size_t len, struct error *err)
{
    struct errand *errand = errand_of(transport);
    return channel_write(errand->stream, data, len, false, errand->client_fd,
                         deadline_in(SEND_TIMEOUT), err);
}

static void port_finish(struct transport *transport)
{
    struct error ignored;
    channel_write(errand_of(transport)->stream, "", 0, true, -1, deadline_in(SEND_TIMEOUT),
                  &ignored);
}

int port_dial(const struct visit *visit, uint16_t number, struct port *out, struct error *err)
{
    static const struct transport_ops ops = {
        .receive = port_receive,
        .send = port_send,
        .finish = port_finish,
    };
    if (guest_admit_connection(visit->guest, err) < 0)
        return -1;
    struct errand *errand = &out->errand;
    out->transport.ops = &ops;
    message_add_number(errand_begin(errand, visit->guest, visit->client_fd, REQUEST_DIAL),
                       FIELD_PORT, number);
    errand->stream = channel_open(guest_channel(visit->guest), deadline_in(SEND_TIMEOUT), err);
    struct message done;
    if (!errand->stream || port_send(&out->transport, errand->out.data, errand->out.len, err) < 0)
        return -1;
    return errand_next(errand, REPLY_DONE, &done, err) < 0 ? -1 : 0;
}

void port_close(struct port *port)
{
    if (port->errand.guest)
        guest_end_connection(port->errand.guest);
    errand_end(&port->errand);
}
