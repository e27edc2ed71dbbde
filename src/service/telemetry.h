/* Figures about many sandboxes at once. The tenant is as principal_scope() takes it. */
#pragma once

#include "sandbox/census.h"
#include "service/service.h"

/*
 * Appends Prometheus's text. The node's own figures name no tenant but show how busy all are, so
 * they are only for the keys of DEFAULT_TENANT, which is the operator's.
 */
int service_scrape(struct service *service, const struct caller *caller, const char *tenant,
                   struct buffer *out, struct error *err);

/* Fills out as census_samples() does. */
int service_census(struct service *service, const struct caller *caller, const char *tenant,
                   int64_t after, struct buffer *out, struct error *err);
