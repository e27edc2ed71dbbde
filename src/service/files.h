/* The actions on a sandbox's files. sandbox/files.h says what they do. */
#pragma once

#include "sandbox/files.h"
#include "service/service.h"

int service_stat(struct service *service, const struct visitor *visitor, const char *path,
                 struct entry_receiver receiver, struct error *err);
int service_make_folder(struct service *service, const struct visitor *visitor, const char *path,
                        struct entry_receiver receiver, struct error *err);
int service_move(struct service *service, const struct visitor *visitor, const char *path,
                 const char *destination, struct entry_receiver receiver, struct error *err);
int service_remove(struct service *service, const struct visitor *visitor, const char *path,
                   struct error *err);
int service_list_folder(struct service *service, const struct visitor *visitor, const char *path,
                        uint32_t depth, struct entry_receiver receiver, struct error *err);

/* A download, upload or watch in progress. Starts zeroed, and is ended even after a failure. */
struct transfer {
    struct visit visit;
    struct errand errand;
};

void transfer_end(struct transfer *transfer);

#define AUTO_TRANSFER __attribute__((cleanup(transfer_end)))

int service_download(struct service *service, const struct visitor *visitor, const char *path,
                     struct file_range range, struct transfer *out, struct download *download,
                     struct error *err);
int service_upload(struct service *service, const struct visitor *visitor, const char *path,
                   const struct strings *metadata, struct transfer *out, struct error *err);
int service_watch(struct service *service, const struct visitor *visitor,
                  const struct watch_spec *spec, struct transfer *out, struct error *err);

char *service_create_watcher(struct service *service, const struct visitor *visitor,
                             const struct watch_spec *spec, struct error *err);
int service_poll_watcher(struct service *service, const struct visitor *visitor, const char *id,
                         struct change_receiver receiver, struct error *err);
int service_remove_watcher(struct service *service, const struct visitor *visitor, const char *id,
                           struct error *err);
