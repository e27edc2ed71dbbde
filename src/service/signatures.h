/* Signed URLs, which let their holder read or write one file without the sandbox's token. */
#pragma once

#include "catalog/records.h"
#include "service/service.h"

/* As they are in the URL. */
struct file_signature {
    const char *value;
    const char *path; /* may be NULL, like the next two */
    const char *user;
    const char *expiration;
    bool writes;
};

/* What a valid signature stands in for. It is good for that one request. */
struct pass {
    char sandbox_id[ID_SIZE];
    char token[sizeof(((struct sandbox_record *)NULL)->token)];
};

/*
 * With sandbox_id NULL it finds the sandbox that made the signature, at the cost of one hash for
 * each token that has been given out. Wakes nothing. Fails as service_visit() does, which is left
 * to find out whether the token's key still works.
 */
int service_redeem(struct service *service, const char *sandbox_id,
                   const struct file_signature *signature, struct pass *out, struct error *err);
