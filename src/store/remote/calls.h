/* The store's side of remote/client.h. */
#pragma once

#include "store/root.h"

struct remote_calls;

struct remote_calls *remote_calls_open(const char *data_dir, struct roots *snapshots,
                                       struct outside *outside, struct error *err);

/* NULL is fine. */
void remote_calls_close(struct remote_calls *calls);

/* Refuses settings of store_configure() that would cut the store off from its data. */
int remote_calls_check_settings(struct remote_calls *calls, const json_t *settings,
                                struct error *err);

/* The body and the answer are documents. The caller is the connection that asked. */
int remote_calls_answer(struct remote_calls *calls, int caller, const struct buffer *body,
                        struct buffer *answer, struct error *err);
