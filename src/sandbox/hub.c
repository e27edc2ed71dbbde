#include "sandbox/hub.h"

#include "base/memory.h"
#include "base/random.h"
#include "sandbox/cell.h"
#include "sandbox/drivers.h"
#include "sandbox/files.h"

#define HUB_FOLDER "/run/ramet"
#define HUB_SOCKET HUB_FOLDER "/hub.sock"
#define HEAD_LIMIT 32
#define COMPLAINT_LIMIT 600

/* Frames */

static int broken(struct error *err, const char *how)
{
    return error_set(err, ERROR_INTERNAL, "the sandbox's interpreter %s", how);
}

ssize_t hub_frame_parse(const void *data, size_t len, size_t limit, struct hub_frame *out,
                        struct error *err)
{
    const char *start = data, *newline = len ? memchr(start, '\n', MIN(len, HEAD_LIMIT)) : NULL;
    if (!newline)
        return len < HEAD_LIMIT ? 0 : broken(err, "sent a malformed frame");
    char head[HEAD_LIMIT] = { 0 };
    size_t head_len = newline + 1 - start;
    memcpy(head, start, head_len - 1);
    size_t kind_len = strspn(head, "abcdefghijklmnopqrstuvwxyz");
    uint64_t size;
    if (kind_len == 0 || kind_len >= sizeof(out->kind) || head[kind_len] != ' ' ||
        !text_to_u64(head + kind_len + 1, UINT64_MAX, &size))
        return broken(err, "sent a malformed frame");
    if (size > limit)
        return error_set(err, ERROR_TOO_LARGE,
                         "the sandbox's interpreter sent %ju bytes at once, and %zu is the limit",
                         (uintmax_t)size, limit);
    if (len - head_len < size)
        return 0;
    *out = (struct hub_frame){ .data = newline + 1, .len = size };
    memcpy(out->kind, head, kind_len);
    return (ssize_t)(head_len + size);
}

static int read_refusal(const struct hub_frame *frame, struct error *err)
{
    static const struct {
        const char *kind;
        enum error_kind error;
        const char *opening;
    } refusals[] = {
        { "missing", ERROR_NOT_FOUND, "" },
        { "exists", ERROR_EXISTS, "" },
        { "invalid", ERROR_INVALID, "" },
        { "exhausted", ERROR_EXHAUSTED, "" },
        { "unloaded", ERROR_CONFLICT, "the context cannot take its state: " },
        { "failed", ERROR_INTERNAL, "the sandbox's interpreter failed: " },
        { "version", ERROR_UNSUPPORTED, "the sandbox's interpreter has the older version " },
    };
    for (size_t i = 0; i < ARRAY_LEN(refusals); i++) {
        if (text_equal(frame->kind, refusals[i].kind))
            return error_set(err, refusals[i].error, "%s%.*s", refusals[i].opening,
                             (int)MIN(frame->len, COMPLAINT_LIMIT), frame->data);
    }
    return 0;
}

int hub_next(struct errand *errand, size_t limit, int64_t deadline, struct hub_frame *out,
             struct error *err)
{
    errand->deadline = deadline;
    ssize_t size;
    while ((size = hub_frame_parse(errand->in.data, errand->in.len, limit, out, err)) == 0) {
        ssize_t len = errand_fill(errand, err);
        if (len <= 0)
            return len < 0 ? -1 : broken(err, "has ended, and its contexts with it");
    }
    if (size < 0 || read_refusal(out, err) < 0)
        return -1;
    buffer_consume(&errand->in, size);
    return !text_equal(out->kind, "done");
}

/* Starting it */

static void ignore_entry(void *context, const struct file_entry *entry)
{
}

static int send_parcel(const struct visit *visit, const char *path, struct error *err)
{
    json_t *files = json_object(), *contexts = json_array();
    AUTO_JSON json_t *parcel = json_pack("{so so}", "files", files, "contexts", contexts);
    for (const struct embedded_file *file = driver_files; file->name; file++)
        json_object_set_new(files, file->name, json_text(file->bytes));
    /* E2B lists these two from the start. */
    for (const char *const *name = (const char *[]){ "python", "javascript", NULL }; *name;
         name++) {
        struct cell_context context = cell_default_context(*name);
        json_array_append_new(contexts, json_pack("{ss ss ss}", "id", context.id, "language",
                                                  context.language, "folder", context.folder));
    }
    AUTO_BUFFER struct buffer text = { 0 };
    json_append(&text, parcel);

    struct visit as_root = *visit;
    as_root.user = "root";
    AUTO_ERRAND struct errand upload;
    files_upload(&as_root, path, &(struct strings){ 0 }, &upload);
    if (errand_write(&upload, text.data, text.len, err) < 0)
        return -1;
    return files_upload_finish(&upload, (struct entry_receiver){ ignore_entry }, err);
}

