#include "image/oci_digest.h"

#include <stdlib.h>

#include <openssl/evp.h>
#include <openssl/sha.h>

#include "base/text.h"

bool oci_digest_is_valid(const char *text)
{
    const char *hex = text_after(text, DIGEST_PREFIX);
    return hex && strlen(text) == DIGEST_SIZE - 1 && !hex[strspn(hex, "0123456789abcdef")];
}

void oci_digest_of(const void *data, size_t len, char out[DIGEST_SIZE])
{
    struct digester *digester = digester_new();
    digester_add(digester, data, len);
    digester_finish(digester, out);
}

struct digester *digester_new(void)
{
    EVP_MD_CTX *state = EVP_MD_CTX_new();
    if (!state || !EVP_DigestInit(state, EVP_sha256()))
        abort(); /* out of memory */
    return (struct digester *)state;
}

void digester_add(struct digester *digester, const void *data, size_t len)
{
    EVP_DigestUpdate((EVP_MD_CTX *)digester, data, len);
}

void digester_finish(struct digester *digester, char out[DIGEST_SIZE])
{
    uint8_t sum[SHA256_DIGEST_LENGTH];
    EVP_DigestFinal((EVP_MD_CTX *)digester, sum, NULL);
    EVP_MD_CTX_free((EVP_MD_CTX *)digester);
    text_hex(stpcpy(out, DIGEST_PREFIX), sum, sizeof(sum));
}
