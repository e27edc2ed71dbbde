#include "service/broods.h"

#include <sys/sysinfo.h>

#include "base/memory.h"
#include "base/thread.h"
#include "cluster/steward.h"
#include "sandbox/admission.h"
#include "service/births.h"
#include "service/internal.h"
#include "service/moves.h"

/* A restore is mostly CPU, with short waits for the store between. */
#define RESTORES_PER_CPU 2
#define SPREAD_ROUNDS 4
#define FOSTER_PATIENCE (120 * SECOND)

struct litter {
    const struct brood *brood;
    struct sandbox_origin origin;
};

/* It has not been tried, or has found no room. */
static bool is_waiting(const struct fork_result *result)
{
    return !result->started && (!*result->error.message || admission_refused(&result->error));
}

static void start_child(void *context, size_t index)
{
    const struct litter *litter = context;
    const struct brood *brood = litter->brood;
    struct fork_result *result = &brood->results[index];
    if (!is_waiting(result))
        return;
    AUTO_SANDBOX struct sandbox *child = sandbox_create(
        brood->deed->service->fleet, brood->snapshot, &litter->origin, &result->error);
    result->started =
        child && birth_record(brood->deed, child, brood->input, NULL, &result->error) == 0;
    if (!child && !(litter->origin.is_impatient && admission_refused(&result->error)))
        birth_record_failure(brood->deed, brood->input, &result->error);
    if (result->started)
        sandbox_describe(child, &result->record);
}

static void start_here(const struct brood *brood, bool is_impatient)
{
    const struct sandbox_record *parent = brood->parent;
    struct litter litter = {
        brood,
        { parent->template_id, parent->alias, parent->id, &parent->options, brood->timeout,
          clock_now(), .tenant = parent->tenant, .key_id = brood->deed->who.key_id,
          .is_impatient = is_impatient },
    };
    thread_for_each(brood->count, (size_t)RESTORES_PER_CPU * get_nprocs(), start_child, &litter);
}

/* The children that one other node is asked to start. */
struct order {
    struct member node;
    size_t count;
    uint8_t children[FORK_COUNT_LIMIT];
    bool has_refused;
};

struct spread {
    const struct brood *brood;
    struct offshoot offshoot;
    struct buffer orders;
};

static void read_result(const json_t *told, struct fork_result *out)
{
    const json_t *record = json_object_get(told, "record");
    if ((out->started = record))
        catalog_import_sandbox(record, &out->record);
    else if (json_object_get(told, "message"))
        error_fill(&out->error,
                   json_is_true(json_object_get(told, "overQuota")) ? ERROR_EXHAUSTED
                                                                    : ERROR_INTERNAL,
                   "%s", json_get_text(told, "message", ""));
}

static json_t *tell_result(const struct fork_result *result)
{
    if (result->started)
        return json_pack("{so}", "record", catalog_export_sandbox(&result->record));
    if (is_waiting(result) || result->error.kind == ERROR_NO_SPACE ||
        result->error.kind == ERROR_CONFLICT)
        return json_object();
    return json_pack("{so sb}", "message", json_text(result->error.message), "overQuota",
                     result->error.kind == ERROR_EXHAUSTED);
}

static void place_order(void *context, size_t index)
{
    struct spread *spread = context;
    const struct brood *brood = spread->brood;
    struct order *order = &((struct order *)spread->orders.data)[index];
    AUTO_JSON json_t *body =
        json_pack("{ss sI sI ss sO}", "offshoot", spread->offshoot.id, "count",
                  (json_int_t)order->count, "timeout", (json_int_t)brood->timeout, "keyID",
                  brood->deed->who.key_id, "input", brood->input);
    struct peer_call call = { "POST", PEER_PATH "forks", NULL, body, deadline_in(FOSTER_PATIENCE) };
    AUTO_ANSWER struct http_answer answer = { 0 };
    struct error err;
    bool is_unsure =
        peers_call(brood->deed->service->peers, &order->node, &call, &answer, &err) < 0 &&
        answer.was_asked;
    AUTO_JSON json_t *told = json_loadb(buffer_text(&answer.body), answer.body.len, 0, NULL);
    for (size_t i = 0; i < order->count; i++) {
        struct fork_result *result = &brood->results[order->children[i]];
        if (is_unsure) /* it may have started, and must not start twice */
            error_fill(&result->error, ERROR_UNAVAILABLE, "node %s does not answer",
                       order->node.id);
        else
            read_result(json_array_get(json_object_get(told, "children"), i), result);
        order->has_refused |= is_waiting(result);
    }
}

