/* Where this platform would answer otherwise than x86-64 and glibc, the run ends instead. */
#include <Python.h>

#include <fcntl.h>
#include <wasi/api.h>
#include <wchar.h>

#include "hooks.h"
#include "host.h"

/* Of a class whose __hash__ has used an address. CPython 3.11 leaves this bit of tp_flags free. */
#define HASHES_BY_ADDRESS (1UL << 21)

static PyTypeObject *hashing;

void hook_differs(const char *reason)
{
    if (cell_has_begun)
        host_give_up(reason, strlen(reason));
}

void hook_raised(PyObject *type)
{
    static const struct {
        PyObject **type;
        const char *reason;
    } signs[] = {
        { &PyExc_OverflowError, "a number overflows" },
        { &PyExc_MemoryError, "it runs out of memory" },
        { &PyExc_RecursionError, "it recurses deeply" },
        { &PyExc_ImportError, "it imports what this tier lacks" },
        { &PyExc_OSError, "it needs an operating system" },
    };
    if (!cell_has_begun || !type || !PyType_Check(type))
        return;
    for (size_t i = 0; i < Py_ARRAY_LENGTH(signs); i++) {
        if (PyType_IsSubtype((PyTypeObject *)type, (PyTypeObject *)*signs[i].type))
            hook_differs(signs[i].reason);
    }
}

/* Debian's Python is not relocated, so there the addresses of None and of `int` never change. */
static bool uses_address(PyObject *key, hashfunc function)
{
    if (function == PyTuple_Type.tp_hash) {
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(key); i++) {
            if (hook_is_hashed_by_address(PyTuple_GET_ITEM(key, i)))
                return true;
        }
        return false;
    }
    if (function == PyFrozenSet_Type.tp_hash)
        return ((PySetObject *)key)->ordered_by_address;
    return function == PyBaseObject_Type.tp_hash || function == PyRange_Type.tp_hash ||
           function == PyCFunction_Type.tp_hash || function == Py_GenericAliasType.tp_hash ||
           PyType_HasFeature(Py_TYPE(key), HASHES_BY_ADDRESS);
}

int hook_is_hashed_by_address(PyObject *key)
{
    return uses_address(key, Py_TYPE(key)->tp_hash);
}

void hook_set_walked(PyObject *set)
{
    if (((PySetObject *)set)->ordered_by_address && PySet_GET_SIZE(set) > 1)
        hook_differs("the order of a set depends on addresses");
}

void hook_hash_shown(PyObject *object, hashfunc function)
{
    if (!uses_address(object, function ?: Py_TYPE(object)->tp_hash))
        return;
    if (hashing)
        hashing->tp_flags |= HASHES_BY_ADDRESS;
    else
        hook_differs("a hash depends on an address");
}

PyTypeObject *hook_now_hashing(PyTypeObject *type)
{
    PyTypeObject *outer = hashing;
    hashing = type;
    return outer;
}

size_t __real_wcsftime(wchar_t *out, size_t size, const wchar_t *format, const struct tm *time);

/* This C library is musl's, which pads years and takes flags otherwise than glibc. */
size_t __wrap_wcsftime(wchar_t *out, size_t size, const wchar_t *format, const struct tm *time)
{
    int year = time->tm_year + 1900;
    if (year <= 1000 || year >= 9999)
        hook_differs("it formats a year that has not four digits");
    for (const wchar_t *at = format; (at = wcschr(at, '%')); at++) {
        bool unpadded = *++at == '-';
        at += unpadded;
        if (!*at || !wcschr(unpadded ? L"deHIjmMS" : L"%aAbBcdDeFGHIjmMpRSTuUVwWxXyY", *at)) {
            hook_differs("it formats a time with a rare directive");
            break;
        }
    }
    return __real_wcsftime(out, size, format, time);
}

/*
 * Python asks for these as it starts, and finds no descriptors and no environment. Every other
 * call of WASI but the clock and entropy is left undefined by the worker, and so traps.
 */
#define WASI(name) __imported_wasi_snapshot_preview1_##name

static int32_t no_descriptor(void)
{
    hook_differs("it needs an operating system");
    return __WASI_ERRNO_BADF;
}

/* The C library's own would say that every descriptor is open. */
int fcntl(int fd, int command, ...)
{
    errno = no_descriptor();
    return -1;
}

int32_t WASI(fd_prestat_get)(int32_t fd, void *out)
{
    return no_descriptor();
}

int32_t WASI(fd_fdstat_get)(int32_t fd, void *out)
{
    return no_descriptor();
}

int32_t WASI(fd_filestat_get)(int32_t fd, void *out)
{
    return no_descriptor();
}

int32_t WASI(environ_sizes_get)(size_t *count, size_t *size)
{
    *count = *size = 0;
    return 0;
}
