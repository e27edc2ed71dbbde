#include "store/remote/sigv4.h"

#include <openssl/hmac.h>

#include "base/clock.h"
#include "base/memory.h"
#include "store/digest.h"

static struct digest hmac(const void *key, size_t len, const char *text)
{
    struct digest out;
    HMAC(EVP_sha256(), key, (int)len, (const uint8_t *)text, strlen(text), out.bytes, NULL);
    return out;
}

/* The key is derived through each part of the scope in turn. */
static struct digest sign(const char *secret_key, const char *scope, const char *text)
{
    AUTO_FREE char *secret = xasprintf("AWS4%s", secret_key);
    AUTO_STRINGS struct strings parts = { 0 };
    strings_split(&parts, scope, "/");
    struct digest key = hmac(secret, strlen(secret), parts.items[0]);
    for (size_t i = 1; i < parts.count; i++)
        key = hmac(key.bytes, sizeof(key.bytes), parts.items[i]);
    return hmac(key.bytes, sizeof(key.bytes), text);
}

void sigv4_sign(const struct sigv4_signer *signer, const struct sigv4_request *request, int64_t now,
                struct strings *headers)
{
    char time[sizeof("20060102T150405Z")];
    strftime(time, sizeof(time), "%Y%m%dT%H%M%SZ",
             gmtime_r(&(time_t){ now / SECOND }, &(struct tm){ 0 }));
    const char *const sorted[][2] = {
        { "host", request->host },
        { "x-amz-content-sha256", request->body_digest },
        { "x-amz-date", time },
        { "x-amz-security-token", signer->session_token },
    };

    AUTO_BUFFER struct buffer canonical = { 0 };
    AUTO_BUFFER struct buffer names = { 0 };
    buffer_printf(&canonical, "%s\n%s\n%s\n", request->method, request->path, request->query);
    for (size_t i = 0; i < ARRAY_LEN(sorted) && sorted[i][1]; i++) {
        strings_addf(headers, "%s: %s", sorted[i][0], sorted[i][1]);
        buffer_printf(&canonical, "%s:%s\n", sorted[i][0], sorted[i][1]);
        buffer_printf(&names, "%s%s", i ? ";" : "", sorted[i][0]);
    }
    buffer_printf(&canonical, "\n%s\n%s", buffer_text(&names), request->body_digest);

    struct digest digest = digest_of(canonical.data, canonical.len);
    AUTO_FREE char *scope =
        xasprintf("%.8s/%s/%s/aws4_request", time, signer->region, signer->service);
    AUTO_FREE char *text =
        xasprintf("AWS4-HMAC-SHA256\n%s\n%s\n%s", time, scope, digest_format(&digest).hex);
    struct digest signature = sign(signer->secret_key, scope, text);
    strings_addf(headers,
                 "Authorization: AWS4-HMAC-SHA256 Credential=%s/%s, SignedHeaders=%s, Signature=%s",
                 signer->access_key, scope, buffer_text(&names), digest_format(&signature).hex);
}
