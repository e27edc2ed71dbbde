/* What envd's table of routes (envd.c) and its handlers share. */
#pragma once

#include "api/api.h"
#include "api/connect.h"
#include "api/fields.h"
#include "sandbox/files.h"
#include "service/signatures.h"

/* A request that has matched a route, shown a valid token, and sent nothing that the route lacks.
 */
struct envd_call {
    struct service *service;
    struct http_request *request;
    struct visitor visitor;
    struct pass pass; /* what the visitor points into, if the URL is signed */
    struct url_query query;
    json_t *message;              /* of an RPC; the first, if the client streams */
    struct connect_stream stream; /* of a streaming RPC */
};

/* Replies and returns 0, or fails. Only a stream may fail once its reply has begun. */
typedef int envd_handler(struct envd_call *call, struct error *err);

/* Takes the reference to body. Returns 0, for a handler to pass on. */
int envd_reply(struct envd_call *call, json_t *body);

/* A reply that holds one list, kept as text because a tree would take ten times the memory. */
void envd_list_add(struct buffer *list, json_t *item);
int envd_reply_list(struct envd_call *call, const char *name, const struct buffer *list,
                    struct error *err);

/* A new object from texts of the form name=value. */
json_t *envd_pairs(const struct strings *pairs);

/* What follows the path's last slash, or the root. */
const char *envd_file_name(const char *path);

/* envd_process.c */
extern const struct field start_fields[], selector_fields[], send_input_fields[],
    stream_input_fields[], signal_fields[], update_fields[];
envd_handler envd_start, envd_connect, envd_list_processes, envd_send_input, envd_stream_input,
    envd_close_stdin, envd_send_signal, envd_update;

/* envd_filesystem.c */
extern const struct field path_fields[], move_fields[], list_dir_fields[], watch_fields[],
    watcher_fields[];
envd_handler envd_stat, envd_make_dir, envd_move, envd_remove, envd_list_dir, envd_watch_dir,
    envd_create_watcher, envd_get_watcher_events, envd_remove_watcher;

/* envd_download.c and envd_upload.c */
envd_handler envd_download, envd_upload;
