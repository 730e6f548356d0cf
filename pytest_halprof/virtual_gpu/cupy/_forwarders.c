/* C functions that call Python ones, to stand in for those that cupy_backends exports.
 *
 * All their parameters are integers or addresses, so one shape of function serves for any.
 * A signature is a letter for the result and one for each parameter: see capsules.py.
 */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include <stdint.h>
#include <string.h>

#define SLOT_COUNT 192
#define PARAMETERS                                                                     \
    intptr_t a, intptr_t b, intptr_t c, intptr_t d, intptr_t e, intptr_t f, intptr_t g, \
    intptr_t h, intptr_t i, intptr_t j, intptr_t k
#define ARGUMENTS (intptr_t[]){a, b, c, d, e, f, g, h, i, j, k}

static struct Slot {
    PyObject *function;
    char signature[16];
} slots[SLOT_COUNT], float_slot;
static int slots_used;

static PyObject *to_python(char letter, intptr_t value) {
    if (letter == 'O') return Py_NewRef((PyObject *)value);
    if (letter == 'z') return PyLong_FromSize_t(value);
    return PyLong_FromLongLong(letter == 'i' ? (int)value : letter == 'I' ? (intptr_t)(unsigned)value : value);
}

static PyObject *call(const struct Slot *slot, const intptr_t *values) {
    const char *letters = slot->signature + 1;
    PyObject *arguments = PyTuple_New(strlen(letters));
    for (int place = 0; arguments && letters[place]; place++) {
        PyTuple_SetItem(arguments, place, to_python(letters[place], values[place]));
    }
    PyObject *result = arguments ? PyObject_CallObject(slot->function, arguments) : NULL;
    Py_XDECREF(arguments);
    return result;
}

static intptr_t forward(const struct Slot *slot, const intptr_t *values) {
    PyObject *result = call(slot, values);
    if (slot->signature[0] == 'O') return (intptr_t)result;
    if (!result) return slot->signature[0] == 'i' ? -1 : 0; /* CuPy then looks for an exception. */
    intptr_t value = PyLong_AsLongLong(result);
    Py_DECREF(result);
    return value;
}

static float forward_float(PARAMETERS) {
    PyObject *result = call(&float_slot, ARGUMENTS);
    float value = result ? PyFloat_AsDouble(result) : 0;
    Py_XDECREF(result);
    return value;
}

#define EIGHT(each, n) each(n##0) each(n##1) each(n##2) each(n##3) each(n##4) each(n##5) each(n##6) each(n##7)
#define SIXTY_FOUR(each, n)                                                 \
    EIGHT(each, n##0) EIGHT(each, n##1) EIGHT(each, n##2) EIGHT(each, n##3) \
    EIGHT(each, n##4) EIGHT(each, n##5) EIGHT(each, n##6) EIGHT(each, n##7)
#define ALL(each) SIXTY_FOUR(each, 00) SIXTY_FOUR(each, 01) SIXTY_FOUR(each, 02)
#define DEFINE(octal) \
    static intptr_t forward_##octal(PARAMETERS) { return forward(&slots[octal], ARGUMENTS); }
#define LIST(octal) forward_##octal,

ALL(DEFINE)
static intptr_t (*const forwarders[SLOT_COUNT])(PARAMETERS) = {ALL(LIST)};

static PyObject *redirect(PyObject *module, PyObject *arguments) {
    PyObject *capsule, *function;
    const char *signature;
    if (!PyArg_ParseTuple(arguments, "OsO", &capsule, &signature, &function)) return NULL;
    int is_float = signature[0] == 'f';
    if (strlen(signature) > 12 || (is_float ? !!float_slot.function : slots_used == SLOT_COUNT)) {
        return PyErr_Format(PyExc_ValueError, "no forwarder is left for %s", signature);
    }
    void *forwarder = is_float ? (void *)forward_float : (void *)forwarders[slots_used];
    struct Slot *slot = is_float ? &float_slot : &slots[slots_used++];
    slot->function = Py_NewRef(function);
    strcpy(slot->signature, signature);
    return PyCapsule_SetPointer(capsule, forwarder) ? NULL : Py_NewRef(Py_None);
}

static PyObject *declaration(PyObject *module, PyObject *capsule) {
    const char *name = PyCapsule_GetName(capsule);
    return name ? PyUnicode_FromString(name) : NULL;
}

static PyObject *address(PyObject *module, PyObject *capsule) {
    void *pointer = PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule));
    return pointer ? PyLong_FromVoidPtr(pointer) : NULL;
}

static PyMethodDef methods[] = {
    {"redirect", redirect, METH_VARARGS},
    {"declaration", declaration, METH_O},
    {"address", address, METH_O},
    {NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_forwarders", NULL, -1, methods};

PyMODINIT_FUNC PyInit__forwarders(void) { return PyModule_Create(&definition); }
