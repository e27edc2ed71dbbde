#include "catalog/records.h"

#include "base/memory.h"
#include "base/text.h"

char *tenant_qualify(const char *tenant, const char *name)
{
    if (text_equal(tenant, DEFAULT_TENANT) && !strchr(name, '.'))
        return xstrdup(name);
    return xasprintf("%s.%s", tenant, name);
}

struct list_cursor list_cursor_at(int64_t time, const char *id)
{
    struct list_cursor cursor = { .time = time };
    TEXT_COPY(cursor.id, id);
    return cursor;
}

const char *role_name(enum key_role role)
{
    static const char *const names[] = {
        [ROLE_ADMIN] = "admin",
        [ROLE_AGENT] = "agent",
        [ROLE_APPROVER] = "approver",
        [ROLE_VIEWER] = "viewer",
    };
    return names[role];
}

const char *residency_name(enum residency residency)
{
    static const char *const names[] = {
        [RESIDENCY_RUNNING] = "running",
        [RESIDENCY_PARKED] = "parked",
        [RESIDENCY_STORED] = "stored",
        [RESIDENCY_ENDED] = "ended",
    };
    return names[residency];
}

const char *end_reason_name(enum end_reason reason)
{
    static const char *const names[] = {
        [END_NONE] = "",
        [END_KILLED] = "killed",
        [END_TIMEOUT] = "timeout",
        [END_GUEST_EXIT] = "guest_exit",
        [END_GUEST_PANIC] = "guest_panic",
        [END_OUT_OF_MEMORY] = "out_of_memory",
        [END_HOST_FAULT] = "host_fault",
    };
    return names[reason];
}

const char *durability_name(enum durability durability)
{
    static const char *const names[] = {
        [DURABILITY_NONE] = "none",
        [DURABILITY_CAPTURED] = "captured",
        [DURABILITY_FLUSHED] = "flushed",
        [DURABILITY_PUBLISHED] = "published",
    };
    return names[durability];
}

void sandbox_options_copy(struct sandbox_options *to, const struct sandbox_options *from)
{
    *to = *from;
    json_incref(to->metadata);
    json_incref(to->env);
    json_incref(to->defaults);
    json_incref(to->allow_out);
    json_incref(to->deny_out);
}

void sandbox_options_free(struct sandbox_options *options)
{
    json_decref(options->metadata);
    json_decref(options->env);
    json_decref(options->defaults);
    json_decref(options->allow_out);
    json_decref(options->deny_out);
    *options = (struct sandbox_options){ 0 };
}

void sandbox_record_copy(struct sandbox_record *to, const struct sandbox_record *from)
{
    *to = *from;
    sandbox_options_copy(&to->options, &from->options);
    json_incref(to->machine);
    to->end_detail = from->end_detail ? xstrdup(from->end_detail) : NULL;
}

void sandbox_record_free(struct sandbox_record *record)
{
    sandbox_options_free(&record->options);
    json_decref(take_pointer(&record->machine));
    free(take_pointer(&record->end_detail));
}

enum durability sandbox_record_durability(const struct sandbox_record *record)
{
    if (!*record->snapshot)
        return DURABILITY_NONE;
    if (text_equal(record->snapshot, record->published))
        return DURABILITY_PUBLISHED;
    return text_equal(record->snapshot, record->flushed) ? DURABILITY_FLUSHED : DURABILITY_CAPTURED;
}

void machine_logs_free(struct machine_logs *logs)
{
    free(take_pointer(&logs->console));
    free(take_pointer(&logs->vmm));
}

void template_record_copy(struct template_record *to, const struct template_record *from)
{
    *to = *from;
    json_incref(to->env);
    json_incref(to->defaults);
}

void template_record_free(struct template_record *record)
{
    json_decref(take_pointer(&record->env));
    json_decref(take_pointer(&record->defaults));
}

void build_record_free(struct build_record *record)
{
    json_decref(take_pointer(&record->tags));
    free(take_pointer(&record->reason));
}
