#include "cli/gateway.h"

#include "cli/cluster.h"
#include "cli/listener.h"
#include "cluster/relays.h"

int gateway_serve(const struct config *config, const sigset_t *signals, struct error *err)
{
    raise_descriptor_limit();
    struct cluster_parts cluster = { 0 };
    struct relays *relays = NULL;
    struct api *api = NULL;
    if (cluster_approach(&cluster, config, NULL, err) == 0 &&
        cluster_join(&cluster, config, NULL, NULL, err) == 0) {
        relays = relays_new(cluster.members, cluster.peers);
        struct api_options options = listener_options(config, relays);
        api = api_start(NULL, &options, err);
    }
    bool has_served = api;
    if (api) {
        members_start(cluster.members, NULL, NULL);
        listener_run(api, signals);
        api_stop(api);
    }
    cluster_close(&cluster);
    relays_free(relays);
    return has_served ? 0 : -1;
}
