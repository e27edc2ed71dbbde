/* Inside this folder: the table of nodes, as etcd has it. members.h states the contracts. */
#pragma once

#include "cluster/members.h"

/* Each node has a folder of keys in this one. */
#define NODES_FOLDER "nodes/"
#define ABOUT_KEY "about"       /* "url", "role", "version" and "needs" */
#define ALIVE_KEY "alive"       /* "state" and "load"; it ends with the lease */
#define DRAINING_KEY "draining" /* "draining" */

/* Returns out. */
char *table_key(const char *id, const char *name, char out[MEMBER_KEY_SIZE]);

/* Gives the name of a key of the table, and writes its node's id; or NULL. */
const char *table_parse_key(const char *key, char id[ID_SIZE]);

struct table;

struct table *table_new(const char *own_id);
void table_free(struct table *table);

/* An etcd_audience's changed(), whose context is the table. */
void table_apply(void *context, const struct etcd_entry *entry);

bool table_find(struct table *table, const char *id, struct member *out);
void table_list(struct table *table, struct buffer *out);
size_t table_count(struct table *table);

void table_observe(struct table *table, members_observer_fn *observe, void *context);

/* The observers hear nothing before this, which tells them of every row. An audience's listed(). */
void table_unveil(void *context);

/* Drops the observers, and returns when none is being called. */
void table_veil(struct table *table);

bool table_pick(struct table *table, const struct members_wish *wish, struct member *out);
void table_note_refusal(struct table *table, const char *id);

/* Whether this node has picked any lately. */
bool table_is_placing(struct table *table);

bool table_home(struct table *table, const char *name, struct member *out);