static void add_to_order(struct buffer *orders, const struct member *node, size_t child)
{
    BUFFER_FOREACH (struct order, order, orders) {
        if (text_equal(order->node.id, node->id)) {
            order->children[order->count++] = child;
            return;
        }
    }
    buffer_append(orders, &(struct order){ *node, 1, { child } }, sizeof(struct order));
}

static size_t write_orders(struct spread *spread, const struct members_wish *wish)
{
    const struct brood *brood = spread->brood;
    buffer_clear(&spread->orders);
    struct member node;
    for (size_t i = 0; i < brood->count; i++) {
        if (is_waiting(&brood->results[i]) &&
            members_pick(brood->deed->service->members, wish, &node))
            add_to_order(&spread->orders, &node, i);
    }
    return spread->orders.len / sizeof(struct order);
}

static void start_elsewhere(const struct brood *brood)
{
    struct service *service = brood->deed->service;
    AUTO_STRINGS struct strings tried = { 0 };
    strings_add(&tried, members_own_id(service->members));
    struct members_wish wish = { brood->parent->alias, .tried = &tried };
    struct spread spread = { brood };
    struct error err;
    for (size_t round = 0, count; round < SPREAD_ROUNDS && (count = write_orders(&spread, &wish));
         round++) {
        if (round == 0 && offshoot_publish(&spread.offshoot, service->fleet, brood->snapshot,
                                           brood->parent, &err) < 0) {
            log_warn("the forks of sandbox %s cannot go to other nodes: %s", brood->parent->id,
                     err.message);
            break;
        }
        thread_for_each(count, count, place_order, &spread);
        BUFFER_FOREACH (struct order, order, &spread.orders) {
            if (!order->has_refused)
                continue;
            strings_add(&tried, order->node.id);
            members_note_refusal(service->members, order->node.id);
        }
    }
    offshoot_withdraw(&spread.offshoot);
    buffer_free(&spread.orders);
}

void brood_start(const struct brood *brood)
{
    struct steward *steward = brood->deed->service->steward;
    if (steward && !steward_is_draining(steward))
        start_here(brood, true);
    if (steward)
        start_elsewhere(brood);
    start_here(brood, false);
}

json_t *service_foster(struct service *service, const json_t *order, struct error *err)
{
    struct deed deed = { service };
    AUTO_RECORD struct sandbox_record parent = { 0 };
    const char *offshoot = json_get_text(order, "offshoot", "");
    json_int_t count = json_integer_value(json_object_get(order, "count"));
    if (count < 1 || count > FORK_COUNT_LIMIT || !random_is_id(offshoot)) {
        error_set(err, ERROR_INVALID, "the order is not for a fork");
        return NULL;
    }
    if (steward_is_draining(service->steward))
        return json_object();
    if (service_admit_signer(service, json_get_text(order, "keyID", ""), -1, &deed.who, err) < 0)
        return NULL;
    AUTO_SNAPSHOT struct snapshot *snapshot =
        offshoot_adopt(service->fleet, offshoot, &parent, err);
    if (!snapshot)
        return NULL;
    TEXT_COPY(deed.who.tenant, parent.tenant);

    AUTO_JSON json_t *input = json_copy(json_object_get(order, "input")) ?: json_object();
    json_object_del(input, "of"); /* a number in the other node's trail */
    AUTO_FREE struct fork_result *results = xcalloc(count, sizeof(*results));
    start_here(&(struct brood){ &deed, &parent, snapshot, input,
                                json_integer_value(json_object_get(order, "timeout")), results,
                                count },
               true);
    json_t *children = json_array();
    for (json_int_t i = 0; i < count; i++) {
        json_array_append_new(children, tell_result(&results[i]));
        sandbox_record_free(&results[i].record);
    }
    return json_pack("{so}", "children", children);
}
