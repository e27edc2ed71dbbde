/* A command's state and output, by API key, whether or not its sandbox runs. */
#include <inttypes.h>

#include "api/control.h"
#include "service/commands.h"

static const char *state_name(const struct command_status *status)
{
    switch (status->state) {
    case COMMAND_RUNNING:
        return "running";
    case COMMAND_EXITED:
        return "exited";
    case COMMAND_KILLED:
        return "killed";
    default:
        return "lost";
    }
}

static json_t *process_view(const struct command_status *status)
{
    char started[RFC3339_SIZE];
    char ended[RFC3339_SIZE];
    return json_pack(
        "{sI so? sb ss so? so? sb ss ss? sI sI}", "pid", (json_int_t)status->pid, "tag",
        *status->tag ? json_text(status->tag) : NULL, "pty", status->has_terminal, "state",
        state_name(status), "exitCode",
        status->state == COMMAND_EXITED ? json_integer(status->result) : NULL, "signal",
        status->state == COMMAND_KILLED ? json_integer(status->result) : NULL, "outOfMemory",
        status->out_of_memory, "startedAt", clock_format(status->started_at, started), "endedAt",
        status->state == COMMAND_RUNNING ? NULL : clock_format(status->ended_at, ended),
        "stdoutBytes", (json_int_t)status->written[LANE_STDOUT], "stderrBytes",
        (json_int_t)status->written[LANE_STDERR]);
}

static int read_selector(const struct call *call, struct command_selector *out, struct error *err)
{
    uint64_t pid;
    if (!text_to_u64(call->parameters[1], UINT32_MAX, &pid))
        return error_set(err, ERROR_INVALID, "\"%.200s\" is not a pid", call->parameters[1]);
    *out = (struct command_selector){ .pid = pid };
    return 0;
}

int control_get_process(struct call *call, struct error *err)
{
    struct command_selector selector;
    struct command_status status;
    if (read_selector(call, &selector, err) < 0 ||
        service_inspect_command(call->service, &call->caller, call->parameters[0], &selector,
                                &status, err) < 0)
        return -1;
    return call_reply(call, 200, process_view(&status));
}

const char *const output_query[] = { "stream", "offset", NULL };

static int read_slice(const struct call *call, struct output_slice *out, struct error *err)
{
    const char *stream = url_query_get(&call->query, "stream") ?: "stdout";
    if (text_equal(stream, "stderr"))
        out->lane = LANE_STDERR;
    else if (!text_equal(stream, "stdout"))
        return error_set(err, ERROR_INVALID, "\"stream\" must be stdout or stderr");
    if (!text_to_u64(url_query_get(&call->query, "offset") ?: "0", INT64_MAX, &out->offset))
        return error_set(err, ERROR_INVALID, "\"offset\" must be a number of bytes");
    return 0;
}

int control_get_output(struct call *call, struct error *err)
{
    AUTO_BUFFER struct buffer data = { 0 };
    struct command_selector selector;
    struct output_slice slice = { .lane = LANE_STDOUT, .limit = SPOOL_CAPACITY, .data = &data };
    if (read_selector(call, &selector, err) < 0 || read_slice(call, &slice, err) < 0 ||
        service_read_output(call->service, &call->caller, call->parameters[0], &selector, &slice,
                            err) < 0)
        return -1;
    http_add_header(call->request, "X-Offset", "%" PRIu64, slice.offset);
    http_add_header(call->request, "X-Next-Offset", "%" PRIu64, slice.offset + data.len);
    http_add_header(call->request, "X-Process-State", "%s", state_name(&slice.status));
    http_add_header(call->request, "Content-Disposition", "attachment");
    api_defuse_guest_bytes(call->request);
    http_reply(call->request, 200, BYTES_TYPE, data.data, data.len);
    return 0;
}
