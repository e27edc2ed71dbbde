#include "runtime/runtime.h"

#include "base/clock.h"
#include "base/memory.h"
#include "runtime/firecracker.h"
#include "runtime/jail.h"
#include "runtime/platform.h"
#include "runtime/qemu.h"

static const struct runtime_ops *const runtimes[] = {
    [RUNTIME_FIRECRACKER] = &firecracker_ops,
    [RUNTIME_QEMU] = &qemu_ops,
};

const struct runtime_ops *runtime_choose(const struct runtime_config *config,
                                         const struct host_cpu *cpu)
{
    if (config->choice != RUNTIME_AUTO)
        return runtimes[config->choice];
    struct error ignored;
    AUTO_FREE char *found = firecracker_ops.find_program(config, &ignored);
    /* One that was named and is missing is a mistake to report, not a reason to do without. */
    bool has_firecracker = found || config->firecracker;
    return has_firecracker && platform_has_kvm(config, cpu) ? &firecracker_ops : &qemu_ops;
}

struct runtime *runtime_open(const struct runtime_config *config, struct error *err)
{
    struct host_cpu cpu;
    struct jails *jails;
    if (host_cpu_read(&cpu, err) < 0 || !(jails = jails_open(config->run_dir, err)))
        return NULL;
    struct runtime *runtime = runtime_choose(config, &cpu)->open(config, &cpu);
    runtime->jails = jails;
    return runtime;
}

void runtime_close(struct runtime *runtime)
{
    if (!runtime)
        return;
    jails_close(runtime->jails);
    json_decref(runtime->needs);
    free(runtime->notice);
    runtime->ops->close(runtime);
}

struct machine *runtime_attach(struct runtime *runtime, const json_t *description,
                               struct error *err)
{
    const char *name = json_get_text(json_object_get(description, "needs"), "runtime", "");
    for (size_t i = RUNTIME_AUTO + 1; i < ARRAY_LEN(runtimes); i++) {
        if (text_equal(runtimes[i]->name, name))
            return runtimes[i]->attach(runtime->jails, description, err);
    }
    error_fill(err, ERROR_UNSUPPORTED, "its runtime, \"%s\", is unknown to this server", name);
    return NULL;
}

int64_t runtime_cpu_time(const json_t *description)
{
    pid_t pid = (pid_t)json_integer_value(json_object_get(description, "pid"));
    clockid_t clock;
    struct timespec used;
    if (pid <= 0 || clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) < 0)
        return 0;
    return used.tv_sec * SECOND + used.tv_nsec;
}

int runtime_check_needs(const struct runtime *runtime, const json_t *needs, struct error *err)
{
    const char *key;
    json_t *here;
    json_object_foreach (runtime->needs, key, here) {
        if (!json_equal(here, json_object_get(needs, key)))
            return error_set(err, ERROR_CONFLICT,
                             "its memory was captured with %s \"%s\" and this host has \"%s\"%s",
                             key, json_get_text(needs, key, ""), json_string_value(here),
                             text_equal(key, "runtime") ? ", which runtime.name chooses" : "");
    }
    return 0;
}

void runtime_sweep(struct runtime *runtime, const struct strings *keep)
{
    jails_sweep(runtime->jails, keep);
}