static int await_exit(struct errand *spawn, struct error *err)
{
    struct message reply;
    spawn->deadline = deadline_in(ERRAND_TIMEOUT);
    if (errand_ask(spawn, REPLY_EXIT, &reply, err) < 0)
        return -1;
    if (message_number(&reply, FIELD_EXIT_CODE, 1) == 0)
        return 0;
    return error_set(err, ERROR_INVALID, "it needs 3.10 or later, and a writable " HUB_FOLDER);
}

static int start(const struct visit *visit, struct error *err)
{
    char id[ID_SIZE];
    random_id(id);
    AUTO_FREE char *parcel = xasprintf(HUB_FOLDER "/%s.json", id);
    if (send_parcel(visit, parcel, err) < 0)
        return error_wrap(err, "install the interpreter's drivers");

    /* Each tier must hash alike, and have the same libm whatever its CPU can do. */
    static char *const variables[] = { "PYTHONHASHSEED=0", "LANG=C.UTF-8",
                                       "GLIBC_TUNABLES=glibc.cpu.hwcaps=-FMA,-FMA4", NULL };
    AUTO_ERRAND struct errand spawn;
    struct message_writer request =
        errand_begin(&spawn, visit->guest, visit->client_fd, REQUEST_SPAWN);
    const char *path = json_get_text(visit->env, "PATH", NULL);
    AUTO_FREE char *search = path ? xasprintf("PATH=%s", path) : NULL;
    message_add_text(request, FIELD_VARIABLE, search);
    message_add_texts(request, FIELD_VARIABLE, variables);
    message_add_text(request, FIELD_COMMAND, "python3");
    message_add_text(request, FIELD_ARGUMENT, "-Ic");
    message_add_text(request, FIELD_ARGUMENT, embedded_find(driver_files, "start.py")->bytes);
    message_add_text(request, FIELD_ARGUMENT, HUB_SOCKET);
    message_add_text(request, FIELD_ARGUMENT, parcel);
    return await_exit(&spawn, err) < 0 ? error_wrap(err, "the interpreter runs on python3") : 0;
}

/* Asking it */

static int write_frame(struct errand *errand, const char *kind, const struct buffer *data,
                       struct error *err)
{
    buffer_printf(&errand->out, "%s %zu\n", kind, data->len);
    return errand_write(errand, buffer_text(data), data->len, err);
}

/* The request travels with the dial, which saves a round trip. */
static int dial(const struct visit *visit, const struct hub_request *request, struct errand *out,
                struct error *err)
{
    AUTO_BUFFER struct buffer fields = { 0 };
    json_append(&fields, request->fields);
    message_add_text(errand_begin(out, visit->guest, visit->client_fd, REQUEST_DIAL), FIELD_PATH,
                     HUB_SOCKET);
    struct message connected;
    if ((request->cargo && write_frame(out, "cargo", request->cargo, err) < 0) ||
        write_frame(out, request->kind, &fields, err) < 0 || errand_flush(out, err) < 0)
        return -1;
    if (errand_next(out, REPLY_DONE, &connected, err) >= 0)
        return 0;
    if (err->kind == ERROR_INVALID) /* it looked for a port */
        error_set(err, ERROR_UNSUPPORTED, "the sandbox's agent is older than the interpreter");
    return -1;
}

static int dial_or_start(const struct visit *visit, const struct hub_request *request,
                         struct errand *out, struct error *err)
{
    if (dial(visit, request, out, err) == 0)
        return 0;
    if (err->kind != ERROR_PORT_CLOSED || start(visit, err) < 0)
        return -1;
    errand_end(out);
    if (dial(visit, request, out, err) == 0)
        return 0;
    return err->kind == ERROR_PORT_CLOSED ? broken(err, "did not start: see " HUB_FOLDER "/hub.log")
                                          : -1;
}

int hub_ask(const struct visit *visit, struct hub_request request, struct errand *out,
            struct error *err)
{
    AUTO_JSON json_t *fields = request.fields;
    json_object_set_new(fields, "version", json_integer(HUB_VERSION));
    *out = (struct errand){ 0 };
    int result = visit_rouse(visit, err) < 0 ? -1 : dial_or_start(visit, &request, out, err);
    visit_relax(visit);
    return result;
}
