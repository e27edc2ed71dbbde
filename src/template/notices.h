/*
 * In a cluster, the news of the templates. A tag reaches the remote seconds after it is put, and
 * the other nodes' listings later still. A *notice* in the commons covers that gap: it is an entry
 * as the remote will have it, less the snapshot, or says that the tag is deleted. It goes once the
 * remote has long had the change, or when its node is lost.
 *
 * Keys are the remote's. Only the mirror calls these, which take NULL. Safe from any thread.
 */
#pragma once

#include "govern/commons.h"
#include "sandbox/publisher.h"

#define TEMPLATE_ENTRIES "templates/"

struct notices;

/* heard() is called on the commons' thread, when a key has a new notice. */
struct notices *notices_open(struct commons *commons, struct publisher *publisher,
                             void (*heard)(void *context, const char *key), void *context,
                             struct error *err);
void notices_close(struct notices *notices);

enum notice_urgency {
    NOTICE_AWAITED, /* every node that answers has it on return */
    NOTICE_POSTED,  /* etcd has */
    NOTICE_LATER,
};

/* Takes the reference to the record, which is NULL for a deletion. A failure is only logged. */
void notices_post(struct notices *notices, struct remote_order order, enum notice_urgency urgency);

/* The remote now has this version, which its notice then says too. */
void notices_fulfil(struct notices *notices, const char *key, int64_t version);

/* By its key or its alias. A new reference, or NULL. It has "key", "version" and "node", and unless
 * it is of a deletion a "record" and perhaps "published". */
json_t *notices_find(struct notices *notices, const char *key);

/* Whether a key has the notice of a tag that another node may still be publishing. */
bool notices_promise(struct notices *notices, const char *key);

/* Whether a notice says that this version of a key is replaced or deleted. */
bool notices_supersede(struct notices *notices, const char *key, int64_t version);

/* Makes an object of entries by their keys say what the notices do. */
void notices_amend(struct notices *notices, json_t *entries);

/* Whether a tag that is not deleted has a notice whose key starts so. */
bool notices_have_name(struct notices *notices, const char *prefix);

/* Asks etcd, for one that was not awaited. */
void notices_refresh(struct notices *notices, const char *key);

/* Of a notice, or of an entry. 0 if it has none. */
int64_t notice_version(const json_t *entry);
