#include "service/ports.h"

#include <openssl/hmac.h>
#include <stdlib.h>

#include "service/internal.h"

void service_traffic_token(const struct sandbox_record *record, char out[TOKEN_SIZE])
{
    static const uint8_t purpose[] = "traffic";
    uint8_t digest[EVP_MAX_MD_SIZE];
    if (!HMAC(EVP_sha256(), record->token, (int)strlen(record->token), purpose, sizeof(purpose) - 1,
              digest, NULL))
        abort(); /* out of memory */
    text_hex(out, digest, TOKEN_SIZE / 2);
}

static int check_traffic_token(const struct sandbox_record *record, const char *sent,
                               struct error *err)
{
    if (!record->options.private_ports)
        return 0;
    if (!sent)
        return error_set(err, ERROR_FORBIDDEN,
                         "the sandbox is private: send its E2b-Traffic-Access-Token");
    char token[TOKEN_SIZE];
    service_traffic_token(record, token);
    if (!text_equal_secret(sent, token))
        return error_set(err, ERROR_FORBIDDEN, "invalid traffic access token");
    return 0;
}

int service_dial(struct service *service, const struct visitor *visitor, const char *traffic_token,
                 uint16_t port, struct port_visit *out, struct error *err)
{
    AUTO_SANDBOX struct sandbox *sandbox = fleet_find(service->fleet, visitor->sandbox_id);
    if (!sandbox)
        return error_set(err, ERROR_SANDBOX_GONE, "The sandbox was not found");
    AUTO_RECORD struct sandbox_record record = { 0 };
    sandbox_describe(sandbox, &record);
    if (check_traffic_token(&record, traffic_token, err) < 0 ||
        sandbox_visit(sandbox, &out->visit, err) < 0)
        return -1;

    TEXT_COPY(out->host_mask, record.options.host_mask);
    out->holds_token = text_equal_secret(visitor->token, record.token);
    out->visit.client_fd = visitor->client_fd;
    int result = port_dial(&out->visit, port, &out->port, err);
    visit_linger(&out->visit);
    return result;
}

void port_visit_end(struct port_visit *visit)
{
    port_close(&visit->port);
    visit_end(&visit->visit);
}
