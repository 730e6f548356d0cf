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
    int is_initialized, is_static, recursion[3], is_in_tracer, traced_event;
    unsigned char *use_tracing; /* The first member of its _PyCFrame. */
    void *profile_function, *trace_function;
    PyObject *profile_object;
} Thread;

enum { CALL = 0, RETURN = 3, C_CALL = 4 }; /* PyTrace_CALL and so on */
static PyObject *tracked_word, *call_word, *return_word, *other_word;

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

/* Other threads get no filter, since any event may be their first in the call. */
static int forward(PyObject *callback, PyFrameObject *frame, int event, PyObject *argument) {
    PyObject *word = event == CALL ? call_word : event == RETURN ? return_word : other_word;
    argument = event == C_CALL ? argument : Py_None;
    Py_DecRef(PyObject_CallFunctionObjArgs(callback, frame, word, argument, NULL));
    return PyErr_Occurred() ? -1 : 0;
}

/* Gives every other thread whose callback is `before` the callback `after`. None is no callback.
 * Returns how many have another.
 *
 * No Python code may run meanwhile, or a thread could end and be freed. So this writes to each
 * thread itself: _PyEval_SetProfile would call the audit hooks. */
static PyObject *replace_on_other_threads(PyObject *self, PyObject *args) {
    PyObject *before, *after;
    if (!PyArg_ParseTuple(args, "OO", &before, &after))
        return NULL;
    Thread *current = (Thread *)PyThreadState_Get(), *thread = current;
    long others = 0;
    while (thread->previous)
        thread = thread->previous;
    for (; thread; thread = thread->next) {
        if (thread == current || !thread->is_initialized)
            continue;
        if (before == Py_None ? !!thread->profile_function : thread->profile_object != before) {
            others++;
            continue;
        }
        Py_DecRef(thread->profile_object); /* `args` keeps it alive. */
        thread->profile_object = after == Py_None ? NULL : Py_NewRef(after);
        thread->profile_function = after == Py_None ? NULL : (void *)forward;
        int is_traced = thread->profile_function || thread->trace_function;
        *thread->use_tracing = is_traced && !thread->is_in_tracer ? 255 : 0;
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
        || !(return_word = PyUnicode_InternFromString("return"))
        || !(other_word = PyUnicode_InternFromString("other")))
        return NULL;
    return PyModule_Create(&definition);
}
