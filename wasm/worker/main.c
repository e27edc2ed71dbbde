/*
 * Usage: ramet-wasm prepare|run
 *
 * A worker of the cascade's first tier, which the server starts in a jail. It has one instance of
 * the module for all its life. All that a run can change in that is its memory and its stack
 * pointer, and both are put back after each.
 */
#include <seccomp.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "imports.h"
#include "memory.h"
#include "order.h"

#define MODULE "/usr/lib/python.cwasm"
#define NATIVE_STACK ((size_t)4 << 20)

static wasmtime_context_t *context;
static wasmtime_instance_t instance;

static void must(wasmtime_error_t *error)
{
    if (!error)
        return;
    wasm_byte_vec_t message;
    wasmtime_error_message(error, &message);
    order_fail("Wasmtime: %.*s", (int)message.size, message.data);
}

static wasmtime_item_t exported(const char *name)
{
    wasmtime_extern_t found;
    if (!wasmtime_instance_export_get(context, &instance, name, strlen(name), &found))
        order_fail("the module lacks %s", name);
    return found.of;
}

static void instantiate(void)
{
    wasm_config_t *config = wasm_config_new();
    wasmtime_config_max_wasm_stack_set(config, NATIVE_STACK);
    wasmtime_config_async_stack_size_set(config, 2 * NATIVE_STACK); /* unused, but checked */
    wasm_engine_t *engine = wasm_engine_new_with_config(config);
    context = wasmtime_store_context(wasmtime_store_new(engine, NULL, NULL));

    wasmtime_module_t *module;
    wasmtime_linker_t *linker = wasmtime_linker_new(engine);
    wasm_trap_t *trap = NULL;
    must(wasmtime_module_deserialize_file(engine, MODULE, &module));
    must(imports_define(linker, module));
    must(wasmtime_linker_instantiate(linker, context, module, &instance, &trap));
    if (trap)
        order_fail("the module traps as it starts");

    wasmtime_item_t memory = exported("memory");
    memory_adopt(wasmtime_memory_data(context, &memory),
                 wasmtime_memory_data_size(context, &memory));
}

/* For code that gets out of Wasmtime: it can open nothing, start nothing, and make no more code. */
static void filter_calls(void)
{
    static const int allowed[] = {
        SCMP_SYS(recvfrom),      SCMP_SYS(writev),       SCMP_SYS(brk),
        SCMP_SYS(munmap),        SCMP_SYS(mremap),       SCMP_SYS(futex),
        SCMP_SYS(getrandom),     SCMP_SYS(setitimer),    SCMP_SYS(sigaltstack),
        SCMP_SYS(clock_gettime), SCMP_SYS(rt_sigreturn), SCMP_SYS(rt_sigprocmask),
        SCMP_SYS(exit_group),
    };
    struct scmp_arg_cmp not_code = SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0);
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_KILL_PROCESS);
    int failed = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(mmap), 1, not_code) ||
                 seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(mprotect), 1, not_code) ||
                 seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(madvise), 1,
                                  SCMP_A2(SCMP_CMP_EQ, MADV_DONTNEED));
    for (size_t i = 0; i < sizeof(allowed) / sizeof(*allowed); i++)
        failed |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, allowed[i], 0);
    if (failed || seccomp_load(filter) < 0)
        order_fail("the worker cannot filter its system calls");
    seccomp_release(filter);
}

/* An entry never returns: it answers or gives up, and that import then traps. */
static void obey(const wasmtime_item_t *entry, const struct wasm_head *order)
{
    const wasmtime_val_t arguments[] = {
        { WASM_I32, { order->sizes[0] } },
        { WASM_I32, { order->sizes[1] } },
        { WASM_I32, { order->memory } },
    };
    wasm_trap_t *trap = NULL;
    wasmtime_error_t *error = wasmtime_func_call(context, entry, arguments, 3, NULL, 0, &trap);
    uint8_t code;
    const char *reason = trap && wasmtime_trap_code(trap, &code)
                             ? "it overflows the stack or crashes Python"
                             : "it needs an operating system";
    order_give_up(reason, strlen(reason));
    if (error)
        wasmtime_error_delete(error);
    if (trap)
        wasm_trap_delete(trap);
}

int main(int argc, char **argv)
{
    if (argc != 2)
        order_fail("only `ramet serve` runs this program");
    bool prepares = strcmp(argv[1], "prepare") == 0;
    instantiate();
    wasmtime_item_t entry = exported(argv[1]), stack_pointer = exported("__stack_pointer");
    wasmtime_val_t stack_top;
    wasmtime_global_get(context, &stack_pointer, &stack_top);
    if (prepares) {
        wasmtime_item_t constructors = exported("_initialize");
        wasm_trap_t *trap = NULL;
        must(wasmtime_func_call(context, &constructors, NULL, 0, NULL, 0, &trap));
    } else {
        memory_map_image(WASM_IMAGE_FD);
    }
    filter_calls();

    struct wasm_head order;
    while (order_receive(&order)) {
        obey(&entry, &order);
        if (prepares)
            break;
        memory_reset();
        must(wasmtime_global_set(context, &stack_pointer, &stack_top));
    }
    _exit(0);
}
