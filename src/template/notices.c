#include "template/notices.h"

#include "base/agenda.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"

/* Far longer than a node takes to list the remote again. */
#define LINGER (120 * SECOND)

struct notices {
    struct commons *commons;
    struct publisher *publisher;
    void (*heard)(void *context, const char *key);
    void *context;
    struct agenda *postings;
    struct agenda *removals;

    pthread_mutex_t lock; /* all below. A notice is never changed */
    json_t *by_key;
    json_t *by_alias;
    json_t *unposted;
};

int64_t notice_version(const json_t *entry)
{
    uint64_t version;
    return text_to_u64(json_get_text(entry, "version", ""), INT64_MAX - 1, &version)
               ? (int64_t)version
               : 0;
}

static bool is_own(const struct notices *notices, const json_t *notice)
{
    return text_equal(json_get_text(notice, "node", ""), commons_node(notices->commons));
}

json_t *notices_find(struct notices *notices, const char *key)
{
    if (!notices)
        return NULL;
    LOCK(&notices->lock);
    return json_incref(json_object_get(notices->by_key, key)
                           ?: json_object_get(notices->by_alias, key));
}

bool notices_promise(struct notices *notices, const char *key)
{
    AUTO_JSON json_t *notice = notices_find(notices, key);
    return json_object_get(notice, "record") && !is_own(notices, notice);
}

static bool supersedes(const json_t *notice, int64_t version)
{
    bool is_deletion = !json_object_get(notice, "record");
    return notice && notice_version(notice) + is_deletion > version;
}

bool notices_supersede(struct notices *notices, const char *key, int64_t version)
{
    AUTO_JSON json_t *notice = notices_find(notices, key);
    return supersedes(notice, version);
}

void notices_amend(struct notices *notices, json_t *entries)
{
    if (!notices)
        return;
    LOCK(&notices->lock);
    const char *key;
    json_t *notice;
    json_object_foreach (notices->by_key, key, notice) {
        if (!supersedes(notice, notice_version(json_object_get(entries, key))))
            continue;
        json_object_del(entries, key);
        if (json_object_get(notice, "record"))
            json_object_set(entries, key, notice);
    }
}

bool notices_have_name(struct notices *notices, const char *prefix)
{
    if (!notices)
        return false;
    LOCK(&notices->lock);
    const char *alias;
    json_t *notice;
    json_object_foreach (notices->by_alias, alias, notice) {
        if (json_object_get(notice, "record") &&
            text_after(json_get_text(notice, "key", ""), prefix))
            return true;
    }
    return false;
}

void notices_refresh(struct notices *notices, const char *key)
{
    if (notices)
        commons_refresh(notices->commons, key);
}

static void take_down(void *pointer, const char *key)
{
    struct notices *notices = pointer;
    AUTO_JSON json_t *notice = notices_find(notices, key);
    struct error err;
    if (is_own(notices, notice) && (publisher_is_behind(notices->publisher, key) ||
                                    commons_remove(notices->commons, key, notice, &err) < 0))
        agenda_add(notices->removals, key, take_down, deadline_in(LINGER));
}

static int take(void *context, const char *key, json_t *notice, struct error *err)
{
    struct notices *notices = context;
    {
        LOCK(&notices->lock);
        json_object_del(notices->by_alias,
                        json_get_text(json_object_get(notices->by_key, key), "alias", ""));
        json_object_del(notices->by_key, key);
        json_object_set(notices->by_key, key, notice);
        json_object_set(notices->by_alias, json_get_text(notice, "alias", NULL), notice);
    }
    agenda_cancel(notices->removals, key);
    if (is_own(notices, notice))
        agenda_add(notices->removals, key, take_down, deadline_in(LINGER));
    if (notice)
        notices->heard(notices->context, key);
    return 0;
}

static void post(struct notices *notices, const char *key, const json_t *notice, bool is_quiet)
{
    struct error err;
    struct commons_change change = { key, notice, .is_leased = true, .is_quiet = is_quiet };
    if (!etcd_is_down(commons_etcd(notices->commons)) &&
        commons_put(notices->commons, change, &err) < 0)
        log_warn("the other nodes will learn of %s only from the remote: %s", key, err.message);
}

static json_t *swap_unposted(struct notices *notices, const char *key, json_t *notice)
{
    LOCK(&notices->lock);
    json_t *old = json_incref(json_object_get(notices->unposted, key));
    json_object_del(notices->unposted, key);
    json_object_set(notices->unposted, key, notice);
    return old;
}

static void post_unposted(void *pointer, const char *key)
{
    AUTO_JSON json_t *notice = swap_unposted(pointer, key, NULL);
    if (notice)
        post(pointer, key, notice, true);
}

void notices_post(struct notices *notices, struct remote_order order, enum notice_urgency urgency)
{
    AUTO_JSON json_t *record = order.record;
    if (!notices)
        return;
    AUTO_JSON json_t *notice =
        json_pack("{ss ss* ss ss sO*}", "key", order.key, "alias", order.alias, "version",
                  order.version, "node", commons_node(notices->commons), "record", record);
    json_decref(swap_unposted(notices, order.key, urgency == NOTICE_LATER ? notice : NULL));
    if (urgency == NOTICE_LATER)
        agenda_add(notices->postings, order.key, post_unposted, 0);
    else
        post(notices, order.key, notice, urgency == NOTICE_POSTED);
}

void notices_fulfil(struct notices *notices, const char *key, int64_t version)
{
    if (!notices)
        return;
    int64_t seen = commons_revision(notices->commons);
    AUTO_JSON json_t *notice = notices_find(notices, key);
    if (!is_own(notices, notice) || notice_version(notice) != version ||
        etcd_is_down(commons_etcd(notices->commons)))
        return;
    AUTO_JSON json_t *fulfilled = json_copy(notice);
    json_object_set_new(fulfilled, "published", json_true());
    struct commons_change change = { key, fulfilled, seen, .is_leased = true, .is_quiet = true };
    commons_put(notices->commons, change, &(struct error){ 0 }); /* it would only spread starts */
}

struct notices *notices_open(struct commons *commons, struct publisher *publisher,
                             void (*heard)(void *context, const char *key), void *context,
                             struct error *err)
{
    struct notices *notices = xmalloc(sizeof(*notices));
    *notices = (struct notices){
        .commons = commons,
        .publisher = publisher,
        .heard = heard,
        .context = context,
        .postings = agenda_new(notices),
        .removals = agenda_new(notices),
        .by_key = json_object(),
        .by_alias = json_object(),
        .unposted = json_object(),
    };
    if (agenda_start(notices->postings, "notices", 1, err) < 0 ||
        agenda_start(notices->removals, "notices", 1, err) < 0) {
        notices_close(notices);
        return NULL;
    }
    commons_add_keeper(commons, (struct commons_keeper){ TEMPLATE_ENTRIES, take, NULL, notices });
    return notices;
}

void notices_close(struct notices *notices)
{
    if (!notices)
        return;
    agenda_free(notices->postings);
    agenda_free(notices->removals);
    json_decref(notices->by_key);
    json_decref(notices->by_alias);
    json_decref(notices->unposted);
    free(notices);
}
