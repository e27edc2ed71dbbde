/* The actions on a sandbox's files. sandbox/files.h says what they do. */
#pragma once

#include <openssl/types.h>

#include "sandbox/files.h"
#include "service/deed.h"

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
    struct deed deed;
    const char *path;
    struct download download;

    bool is_counted; /* the rest is for its record, which is still due */
    bool is_part;
    uint64_t offset;
    uint64_t len;
    EVP_MD_CTX *digest;     /* NULL once there is more than audit.input_limit */
    struct buffer contents; /* of an upload, likewise */
};

void transfer_end(struct transfer *transfer);

#define AUTO_TRANSFER __attribute__((cleanup(transfer_end)))

/* The path must last as long as the transfer. */
int service_download(struct service *service, const struct visitor *visitor, const char *path,
                     struct transfer *out, struct error *err);

/* Fills in transfer->download. It may be called again, before anything is read. */
int transfer_open(struct transfer *transfer, struct file_range range, struct error *err);

/* As files_download_read(). */
ssize_t transfer_read(struct transfer *transfer, const uint8_t **data, struct error *err);

int service_upload(struct service *service, const struct visitor *visitor, const char *path,
                   const struct strings *metadata, struct transfer *out, struct error *err);
int transfer_write(struct transfer *transfer, const void *data, size_t len, struct error *err);
int transfer_finish(struct transfer *transfer, struct entry_receiver receiver, struct error *err);

int service_watch(struct service *service, const struct visitor *visitor,
                  const struct watch_spec *spec, struct transfer *out, struct error *err);

char *service_create_watcher(struct service *service, const struct visitor *visitor,
                             const struct watch_spec *spec, struct error *err);
int service_poll_watcher(struct service *service, const struct visitor *visitor, const char *id,
                         struct change_receiver receiver, struct error *err);
int service_remove_watcher(struct service *service, const struct visitor *visitor, const char *id,
                           struct error *err);
