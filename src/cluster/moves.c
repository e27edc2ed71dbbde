/* A sandbox's way from one living node to another, and draining a node. */
#include "base/log.h"
#include "base/memory.h"
#include "cluster/steward_internal.h"

#define OFFER_PATIENCE (30 * SECOND)
/* The guest is stopped while nodes refuse it, so not all of a large cluster are asked. */
#define OFFER_LIMIT 8
#define DRAIN_THREADS 4
/* Creates that were on their way may arrive after the first, and a busy sandbox may come free. */
#define DRAIN_ROUNDS 3
#define PUBLISH_PATIENCE (120 * SECOND)

struct offer {
    struct steward *steward;
    bool to_run;
    json_t *needs;
    struct member taker;
};

static int offer_to(struct offer *offer, const char *id, struct error *err)
{
    AUTO_JSON json_t *body = json_pack("{ss ss sb}", "sandboxID", id, "from",
                                       offer->steward->own_id, "toRun", offer->to_run);
    struct peer_call call = { "POST", PEER_PATH "offers", NULL, body, deadline_in(OFFER_PATIENCE) };
    AUTO_ANSWER struct http_answer answer = { 0 };
    if (peers_call(offer->steward->config.peers, &offer->taker, &call, &answer, err) < 0)
        return -1;
    if (answer.status == 200)
        return 0;
    AUTO_JSON json_t *refusal = json_parse_object(answer.body.data, answer.body.len, err);
    return error_set(err, ERROR_EXHAUSTED, "%s", json_get_text(refusal, "message", "it refuses"));
}

static bool pick(struct offer *offer, const struct strings *tried)
{
    struct members_wish wish = { .needs = offer->needs, .tried = tried };
    return members_pick(offer->steward->config.members, &wish, &offer->taker);
}

static int make_offers(void *context, const char *id, struct error *err)
{
    struct offer *offer = context;
    AUTO_STRINGS struct strings tried = { 0 };
    strings_add(&tried, offer->steward->own_id);
    /* The first has been picked already. */
    do {
        if (offer_to(offer, id, err) == 0) {
            relays_note_place(offer->steward->config.relays, id, offer->taker.id);
            return 0;
        }
        error_prefix(err, "no other node takes it: node %s", offer->taker.id);
        members_note_refusal(offer->steward->config.members, offer->taker.id);
        strings_add(&tried, offer->taker.id);
    } while (tried.count <= OFFER_LIMIT && pick(offer, &tried));
    return -1;
}

int steward_move(struct steward *steward, struct sandbox *sandbox, bool to_run, struct member *out,
                 struct error *err)
{
    AUTO_JSON json_t *needs = custody_needs(sandbox);
    AUTO_STRINGS struct strings self = { 0 };
    strings_add(&self, steward->own_id);
    struct offer offer = { steward, to_run, needs };
    if (!pick(&offer, &self))
        return error_set(err, ERROR_EXHAUSTED, "no other node is ready%s",
                         needs ? " that could restore its memory" : "");
    if (custody_hand_over(sandbox, make_offers, &offer, err) < 0)
        return -1;
    *out = offer.taker;
    return 0;
}

int steward_accept(struct steward *steward, const json_t *offer, struct error *err)
{
    const char *id = json_get_text(offer, "sandboxID", "");
    if (!random_is_id(id))
        return error_set(err, ERROR_INVALID, "the offer names no sandbox");
    if (steward_is_draining(steward))
        return error_set(err, ERROR_EXHAUSTED, "it is draining");
    AUTO_TITLE struct title title = { 0 };
    if (titles_read(steward->titles, id, &title, err) < 0)
        return -1;
    if (title.state != TITLE_RELEASED || !text_equal(title.node, json_get_text(offer, "from", "")))
        return error_set(err, ERROR_CONFLICT, "sandbox \"%s\" is not on offer any more", id);
    struct arrival arrival = { .optional = true,
                               .to_run = json_is_true(json_object_get(offer, "toRun")) };
    return rescue_take(steward, &title, arrival, err);
}

struct drain {
    struct steward *steward;
    pthread_mutex_t lock; /* all below */
    json_t *moved;
    json_t *remaining; /* objects, by id */
    json_t *refused;   /* those of them that no node would take */
    size_t met;
};

static bool is_worth_trying(struct drain *drain, const char *id)
{
    LOCK(&drain->lock);
    if (json_object_get(drain->refused, id))
        return false;
    json_object_del(drain->remaining, id);
    drain->met++;
    return true;
}

static void drain_sandbox(void *context, struct sandbox *sandbox)
{
    struct drain *drain = context;
    const char *id = sandbox_id(sandbox);
    if (!is_worth_trying(drain, id))
        return;
    struct member taker;
    struct error err;
    int result = steward_is_draining(drain->steward)
                     ? steward_move(drain->steward, sandbox, false, &taker, &err)
                     : error_set(&err, ERROR_CONFLICT, "the drain was called off");
    AUTO_SANDBOX struct sandbox *still = fleet_find(drain->steward->config.fleet, id);
    LOCK(&drain->lock);
    if (result < 0 && err.kind == ERROR_EXHAUSTED)
        json_object_set_new(drain->refused, id, json_true());
    if (result == 0)
        json_array_append_new(drain->moved,
                              json_pack("{ss ss}", "sandboxID", id, "nodeID", taker.id));
    else if (still)
        json_object_set_new(
            drain->remaining, id,
            json_pack("{ss so}", "sandboxID", id, "reason", json_text(err.message)));
}

/* Its templates and snapshots must not go down with it. */
static size_t await_publishing(struct steward *steward, bool waits)
{
    struct publisher *publisher = fleet_publisher(steward->config.fleet);
    int64_t deadline = deadline_in(PUBLISH_PATIENCE);
    while (waits && publisher_pending(publisher) && clock_now() < deadline && !steward->stopped)
        clock_sleep(100 * MILLISECOND);
    return publisher_pending(publisher);
}

json_t *steward_drain(struct steward *steward)
{
    AUTO_JSON json_t *remaining = json_object(), *refused = json_object();
    struct drain drain = { steward, .moved = json_array(), remaining, refused, .met = 1 };
    for (int round = 0; round < DRAIN_ROUNDS && drain.met > 0; round++) {
        drain.met = 0;
        fleet_each(steward->config.fleet, DRAIN_THREADS, drain_sandbox, &drain);
    }
    json_t *stayers = json_array(), *row;
    const char *id;
    json_object_foreach (remaining, id, row)
        json_array_append(stayers, row);
    log_info("draining: %zu sandboxes have moved, and %zu remain", json_array_size(drain.moved),
             json_array_size(stayers));
    size_t unpublished = await_publishing(steward, json_array_size(stayers) == 0);
    return json_pack("{ss so so sI}", "nodeID", steward->own_id, "moved", drain.moved, "remaining",
                     stayers, "unpublished", (json_int_t)unpublished);
}
