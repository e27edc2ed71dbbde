#include "govern/commons.h"

#include "base/agenda.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/thread.h"

#define SHARED_FOLDER "shared/"
#define TASKS_FOLDER "tasks/"
#define START_PATIENCE (60 * SECOND)
#define CATCH_UP_PATIENCE (5 * SECOND)
#define RETRY_PAUSE (2 * SECOND)

struct commons {
    struct commons_config config;
    struct buffer keepers;
    struct etcd_follower *follower;
    struct agenda *chores;

    pthread_mutex_t taking; /* the next one; held while a keeper takes a value, and before `lock` */
    json_t *untaken;        /* by key: the latest value, or null, if its keeper failed to take it */

    pthread_mutex_t lock; /* all below */
    json_t *present;      /* the keys that etcd has */
    json_t *tasks;        /* this node's */
    json_t *owed;         /* the values that it insists on */
    int64_t failed_at;    /* the last revision that a keeper could not take */
    struct error failure;
    bool has_offered;
    pthread_cond_t offered;
};

struct commons *commons_new(const struct commons_config *config)
{
    struct commons *commons = xmalloc(sizeof(*commons));
    *commons = (struct commons){
        .config = *config,
        .chores = agenda_new(commons),
        .untaken = json_object(),
        .present = json_object(),
        .tasks = json_object(),
        .owed = json_object(),
    };
    return commons;
}

void commons_add_keeper(struct commons *commons, struct commons_keeper keeper)
{
    buffer_append(&commons->keepers, &keeper, sizeof(keeper));
}

const char *commons_node(const struct commons *commons)
{
    return commons->config.node;
}

struct etcd *commons_etcd(const struct commons *commons)
{
    return commons->config.etcd;
}

int64_t commons_lease(const struct commons *commons)
{
    return commons->config.lease(commons->config.context);
}

int64_t commons_revision(struct commons *commons)
{
    return etcd_followed(commons->follower);
}

bool commons_catch_up(struct commons *commons, int64_t revision)
{
    return etcd_await(commons->follower, revision, deadline_in(CATCH_UP_PATIENCE));
}

/* Learning */

static agenda_fn take_again;

/* With `taking` held. A disk that was full for a moment must not leave an old policy in force. */
static int take(struct commons *commons, const char *key, json_t *value, struct error *err)
{
    int result = 0;
    BUFFER_FOREACH (struct commons_keeper, keeper, &commons->keepers)
        if (text_after(key, keeper->folder))
            result = keeper->take(keeper->context, key, value, err);
    if (result == 0 || err->kind == ERROR_INVALID) {
        json_object_del(commons->untaken, key);
        return result;
    }
    json_object_set_nocheck(commons->untaken, key, value ?: json_null());
    agenda_add(commons->chores, key, take_again, deadline_in(RETRY_PAUSE));
    return result;
}

static void take_again(void *pointer, const char *key)
{
    struct commons *commons = pointer;
    LOCK(&commons->taking);
    AUTO_JSON json_t *value = json_incref(json_object_get(commons->untaken, key));
    if (value && take(commons, key, json_is_null(value) ? NULL : value, &(struct error){ 0 }) == 0)
        log_info("the cluster's %s holds on this node now", key);
}

static void hear(void *pointer, const struct etcd_entry *entry)
{
    struct commons *commons = pointer;
    const char *key = text_after(entry->key, SHARED_FOLDER) ?: "";
    struct error err;
    LOCK(&commons->taking);
    int result = take(commons, key, entry->value, &err);
    if (result < 0)
        log_error("take the cluster's %s: %s", key, err.message);

    LOCK(&commons->lock);
    if (entry->value)
        json_object_set_new_nocheck(commons->present, key, json_true());
    else
        json_object_del(commons->present, key);
    if (result < 0) {
        commons->failed_at = entry->modified;
        commons->failure = err;
    }
}

static bool is_present(struct commons *commons, const char *key)
{
    LOCK(&commons->lock);
    return json_object_get(commons->present, key);
}

static int offer(struct commons *commons, const struct commons_keeper *keeper, struct error *err)
{
    AUTO_JSON json_t *all = json_object();
    if (keeper->list && keeper->list(keeper->context, all, err) < 0)
        return -1;
    const char *name;
    json_t *value;
    json_object_foreach (all, name, value) {
        AUTO_FREE char *whole = xasprintf(SHARED_FOLDER "%s%s", keeper->folder, name);
        struct etcd_transaction transaction = {
            ETCD_IF({ whole, ETCD_CREATED_AT, 0 }),
            ETCD_STEPS({ whole, ETCD_PUT, value }),
        };
        if (!is_present(commons, whole + strlen(SHARED_FOLDER)) &&
            etcd_transact(commons->config.etcd, transaction, NULL, err) < 0)
            return -1;
    }
    return 0;
}

