/*
 * The module's two entries. prepare() starts Python and answers with the whole of its memory;
 * run() is only ever called on a fresh copy of that. So nothing here frees what it takes.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <marshal.h>
#include <unistd.h>

#include "host.h"

#define EXPORT(name) __attribute__((export_name(name)))
#define PAGE 65536

/* Unused heap that is made part of the image, where a small cell's pages are quickest to reset. */
#define SPARE_HEAP (32 * PAGE)

extern char __heap_base;
PyObject *set_table_create(void);

bool cell_has_begun;
static size_t heap_used, heap_limit = SIZE_MAX;
static PyObject *boot; /* the globals of boot.py */

static _Noreturn void give_up(const char *reason)
{
    host_give_up(reason, strlen(reason));
}

/* The memory has its full size from the start, because WebAssembly's cannot shrink again. */
void *sbrk(intptr_t more)
{
    char *end = &__heap_base + heap_used;
    if (more < 0 || (size_t)more > heap_limit - heap_used)
        give_up("it needs more memory than cascade.wasm_memory");
    heap_used += more;
    return end;
}

static PyObject *checked(PyObject *result)
{
    if (result)
        return result;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    PyObject *text = PyObject_Str(value);
    const char *reason = text ? PyUnicode_AsUTF8(text) : NULL;
    give_up(reason && *reason ? reason : Py_TYPE(value)->tp_name);
}

static void check_status(PyStatus status)
{
    if (PyStatus_Exception(status))
        give_up(status.err_msg ?: "Python does not start");
}

static PyObject *read_order(size_t len)
{
    PyObject *bytes = checked(PyBytes_FromStringAndSize(NULL, len));
    host_read_order(PyBytes_AS_STRING(bytes), len);
    return bytes;
}

static PyObject *unmarshal(size_t offset, size_t len)
{
    char *data = malloc(len);
    host_read_library(data, len, offset);
    PyObject *value = PyMarshal_ReadObjectFromString(data, len);
    free(data);
    return value;
}

static PyObject *read_library(PyObject *self, PyObject *args)
{
    Py_ssize_t offset, len;
    return PyArg_ParseTuple(args, "nn", &offset, &len) ? unmarshal(offset, len) : NULL;
}

/* Stops short of the first import from the library, which needs the finder of boot.py. */
static void start_core(void)
{
    PyPreConfig early;
    PyPreConfig_InitIsolatedConfig(&early);
    early.utf8_mode = 1;
    check_status(Py_PreInitialize(&early));

    PyImport_AppendInittab("_set_table", set_table_create);

    PyConfig config;
    PyConfig_InitIsolatedConfig(&config);
    config._init_main = 0;
    config.use_hash_seed = 1;
    config.hash_seed = 0;
    config.site_import = 0;
    config.module_search_paths_set = 1;
    check_status(PyConfig_SetString(&config, &config.home, L"/usr"));
    check_status(PyConfig_SetString(&config, &config.executable, L"/usr/bin/python3"));
    check_status(Py_InitializeFromConfig(&config));
}

/* The library is laid out by pack.py. */
static void load_boot(void)
{
    static PyMethodDef reader = { "read_library", read_library, METH_VARARGS };
    uint32_t place[2];
    host_read_library(place, sizeof(place), 0);
    PyObject *code_and_index = checked(unmarshal(place[0], place[1]));
    boot = checked(Py_BuildValue("{ss sO sN}", "__name__", "boot", "LIBRARY",
                                 PyTuple_GET_ITEM(code_and_index, 1), reader.ml_name,
                                 PyCFunction_New(&reader, NULL)));
    checked(PyEval_EvalCode(PyTuple_GET_ITEM(code_and_index, 0), boot, boot));
}

EXPORT("prepare") void prepare(size_t drivers_len, size_t unused, size_t memory)
{
    start_core();
    load_boot();
    check_status(_Py_InitializeMain());
    checked(PyObject_CallOneArg(PyDict_GetItemString(boot, "prepare"), read_order(drivers_len)));

    uintptr_t end = (uintptr_t)sbrk(0) + SPARE_HEAP;
    host_answer(NULL, end - end % PAGE, NULL, 0);
}

EXPORT("run") void run(size_t request_len, size_t state_len, size_t memory)
{
    cell_has_begun = true;
    heap_limit = heap_used + memory;
    PyObject *request = read_order(request_len), *state = read_order(state_len);
    PyObject *answer = checked(
        PyObject_CallFunctionObjArgs(PyDict_GetItemString(boot, "run"), request, state, NULL));

    const char *events, *change;
    Py_ssize_t events_len, change_len;
    if (!PyArg_ParseTuple(answer, "y#y#", &events, &events_len, &change, &change_len))
        checked(NULL);
    host_answer(events, events_len, change, change_len);
}
