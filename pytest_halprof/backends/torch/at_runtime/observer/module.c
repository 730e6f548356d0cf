/* What Python calls, and how Python is called. */
#include "observer.h"

#include <pthread.h>

EXPORTED Layout observer_layout;
_Thread_local Thread this_thread;
bool is_on, is_timing;
static PyObject *callbacks[CALLBACK_COUNT];

bool is_python_thread(void) { return PyGILState_GetThisThreadState(); }

static int raise_again(void *error) {
    PyErr_SetObject((PyObject *)Py_TYPE((PyObject *)error), error);
    Py_DECREF((PyObject *)error);
    return -1;
}

/* An interrupt or a timeout cannot pass through PyTorch, so it is raised once Python runs again. */
static void postpone_error(void) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback) PyException_SetTraceback(error, traceback);
    if (Py_AddPendingCall(raise_again, error)) Py_DECREF(error);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
}

/* Returns its result if that is a number, and -1 if it has failed or is not set. */
long call_python(int callback, const char *format, ...) {
    if (!callbacks[callback] || !is_python_thread()) return -1;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *type, *error, *traceback, *function = Py_XNewRef(callbacks[callback]);
    long number = -1;
    PyErr_Fetch(&type, &error, &traceback); /* An op may be ending with one. */
    this_thread.mutes++;
    va_list values;
    va_start(values, format);
    PyObject *args = function ? Py_VaBuildValue(format, values) : NULL;
    va_end(values);
    PyObject *result = args ? PyObject_CallObject(function, args) : NULL;
    if (result) number = result == Py_None ? 0 : PyLong_AsLong(result);
    if (PyErr_Occurred()) postpone_error();
    Py_XDECREF(result);
    Py_XDECREF(args);
    Py_XDECREF(function);
    this_thread.mutes--;
    PyErr_Restore(type, error, traceback);
    PyGILState_Release(gil);
    return number;
}

void report(Thread *thread, long op) {
    Tensors tensors = op == NO_OP ? (Tensors){0} : thread->tensors;
    int64_t launches = thread->launches;
    bool has_begun = thread->has_begun;
    thread->launches = 0, thread->has_begun = thread->has_events = false;
    if (!is_on && !has_begun) return;
    uint64_t devices = tensors.devices ?: tensors.named_devices ?: 1ULL << CURRENT_DEVICE;
    call_python(REPORT, "(lkklkO&)", op, devices, tensors.dtypes, launches, tensors.bytes,
                take_events, thread);
}

static PyObject *set_callbacks(PyObject *self, PyObject *args) {
    for (int index = 0; index < CALLBACK_COUNT; index++) {
        PyObject *given = PyTuple_GetItem(args, index), *before = callbacks[index];
        if (!given) return NULL;
        callbacks[index] = given == Py_None ? NULL : Py_NewRef(given);
        Py_XDECREF(before);
    }
    forget_ops();
    forget_events();
    Py_RETURN_NONE;
}

static PyObject *switch_to(PyObject *self, PyObject *args) {
    int on, timing;
    if (!PyArg_ParseTuple(args, "pp", &on, &timing)) return NULL;
    is_on = on, is_timing = timing;
    Py_RETURN_NONE;
}

static PyObject *mute(PyObject *self, PyObject *is_muted) {
    this_thread.mutes += is_muted == Py_True ? 1 : -1;
    Py_RETURN_NONE;
}

static PyObject *flush(PyObject *self, PyObject *unused) {
    Thread *thread = &this_thread;
    if (thread->has_events && !thread->record && !thread->mutes) report(thread, NO_OP);
    Py_RETURN_NONE;
}

static PyObject *notice_libraries(PyObject *self, PyObject *unused) {
    observer_notice_libraries();
    Py_RETURN_NONE;
}

static PyObject *take_all(PyObject *self, PyObject *unused) { return take_events(NULL); }

static PyObject *take_devices(PyObject *self, PyObject *unused) {
    return PyLong_FromUnsignedLong(__atomic_exchange_n(&devices_used, 0, __ATOMIC_RELAXED));
}

static PyMethodDef methods[] = {
    {"set_callbacks", set_callbacks, METH_VARARGS, NULL},
    {"switch", switch_to, METH_VARARGS, NULL},
    {"enter_op", enter_op, METH_VARARGS, NULL},
    {"leave_op", leave_op, METH_O, NULL},
    {"mute", mute, METH_O, NULL},
    {"flush", flush, METH_NOARGS, NULL},
    {"notice_libraries", notice_libraries, METH_NOARGS, NULL},
    {"take_events", take_all, METH_NOARGS, NULL},
    {"take_releases", take_releases, METH_NOARGS, NULL},
    {"take_devices", take_devices, METH_NOARGS, NULL},
    {NULL},
};

static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_observer", NULL, -1, methods};

static void in_forked_child(void) {
    is_on = false;
    unlock();
}

PyMODINIT_FUNC PyInit__observer(void) {
    static bool has_begun;
    if (!has_begun) has_begun = !pthread_atfork(lock, unlock, in_forked_child);
    return PyModule_Create(&module);
}
