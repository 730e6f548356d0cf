/* Identifies the running frames and where each is, several times faster than Python can. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <string.h>

/* Every supported Python exports these, though they are not in the stable ABI. */
PyAPI_FUNC(PyFrameObject *) PyFrame_GetBack(PyFrameObject *);
PyAPI_FUNC(int) PyFrame_GetLasti(PyFrameObject *);

enum { USUAL_WORDS = 256 };

static PyObject *stack_key(PyObject *self, PyObject *base) {
    uintptr_t usual[USUAL_WORDS], *words = usual;
    size_t count = 0, capacity = USUAL_WORDS;
    PyFrameObject *frame = PyThreadState_GetFrame(PyThreadState_Get());
    while (frame && (PyObject *)frame != base) {
        if (count == capacity) {
            uintptr_t *larger = PyMem_Malloc((capacity *= 2) * sizeof *words);
            if (!larger) {
                PyErr_NoMemory();
                break;
            }
            memcpy(larger, words, count * sizeof *words);
            if (words != usual) PyMem_Free(words);
            words = larger;
        }
        PyObject *code = (PyObject *)PyFrame_GetCode(frame), *inner = (PyObject *)frame;
        words[count++] = (uintptr_t)code;
        words[count++] = PyFrame_GetLasti(frame);
        frame = PyFrame_GetBack(frame);
        Py_DECREF(code);
        Py_DECREF(inner);
    }
    Py_XDECREF((PyObject *)frame);
    PyObject *key = PyErr_Occurred() ? NULL : PyBytes_FromStringAndSize((char *)words, count * sizeof *words);
    if (words != usual) PyMem_Free(words);
    return key;
}

static PyMethodDef methods[] = {{"stack_key", stack_key, METH_O, NULL}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_stack_key", NULL, -1, methods};

PyMODINIT_FUNC PyInit__stack_key(void) { return PyModule_Create(&module); }
