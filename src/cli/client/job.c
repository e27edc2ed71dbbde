#include "cli/client/job.h"

#include <endian.h>
#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "base/base64.h"
#include "base/memory.h"
#include "cli/print.h"

/* A frame of the Connect protocol is a byte of flags, a big-endian length, and JSON. */
#define FRAME_HEAD 5
#define FRAME_IS_LAST 0x02
#define FRAME_LIMIT (16 * MiB)

static json_t *terminal_message(const struct winsize *size)
{
    return json_pack("{s{si si}}", "size", "cols", size->ws_col, "rows", size->ws_row);
}

static int send_start(struct job *job, const struct job_spec *spec, struct error *err)
{
    json_t *arguments = json_array();
    for (const char *const *argument = spec->argv + 1; *argument; argument++)
        json_array_append_new(arguments, json_text(*argument));
    AUTO_JSON json_t *message = json_pack(
        "{s{so so ss* sO*} so* sb}", "process", "cmd", json_text(spec->argv[0]), "args", arguments,
        "cwd", spec->cwd, "envs", spec->env, "pty",
        spec->terminal ? terminal_message(spec->terminal) : NULL, "stdin", spec->has_stdin);

    AUTO_BUFFER struct buffer frame = { 0 };
    buffer_append(&frame, (uint8_t[FRAME_HEAD]){ 0 }, FRAME_HEAD);
    json_append(&frame, message);
    memcpy(frame.data + 1, &(uint32_t){ htobe32(frame.len - FRAME_HEAD) }, sizeof(uint32_t));
    if (remote_begin(&job->stream, "POST", "/process.Process/Start", "application/connect+json",
                     (int64_t)frame.len, err) < 0 ||
        http_client_write(job->stream.traffic, frame.data, frame.len, err) < 0)
        return -1;
    return remote_await(&job->stream, err);
}

static int receive_at_least(struct job *job, size_t wanted, struct error *err)
{
    while (job->frames.len < wanted) {
        const uint8_t *data;
        ssize_t len =
            http_client_read(job->stream.traffic, &data, deadline_in(REMOTE_PATIENCE), err);
        if (len <= 0)
            return len < 0 ? -1 : error_set(err, ERROR_DISCONNECTED, "its output broke off");
        buffer_append(&job->frames, data, len);
    }
    return 0;
}

/* Gives the next event. The last frame comes only after the end event, unless it holds an error. */
static json_t *receive_event(struct job *job, struct error *err)
{
    uint32_t len;
    if (receive_at_least(job, FRAME_HEAD, err) < 0)
        return NULL;
    bool is_last = job->frames.data[0] & FRAME_IS_LAST;
    memcpy(&len, job->frames.data + 1, sizeof(len));
    len = be32toh(len);
    if (len > FRAME_LIMIT) {
        error_set(err, ERROR_TOO_LARGE, "the server sent a message of %u bytes", len);
        return NULL;
    }
    if (receive_at_least(job, FRAME_HEAD + len, err) < 0)
        return NULL;
    AUTO_JSON json_t *message = json_parse_object(job->frames.data + FRAME_HEAD, len, err);
    buffer_consume(&job->frames, FRAME_HEAD + len);
    if (!message)
        return NULL;
    if (!is_last)
        return json_incref(json_object_get(message, "event")) ?: json_object();

    const json_t *failure = json_object_get(message, "error");
    bool is_invalid = text_equal(json_get_text(failure, "code", ""), "invalid_argument");
    error_set(err, is_invalid ? ERROR_INVALID : ERROR_INTERNAL, "%s",
              json_get_text(failure, "message", "the process's end was not told"));
    return NULL;
}

int job_start(struct job *out, const struct remote *remote, const struct job_spec *spec,
              struct error *err)
{
    *out = (struct job){ .has_terminal = spec->terminal,
                         .stream = remote_twin(remote, remote->interrupt_fd) };
    AUTO_JSON json_t *event = send_start(out, spec, err) == 0 ? receive_event(out, err) : NULL;
    if (event) {
        out->pid = json_integer_value(json_object_get(json_object_get(event, "start"), "pid"));
        return 0;
    }
    /* The protocol has one code for every such failure, so only the words tell them apart. */
    if (err->kind == ERROR_INVALID && text_after(err->message, "start '"))
        out->status = strstr(err->message, strerror(ENOENT)) ? 127 : 126;
    return -1;
}

