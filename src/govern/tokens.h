/*
 * The tokens of a sandbox. Each names the key that obtained it, as "KEYID_" and then hex, and works
 * only while that key does. One that is hex alone is the operator's.
 *
 * A sandbox keeps only its *first* token, which is random and belongs to the key that started it.
 * Any other key's is that key's signature of the first, so it costs no memory and is the same each
 * time. The first is of no use for making the others, and none of them leads back to it.
 */
#pragma once

#include "govern/keys.h"

/* Makes random hex the first token of a key. */
void token_stamp(char token[TOKEN_SIZE], const char *key_id);

/* Returns out. The token may be any text. */
char *token_key(const char *token, char out[ID_SIZE]);

/* A key's access token for the sandbox that has this first one. False if the key is unknown. */
bool token_derive(struct keys *keys, const char *key_id, const char *first, char out[TOKEN_SIZE]);

/* The token for a sandbox's private ports. It follows one way from an access token. */
void token_for_traffic(const char *access, char out[TOKEN_SIZE]);

enum token_kind {
    TOKEN_ACCESS,
    TOKEN_TRAFFIC,
};

/* Whether a token, or NULL, was made for this sandbox. keys_admit() says if its key still works. */
bool token_is_genuine(struct keys *keys, enum token_kind kind, const char *sent, const char *first);
