/* Stand between CuPy's modules and its CUDA wrappers, which they call through C pointers.
 *
 * A trampoline that has no handler jumps to the original. They are written in C because a ctypes
 * callback cannot pass an exception back to its caller.
 *
 * A signature is the return type, a colon and the parameters, in Py_BuildValue's letters. Also:
 * "_" is Cython's skip_dispatch flag, and "*" its struct of optional arguments.
 */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <string.h>

typedef Py_ssize_t word; /* intptr_t and size_t */
typedef void (*function)(void);

typedef struct {
    const char *name;
    const char *signature;
    function trampoline;
    function original;
    PyObject *handler;
} Hook;

/* The handler runs in place of the original, with the same arguments. */
#define UNPACK(...) __VA_ARGS__
#define REPLACE(name, format, parameters, arguments)                                       \
    static PyObject *name##_trampoline(UNPACK parameters, int);                            \
    static Hook name##_hook = {#name, "O:" format "_", (function)name##_trampoline, 0, 0}; \
    static PyObject *name##_trampoline(UNPACK parameters, int skip) {                      \
        PyObject *handler = name##_hook.handler, *result;                                  \
        if (!handler) {                                                                    \
            return ((PyObject * (*)(UNPACK parameters, int)) name##_hook.original)(        \
                UNPACK arguments, skip);                                                   \
        }                                                                                  \
        Py_INCREF(handler);                                                                \
        result = PyObject_CallFunction(handler, "(" format ")", UNPACK arguments);         \
        Py_DECREF(handler);                                                                \
        return result;                                                                     \
    }

REPLACE(memcpy, "nnni", (word a, word b, word c, int d), (a, b, c, d))
REPLACE(memcpyAsync, "nnnin", (word a, word b, word c, int d, word e), (a, b, c, d, e))
REPLACE(memcpyPeer, "ninin", (word a, int b, word c, int d, word e), (a, b, c, d, e))
REPLACE(memcpyPeerAsync, "nininn", (word a, int b, word c, int d, word e, word f),
        (a, b, c, d, e, f))
REPLACE(memcpy2D, "nnnnnni", (word a, word b, word c, word d, word e, word f, int g),
        (a, b, c, d, e, f, g))
REPLACE(memcpy2DAsync, "nnnnnnin", (word a, word b, word c, word d, word e, word f, int g, word h),
        (a, b, c, d, e, f, g, h))
REPLACE(memcpy2DFromArray, "nnnnnnni",
        (word a, word b, word c, word d, word e, word f, word g, int h), (a, b, c, d, e, f, g, h))
REPLACE(memcpy2DFromArrayAsync, "nnnnnnnin",
        (word a, word b, word c, word d, word e, word f, word g, int h, word i),
        (a, b, c, d, e, f, g, h, i))
REPLACE(memcpy2DToArray, "nnnnnnni",
        (word a, word b, word c, word d, word e, word f, word g, int h), (a, b, c, d, e, f, g, h))
REPLACE(memcpy2DToArrayAsync, "nnnnnnnin",
        (word a, word b, word c, word d, word e, word f, word g, int h, word i),
        (a, b, c, d, e, f, g, h, i))
REPLACE(memcpy3D, "n", (word a), (a))
REPLACE(memcpy3DAsync, "nn", (word a, word b), (a, b))
REPLACE(memset, "nin", (word a, int b, word c), (a, b, c))
REPLACE(memsetAsync, "ninn", (word a, int b, word c, word d), (a, b, c, d))
REPLACE(graphLaunch, "nn", (word a, word b), (a, b))
REPLACE(streamDestroy, "n", (word a), (a))
REPLACE(streamSynchronize, "n", (word a), (a))
REPLACE(eventSynchronize, "n", (word a), (a))
REPLACE(free, "n", (word a), (a))
REPLACE(freeAsync, "nn", (word a, word b), (a, b))
REPLACE(launchKernel, "nIIIIIIInnn",
        (word a, unsigned b, unsigned c, unsigned d, unsigned e, unsigned f, unsigned g, unsigned h,
         word i, word j, word k),
        (a, b, c, d, e, f, g, h, i, j, k))
REPLACE(launchCooperativeKernel, "nIIIIIIInn",
        (word a, unsigned b, unsigned c, unsigned d, unsigned e, unsigned f, unsigned g, unsigned h,
         word i, word j),
        (a, b, c, d, e, f, g, h, i, j))

