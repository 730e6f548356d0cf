/* A profile function for Python 3.11 that spares the tracker the events that it would ignore.
 *
 * Its object is the tracker's own callback, whose attribute `tracked` maps the id of each code
 * object that it has seen to a func, or to None. The caller installs it, through ctypes, because
 * PyEval_SetProfile is not in the stable ABI.
 */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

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

static PyMethodDef methods[] = {{"address", address, METH_NOARGS, NULL}, {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_profile_filter", NULL, -1, methods};

PyMODINIT_FUNC PyInit__profile_filter(void) {
    if (!(tracked_word = PyUnicode_InternFromString("tracked"))
        || !(call_word = PyUnicode_InternFromString("call"))
        || !(return_word = PyUnicode_InternFromString("return")))
        return NULL;
    return PyModule_Create(&definition);
}
