#include "sandbox/files.h"

#include "base/memory.h"

static struct message_writer begin_at(struct errand *errand, const struct visit *visit,
                                      enum request_type type, const char *path)
{
    struct message_writer request = errand_begin(errand, visit->guest, visit->client_fd, type);
    message_add_text(request, FIELD_USER, visit->user);
    if (visit->workdir)
        message_add_text(request, FIELD_WORKDIR, visit->workdir);
    message_add_text(request, FIELD_PATH, path);
    return request;
}

/* The caller frees its metadata. */
static struct file_entry read_entry(const struct message *reply)
{
    return (struct file_entry){
        .path = message_text(reply, FIELD_PATH, ""),
        .mode = message_number(reply, FIELD_MODE, 0),
        .size = MIN(message_number(reply, FIELD_SIZE, 0), (uint64_t)INT64_MAX),
        .modified = (int64_t)message_number(reply, FIELD_MODIFIED, 0),
        .owner = message_text(reply, FIELD_OWNER, ""),
        .group = message_text(reply, FIELD_GROUP, ""),
        .metadata = reply_texts(reply, FIELD_METADATA),
        .link_target = message_text(reply, FIELD_LINK_TARGET, NULL),
        .target_mode = message_number(reply, FIELD_TARGET_MODE, 0),
    };
}

static void pass_on_entry(void *context, const struct message *reply)
{
    const struct entry_receiver *receiver = context;
    struct file_entry entry = read_entry(reply);
    receiver->add(receiver->context, &entry);
    strings_free(&entry.metadata);
}

static int ask_for_entry(struct errand *errand, struct entry_receiver receiver, struct error *err)
{
    struct message reply;
    if (errand_ask(errand, REPLY_ENTRY, &reply, err) < 0)
        return -1;
    pass_on_entry(&receiver, &reply);
    return 0;
}

int files_stat(const struct visit *visit, const char *path, struct entry_receiver receiver,
               struct error *err)
{
    AUTO_ERRAND struct errand errand;
    begin_at(&errand, visit, REQUEST_STAT, path);
    return ask_for_entry(&errand, receiver, err);
}

int files_make_folder(const struct visit *visit, const char *path, struct entry_receiver receiver,
                      struct error *err)
{
    AUTO_ERRAND struct errand errand;
    begin_at(&errand, visit, REQUEST_MAKE_FOLDER, path);
    return ask_for_entry(&errand, receiver, err);
}

int files_move(const struct visit *visit, const char *path, const char *destination,
               struct entry_receiver receiver, struct error *err)
{
    AUTO_ERRAND struct errand errand;
    message_add_text(begin_at(&errand, visit, REQUEST_MOVE, path), FIELD_DESTINATION, destination);
    return ask_for_entry(&errand, receiver, err);
}

int files_remove(const struct visit *visit, const char *path, struct error *err)
{
    AUTO_ERRAND struct errand errand;
    begin_at(&errand, visit, REQUEST_REMOVE, path);
    return errand_run(&errand, err);
}

int files_list(const struct visit *visit, const char *path, uint32_t depth,
               struct entry_receiver receiver, struct error *err)
{
    AUTO_ERRAND struct errand errand;
    message_add_number(begin_at(&errand, visit, REQUEST_LIST, path), FIELD_DEPTH, depth);
    return errand_list(&errand, REPLY_ENTRY, pass_on_entry, &receiver, err);
}

int files_download(const struct visit *visit, const char *path, struct file_range range,
                   struct errand *errand, struct download *out, struct error *err)
{
    struct message_writer request = begin_at(errand, visit, REQUEST_READ, path);
    message_add_number(request, FIELD_OFFSET, range.offset);
    if (range.length != UINT64_MAX)
        message_add_number(request, FIELD_LENGTH, range.length);
    struct message reply;
    if (errand_ask(errand, REPLY_CONTENT, &reply, err) < 0)
        return -1;

