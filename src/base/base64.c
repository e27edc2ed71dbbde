#include "base/base64.h"

#include <openssl/evp.h>
#include <string.h>

#define ALPHABETS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/-_"

void base64_encode(struct buffer *out, const void *data, size_t len)
{
    buffer_commit(out, EVP_EncodeBlock(buffer_reserve(out, (len + 2) / 3 * 4), data, (int)len));
}

bool base64_decode(struct buffer *out, const char *text)
{
    size_t len = strspn(text, ALPHABETS);
    size_t missing = -len % 4;
    if (missing == 3 || (text[len] && (!missing || strcmp(text + len, &"=="[2 - missing]) != 0)))
        return false;

    AUTO_BUFFER struct buffer standard = { 0 };
    buffer_append(&standard, text, len);
    buffer_append(&standard, "AA", missing);
    for (char *at = (char *)standard.data; (at = strpbrk(at, "-_"));)
        *at = *at == '-' ? '+' : '/';
    int size = EVP_DecodeBlock(buffer_reserve(out, standard.len), standard.data, (int)standard.len);
    buffer_commit(out, size < 0 ? 0 : size - missing);
    return size >= 0;
}