/* The same, with no arguments. */
#define REPLACE_PLAIN(name)                                                          \
    static PyObject *name##_trampoline(int);                                         \
    static Hook name##_hook = {#name, "O:_", (function)name##_trampoline, 0, 0};     \
    static PyObject *name##_trampoline(int skip) {                                   \
        PyObject *handler = Py_XNewRef(name##_hook.handler), *result;                \
        if (!handler) return ((PyObject * (*)(int)) name##_hook.original)(skip);     \
        result = PyObject_CallNoArgs(handler);                                       \
        Py_DECREF(handler);                                                          \
        return result;                                                               \
    }

REPLACE_PLAIN(deviceSynchronize)
REPLACE_PLAIN(get_memory_hooks)

/* Returns `result`, or 0 with an exception. The handler is told of it and of the first argument. */
static word tell(Hook *hook, word result, word first) {
    PyObject *handler, *answer;
    if (!hook->handler || PyErr_Occurred()) return result;
    handler = Py_NewRef(hook->handler);
    answer = PyObject_CallFunction(handler, "nn", result, first);
    Py_DECREF(handler);
    Py_XDECREF(answer);
    return answer ? result : 0;
}

/* The original runs first. These return an address or a handle. */
#define OBSERVE(name, format, parameters, arguments)                                       \
    static word name##_trampoline parameters;                                              \
    static Hook name##_hook = {#name, "n:" format, (function)name##_trampoline, 0, 0};     \
    static word name##_trampoline parameters {                                             \
        return tell(&name##_hook, ((word(*) parameters)name##_hook.original)arguments, (word)a); \
    }

OBSERVE(malloc, "n_", (word a, int skip), (a, skip))
OBSERVE(mallocManaged, "n_*", (word a, int skip, void *optional), (a, skip, optional))
OBSERVE(mallocAsync, "nn_", (word a, word b, int skip), (a, b, skip))
OBSERVE(mallocFromPoolAsync, "nnn_", (word a, word b, word c, int skip), (a, b, c, skip))
OBSERVE(moduleLoad, "O_", (PyObject *a, int skip), (a, skip))
OBSERVE(moduleLoadData, "O_", (PyObject *a, int skip), (a, skip))

/* CuPy's own hooks for its memory pools are per thread, and these two make ours every thread's. */
static Hook has_memory_hooks_hook;

static int has_memory_hooks(int skip) {
    return get_memory_hooks_hook.handler ? 1 : ((int (*)(int))has_memory_hooks_hook.original)(skip);
}

static Hook has_memory_hooks_hook = {"_has_memory_hooks", "i:_", (function)has_memory_hooks, 0, 0};

static Hook moduleGetFunction_hook, streamEndCapture_hook, streamBeginCapture_hook;
static Hook getDevice_hook, get_current_stream_ptr_hook;

/* These two return a handle, and always have a handler. */
static word as_word(PyObject *result) {
    word value = result ? PyLong_AsSsize_t(result) : 0;
    Py_XDECREF(result);
    return value;
}

static word moduleGetFunction(word module, PyObject *name, int skip) {
    return as_word(PyObject_CallFunction(moduleGetFunction_hook.handler, "nO", module, name));
}

static word streamEndCapture(word stream, int skip) {
    return as_word(PyObject_CallFunction(streamEndCapture_hook.handler, "(n)", stream));
}

/* Its optional arguments are opaque, so the handler is only told: +1 before, -1 if it failed. */
static PyObject *streamBeginCapture(word stream, int skip, void *optional) {
    PyObject *handler = streamBeginCapture_hook.handler, *type, *value, *traceback;
    PyObject *result = PyObject_CallFunction(handler, "ni", stream, 1);
    if (!result) return NULL;
    Py_DECREF(result);
    result = ((PyObject * (*)(word, int, void *)) streamBeginCapture_hook.original)(stream, skip,
                                                                                    optional);
    if (!result) {
        PyErr_Fetch(&type, &value, &traceback);
        Py_XDECREF(PyObject_CallFunction(handler, "ni", stream, -1));
        PyErr_Restore(type, value, traceback);
    }
    return result;
}

/* Work that we cannot see still asks for the stream, if only to allocate its result. */
static unsigned long long devices_used;
#ifdef _MSC_VER
#define _Thread_local __declspec(thread)
#endif
static _Thread_local unsigned long long lookups;

static void count_lookup(long device) {
    lookups++;
    if (0 <= device && device < 64) devices_used |= 1ULL << device;
}

static word get_current_stream_ptr(void) {
    word stream = ((word(*)(void))get_current_stream_ptr_hook.original)();
    int device;
    if (PyErr_Occurred()) return stream;
    device = ((int (*)(int))getDevice_hook.original)(0);
    if (device < 0) PyErr_Clear();
    count_lookup(device);
    return stream;
}

/* The wrappers of CUDA's libraries get this in its place. They ask once for each call. */
static Hook library_call_hook;

static word library_call(void) {
    word stream = get_current_stream_ptr();
    stream = tell(&library_call_hook, stream, 0);
    return PyErr_Occurred() ? -1 : stream;
}

static Hook library_call_hook = {"library_call", "n:", (function)library_call, 0, 0};
static Hook moduleGetFunction_hook = {"moduleGetFunction", "n:nO_", (function)moduleGetFunction, 0, 0};
static Hook streamEndCapture_hook = {"streamEndCapture", "n:n_", (function)streamEndCapture, 0, 0};
static Hook streamBeginCapture_hook = {"streamBeginCapture", "O:n_*", (function)streamBeginCapture, 0, 0};
static Hook get_current_stream_ptr_hook = {"get_current_stream_ptr", "n:", (function)get_current_stream_ptr, 0, 0};
static Hook getDevice_hook = {"getDevice", "i:_", 0, 0, 0}; /* Called, not replaced. */

static Hook *hooks[] = {
    &memcpy_hook, &memcpyAsync_hook, &memcpyPeer_hook, &memcpyPeerAsync_hook,
    &memcpy2D_hook, &memcpy2DAsync_hook, &memcpy2DFromArray_hook, &memcpy2DFromArrayAsync_hook,
    &memcpy2DToArray_hook, &memcpy2DToArrayAsync_hook, &memcpy3D_hook, &memcpy3DAsync_hook,
    &memset_hook, &memsetAsync_hook, &graphLaunch_hook, &streamDestroy_hook,
    &launchKernel_hook, &launchCooperativeKernel_hook, &moduleGetFunction_hook,
    &streamEndCapture_hook, &streamBeginCapture_hook, &getDevice_hook,
    &get_current_stream_ptr_hook, &library_call_hook, &deviceSynchronize_hook,
    &streamSynchronize_hook, &eventSynchronize_hook, &free_hook, &freeAsync_hook, &malloc_hook,
    &mallocManaged_hook, &mallocAsync_hook, &mallocFromPoolAsync_hook, &moduleLoad_hook,
    &moduleLoadData_hook, &get_memory_hooks_hook, &has_memory_hooks_hook, NULL,
};

static Hook *find(const char *name) {
    for (Hook **hook = hooks; *hook; hook++) {
        if (strcmp((*hook)->name, name) == 0) return *hook;
    }
    PyErr_SetString(PyExc_KeyError, name);
    return NULL;
}

/* No Py_RETURN_NONE below: newer headers take None for immortal, which it is not in 3.11. */
static PyObject *signature(PyObject *self, PyObject *args) {
    const char *name;
    Hook *hook = PyArg_ParseTuple(args, "s", &name) ? find(name) : NULL;
    return hook ? PyUnicode_FromString(hook->signature) : NULL;
}

static PyObject *capsule_name(PyObject *self, PyObject *capsule) {
    const char *name = PyCapsule_GetName(capsule);
    return PyErr_Occurred() ? NULL : PyUnicode_FromString(name ? name : "");
}

static PyObject *redirect(PyObject *self, PyObject *args) {
    const char *name;
    PyObject *capsule;
    Hook *hook = PyArg_ParseTuple(args, "sO", &name, &capsule) ? find(name) : NULL;
    function original;
    if (!hook) return NULL;
    original = (function)PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule));
    if (!original) return NULL;
    if (original != hook->trampoline) hook->original = original;
    if (hook->trampoline && PyCapsule_SetPointer(capsule, (void *)hook->trampoline)) return NULL;
    return Py_NewRef(Py_None);
}

