/* What is sealed is a random nonce, the ciphertext and the tag. */
#include "govern/audit/cipher.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>

#include "base/base64.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/random.h"

#define NONCE_SIZE 12
#define TAG_SIZE 16

struct cipher {
    EVP_CIPHER *aes;
    uint8_t key[CIPHER_KEY_SIZE];
};

static void context_free(EVP_CIPHER_CTX **context)
{
    EVP_CIPHER_CTX_free(*context);
}

#define AUTO_CONTEXT __attribute__((cleanup(context_free)))

static int read_key(const char *path, uint8_t key[CIPHER_KEY_SIZE], struct error *err)
{
    AUTO_BUFFER struct buffer text = { 0 };
    if (file_read(AT_FDCWD, path, 4 * KiB, &text, err) < 0)
        return -1;
    AUTO_STRINGS struct strings words = { 0 };
    strings_split(&words, text_after(buffer_text(&text), "\xef\xbb\xbf") ?: buffer_text(&text),
                  " \t\r\n");
    size_t len = 0;
    if (words.count != 1 ||
        !OPENSSL_hexstr2buf_ex(key, CIPHER_KEY_SIZE, &len, words.items[0], '\0') ||
        len != CIPHER_KEY_SIZE)
        return error_set(err, ERROR_INVALID, "%s must hold %d hex digits", path,
                         2 * CIPHER_KEY_SIZE);
    return 0;
}

static int make_key(const char *path, uint8_t key[CIPHER_KEY_SIZE], struct error *err)
{
    char line[2 * CIPHER_KEY_SIZE + 1];
    random_bytes(key, CIPHER_KEY_SIZE);
    text_hex(line, key, CIPHER_KEY_SIZE);
    line[sizeof(line) - 1] = '\n';
    return file_replace(AT_FDCWD, path, line, sizeof(line), true, err);
}

struct cipher *cipher_new(const uint8_t key[CIPHER_KEY_SIZE], struct error *err)
{
    AUTO_FREE struct cipher *cipher = xmalloc(sizeof(*cipher));
    memcpy(cipher->key, key, CIPHER_KEY_SIZE);
    if ((cipher->aes = EVP_CIPHER_fetch(NULL, "AES-256-GCM", NULL)))
        return take_pointer(&cipher);
    error_set(err, ERROR_UNSUPPORTED, "OpenSSL has no AES-256-GCM");
    return NULL;
}

struct cipher *cipher_open(const char *key_file, struct error *err)
{
    uint8_t key[CIPHER_KEY_SIZE];
    if (read_key(key_file, key, err) < 0 &&
        (err->errnum != ENOENT || make_key(key_file, key, err) < 0))
        return NULL;
    return cipher_new(key, err);
}

void cipher_close(struct cipher *cipher)
{
    if (cipher)
        EVP_CIPHER_free(cipher->aes);
    free(cipher);
}

/* Turns len bytes at `in` into as many at `out`, and leaves the tag to the caller. */
static EVP_CIPHER_CTX *transform(const struct cipher *cipher, bool seals, const uint8_t *nonce,
                                 const char *owner, const uint8_t *in, size_t len, uint8_t *out)
{
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    int done;
    if (!context || !EVP_CipherInit_ex2(context, cipher->aes, cipher->key, nonce, seals, NULL) ||
        !EVP_CipherUpdate(context, NULL, &done, (const uint8_t *)owner, (int)strlen(owner)) ||
        !EVP_CipherUpdate(context, out, &done, in, (int)len))
        abort(); /* out of memory */
    return context;
}

void cipher_seal(const struct cipher *cipher, const char *owner, const struct buffer *secret,
                 struct buffer *out)
{
    size_t len = NONCE_SIZE + secret->len + TAG_SIZE;
    AUTO_FREE uint8_t *sealed = xmalloc(len);
    uint8_t *tag = sealed + len - TAG_SIZE;
    random_bytes(sealed, NONCE_SIZE);
    AUTO_CONTEXT EVP_CIPHER_CTX *context =
        transform(cipher, true, sealed, owner, secret->data, secret->len, sealed + NONCE_SIZE);
    if (!EVP_CipherFinal_ex(context, tag, &(int){ 0 }) ||
        !EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, TAG_SIZE, tag))
        abort();
    base64_encode(out, sealed, len);
}

int cipher_unseal(const struct cipher *cipher, const char *owner, const char *sealed,
                  struct buffer *out, struct error *err)
{
    AUTO_BUFFER struct buffer bytes = { 0 };
    if (!base64_decode(&bytes, sealed) || bytes.len < NONCE_SIZE + TAG_SIZE)
        return error_set(err, ERROR_CONFLICT, "its encrypted part is damaged");
    size_t len = bytes.len - NONCE_SIZE - TAG_SIZE;
    uint8_t *tag = bytes.data + NONCE_SIZE + len;
    AUTO_CONTEXT EVP_CIPHER_CTX *context = transform(
        cipher, false, bytes.data, owner, bytes.data + NONCE_SIZE, len, buffer_reserve(out, len));
    bool genuine = EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_SET_TAG, TAG_SIZE, tag) &&
                   EVP_CipherFinal_ex(context, tag, &(int){ 0 });
    buffer_commit(out, genuine ? len : 0);
    if (!genuine)
        return error_set(err, ERROR_CONFLICT,
                         "its encrypted part is damaged, or was made with another audit.key_file");
    return 0;
}
