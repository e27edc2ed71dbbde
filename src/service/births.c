#include "service/births.h"

#include "govern/redaction.h"

json_t *birth_describe_egress(const struct sandbox_options *options)
{
    return json_pack("{sb sO* sO*}", "internet", options->internet, "allowOut", options->allow_out,
                     "denyOut", options->deny_out);
}

void birth_read_egress(const json_t *input, struct sandbox_options *out)
{
    out->internet = json_is_true(json_object_get(input, "internet"));
    out->allow_out = json_object_get(input, "allowOut");
    out->deny_out = json_object_get(input, "denyOut");
}

json_t *birth_describe_options(const struct sandbox_options *options)
{
    json_t *input = birth_describe_egress(options);
    json_object_set(input, "metadata", options->metadata);
    json_object_set_new(input, "envs", redaction_names(options->env));
    if (options->private_ports)
        json_object_set_new(input, "allowPublicTraffic", json_false());
    return input;
}

void birth_read_options(const json_t *input, struct sandbox_options *out)
{
    birth_read_egress(input, out);
    out->metadata = json_object_get(input, "metadata");
    out->private_ports = json_is_false(json_object_get(input, "allowPublicTraffic"));
}

static int record(const struct deed *deed, struct audit_entry entry, const char *failure,
                  struct error *err)
{
    AUTO_JSON json_t *result = deed->sandbox ? json_object() : deed_describe_verdict(deed);
    if (failure)
        json_object_set_new(result, "error", json_text(failure));
    entry.who = &deed->who;
    entry.action = BIRTH_ACTION;
    entry.outcome = failure ? "failed" : "ok";
    entry.result = result;
    entry.mark = &deed->mark;
    return audit_append(deed->service->audit, &entry, err);
}

int birth_record(const struct deed *deed, struct sandbox *sandbox, const json_t *input,
                 const json_t *env, struct error *err)
{
    AUTO_BUFFER struct buffer secret = { 0 };
    if (json_object_size(env))
        json_append(&secret, env);
    struct audit_entry entry = { .tenant = sandbox_tenant(sandbox),
                                 .sandbox_id = sandbox_id(sandbox),
                                 .input = input,
                                 .secret = &secret };
    if (record(deed, entry, NULL, err) == 0)
        return 0;
    sandbox_kill(sandbox, false, &(struct error){ 0 });
    return -1;
}

int birth_record_failure(const struct deed *deed, const json_t *input, const struct error *failure)
{
    struct audit_entry entry = { .tenant = deed->sandbox ? sandbox_tenant(deed->sandbox) : NULL,
                                 .input = input };
    record(deed, entry, failure->message, &(struct error){ 0 });
    return -1;
}
