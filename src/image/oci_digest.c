#include "image/oci_digest.h"

#include <stdlib.h>

#include <openssl/evp.h>

#include "base/text.h"
#include "store/digest.h"

bool oci_digest_is_valid(const char *text)
{
    struct digest unused;
    return digest_parse(text_after(text, DIGEST_PREFIX), &unused);
}

static void format(const struct digest *digest, char out[DIGEST_SIZE])
{
    text_hex(stpcpy(out, DIGEST_PREFIX), digest->bytes, sizeof(digest->bytes));
}

void oci_digest_of(const void *data, size_t len, char out[DIGEST_SIZE])
{
    struct digest digest = digest_of(data, len);
    format(&digest, out);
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
    struct digest digest;
    EVP_DigestFinal((EVP_MD_CTX *)digester, digest.bytes, NULL);
    EVP_MD_CTX_free((EVP_MD_CTX *)digester);
    format(&digest, out);
}
