#include "govern/tokens.h"

#define SEPARATOR '_'

/* What is left of the hex is 172 bits. */
void token_stamp(char token[TOKEN_SIZE], const char *key_id)
{
    if (!text_equal(key_id, OPERATOR_KEY_ID))
        *(char *)mempcpy(token, key_id, strlen(key_id)) = SEPARATOR;
}

char *token_key(const char *token, char out[ID_SIZE])
{
    const char *end = memchr(token, SEPARATOR, strnlen(token, ID_SIZE));
    text_copy(out, end ? end - token + 1 : ID_SIZE, end ? token : OPERATOR_KEY_ID);
    return out;
}

bool token_derive(struct keys *keys, const char *key_id, const char *first, char out[TOKEN_SIZE])
{
    char starter[ID_SIZE];
    if (text_equal(key_id, token_key(first, starter)))
        text_copy(out, TOKEN_SIZE, first);
    else if (keys_sign(keys, key_id, first, out))
        token_stamp(out, key_id);
    else
        return false;
    return true;
}

void token_for_traffic(const char *access, char out[TOKEN_SIZE])
{
    char key_id[ID_SIZE];
    key_sign(access, "traffic", out);
    token_stamp(out, token_key(access, key_id));
}

bool token_is_genuine(struct keys *keys, enum token_kind kind, const char *sent, const char *first)
{
    char key_id[ID_SIZE], access[TOKEN_SIZE], traffic[TOKEN_SIZE];
    if (!sent || !token_derive(keys, token_key(sent, key_id), first, access))
        return false;
    if (kind == TOKEN_ACCESS)
        return text_equal_secret(sent, access);
    token_for_traffic(access, traffic);
    return text_equal_secret(sent, traffic);
}