    out->errand = errand;
    out->path = message_text(&reply, FIELD_PATH, path);
    out->size = message_number(&reply, FIELD_SIZE, SIZE_UNKNOWN);
    if (out->size > INT64_MAX)
        out->size = out->remaining = SIZE_UNKNOWN;
    else
        out->remaining = MIN(range.length, out->size - MIN(range.offset, out->size));
    return 0;
}

ssize_t files_download_read(struct download *download, const uint8_t **data, struct error *err)
{
    ssize_t len = errand_read(download->errand, data, err);
    if (len < 0 || download->remaining == SIZE_UNKNOWN)
        return len;
    if ((uint64_t)len > download->remaining || (len == 0 && download->remaining > 0))
        return error_set(err, ERROR_INTERNAL, "the sandbox sent a file of the wrong length");
    download->remaining -= len;
    return len;
}

void files_upload(const struct visit *visit, const char *path, const struct strings *metadata,
                  struct errand *out)
{
    message_add_texts(begin_at(out, visit, REQUEST_WRITE, path), FIELD_METADATA, metadata->items);
}

int files_upload_finish(struct errand *upload, struct entry_receiver receiver, struct error *err)
{
    return ask_for_entry(upload, receiver, err);
}

static int ask_to_watch(struct errand *errand, const struct visit *visit, enum request_type type,
                        const struct watch_spec *spec, struct message *started, struct error *err)
{
    struct message_writer request = begin_at(errand, visit, type, spec->path);
    message_add_number(request, FIELD_RECURSIVE, spec->recursive);
    message_add_number(request, FIELD_WITH_ENTRY, spec->with_entries);
    return errand_ask(errand, REPLY_STARTED, started, err);
}

static void pass_on_change(void *context, const struct message *reply)
{
    const struct change_receiver *receiver = context;
    uint64_t change = message_number(reply, FIELD_CHANGE, 0);
    if (change < CHANGE_CREATE || change > CHANGE_CHMOD)
        return;
    struct file_entry entry = read_entry(reply);
    receiver->add(receiver->context, change, message_text(reply, FIELD_NAME, ""),
                  *entry.path ? &entry : NULL);
    strings_free(&entry.metadata);
}

int files_watch(const struct visit *visit, const struct watch_spec *spec, struct errand *out,
                struct error *err)
{
    struct message started;
    return ask_to_watch(out, visit, REQUEST_WATCH, spec, &started, err);
}

int files_watch_next(struct errand *watch, int64_t deadline, struct change_receiver receiver,
                     struct error *err)
{
    watch->deadline = deadline;
    struct message reply;
    int found = errand_next(watch, REPLY_EVENT, &reply, err);
    if (found <= 0)
        return found < 0 ? -1 : error_set(err, ERROR_INTERNAL, "the sandbox ended the watch");
    pass_on_change(&receiver, &reply);
    return 0;
}

char *files_create_watcher(const struct visit *visit, const struct watch_spec *spec,
                           struct error *err)
{
    AUTO_ERRAND struct errand errand;
    struct message started;
    if (ask_to_watch(&errand, visit, REQUEST_WATCHER_CREATE, spec, &started, err) < 0)
        return NULL;
    return xstrdup(message_text(&started, FIELD_WATCHER, ""));
}

static void begin_about_watcher(struct errand *errand, const struct visit *visit,
                                enum request_type type, const char *id)
{
    message_add_text(errand_begin(errand, visit->guest, visit->client_fd, type), FIELD_WATCHER, id);
}

int files_poll_watcher(const struct visit *visit, const char *id, struct change_receiver receiver,
                       struct error *err)
{
    AUTO_ERRAND struct errand errand;
    begin_about_watcher(&errand, visit, REQUEST_WATCHER_POLL, id);
    return errand_list(&errand, REPLY_EVENT, pass_on_change, &receiver, err);
}

int files_remove_watcher(const struct visit *visit, const char *id, struct error *err)
{
    AUTO_ERRAND struct errand errand;
    begin_about_watcher(&errand, visit, REQUEST_WATCHER_REMOVE, id);
    return errand_run(&errand, err);
}
