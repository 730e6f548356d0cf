/* A profile function for Python 3.11 that spares the tracker the events that it would ignore.
 *
 * Its object is the tracker's own callback, whose attribute `tracked` maps the id of each code
 * object that it has seen to a func, or to None. The caller installs it, through ctypes, because
 * PyEval_SetProfile is not in the stable ABI.
 */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

/* How Python 3.11's PyThreadState begins. No other version uses this module. */
typedef struct Thread {
    struct Thread *previous, *next;
    void *interpreter;
    int counters[7];
    void *c_frame, *profile_function, *trace_function;
    PyObject *profile_object;
} Thread;

enum { CALL = 0, RETURN = 3 }; /* PyTrace_CALL and PyTrace_RETURN */
static PyObject *tracked_word, *call_word, *return_word;

static int filter(PyObject *callback, PyFrameObject *frame, int event, PyObject *unused) {
    if (event != CALL && event != RETURN)
        return 0;
    PyObject *code = (PyObject *)PyFrame_GetCode(frame);
    PyObject *id = PyLong_FromVoidPtr(code);
    PyObject *tracked = id ? PyObject_GetAttr(callback, tracked_word) : NULL;
    int is_ignored = tracked && PyDict_GetItemWithError(tracked, id) == Py_None;
    Py_DECREF(code);
    Py_XDECREF(id);
    Py_XDECREF(tracked);
    if (!is_ignored && !PyErr_Occurred()) {
        PyObject *word = event == CALL ? call_word : return_word;
        Py_DecRef(PyObject_CallFunctionObjArgs(callback, frame, word, Py_None, NULL));
    }
    return PyErr_Occurred() ? -1 : 0;
}

static PyObject *address(PyObject *self, PyObject *unused) {
    return PyLong_FromVoidPtr((void *)filter);
}

static PyObject *is_installed(PyObject *self, PyObject *unused) {
    return PyBool_FromLong(((Thread *)PyThreadState_Get())->profile_function == (void *)filter);
}

/* Gives every other thread whose callback is `before` the callback `after`. None is no callback.
 * Returns how many have another. It is C so that no thread can end in the middle. */
static PyObject *replace_on_other_threads(PyObject *self, PyObject *args) {
    unsigned long long setter;
    PyObject *before, *after;
    if (!PyArg_ParseTuple(args, "KOO", &setter, &before, &after))
        return NULL;
    int (*set_profile)(Thread *, void *, PyObject *) = (void *)(uintptr_t)setter;
    Thread *current = (Thread *)PyThreadState_Get(), *thread = current;
    long others = 0;
    while (thread->previous)
        thread = thread->previous;
    for (; thread; thread = thread->next) {
        if (thread == current)
            continue;
        if (before == Py_None ? thread->profile_function != NULL : thread->profile_object != before)
            others++;
        else if (after == Py_None ? set_profile(thread, NULL, NULL)
                                  : set_profile(thread, (void *)filter, after))
            return NULL;
    }
    return PyLong_FromLong(others);
}

static PyMethodDef methods[] = {
    {"address", address, METH_NOARGS, NULL},
    {"is_installed", is_installed, METH_NOARGS, NULL},
    {"replace_on_other_threads", replace_on_other_threads, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_profile_filter", NULL, -1, methods};

PyMODINIT_FUNC PyInit__profile_filter(void) {
    if (!(tracked_word = PyUnicode_InternFromString("tracked"))
        || !(call_word = PyUnicode_InternFromString("call"))
        || !(return_word = PyUnicode_InternFromString("return")))
        return NULL;
    return PyModule_Create(&definition);
}
