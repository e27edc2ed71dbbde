/* This process's place in a cluster, from the settings. On a single node all of it stays NULL. */
#pragma once

#include "cli/config.h"
#include "cluster/peers.h"

/* Zeroed at first. */
struct cluster_parts {
    struct tls_client *tls;
    struct etcd *etcd;
    struct charter *charter;
    struct peers *peers;
    struct members *members;
};

/* Checks the settings, and then as charter_inspect() does. Gives 0 for a single node too. */
int cluster_inspect(const struct config *config, struct error *err);

/* Checks the settings, the secret and the version. data_dir is NULL for a gateway. */
int cluster_approach(struct cluster_parts *parts, const struct config *config, const char *data_dir,
                     struct error *err);

/* Takes a lease. For a gateway, which is new each time, id and needs are NULL. */
int cluster_join(struct cluster_parts *parts, const struct config *config, const char *id,
                 json_t *needs, struct error *err);

/* Tells the others that it is stopped, and makes every call to them and to etcd fail. */
void cluster_halt(struct cluster_parts *parts);
void cluster_close(struct cluster_parts *parts);
