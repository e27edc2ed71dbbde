/*
 * Two sessions, driven at random over a pipe that is cut anywhere. Each stream's bytes are fixed
 * beforehand, so a reader can check every one that it gets. At the end the cuts stop, and every
 * stream must have delivered all that it had, unless something was entitled to reset it.
 */
#include "base/memory.h"
#include "unit.h"
#include "wire/frame.h"
#include "wire/pipe.h"

#define SEEDS 150
#define STEPS 1500
#define EXCHANGES 24
#define SOURCE_LEN (1 * MiB)

/* What one side writes to a stream. */
struct flow {
    const uint8_t *bytes;
    size_t len, written, read;
    bool ended, end_read;
};

struct exchange {
    uint64_t id;
    enum session_side opener;
    struct wire_stream *ends[2]; /* by side; NULL before it is accepted and after it is closed */
    struct flow flows[2];        /* by the side that writes */
    bool accepted;
    bool orphaned;  /* the guest opened it to an earlier host, and may open it again */
    bool may_break; /* the model has done something that allows a reset */
};

struct model {
    struct pipe pipe;
    unsigned short random[3];
    const struct buffer *source;
    struct exchange exchanges[EXCHANGES];
    size_t count;
};

static unsigned completed, adopted_intact;

static size_t pick(struct model *model, size_t count)
{
    return (size_t)nrand48(model->random) % count;
}

/* As likely to be tiny as to be huge. */
static size_t pick_size(struct model *model, unsigned bits)
{
    return 1 + pick(model, (size_t)2 << pick(model, bits));
}

static struct session *session_at(struct model *model, enum session_side side)
{
    return side == SESSION_HOST ? model->pipe.host : model->pipe.guest;
}

static void open_exchange(struct model *model, enum session_side side)
{
    if (model->count == EXCHANGES || !session_peer_version(session_at(model, side)))
        return;
    struct error err;
    struct wire_stream *stream = session_open(session_at(model, side), &err);
    assert_non_null(stream);
    struct exchange *exchange = &model->exchanges[model->count++];
    *exchange = (struct exchange){ .id = wire_stream_id(stream), .opener = side };
    exchange->ends[side] = stream;
    wire_stream_set_owner(stream, exchange);
    for (int i = 0; i < 2; i++) {
        size_t len = pick_size(model, 20) - 1;
        exchange->flows[i].len = len;
        exchange->flows[i].bytes = model->source->data + pick(model, SOURCE_LEN - len);
    }
}

static void accept_exchanges(struct model *model, enum session_side side)
{
    for (struct wire_stream *stream; (stream = session_next_changed(session_at(model, side)));) {
        if (wire_stream_owner(stream))
            continue;
        /* A new host may use an id again that no guest has seen, so the latest is the one. */
        struct exchange *exchange = &model->exchanges[model->count - 1];
        while (exchange->id != wire_stream_id(stream))
            exchange--;
        if (exchange->orphaned) {
            wire_stream_reset(stream);
            continue;
        }
        assert_false(exchange->accepted);
        exchange->accepted = true;
        exchange->ends[side] = stream;
        wire_stream_set_owner(stream, exchange);
    }
}

static bool write_some(struct exchange *exchange, enum session_side side, size_t limit)
{
    struct wire_stream *stream = exchange->ends[side];
    struct flow *flow = &exchange->flows[side];
    if (!stream || flow->ended)
        return false;
    size_t len = MIN(MIN(limit, wire_stream_room(stream)), flow->len - flow->written);
    wire_stream_write(stream, flow->bytes + flow->written, len);
    flow->written += len;
    flow->ended = flow->written == flow->len;
    if (flow->ended)
        wire_stream_end(stream);
    return len || flow->ended;
}

