#include "sandbox/ports.h"

/* For a guest that reads nothing. The client's hang-up may be stuck behind what it has sent. */
#define SEND_TIMEOUT (60 * SECOND)

static struct port *port_of(struct transport *transport)
{
    return CONTAINER_OF(transport, struct port, transport);
}

static int await_connection(struct port *port, int64_t deadline, struct error *err)
{
    port->errand.deadline = MAX(deadline, 1); /* to an errand, 0 is none */
    struct message done;
    port->connected = errand_next(&port->errand, REPLY_DONE, &done, err) >= 0;
    return port->connected ? 0 : -1;
}

static ssize_t receive(struct port *port, void *out, size_t size, int64_t deadline,
                       struct error *err)
{
    if (!port->connected && await_connection(port, deadline, err) < 0)
        return -1;

    struct errand *errand = &port->errand;
    size_t early = MIN(errand->in.len, size); /* it came with the answer to the dial */
    if (early == 0)
        return channel_read(errand->stream, out, size, errand->client_fd, deadline, err);
    memcpy(out, errand->in.data, early);
    buffer_consume(&errand->in, early);
    return (ssize_t)early;
}

static ssize_t port_receive(struct transport *transport, void *out, size_t size, int64_t deadline,
                            struct error *err)
{
    struct port *port = port_of(transport);
    ssize_t len = receive(port, out, size, deadline, err);
    if (len <= 0)
        return len;
    if (port->unanswered)
        visit_relax(port->visit);
    else
        visit_stir(port->visit);
    port->unanswered = false;
    return len;
}

static int write_after_dial(struct errand *errand, const void *data, size_t len, bool end,
                            struct error *err)
{
    AUTO_BUFFER struct buffer first = errand->out;
    errand->out = (struct buffer){ 0 };
    if (first.len > 0) {
        buffer_append(&first, data, len);
        data = first.data;
        len = first.len;
    }
    return channel_write(errand->stream, data, len, end, errand->client_fd,
                         deadline_in(SEND_TIMEOUT), err);
}

static int write_awake(struct port *port, const void *data, size_t len, bool end, struct error *err)
{
    int result = visit_rouse(port->visit, err);
    if (result == 0)
        result = write_after_dial(&port->errand, data, len, end, err);
    visit_relax(port->visit);
    return result;
}

static int port_send(struct transport *transport, const void *data, size_t len, struct error *err)
{
    return write_awake(port_of(transport), data, len, false, err);
}

static void port_finish(struct transport *transport)
{
    struct error ignored;
    write_awake(port_of(transport), "", 0, true, &ignored);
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
    out->visit = visit;
    out->unanswered = true;
    if (visit_rouse(visit, err) < 0)
        return -1;
    errand->stream = channel_open(guest_channel(visit->guest), deadline_in(SEND_TIMEOUT), err);
    return errand->stream ? 0 : -1;
}

/* The program in the guest may be waiting for this, so it wakes the sandbox too. */
void port_close(struct port *port)
{
    if (!port->visit)
        return;
    if (!port->unanswered)
        visit_rouse(port->visit, &(struct error){ 0 });
    guest_end_connection(port->errand.guest);
    errand_end(&port->errand);
    visit_relax(port->visit);
    *port = (struct port){ 0 };
}
