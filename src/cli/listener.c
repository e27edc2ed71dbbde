#include "cli/listener.h"

#include <sys/resource.h>

struct api_options listener_options(const struct config *config, struct relays *relays)
{
    return (struct api_options){
        .listen = config->server.listen,
        .domain = config->server.domain,
        .tls_cert = config->server.tls_cert,
        .tls_key = config->server.tls_key,
        .limits = config->server.limits,
        .relays = relays,
    };
}

void listener_run(struct api *api, const sigset_t *signals)
{
    struct error err;
    log_info("serving on %s://%s", api->tls ? "https" : "http", api_address(api));
    for (int signal; sigwait(signals, &signal) == 0 && signal == SIGHUP;) {
        if (api_reload(api, &err) < 0)
            log_error("%s", err.message);
    }
}

void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}
