#include "api/destination.h"

#include <ctype.h>
#include <strings.h>

#include "api/api.h"
#include "base/memory.h"

static int fill(struct destination *out, const char *id, const char *port, struct error *err)
{
    uint64_t number = ENVD_PORT;
    if (port && (!text_to_u64(port, UINT16_MAX, &number) || number == 0))
        return error_set(err, ERROR_INVALID, "a sandbox's port is from 1 to 65535, not \"%.20s\"",
                         port);
    TEXT_COPY(out->sandbox_id, id);
    out->port = (uint16_t)number;
    return 1;
}

static int find_in_host(const char *host, struct destination *out, struct error *err)
{
    AUTO_FREE char *label = xstrndup(host, strcspn(host, ".:"));
    size_t digits = strspn(label, "0123456789");
    if (digits == 0 || label[digits] != '-' || !label[digits + 1])
        return 0;
    char *id = label + digits + 1;
    for (char *letter = id; *letter; letter++) {
        if (!isalnum((unsigned char)*letter))
            return 0;
        *letter = (char)tolower((unsigned char)*letter);
    }
    label[digits] = '\0';
    return fill(out, id, label, err);
}

int destination_find(const struct http_request *request, const char *domain,
                     struct destination *out, struct error *err)
{
    const char *host = http_header(request, "Host");
    bool own = !host || (domain && strcasecmp(host, domain) == 0);
    int found = own ? 0 : find_in_host(host, out, err);
    if (found != 0)
        return found;

    const char *id = http_header(request, "E2b-Sandbox-Id");
    const char *port = http_header(request, "E2b-Sandbox-Port");
    if (!id && port)
        return error_set(err, ERROR_INVALID, "E2b-Sandbox-Port needs E2b-Sandbox-Id");
    return id ? fill(out, id, port, err) : 0;
}