static bool read_some(struct exchange *exchange, enum session_side side, size_t limit)
{
    struct wire_stream *stream = exchange->ends[side];
    struct flow *flow = &exchange->flows[!side];
    if (!stream)
        return false;
    const uint8_t *data;
    size_t available = wire_stream_peek(stream, &data);
    assert_true(available <= WIRE_WINDOW && flow->read + available <= flow->written);
    size_t len = MIN(available, limit);
    assert_true(len == 0 || memcmp(data, flow->bytes + flow->read, len) == 0);
    wire_stream_consume(stream, len);
    flow->read += len;
    if (len < available)
        return true;

    flow->end_read = wire_stream_ended(stream);
    if (flow->end_read)
        assert_int_equal(flow->read, flow->len);
    bool broken = !flow->end_read && wire_stream_was_reset(stream);
    if (!broken && !(flow->end_read && exchange->flows[side].ended))
        return len > 0;
    assert_true(!broken || exchange->may_break);
    wire_stream_close(take_pointer(&exchange->ends[side]));
    return true;
}

static void drop_exchange(struct model *model, struct exchange *exchange, enum session_side side)
{
    if (!exchange->ends[side])
        return;
    exchange->may_break = true;
    (pick(model, 2) ? wire_stream_close : wire_stream_reset)(take_pointer(&exchange->ends[side]));
}

static void truncate_way(struct model *model, struct buffer *way)
{
    if (pick(model, 2))
        way->len = pick(model, way->len + 1);
}

/* What is in the pipe is lost from some point on, or is all still delivered. */
static void cut(struct model *model)
{
    truncate_way(model, &model->pipe.to_guest);
    truncate_way(model, &model->pipe.to_host);
    pipe_greet(&model->pipe);
}

static void adopt_exchange(struct model *model, struct exchange *exchange)
{
    struct wire_stream *far = exchange->ends[SESSION_GUEST];
    bool request_arrived =
        exchange->flows[SESSION_HOST].end_read || (far && wire_stream_ended(far));
    bool was_open = take_pointer(&exchange->ends[SESSION_HOST]);
    exchange->orphaned = exchange->opener == SESSION_GUEST;
    if (!was_open || exchange->orphaned || pick(model, 8) == 0) {
        exchange->may_break = true;
        return;
    }
    struct error err;
    struct flow *reply = &exchange->flows[SESSION_GUEST];
    struct wire_stream *stream = session_adopt(model->pipe.host, exchange->id, reply->read, &err);
    assert_non_null(stream);
    wire_stream_set_owner(stream, exchange);
    exchange->ends[SESSION_HOST] = stream;
    exchange->flows[SESSION_HOST].ended = true;
    exchange->may_break |= !request_arrived;
    adopted_intact += !exchange->may_break;
}

/* The host is killed, and another starts with no more than ids and offsets. */
static void replace_host(struct model *model)
{
    session_free(model->pipe.host);
    model->pipe.host = session_new(SESSION_HOST);
    session_accept_streams(model->pipe.host);
    for (size_t i = 0; i < model->count; i++)
        adopt_exchange(model, &model->exchanges[i]);
    cut(model);
}

static void move_bytes(struct model *model)
{
    struct pipe *pipe = &model->pipe;
    struct error err;
    size_t limit = pick_size(model, 18);
    switch (pick(model, 4)) {
    case 0:
        pipe_collect(pipe->host, &pipe->to_guest, limit);
        break;
    case 1:
        pipe_collect(pipe->guest, &pipe->to_host, limit);
        break;
    case 2:
        pipe_deliver_to_guest(pipe, limit);
        accept_exchanges(model, SESSION_GUEST);
        break;
    default:
        assert_ok(pipe_deliver(&pipe->to_host, pipe->host, limit, &err));
        accept_exchanges(model, SESSION_HOST);
    }
}

