/* Where this platform would answer otherwise than x86-64 and glibc, the run ends instead. */
#include <Python.h>

#include "hooks.h"
#include "host.h"

/* Of a class whose __hash__ has used an address. CPython 3.11 leaves this bit of tp_flags free. */
#define HASHES_BY_ADDRESS (1UL << 21)

extern PyTypeObject _PyUnion_Type;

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
           function == PyMethod_Type.tp_hash || function == _PyUnion_Type.tp_hash ||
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

/* A width or an index of ten digits in a format is a ValueError here, and valid on x86-64. */
static void mind_message(const char *message)
{
    if (strstr(message, "Too many decimal digits") || strstr(message, "width too big"))
        hook_differs("a number overflows");
}

void __real_PyErr_SetString(PyObject *type, const char *message);

void __wrap_PyErr_SetString(PyObject *type, const char *message)
{
    mind_message(message);
    __real_PyErr_SetString(type, message);
}

PyObject *__wrap_PyErr_Format(PyObject *type, const char *format, ...)
{
    mind_message(format);
    va_list args;
    va_start(args, format);
    PyErr_FormatV(type, format, args);
    va_end(args);
    return NULL;
}
