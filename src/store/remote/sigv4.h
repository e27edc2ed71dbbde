/* AWS Signature Version 4, in headers. libcurl's own mis-signs some requests in Debian 12. */
#pragma once

#include "base/text.h"

struct sigv4_signer {
    const char *access_key;
    const char *secret_key;
    const char *session_token; /* or NULL */
    const char *region;
    const char *service;
};

/* The path and the query are as they will be sent: escaped, and the query sorted by name. */
struct sigv4_request {
    const char *method;
    const char *host;
    const char *path;
    const char *query;
    const char *body_digest; /* its SHA-256, in hex */
};

/* Adds the headers that sign a request at a wall time, Host among them. */
void sigv4_sign(const struct sigv4_signer *signer, const struct sigv4_request *request, int64_t now,
                struct strings *headers);