static void step(struct model *model)
{
    enum session_side side = pick(model, 2);
    struct exchange *exchange = &model->exchanges[pick(model, MAX(model->count, 1))];
    size_t roll = pick(model, 1000);
    if (roll < 2)
        replace_host(model);
    else if (roll < 5)
        drop_exchange(model, exchange, side);
    else if (roll < 20)
        cut(model);
    else if (roll < 50)
        open_exchange(model, pick(model, 4) ? SESSION_HOST : SESSION_GUEST);
    else if (roll < 250)
        write_some(exchange, side, pick_size(model, 19));
    else if (roll < 450)
        read_some(exchange, side, pick_size(model, 19));
    else
        move_bytes(model);
}

static void finish(struct model *model)
{
    for (bool busy = true; busy;) {
        busy = pipe_settle(&model->pipe);
        for (enum session_side side = SESSION_HOST; side <= SESSION_GUEST; side++) {
            accept_exchanges(model, side);
            for (size_t i = 0; i < model->count; i++) {
                busy |= write_some(&model->exchanges[i], side, SIZE_MAX);
                busy |= read_some(&model->exchanges[i], side, SIZE_MAX);
            }
        }
        if (!busy) {
            session_hurry(model->pipe.host);
            busy = pipe_settle(&model->pipe);
        }
    }
}

static void check_outcome(struct model *model)
{
    for (size_t i = 0; i < model->count; i++) {
        const struct exchange *exchange = &model->exchanges[i];
        assert_null(exchange->ends[SESSION_HOST]);
        assert_null(exchange->ends[SESSION_GUEST]);
        if (exchange->may_break)
            continue;
        assert_true(exchange->flows[SESSION_HOST].end_read);
        assert_true(exchange->flows[SESSION_GUEST].end_read);
        completed++;
    }

    /* Each side would mention any stream that it still has. */
    struct pipe *pipe = &model->pipe;
    struct error err;
    pipe_greet(pipe);
    pipe_collect(pipe->host, &pipe->to_guest, SIZE_MAX);
    pipe_deliver_to_guest(pipe, SIZE_MAX);
    assert_int_equal(pipe_collect(pipe->guest, &pipe->to_host, SIZE_MAX), sizeof(struct answer));
    assert_ok(pipe_deliver(&pipe->to_host, pipe->host, SIZE_MAX, &err));
    assert_true(session_established(pipe->host));
    assert_false(pipe_settle(pipe));
}

/* Payload that looks as much as it can like the protocol: magic, greetings, frames and answers. */
static void make_source(struct buffer *source)
{
    struct model model = { 0 };
    while (source->len < SOURCE_LEN) {
        struct frame frame = { .stream = 1 + pick(&model, 9), .flags = pick(&model, FRAME_FLAGS) };
        struct greeting greeting = { .version = WIRE_VERSION, .sandbox_id = "forged" };
        buffer_append(source, GREETING_MAGIC, pick(&model, GREETING_MAGIC_LEN + 1));
        frame_append(source, &frame, NULL);
        if (pick(&model, 8) == 0)
            greeting_append(source, &greeting);
        buffer_append(source, &(struct answer){ .nonce = "nonce of", .version = WIRE_VERSION },
                      sizeof(struct answer));
        for (size_t noise = pick_size(&model, 11); noise > 0; noise--)
            buffer_append(source, &(uint8_t){ pick(&model, 256) }, 1);
    }
}

static void test_no_byte_is_lost_or_repeated(void **state)
{
    AUTO_BUFFER struct buffer source = { 0 };
    make_source(&source);
    for (unsigned short seed = 1; seed <= SEEDS; seed++) {
        struct model model = { .random = { seed, seed, seed }, .source = &source };
        pipe_open(&model.pipe);
        session_accept_streams(model.pipe.host);
        pipe_greet(&model.pipe);
        for (int i = 0; i < STEPS; i++)
            step(&model);
        finish(&model);
        check_outcome(&model);
        pipe_close(&model.pipe);
    }
    /* The excuses must not have swallowed the test. */
    assert_true(completed > 2 * SEEDS);
    assert_true(adopted_intact > SEEDS / 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(test_no_byte_is_lost_or_repeated) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
