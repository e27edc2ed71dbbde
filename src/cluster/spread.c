#include "cluster/spread.h"

#include "base/log.h"
#include "base/thread.h"

#define WIDTH 32
#define PATIENCE (3 * SECOND)

struct round {
    struct peers *peers;
    struct buffer nodes; /* of struct member */
    int64_t revision;
};

static int ask(struct peers *peers, const struct member *node, int64_t revision, struct error *err)
{
    AUTO_JSON json_t *body = json_pack("{sI}", "revision", (json_int_t)revision);
    struct peer_call call = { "POST", CATCH_UP_PATH, NULL, body, deadline_in(PATIENCE) };
    AUTO_ANSWER struct http_answer answer = { 0 };
    if (peers_call(peers, node, &call, &answer, err) < 0)
        return -1;
    if (answer.status != 204)
        return error_set(err, ERROR_UNAVAILABLE, "node %s answers %d", node->id, answer.status);
    return 0;
}

static void ask_one(void *context, size_t index)
{
    const struct round *round = context;
    struct error err;
    if (ask(round->peers, (const struct member *)round->nodes.data + index, round->revision, &err) <
        0)
        log_warn("a change does not hold on every node yet: %s", err.message);
}

void spread_revision(struct members *members, struct peers *peers, int64_t revision)
{
    AUTO_BUFFER struct buffer all = { 0 };
    members_list(members, &all);
    struct round round = { peers, .revision = revision };
    BUFFER_FOREACH (struct member, member, &all) {
        if (member->role == MEMBER_NODE && member_answers(member) &&
            !text_equal(member->id, members_own_id(members)))
            buffer_append(&round.nodes, member, sizeof(*member));
    }
    thread_for_each(round.nodes.len / sizeof(struct member), WIDTH, ask_one, &round);
    buffer_free(&round.nodes);
}

int spread_to_self(struct members *members, struct peers *peers, struct error *err)
{
    struct member self;
    members_find(members, members_own_id(members), &self);
    return ask(peers, &self, 0, err);
}
