/*
 * API keys. They are checked in memory, and kept in the catalog as hashes. The operator's is in no
 * list and cannot be revoked. Safe from any thread.
 *
 * A check that is given a connection *tethers* it to the key, until keys_untether(). When a key is
 * revoked or expires, its tethered connections are shut down.
 */
#pragma once

#include "catalog/keys.h"
#include "govern/principal.h"

/* For each tenant. Past it, the key that has been dead for longest is forgotten. */
#define KEYS_LIMIT 10000

#define KEY_SECRET_SIZE sizeof("e2b_0123456789012345678901234567890123456789")
#define SIGNATURE_SIZE 65

struct commons;
struct keys;

struct keys *keys_open(struct catalog *catalog, const char *operator_key, struct error *err);
void keys_close(struct keys *keys);

/* Makes them the cluster's, before the commons start. */
void keys_share(struct keys *keys, struct commons *commons);

/* Both fail with ERROR_UNAUTHENTICATED. The second is for whoever has shown a key's signature. */
int keys_authenticate(struct keys *keys, const char *secret, int connection, struct principal *who,
                      struct error *err);
int keys_admit(struct keys *keys, const char *id, int connection, struct principal *who,
               struct error *err);

/* Due before the connection is closed, or used for another request. */
void keys_untether(struct keys *keys, int connection);

/* Writes hex that only this key's holder and the server could. False if it is unknown. */
bool keys_sign(struct keys *keys, const char *id, const char *text, char out[SIGNATURE_SIZE]);

/* Writes the HMAC-SHA-256 of a text as hex. */
void key_sign(const char *secret, const char *text, char out[SIGNATURE_SIZE]);

/* A new secret, in the only form that some SDKs take. */
void key_make_secret(char out[KEY_SECRET_SIZE]);

/* Makes a secret, and fills in a record's id, digest and time. Nothing knows it yet. */
void key_mint(struct key_record *record, char secret[KEY_SECRET_SIZE]);

/* These two survive power loss once they return. The second leaves one connection alone. */
int keys_add(struct keys *keys, const struct key_record *record, struct error *err);
int keys_revoke(struct keys *keys, const char *id, int spared, struct error *err);

bool keys_find(struct keys *keys, const char *id, struct key_record *out);
