/*
 * A sandbox's files, and watches on its folders. wire/protocol.h says how paths are resolved and
 * what each request does. Text from the guest need not be UTF-8.
 */
#pragma once

#include "sandbox/errand.h"
#include "sandbox/visit.h"

#define SIZE_UNKNOWN UINT64_MAX

struct file_entry {
    const char *path;
    uint32_t mode; /* st_mode */
    uint64_t size;
    int64_t modified;
    const char *owner;
    const char *group;
    struct strings metadata; /* key=value */
    const char *link_target; /* NULL unless it is a link */
    uint32_t target_mode;    /* 0 if the link dangles */
};

/* Is given what a call finds. Each entry lasts for that call of add(). */
struct entry_receiver {
    void (*add)(void *context, const struct file_entry *entry);
    void *context;
};

int files_stat(const struct visit *visit, const char *path, struct entry_receiver receiver,
               struct error *err);
int files_make_folder(const struct visit *visit, const char *path, struct entry_receiver receiver,
                      struct error *err);
int files_move(const struct visit *visit, const char *path, const char *destination,
               struct entry_receiver receiver, struct error *err);
int files_remove(const struct visit *visit, const char *path, struct error *err);
int files_list(const struct visit *visit, const char *path, uint32_t depth,
               struct entry_receiver receiver, struct error *err);

/* Downloads, uploads and watches last until errand_end(), which is due even if they fail. */

struct file_range {
    uint64_t offset;
    uint64_t length; /* UINT64_MAX for all the rest */
};

struct download {
    struct errand *errand;
    const char *path;   /* absolute; lasts until the first read */
    uint64_t size;      /* of the whole file, or SIZE_UNKNOWN */
    uint64_t remaining; /* of the range, or SIZE_UNKNOWN */
};

int files_download(const struct visit *visit, const char *path, struct file_range range,
                   struct errand *errand, struct download *out, struct error *err);

/* As errand_read(). It gives exactly the bytes that were announced, or fails. */
ssize_t files_download_read(struct download *download, const uint8_t **data, struct error *err);

/* The contents go to errand_write(). Nothing reaches the guest before there are some. */
void files_upload(const struct visit *visit, const char *path, const struct strings *metadata,
                  struct errand *out);
int files_upload_finish(struct errand *upload, struct entry_receiver receiver, struct error *err);

struct watch_spec {
    const char *path;
    bool recursive;
    bool with_entries;
};

/* name is relative to the watched folder, and entry may be NULL. Both last for the call. */
struct change_receiver {
    void (*add)(void *context, enum file_change change, const char *name,
                const struct file_entry *entry);
    void *context;
};

int files_watch(const struct visit *visit, const struct watch_spec *spec, struct errand *out,
                struct error *err);

/* Waits for one change. After ERROR_TIMEOUT it may be called again. */
int files_watch_next(struct errand *watch, int64_t deadline, struct change_receiver receiver,
                     struct error *err);

/* A watcher is a watch whose changes the guest keeps until they are polled. Gives its new id. */
char *files_create_watcher(const struct visit *visit, const struct watch_spec *spec,
                           struct error *err);
int files_poll_watcher(const struct visit *visit, const char *id, struct change_receiver receiver,
                       struct error *err);
int files_remove_watcher(const struct visit *visit, const char *id, struct error *err);
