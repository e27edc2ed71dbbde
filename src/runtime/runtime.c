#include "runtime/runtime.h"

#include "runtime/jail.h"
#include "runtime/qemu.h"

struct runtime *runtime_open(const struct runtime_config *config, struct error *err)
{
    struct jails *jails = jails_open(config->run_dir, err);
    if (!jails)
        return NULL;
    struct runtime *runtime = qemu_open(config);
    runtime->jails = jails;
    return runtime;
}

void runtime_close(struct runtime *runtime)
{
    if (!runtime)
        return;
    jails_close(runtime->jails);
    json_decref(runtime->needs);
    runtime->ops->close(runtime);
}

int runtime_check_needs(const struct runtime *runtime, const json_t *needs, struct error *err)
{
    const char *key;
    json_t *here;
    json_object_foreach (runtime->needs, key, here) {
        if (!json_equal(here, json_object_get(needs, key)))
            return error_set(err, ERROR_CONFLICT,
                             "its memory was captured with %s \"%s\" and this host has \"%s\"", key,
                             json_get_text(needs, key, ""), json_string_value(here));
    }
    return 0;
}

void runtime_sweep(struct runtime *runtime, const struct strings *keep)
{
    jails_sweep(runtime->jails, keep);
}
