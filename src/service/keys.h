/* The actions on API keys. An admin's are on its own tenant's, and the operator's on all. */
#pragma once

#include "govern/keys.h"
#include "service/service.h"

/*
 * Takes a record with a role, and optionally a name and an expiry, and fills in the rest. tenant is
 * NULL for the caller's own, and is made if it is new. A key makes none that would outlive it.
 */
int service_create_key(struct service *service, const struct caller *caller, const char *tenant,
                       struct key_record *record, char secret[KEY_SECRET_SIZE], struct error *err);

/* Appends up to limit of struct key_record, the oldest first. */
int service_list_keys(struct service *service, const struct caller *caller,
                      struct list_cursor after, size_t limit, struct buffer *out,
                      struct error *err);

/* One that is revoked already is fine. */
int service_revoke_key(struct service *service, const struct caller *caller, const char *id,
                       struct error *err);
