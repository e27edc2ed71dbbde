#include "service/telemetry.h"

#include "base/metrics.h"
#include "sandbox/figures.h"
#include "service/internal.h"

int service_scrape(struct service *service, const struct caller *caller, const char *tenant,
                   struct buffer *out, struct error *err)
{
    struct principal who;
    if (service_authorize(service, caller, MAY_VIEW, &who, err) < 0 ||
        principal_scope(&who, &tenant, err) < 0)
        return -1;
    figures_of_tenants(service->fleet, tenant, out);
    if (text_equal(who.tenant, DEFAULT_TENANT)) {
        figures_of_node(service->fleet, out);
        metrics_write_kept(out);
    }
    return 0;
}

int service_census(struct service *service, const struct caller *caller, const char *tenant,
                   int64_t after, struct buffer *out, struct error *err)
{
    struct principal who;
    if (service_authorize(service, caller, MAY_VIEW, &who, err) < 0 ||
        principal_scope(&who, &tenant, err) < 0)
        return -1;
    census_samples(fleet_census(service->fleet), tenant, after, out);
    return 0;
}