/* Points a capsule at that address, or with 0 at `library_call`. Returns where it pointed. */
static PyObject *swap(PyObject *self, PyObject *args) {
    PyObject *capsule;
    word address;
    void *previous;
    if (!PyArg_ParseTuple(args, "On", &capsule, &address)) return NULL;
    previous = PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule));
    if (!previous || PyCapsule_SetPointer(capsule, address ? (void *)address : (void *)library_call))
        return NULL;
    return PyLong_FromSsize_t((word)previous);
}

static PyObject *set_handler(PyObject *self, PyObject *args) {
    const char *name;
    PyObject *handler, *previous;
    Hook *hook = PyArg_ParseTuple(args, "sO", &name, &handler) ? find(name) : NULL;
    if (!hook) return NULL;
    previous = hook->handler;
    hook->handler = handler == Py_None ? NULL : Py_NewRef(handler);
    Py_XDECREF(previous);
    return Py_NewRef(Py_None);
}

static PyObject *take_devices_used(PyObject *self, PyObject *unused) {
    unsigned long long used = devices_used;
    devices_used = 0;
    return PyLong_FromUnsignedLongLong(used);
}

static PyObject *thread_lookups(PyObject *self, PyObject *unused) {
    return PyLong_FromUnsignedLongLong(lookups);
}

static PyObject *note_lookup(PyObject *self, PyObject *number) {
    long device = PyLong_AsLong(number);
    if (PyErr_Occurred()) return NULL;
    count_lookup(device);
    return Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"note_lookup", note_lookup, METH_O, NULL},
    {"thread_lookups", thread_lookups, METH_NOARGS, NULL},
    {"signature", signature, METH_VARARGS, NULL},
    {"capsule_name", capsule_name, METH_O, NULL},
    {"redirect", redirect, METH_VARARGS, NULL},
    {"swap", swap, METH_VARARGS, NULL},
    {"set_handler", set_handler, METH_VARARGS, NULL},
    {"take_devices_used", take_devices_used, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_trampolines", NULL, -1, methods};

PyMODINIT_FUNC PyInit__trampolines(void) { return PyModule_Create(&definition); }
