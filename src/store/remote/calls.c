#include "store/remote/calls.h"

#include "base/memory.h"
#include "store/protocol.h"
#include "store/remote/entries.h"
#include "store/remote/traces.h"

struct remote_calls {
    struct roots *snapshots;
    struct outside *outside;
    struct holds *holds;
    struct traces *traces;
};

struct remote_call {
    struct remote_calls *state;
    struct upload upload;
    struct document request;
    const char *key;
    struct document answer;
};

struct remote_calls *remote_calls_open(const char *data_dir, struct roots *snapshots,
                                       struct outside *outside, struct error *err)
{
    struct holds *holds = holds_open(data_dir, roots_layers(snapshots), err);
    if (!holds)
        return NULL;
    struct remote_calls *calls = xmalloc(sizeof(*calls));
    *calls = (struct remote_calls){ snapshots, outside, holds, traces_new(snapshots, outside) };
    return calls;
}

void remote_calls_close(struct remote_calls *calls)
{
    if (!calls)
        return;
    traces_free(calls->traces);
    holds_close(calls->holds);
    free(calls);
}

int remote_calls_check_settings(struct remote_calls *calls, const json_t *settings,
                                struct error *err)
{
    const json_t *wanted = json_object_get(settings, "remote");
    if (!holds_have_node(calls->holds))
        return 0;
    if (!wanted)
        return error_set(err, ERROR_CONFLICT,
                         "this data folder keeps its data in a remote: set store.remote again, or "
                         "use an empty data folder");

    struct error ignored; /* with no remote that works, there is nothing to lose */
    AUTO_JSON json_t *old = outside_settings(calls->outside);
    AUTO_REMOTE struct remote_store *present = outside_remote(calls->outside, &ignored);
    if (!present || json_equal(wanted, json_object_get(old, "remote")))
        return 0;
    char node[ID_SIZE];
    AUTO_REMOTE struct remote_store *candidate = remote_open(wanted, err);
    if (candidate && holds_identify(calls->holds, candidate, node, err) == 0)
        return 0;
    /* A mistyped address looks like an outage, but then the present one still answers. */
    bool outage = err->kind == ERROR_DISCONNECTED &&
                  holds_identify(calls->holds, present, node, &ignored) < 0;
    return outage ? 0 : -1;
}

static int join(struct remote_call *call, struct error *err)
{
    char node[ID_SIZE];
    if (holds_join(call->upload.holds, call->upload.remote, node, err) < 0)
        return -1;
    return json_object_set_new(call->answer.head, "node", json_string(node));
}

static int publish(struct remote_call *call, struct error *err)
{
    return entry_publish(&call->upload, call->state->snapshots, call->request.head,
                         &call->request.body, err);
}

static int withdraw(struct remote_call *call, struct error *err)
{
    return entry_withdraw(&call->upload, call->key,
                          json_get_text(call->request.head, "version", NULL), err);
}

static int get(struct remote_call *call, struct error *err)
{
    return json_object_set_new(call->answer.head, "entry",
                               entry_get(call->upload.remote, call->key, err));
}

static void add_stamp(void *stamps, const struct remote_object *object)
{
    json_object_set_new(stamps, object->key + strlen(REMOTE_ENTRIES), json_text(object->stamp));
}

static int list(struct remote_call *call, struct error *err)
{
    AUTO_FREE char *folder = xasprintf(REMOTE_ENTRIES "%s", call->key);
    return remote_walk(call->upload.remote, folder, add_stamp, call->answer.head, err);
}

static int adopt(struct remote_call *call, struct error *err)
{
    char snapshot[ID_SIZE];
    if (entry_adopt(&call->upload, call->state->snapshots, call->key,
                    json_object_get(call->request.head, "entry"), snapshot, &call->answer.body,
                    err) < 0)
        return -1;
    return json_object_set_new(call->answer.head, "snapshot", json_string(snapshot));
}

static int expect_start(struct remote_call *call, struct error *err)
{
    traces_expect_start(call->state->traces, call->key);
    return 0;
}

static int status(struct remote_call *call, struct error *err)
{
    struct cache *cache = call->upload.cache;
    return json_object_update_new(
        call->answer.head, json_pack("{sI sI sI}", "cacheUsed", (json_int_t)cache_used(cache),
                                     "cacheSize", (json_int_t)MIN(cache_limit(cache), INT64_MAX),
                                     "fetched", (json_int_t)cache_fetched(cache)));
}

static const struct {
    const char *name;
    int (*run)(struct remote_call *call, struct error *err);
    bool local; /* it needs no remote */
} verbs[] = {
    { "join", join },
    { "publish", publish },
    { "withdraw", withdraw },
    { "get", get },
    { "list", list },
    { "adopt", adopt },
    { "expectStart", expect_start },
    { "status", status, .local = true },
};

static int dispatch(struct remote_call *call, struct error *err)
{
    call->key = json_get_text(call->request.head, "key", "");
    for (size_t i = 0; i < ARRAY_LEN(verbs); i++) {
        if (!text_equal(verbs[i].name, json_get_text(call->request.head, "verb", "")))
            continue;
        if (!verbs[i].local && !(call->upload.remote = outside_remote(call->state->outside, err)))
            return -1;
        return verbs[i].run(call, err);
    }
    return error_set(err, ERROR_INVALID, "the store got a malformed request");
}

int remote_calls_answer(struct remote_calls *calls, int caller, const struct buffer *body,
                        struct buffer *answer, struct error *err)
{
    struct remote_call call = {
        .state = calls,
        .upload = { calls->holds, NULL, outside_cache(calls->outside), caller },
        .answer.head = json_object(),
    };
    int result = document_decode(REMOTE_CALL_MAGIC, body, &call.request, err) < 0
                     ? -1
                     : dispatch(&call, err);
    if (result == 0)
        document_encode(REMOTE_CALL_MAGIC, call.answer.head, &call.answer.body, answer);
    remote_release(&call.upload.remote);
    document_free(&call.request);
    document_free(&call.answer);
    return result;
}