static void make_offers(void *pointer, const char *name)
{
    struct commons *commons = pointer;
    struct error err;
    int result = 0;
    BUFFER_FOREACH (struct commons_keeper, keeper, &commons->keepers)
        result = result ?: offer(commons, keeper, &err);
    if (result < 0 && err.kind == ERROR_UNAVAILABLE)
        agenda_add(commons->chores, name, make_offers, deadline_in(RETRY_PAUSE));
    else if (result < 0)
        log_error("share this node's settings with the cluster: %s", err.message);
    LOCK(&commons->lock);
    commons->has_offered = true;
    pthread_cond_broadcast(&commons->offered);
}

static void plan_offers(void *pointer)
{
    struct commons *commons = pointer;
    agenda_add(commons->chores, SHARED_FOLDER, make_offers, 0);
}

/* Changing */

/* Gives as etcd_transact() does, and the revision at which the key came to be as it is. */
static int write_change(struct commons *commons, const struct commons_change *change,
                        int64_t *revision, struct error *err)
{
    AUTO_FREE char *whole = xasprintf(SHARED_FOLDER "%s", change->key);
    struct etcd_transaction transaction = {
        change->seen ? ETCD_IF({ whole, ETCD_UNCHANGED_SINCE, change->seen }) : NULL,
        ETCD_STEPS(
            { whole, ETCD_PUT, change->value, change->is_leased ? commons_lease(commons) : 0 }),
        ETCD_STEPS({ whole }),
    };
    AUTO_ETCD_REPLY struct etcd_reply reply = { 0 };
    int made = etcd_transact(commons->config.etcd, transaction, &reply, err);
    *revision = reply.count ? reply.entries[0].modified : reply.revision;
    return made;
}

int commons_put(struct commons *commons, struct commons_change change, struct error *err)
{
    if (!commons_revision(commons) || (change.is_leased && !commons_lease(commons)))
        return error_set(err, ERROR_UNAVAILABLE, "this node has not reached etcd since it started");
    int64_t revision;
    int made = write_change(commons, &change, &revision, err);
    if (made < 0)
        return -1;
    if (made && !change.is_quiet)
        commons->config.spread(commons->config.context, revision);
    if (!commons_catch_up(commons, revision))
        return error_set(err, ERROR_UNAVAILABLE,
                         "etcd has the change, but this node has not heard of it yet");
    LOCK(&commons->lock);
    if (!made || commons->failed_at != revision)
        return made;
    *err = commons->failure;
    return -1;
}

static void pay(void *pointer, const char *whole)
{
    struct commons *commons = pointer;
    AUTO_JSON json_t *value = NULL;
    {
        LOCK(&commons->lock);
        value = json_incref(json_object_get(commons->owed, whole));
    }
    bool failed =
        value && etcd_put(commons->config.etcd, whole, value, 0, &(struct error){ 0 }) < 0;
    LOCK(&commons->lock);
    if (failed)
        agenda_add(commons->chores, whole, pay, deadline_in(RETRY_PAUSE));
    else if (json_object_get(commons->owed, whole) == value)
        json_object_del(commons->owed, whole);
}

void commons_insist(struct commons *commons, const char *key, json_t *value)
{
    AUTO_FREE char *whole = xasprintf(SHARED_FOLDER "%s", key);
    LOCK(&commons->lock);
    json_object_set(commons->owed, whole, value);
    agenda_add(commons->chores, whole, pay, 0);
}

int commons_remove(struct commons *commons, const char *key, const json_t *expected,
                   struct error *err)
{
    AUTO_FREE char *whole = xasprintf(SHARED_FOLDER "%s", key);
    AUTO_ETCD_REPLY struct etcd_reply reply = { 0 };
    int found = etcd_get(commons->config.etcd, whole, &reply, err);
    if (found <= 0 || (expected && !json_equal(expected, reply.entries[0].value)))
        return MIN(found, 0);
    struct etcd_transaction transaction = {
        ETCD_IF({ whole, ETCD_MODIFIED_AT, reply.entries[0].modified }),
        ETCD_STEPS({ whole, ETCD_DELETE }),
    };
    return etcd_transact(commons->config.etcd, transaction, NULL, err) < 0 ? -1 : 0;
}

