/*
 * What the nodes of a cluster have in common: values under keys such as "tenants/NAME", in etcd.
 * Each folder of keys has a *keeper*, which holds this node's copy and answers every question from
 * that. A change is written to etcd alone; all keepers, this node's too, learn of it from there, on
 * one thread and in one order. Safe from any thread.
 *
 * A single node has no commons, and its keepers change their copies themselves.
 */
#pragma once

#include "catalog/etcd.h"

struct commons;

/* All of it is borrowed. */
struct commons_config {
    struct etcd *etcd;
    const char *node;
    int64_t (*lease)(void *context); /* this node's, or 0 */
    /* Has every other node that answers call commons_catch_up(), and waits for that. */
    void (*spread)(void *context, int64_t revision);
    void *context;
};

struct commons *commons_new(const struct commons_config *config);

struct commons_keeper {
    const char *folder;
    /*
     * The value is NULL once the key has gone. It may be told the same twice, and is told it again
     * after any failure but ERROR_INVALID.
     */
    int (*take)(void *context, const char *key, json_t *value, struct error *err);
    /*
     * Optional. Adds all that it has to an object, by name within the folder. What etcd lacks of it
     * is written there: it is older than the cluster, or etcd has lost it.
     */
    int (*list)(void *context, json_t *out, struct error *err);
    void *context;
};

/* Before it starts. */
void commons_add_keeper(struct commons *commons, struct commons_keeper keeper);

/* Returns when the keepers are up to date, unless etcd is down. */
int commons_start(struct commons *commons, struct error *err);

/* No keeper is called any more. Both take NULL. */
void commons_stop(struct commons *commons);
void commons_free(struct commons *commons);

const char *commons_node(const struct commons *commons);
struct etcd *commons_etcd(const struct commons *commons);
int64_t commons_lease(const struct commons *commons);

/* The keepers have had every change up to this. */
int64_t commons_revision(struct commons *commons);

/* Whether they have reached it in a few seconds. */
bool commons_catch_up(struct commons *commons, int64_t revision);

struct commons_change {
    const char *key;
    const json_t *value;
    int64_t seen;   /* unless it is 0, the change is made only if the key has had none since */
    bool is_leased; /* it goes when this node is lost */
    bool is_quiet;  /* the other nodes are not waited for */
};

/*
 * Gives 1 once the keepers of all nodes that answer have it; or 0 if the key had changed, which
 * this node's keeper then knows. Not from a keeper's callback.
 */
int commons_put(struct commons *commons, struct commons_change change, struct error *err);

/* Writes a value in the background, as soon as etcd takes it. Also from a keeper's callback. */
void commons_insist(struct commons *commons, const char *key, json_t *value);

/* Waits for no keeper. With expected not NULL, only if the key still has that value. */
int commons_remove(struct commons *commons, const char *key, const json_t *expected,
                   struct error *err);

/* Asks etcd for a key, and returns when its keeper has whatever is there. */
void commons_refresh(struct commons *commons, const char *key);

/*
 * Work that one node should do for all. Gives 1 if it is this node's now, until it resigns or is
 * lost, and 0 if it is another's.
 */
int commons_volunteer(struct commons *commons, const char *task, struct error *err);

/* Takes NULL, and a task that is not this node's. */
void commons_resign(struct commons *commons, const char *task);
