/* Create: from the request's fields to a sandbox's options. */
#include "api/control.h"
#include "api/proxy.h"
#include "api/views.h"
#include "service/sandboxes.h"

#define METADATA_LIMIT (64 * KiB)

static const struct field auto_resume_fields[] = {
    { "enabled", KIND_FLAG },
    { 0 },
};

static const struct field network_fields[] = {
    { "allowOut", KIND_TEXT_LIST },
    { "denyOut", KIND_TEXT_LIST },
    { "allowPublicTraffic", KIND_FLAG },
    { "maskRequestHost", KIND_TEXT, .max = HOST_MASK_SIZE - 1 },
    { 0 },
};

const struct field create_fields[] = {
    { "templateID", KIND_TEXT, .max = 512, .required = true },
    { "timeout", KIND_INTEGER, .max = TIMEOUT_LIMIT },
    { "memory", KIND_FLAG }, /* Ramet's own, with the meaning that it has for connect */
    { "metadata", KIND_TEXT_MAP, .max = METADATA_LIMIT },
    { "envVars", KIND_TEXT_MAP, .max = VARIABLES_LIMIT },
    { "secure", KIND_FLAG }, /* every sandbox is secured, whatever this says */
    { "allow_internet_access", KIND_FLAG },
    { "autoPause", KIND_FLAG },
    { "autoPauseMemory", KIND_FLAG },
    { "autoResume", KIND_OBJECT, .members = auto_resume_fields },
    { "network", KIND_OBJECT, .members = network_fields },
    { "mcp", KIND_OPAQUE }, /* the SDK starts the gateway itself, as a command */
    { "iam", KIND_OBJECT },
    { 0 },
};

static int read_ingress(const json_t *network, struct sandbox_options *out, struct error *err)
{
    out->private_ports = !field_flag(network, "allowPublicTraffic", true);
    TEXT_COPY(out->host_mask, json_get_text(network, "maskRequestHost", ""));
    if (*out->host_mask && !proxy_mask_is_valid(out->host_mask))
        return error_set(err, ERROR_INVALID,
                         "\"network.maskRequestHost\" must be a host, like localhost:${PORT}");
    return 0;
}

/* What it fills in borrows from the body. */
static int read_options(const json_t *body, struct sandbox_options *out, struct error *err)
{
    *out = (struct sandbox_options){
        .metadata = field_object(body, "metadata"),
        .env = field_object(body, "envVars"),
        .pause_on_timeout = field_flag(body, "autoPause", false),
        .pause_disk_only = !field_flag(body, "autoPauseMemory", true),
        .auto_resume = field_flag(field_object(body, "autoResume"), "enabled", false),
    };
    if (out->auto_resume && !out->pause_on_timeout)
        return error_set(err, ERROR_INVALID, "\"autoResume\" needs \"autoPause\"");
    if (out->auto_resume && out->pause_disk_only)
        return error_set(err, ERROR_INVALID,
                         "\"autoResume\" needs memory to resume: \"autoPauseMemory\" is false");
    if (fields_check_variables(body, "envVars", err) < 0)
        return -1;
    control_read_egress(body, field_object(body, "network"), out);
    return read_ingress(field_object(body, "network"), out, err);
}

static int create(struct call *call, int64_t timeout, struct error *err)
{
    struct sandbox_options options;
    AUTO_RECORD struct sandbox_record record = { 0 };
    const char *template = json_get_text(call->body, "templateID", NULL);
    if (read_options(call->body, &options, err) < 0 ||
        service_create(call->service, &call->caller, template, &options, timeout,
                       !field_flag(call->body, "memory", true), &record, err) < 0)
        return -1;
    return call_reply(call, 201, view_connection(call, &record));
}

int control_create(struct call *call, struct error *err)
{
    return create(call, call_timeout(call, TIMEOUT_DEFAULT), err);
}

int control_create_v1(struct call *call, struct error *err)
{
    return create(call, call_timeout(call, TIMEOUT_SHORT_DEFAULT), err);
}