/* envd tells a signal only in words; Ramet's own route has its number. */
static int read_status(struct job *job, const json_t *end, struct error *err)
{
    job->status = (int)json_integer_value(json_object_get(end, "exitCode"));
    const char *error = json_get_text(end, "error", "");
    if (strstr(error, "(out of memory)"))
        print_line(stderr, "ramet: %s", error);
    if (job->status >= 0)
        return 0;
    AUTO_FREE char *route = xasprintf("/ramet/v1/sandboxes/{}/processes/%u", job->pid);
    AUTO_JSON json_t *process = remote_ask(&job->stream, "GET", route, NULL, err);
    job->status = 128 + (json_integer_value(json_object_get(process, "signal")) & 127);
    return process ? 0 : error_wrap(err, "%s", json_get_text(end, "status", "killed"));
}

/* A stream is cut when its sandbox ends, and the control plane knows why that was. */
static int explain_break(struct job *job, struct error *err)
{
    struct error ignored;
    AUTO_JSON json_t *sandbox =
        remote_ask(&job->stream, "GET", "/ramet/v1/sandboxes/{}", NULL, &ignored);
    const char *reason = json_get_text(sandbox, "endReason", NULL);
    if (reason)
        return error_set(err, ERROR_SANDBOX_GONE, "sandbox %s has ended (%s)", job->stream.id,
                         reason);
    return error_set(err, err->kind, "%s; `ramet logs %s %u` has the process's output",
                     err->message, job->stream.id, job->pid);
}

int job_next(struct job *job, struct error *err)
{
    for (;;) {
        AUTO_JSON json_t *event = receive_event(job, err);
        if (!event)
            return explain_break(job, err);
        if (json_object_get(event, "end"))
            return read_status(job, json_object_get(event, "end"), err);

        const json_t *data = json_object_get(event, "data");
        const char *errors = json_get_text(data, "stderr", NULL);
        const char *encoded =
            errors ?: json_get_text(data, job->has_terminal ? "pty" : "stdout", "");
        buffer_clear(&job->output);
        if (!base64_decode(&job->output, encoded))
            return error_set(err, ERROR_INTERNAL, "the server sent output that is not base64");
        if (job->output.len)
            return errors ? STDERR_FILENO : STDOUT_FILENO;
    }
}

void job_close(struct job *job)
{
    remote_close(&job->stream);
    buffer_free(&job->frames);
    buffer_free(&job->output);
}

/* Takes the reference to value, which is NULL for a call that needs only the process. */
static int steer(const struct job *job, struct remote *remote, const char *method, const char *key,
                 json_t *value, struct error *err)
{
    json_t *message = json_pack("{s{sI}}", "process", "pid", (json_int_t)job->pid);
    if (value)
        json_object_set_new(message, key, value);
    AUTO_FREE char *target = xasprintf("/process.Process/%s", method);
    AUTO_JSON json_t *reply = remote_rpc(remote, target, message, err);
    return reply ? 0 : -1;
}

int job_write(const struct job *job, struct remote *remote, const void *data, size_t len,
              struct error *err)
{
    AUTO_BUFFER struct buffer encoded = { 0 };
    base64_encode(&encoded, data, len);
    json_t *input = json_pack("{so}", job->has_terminal ? "pty" : "stdin",
                              json_stringn_nocheck(buffer_text(&encoded), encoded.len));
    return steer(job, remote, "SendInput", "input", input, err);
}

int job_close_stdin(const struct job *job, struct remote *remote, struct error *err)
{
    if (job->has_terminal)
        return job_write(job, remote, (char[]){ CEOF }, 1, err);
    return steer(job, remote, "CloseStdin", NULL, NULL, err);
}

int job_resize(const struct job *job, struct remote *remote, const struct winsize *size,
               struct error *err)
{
    return steer(job, remote, "Update", "pty", terminal_message(size), err);
}

/* Each process leads a group, whose members may have become other users. */
static int signal_group(const struct job *job, const struct remote *remote, int signal,
                        struct error *err)
{
    struct remote as_root = remote_twin(remote, remote->interrupt_fd);
    as_root.user = "root";
    AUTO_FREE char *script = xasprintf("kill -s %s -- -%u", sigabbrev_np(signal), job->pid);
    const char *argv[] = { "/bin/sh", "-c", script, NULL };
    AUTO_JOB struct job killer = { 0 };
    return job_start(&killer, &as_root, &(struct job_spec){ argv }, err);
}

/* envd has only SIGTERM and SIGKILL, and only for one process, so the guest's shell does the rest.
 */
int job_signal(const struct job *job, struct remote *remote, int signal, struct error *err)
{
    int result = signal_group(job, remote, signal, err);
    /* It also ends the wait for a process outside the group that holds the output open. */
    if (signal == SIGKILL)
        return steer(job, remote, "SendSignal", "signal", json_string("SIGNAL_SIGKILL"), err);
    if (result < 0 && err->kind == ERROR_INVALID)
        return steer(job, remote, "SendSignal", "signal", json_string("SIGNAL_SIGTERM"), err);
    return result;
}
