#include "service/traffic.h"

#include "sandbox/errand.h"

#define LOAD_INTERVAL (100 * MILLISECOND)

int service_admit(struct service *service, const struct visitor *visitor, struct error *err)
{
    AUTO_VISIT struct visit visit = { 0 };
    return service_enter(service, visitor, &visit, err);
}

int service_visit(struct service *service, const struct visitor *visitor, struct visit *out,
                  struct error *err)
{
    if (service_enter(service, visitor, out, err) < 0)
        return -1;
    if (visitor->user)
        out->user = visitor->user;
    out->client_fd = visitor->client_fd;
    return 0;
}

json_t *service_variables(struct service *service, const struct visitor *visitor, struct error *err)
{
    AUTO_VISIT struct visit visit = { 0 };
    if (service_visit(service, visitor, &visit, err) < 0)
        return NULL;
    return json_incref(visit.env);
}

int service_usage(struct service *service, const struct visitor *visitor, struct usage *out,
                  double *cpu_percent, struct error *err)
{
    AUTO_VISIT struct visit visit = { 0 };
    int64_t deadline = deadline_in(ERRAND_TIMEOUT);
    struct usage earlier;
    if (service_visit(service, visitor, &visit, err) < 0 ||
        usage_sample(visit.guest, deadline, &earlier, err) < 0)
        return -1;
    clock_sleep(LOAD_INTERVAL);
    if (usage_sample(visit.guest, deadline, out, err) < 0)
        return -1;
    *cpu_percent = usage_cpu_percent(&earlier, out);
    return 0;
}
