/* The part of Wasmtime 48's C API that the worker uses. Its makers' wheel has no headers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct wasm_config wasm_config_t;
typedef struct wasm_engine wasm_engine_t;
typedef struct wasm_functype wasm_functype_t;
typedef struct wasm_trap wasm_trap_t;
typedef struct wasm_valtype wasm_valtype_t;
typedef struct wasmtime_caller wasmtime_caller_t;
typedef struct wasmtime_context wasmtime_context_t;
typedef struct wasmtime_error wasmtime_error_t;
typedef struct wasmtime_linker wasmtime_linker_t;
typedef struct wasmtime_module wasmtime_module_t;
typedef struct wasmtime_store wasmtime_store_t;

enum {
    WASM_I32,
    WASM_I64,
    WASM_F32,
    WASM_F64
};

typedef struct {
    size_t size;
    char *data;
} wasm_byte_vec_t;

typedef struct {
    size_t size;
    wasm_valtype_t **data;
} wasm_valtype_vec_t;

typedef struct {
    uint64_t opaque[2];
} wasmtime_instance_t;

/* A function, a global or a memory. */
typedef struct {
    uint64_t opaque[3];
} wasmtime_item_t;

typedef struct {
    uint8_t kind;
    wasmtime_item_t of;
} wasmtime_extern_t;

typedef struct {
    uint8_t kind;
    union {
        uint32_t i32;
        uint64_t widest[3];
    } of;
} wasmtime_val_t;

typedef union {
    uint32_t i32;
    uint64_t i64;
    double f64;
    uint8_t v128[16];
} wasmtime_val_raw_t;

/* The results replace the arguments. */
typedef wasm_trap_t *wasmtime_callback_t(void *data, wasmtime_caller_t *caller,
                                         wasmtime_val_raw_t *values, size_t count);

wasm_config_t *wasm_config_new(void);
void wasmtime_config_max_wasm_stack_set(wasm_config_t *config, size_t size);
void wasmtime_config_async_stack_size_set(wasm_config_t *config, uint64_t size);
wasm_engine_t *wasm_engine_new_with_config(wasm_config_t *config);
wasmtime_store_t *wasmtime_store_new(wasm_engine_t *engine, void *data, void (*finalizer)(void *));
wasmtime_context_t *wasmtime_store_context(wasmtime_store_t *store);
wasmtime_error_t *wasmtime_module_deserialize_file(wasm_engine_t *engine, const char *path,
                                                   wasmtime_module_t **out);

wasm_valtype_t *wasm_valtype_new(uint8_t kind);
void wasm_valtype_vec_new(wasm_valtype_vec_t *out, size_t size, wasm_valtype_t *const *types);
wasm_functype_t *wasm_functype_new(wasm_valtype_vec_t *parameters, wasm_valtype_vec_t *results);

wasmtime_linker_t *wasmtime_linker_new(wasm_engine_t *engine);
wasmtime_error_t *wasmtime_linker_define_func_unchecked(wasmtime_linker_t *linker,
                                                        const char *module, size_t module_len,
                                                        const char *name, size_t name_len,
                                                        const wasm_functype_t *type,
                                                        wasmtime_callback_t *callback, void *data,
                                                        void (*finalizer)(void *));
wasmtime_error_t *wasmtime_linker_define_unknown_imports_as_traps(wasmtime_linker_t *linker,
                                                                  const wasmtime_module_t *module);
wasmtime_error_t *wasmtime_linker_instantiate(const wasmtime_linker_t *linker,
                                              wasmtime_context_t *context,
                                              const wasmtime_module_t *module,
                                              wasmtime_instance_t *out, wasm_trap_t **trap);

bool wasmtime_instance_export_get(wasmtime_context_t *context, const wasmtime_instance_t *instance,
                                  const char *name, size_t name_len, wasmtime_extern_t *out);
wasmtime_error_t *wasmtime_func_call(wasmtime_context_t *context, const wasmtime_item_t *function,
                                     const wasmtime_val_t *arguments, size_t argument_count,
                                     wasmtime_val_t *results, size_t result_count,
                                     wasm_trap_t **trap);
void wasmtime_global_get(wasmtime_context_t *context, const wasmtime_item_t *global,
                         wasmtime_val_t *out);
wasmtime_error_t *wasmtime_global_set(wasmtime_context_t *context, const wasmtime_item_t *global,
                                      const wasmtime_val_t *value);
uint8_t *wasmtime_memory_data(const wasmtime_context_t *context, const wasmtime_item_t *memory);
size_t wasmtime_memory_data_size(const wasmtime_context_t *context, const wasmtime_item_t *memory);

wasm_trap_t *wasmtime_trap_new(const char *message, size_t len);
bool wasmtime_trap_code(const wasm_trap_t *trap, uint8_t *code);
void wasm_trap_delete(wasm_trap_t *trap);
void wasmtime_error_message(const wasmtime_error_t *error, wasm_byte_vec_t *out);
void wasmtime_error_delete(wasmtime_error_t *error);
