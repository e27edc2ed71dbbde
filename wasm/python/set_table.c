/*
 * The module `_set_table`. A set's order depends on its table, so the drivers carry that between
 * tiers: a byte for each slot, and where pop() looks next. A kernel reaches it through ctypes.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "hooks.h"

enum mark {
    EMPTY,
    USED,
    DUMMY
};

/* read(set) -> (finger, marks) */
static PyObject *read_table(PyObject *module, PyObject *object)
{
    if (!PyAnySet_Check(object))
        return PyErr_Format(PyExc_TypeError, "not a set");
    PySetObject *set = (PySetObject *)object;
    PyObject *marks = PyBytes_FromStringAndSize(NULL, set->mask + 1);
    for (Py_ssize_t i = 0; marks && i <= set->mask; i++) {
        PyObject *key = set->table[i].key;
        PyBytes_AS_STRING(marks)[i] = (char)(!key ? EMPTY : key == _PySet_Dummy ? DUMMY : USED);
    }
    return Py_BuildValue("nN", set->finger, marks);
}

/* write(new_set, finger, marks, items) */
static PyObject *write_table(PyObject *module, PyObject *args)
{
    PySetObject *set;
    PyObject *items;
    const char *marks;
    Py_ssize_t finger, size, counts[3] = { 0 };
    if (!PyArg_ParseTuple(args, "Ony#O", &set, &finger, &marks, &size, &items) ||
        !(items = PySequence_Tuple(items)))
        return NULL;
    for (Py_ssize_t i = 0; i < size; i++)
        counts[marks[i] == EMPTY || marks[i] == USED ? marks[i] : DUMMY]++;
    if (!PyAnySet_Check(set) || set->fill || set->table != set->smalltable ||
        size < PySet_MINSIZE || size & (size - 1) || !counts[EMPTY] ||
        counts[USED] != PyTuple_GET_SIZE(items))
        return PyErr_Format(PyExc_ValueError, "not the table of a new set");

    setentry *table = size == PySet_MINSIZE ? set->smalltable : PyMem_Calloc(size, sizeof(*table));
    if (!table)
        return PyErr_NoMemory();
    set->table = table;
    set->mask = size - 1;
    set->finger = finger;
    for (Py_ssize_t i = 0; i < size; i++) {
        if (marks[i] == USED) {
            PyObject *key = PyTuple_GET_ITEM(items, set->used);
            Py_hash_t hash = PyObject_Hash(key);
            if (hash == -1)
                return NULL;
            table[i] = (setentry){ Py_NewRef(key), hash };
            set->ordered_by_address |= hook_is_hashed_by_address(key);
            set->used++;
        } else if (marks[i] != EMPTY) {
            table[i] = (setentry){ _PySet_Dummy, -1 };
        }
        set->fill += marks[i] != EMPTY;
    }
    Py_DECREF(items);
    Py_RETURN_NONE;
}

PyObject *set_table_create(void)
{
    static PyMethodDef functions[] = {
        { "read", read_table, METH_O },
        { "write", write_table, METH_VARARGS },
        { 0 },
    };
    static PyModuleDef module = { PyModuleDef_HEAD_INIT, "_set_table", .m_methods = functions };
    return PyModule_Create(&module);
}