void commons_refresh(struct commons *commons, const char *key)
{
    AUTO_FREE char *whole = xasprintf(SHARED_FOLDER "%s", key);
    AUTO_ETCD_REPLY struct etcd_reply reply = { 0 };
    struct etcd *etcd = commons->config.etcd;
    if (!etcd_is_down(etcd) && etcd_get(etcd, whole, &reply, &(struct error){ 0 }) > 0)
        commons_catch_up(commons, reply.entries[0].modified);
}

/* Tasks */

static bool is_own(const struct commons *commons, const struct etcd_entry *task)
{
    return text_equal(json_get_text(task->value, "node", ""), commons->config.node);
}

int commons_volunteer(struct commons *commons, const char *task, struct error *err)
{
    struct etcd *etcd = commons->config.etcd;
    int64_t lease = commons_lease(commons);
    if (!lease || etcd_is_down(etcd))
        return error_set(err, ERROR_UNAVAILABLE, "etcd is out of reach");
    AUTO_FREE char *key = xasprintf(TASKS_FOLDER "%s", task);
    AUTO_JSON json_t *value = json_pack("{ss}", "node", commons->config.node);
    struct etcd_transaction transaction = {
        ETCD_IF({ key, ETCD_CREATED_AT, 0 }),
        ETCD_STEPS({ key, ETCD_PUT, value, lease }),
        ETCD_STEPS({ key }),
    };
    AUTO_ETCD_REPLY struct etcd_reply reply = { 0 };
    int result = etcd_transact(etcd, transaction, &reply, err);
    if (result == 0 && !(reply.count && is_own(commons, reply.entries)))
        return 0;
    /* After a failure too, since the write may have been made. */
    LOCK(&commons->lock);
    json_object_set_new(commons->tasks, key, json_true());
    return result < 0 ? -1 : 1;
}

static bool has_task(struct commons *commons, const char *key)
{
    LOCK(&commons->lock);
    return json_object_get(commons->tasks, key);
}

/* Those under a prefix that etcd takes for this node's, and that it has no more. */
static void drop_tasks(void *pointer, const char *prefix)
{
    struct commons *commons = pointer;
    struct error err;
    AUTO_ETCD_REPLY struct etcd_reply tasks = { 0 };
    int result = etcd_list(commons->config.etcd, (struct etcd_range){ prefix }, &tasks, &err);
    for (size_t i = 0; result >= 0 && i < tasks.count; i++) {
        const struct etcd_entry *task = &tasks.entries[i];
        struct etcd_transaction transaction = {
            ETCD_IF({ task->key, ETCD_MODIFIED_AT, task->modified }),
            ETCD_STEPS({ task->key, ETCD_DELETE }),
        };
        if (is_own(commons, task) && !has_task(commons, task->key))
            result = etcd_transact(commons->config.etcd, transaction, NULL, &err);
    }
    if (result < 0)
        agenda_add(commons->chores, prefix, drop_tasks, deadline_in(RETRY_PAUSE));
}

void commons_resign(struct commons *commons, const char *task)
{
    if (!commons)
        return;
    AUTO_FREE char *key = xasprintf(TASKS_FOLDER "%s", task);
    LOCK(&commons->lock);
    if (json_object_del(commons->tasks, key) == 0)
        agenda_add(commons->chores, key, drop_tasks, 0);
}

/* Its life */

int commons_start(struct commons *commons, struct error *err)
{
    struct etcd_audience audience = { hear, plan_offers, commons };
    if (!(commons->follower = etcd_follow(commons->config.etcd, SHARED_FOLDER, audience, err)) ||
        agenda_start(commons->chores, "commons", 1, err) < 0)
        return -1;
    agenda_add(commons->chores, TASKS_FOLDER, drop_tasks, 0);
    int64_t deadline = deadline_in(START_PATIENCE);
    LOCK(&commons->lock);
    while (!commons->has_offered && !etcd_is_down(commons->config.etcd) && clock_now() < deadline)
        condition_wait(&commons->offered, &commons->lock, deadline_in(RETRY_PAUSE));
    return 0;
}

void commons_stop(struct commons *commons)
{
    if (!commons)
        return;
    agenda_stop(commons->chores);
    etcd_stop_following(commons->follower);
}

void commons_free(struct commons *commons)
{
    if (!commons)
        return;
    agenda_stop(commons->chores);
    etcd_unfollow(commons->follower);
    agenda_free(commons->chores);
    buffer_free(&commons->keepers);
    json_decref(commons->untaken);
    json_decref(commons->present);
    json_decref(commons->tasks);
    json_decref(commons->owed);
    free(commons);
}
