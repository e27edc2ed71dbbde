#include "service/tokens.h"

#include "service/internal.h"

/* A signed URL does not name its key, so service_redeem() must know which to try. */
static void note_loan(struct service *service, const char *sandbox_id, const char *key_id)
{
    struct loan_record loan;
    TEXT_COPY(loan.sandbox_id, sandbox_id);
    TEXT_COPY(loan.key_id, key_id);
    struct error err;
    if (catalog_put_loan(service->catalog, &loan, &err) < 0)
        log_warn("key %s cannot sign URLs for sandbox %s: %s", key_id, sandbox_id, err.message);
}

bool service_give_tokens(struct service *service, const struct principal *who,
                         const struct sandbox_record *record, struct tokens *out)
{
    *out = (struct tokens){ 0 };
    if (!principal_may(who, MAY_ACT) ||
        !token_derive(service->keys, who->key_id, record->token, out->access))
        return false;
    if (!text_equal(out->access, record->token))
        note_loan(service, record->id, who->key_id);
    if (record->options.private_ports)
        token_for_traffic(out->access, out->traffic);
    return true;
}

int service_admit_signer(struct service *service, const char *key_id, int client_fd,
                         struct principal *who, struct error *err)
{
    if (keys_admit(service->keys, key_id, client_fd, who, err) < 0)
        return -1;
    return principal_require(who, MAY_ACT, err);
}

int service_check_token(struct service *service, const struct sandbox *sandbox,
                        enum token_kind kind, const char *token, int client_fd,
                        struct principal *who, struct error *err)
{
    const char *noun = kind == TOKEN_ACCESS ? "access token" : "traffic access token";
    char key_id[ID_SIZE];
    if (!token_is_genuine(service->keys, kind, token, sandbox_token(sandbox)))
        return error_set(err, ERROR_UNAUTHENTICATED, "invalid %s", noun);
    if (service_admit_signer(service, token_key(token, key_id), client_fd, who, err) < 0)
        return error_set(err, ERROR_UNAUTHENTICATED, "invalid %s: %s", noun, err->message);
    if (!principal_sees(who, sandbox_tenant(sandbox)))
        return error_set(err, ERROR_UNAUTHENTICATED, "invalid %s", noun);
    return 0;
}
