/* The half of the registry client that answers a 401. */
#pragma once

#include "base/json.h"
#include "http/fetch.h"

/*
 * Gives a new Authorization header that answers a WWW-Authenticate header, which may be NULL. A
 * token service is asked with the reach and the deadline of terms.
 */
char *registry_login(const json_t *description, const char *challenge,
                     const struct fetch_request *terms, struct error *err);

/*
 * Turns a reply that is not a success into an error, with the registry's own words unless they
 * quote a secret: of the description, or of the Authorization header, which may be empty.
 */
int registry_refusal(const json_t *description, const char *authorization,
                     const struct fetch_reply *reply, struct error *err);

/* Whether a registry may send its client to a URL: never from TLS to plain HTTP. */
bool registry_may_lead_to(const json_t *description, const char *url);
