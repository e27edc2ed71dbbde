#include "imports.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#include "../libm.h"
#include "memory.h"
#include "order.h"

#define LIBRARY "/usr/lib/python.library"
#define WASI "wasi_snapshot_preview1"
#define WASI_REALTIME 0

struct import {
    const char *module, *name;
    const char *parameters, *results; /* i is 32 bits, I is 64, and F is a double */
    /* The results replace the arguments. False ends the run. */
    bool (*call)(const struct import *import, wasmtime_val_raw_t *values);
    union {
        double (*unary)(double);
        double (*binary)(double, double);
    };
};

static struct {
    const char *data;
    size_t len;
} library;

static int libm_errno;

/* The range that two arguments give, as a pointer and a length. */
static void *range(const wasmtime_val_raw_t *values)
{
    return memory_at(values[0].i32, values[1].i32);
}

static bool read_order(const struct import *import, wasmtime_val_raw_t *values)
{
    return range(values) && order_read(range(values), values[1].i32);
}

static bool read_library(const struct import *import, wasmtime_val_raw_t *values)
{
    size_t len = values[1].i32, offset = values[2].i32;
    if (!range(values) || offset + len > library.len)
        return false;
    memcpy(range(values), library.data + offset, len);
    return true;
}

static bool answer(const struct import *import, wasmtime_val_raw_t *values)
{
    if (range(values) && range(values + 2))
        order_answer(range(values), values[1].i32, range(values + 2), values[3].i32);
    return false;
}

static bool give_up(const struct import *import, wasmtime_val_raw_t *values)
{
    if (range(values))
        order_give_up(range(values), values[1].i32);
    return false;
}

static bool clock_time_get(const struct import *import, wasmtime_val_raw_t *values)
{
    struct timespec now;
    clock_gettime(values[0].i32 == WASI_REALTIME ? CLOCK_REALTIME : CLOCK_MONOTONIC, &now);
    /* Whole microseconds: a finer clock would serve only to time the processor's caches. */
    uint64_t nanoseconds = now.tv_sec * UINT64_C(1000000000) + now.tv_nsec / 1000 * 1000;
    void *out = memory_at(values[2].i32, sizeof(nanoseconds));
    if (!out)
        return false;
    memcpy(out, &nanoseconds, sizeof(nanoseconds));
    values[0].i32 = 0;
    return true;
}

/* By way of a buffer, because the kernel's own writes would not reach memory.c's handler. */
static bool random_get(const struct import *import, wasmtime_val_raw_t *values)
{
    char *out = range(values), piece[4096];
    if (!out)
        return false;
    for (size_t left = values[1].i32; left > 0;) {
        ssize_t len = getrandom(piece, MIN(left, sizeof(piece)), 0);
        if (len <= 0)
            return false;
        out = mempcpy(out, piece, len);
        left -= len;
    }
    values[0].i32 = 0;
    return true;
}

static bool unary(const struct import *import, wasmtime_val_raw_t *values)
{
    errno = 0;
    values[0].f64 = import->unary(values[0].f64);
    libm_errno = errno;
    return true;
}

static bool binary(const struct import *import, wasmtime_val_raw_t *values)
{
    errno = 0;
    values[0].f64 = import->binary(values[0].f64, values[1].f64);
    libm_errno = errno;
    return true;
}

static bool fault(const struct import *import, wasmtime_val_raw_t *values)
{
    values[0].i32 = !libm_errno ? LIBM_NO_FAULT : libm_errno == EDOM ? LIBM_DOMAIN : LIBM_RANGE;
    return true;
}

#define UNARY(name) { "libm", #name, "F", "F", unary, .unary = name },
#define BINARY(name) { "libm", #name, "FF", "F", binary, .binary = name },

static const struct import imports[] = {
    { "ramet", "read_order", "ii", "", read_order },
    { "ramet", "read_library", "iii", "", read_library },
    { "ramet", "answer", "iiii", "", answer },
    { "ramet", "give_up", "ii", "", give_up },
    { WASI, "clock_time_get", "iIi", "i", clock_time_get },
    { WASI, "random_get", "ii", "i", random_get },
    { "libm", "fault", "", "i", fault },
    LIBM_UNARY(UNARY) LIBM_BINARY(BINARY) /* each with its comma */
};

static wasm_trap_t *dispatch(void *data, wasmtime_caller_t *caller, wasmtime_val_raw_t *values,
                             size_t count)
{
    const struct import *import = data;
    return import->call(import, values) ? NULL : wasmtime_trap_new("", 0);
}

static wasm_valtype_vec_t types_of(const char *letters)
{
    wasm_valtype_t *types[4];
    size_t count = strlen(letters);
    for (size_t i = 0; i < count; i++)
        types[i] = wasm_valtype_new(letters[i] == 'i'   ? WASM_I32
                                    : letters[i] == 'I' ? WASM_I64
                                                        : WASM_F64);
    wasm_valtype_vec_t list;
    wasm_valtype_vec_new(&list, count, types);
    return list;
}

static void map_library(void)
{
    int fd = open(LIBRARY, O_RDONLY | O_CLOEXEC);
    library.len = lseek(fd, 0, SEEK_END);
    library.data = mmap(NULL, library.len, PROT_READ, MAP_PRIVATE, fd, 0);
    if (library.data == MAP_FAILED)
        order_fail("the worker cannot read " LIBRARY);
    close(fd);
}

wasmtime_error_t *imports_define(wasmtime_linker_t *linker, const wasmtime_module_t *module)
{
    map_library();
    for (size_t i = 0; i < sizeof(imports) / sizeof(*imports); i++) {
        const struct import *import = &imports[i];
        wasm_valtype_vec_t parameters = types_of(import->parameters);
        wasm_valtype_vec_t results = types_of(import->results);
        wasmtime_error_t *error = wasmtime_linker_define_func_unchecked(
            linker, import->module, strlen(import->module), import->name, strlen(import->name),
            wasm_functype_new(&parameters, &results), dispatch, (void *)import, NULL);
        if (error)
            return error;
    }
    return wasmtime_linker_define_unknown_imports_as_traps(linker, module);
}
