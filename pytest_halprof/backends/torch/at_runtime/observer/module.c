/* What Python calls, and how Python is called. */
#include "observer.h"

#include <pthread.h>

EXPORTED Layout observer_layout;
_Thread_local Thread this_thread;
struct State state;
bool has_lost_events;
static PyObject *callbacks[CALLBACK_COUNT];
/* It guards the logs, and is never held while anything else is waited for. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void lock(void) { pthread_mutex_lock(&mutex); }
void unlock(void) { pthread_mutex_unlock(&mutex); }

bool grow(void **items, size_t *capacity, size_t item_size) {
    void *larger = realloc(*items, (2 * *capacity + 4) * item_size);
    if (larger) *items = larger, *capacity = 2 * *capacity + 4;
    has_lost_events |= !larger;
    return larger;
}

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

/* Python answers with the site's number, above a bit that says whether it may be repeated. */
static long tell(const Thread *of, long op, const Tensors *tensors, long launches, bool has_blocks) {
    uint64_t devices = tensors->devices ?: tensors->named_devices ?: 1ULL << CURRENT_DEVICE;
    long answer = call_python(REPORT, "(lkklkiO&)", op, devices, tensors->dtypes, launches,
                              tensors->bytes, has_blocks, take_events, of);
    return answer < 0 ? 0 : answer;
}

static long tell_or_repeat(Thread *thread, long op, const Tensors *tensors, long launches, bool has_blocks) {
    PyGILState_STATE gil = PyGILState_Ensure();
    thread->mutes++;
    uint64_t key = site_key(op, tensors);
    thread->mutes--;
    long site = is_batch_full() ? -1 : repeat_site(key, launches, tensors->bytes);
    if (site < 0) {
        long answer = tell(thread, op, tensors, launches, has_blocks);
        site = answer >> 1;
        if (answer & 1) remember_site(key, site);
    }
    PyGILState_Release(gil);
    return site;
}

void report(Thread *thread, long op) {
    Tensors tensors = op == NO_OP ? (Tensors){0} : thread->tensors;
    long launches = thread->launches;
    bool has_begun = thread->has_begun, has_blocks = thread->has_blocks;
    /* One that may launch and has not is perhaps being captured. */
    bool is_plain = !thread->has_events && !has_begun && (launches || op == NO_OP || !thread->may_launch);
    thread->launches = 0, thread->has_begun = thread->has_events = thread->has_blocks = false;
    if (state.repeating == thread && is_plain) {
        place_blocks(thread, tell_or_repeat(thread, op, &tensors, launches, has_blocks));
    } else if (state.is_on || has_begun) {
        place_blocks(thread, tell(thread, op, &tensors, launches, has_blocks) >> 1);
    }
}

static PyObject *set_callbacks(PyObject *self, PyObject *args) {
    for (int index = 0; index < CALLBACK_COUNT; index++) {
        PyObject *given = PyTuple_GetItem(args, index), *before = callbacks[index];
        if (!given) return NULL;
        callbacks[index] = given == Py_None ? NULL : Py_NewRef(given);
        Py_XDECREF(before);
    }
    forget_ops();
    PyObject *context = PyTuple_GetItem(args, CALLBACK_COUNT);
    if (!context) return NULL;
    forget_sites(context);
    forget_events();
    forget_blocks();
    has_lost_events = false;
    Py_RETURN_NONE;
}

static PyObject *switch_to(PyObject *self, PyObject *args) {
    struct State given = {0};
    int may_repeat;
    if (!PyArg_ParseTuple(args, "pppp", &given.is_on, &given.is_timing, &given.is_counting, &may_repeat)) {
        return NULL;
    }
    given.repeating = may_repeat ? &this_thread : NULL;
    state = given;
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

static PyObject *flush_all(PyObject *self, PyObject *unused) {
    bool has_blocks = has_unplaced_blocks();
    if (has_blocks || has_any_events()) place_blocks(NULL, tell(NULL, NO_OP, &(Tensors){0}, 0, has_blocks) >> 1);
    Py_RETURN_NONE;
}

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
    {"flush_all", flush_all, METH_NOARGS, NULL},
    {"take_blocks", take_blocks, METH_NOARGS, NULL},
    {"take_repeats", take_repeats, METH_NOARGS, NULL},
    {"take_times", take_times, METH_NOARGS, NULL},
    {"take_devices", take_devices, METH_NOARGS, NULL},
    {NULL},
};

static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_observer", NULL, -1, methods};

static void in_forked_child(void) {
    state = (struct State){0};
    unlock();
}

PyMODINIT_FUNC PyInit__observer(void) {
    static bool has_begun;
    if (!has_begun) has_begun = !pthread_atfork(lock, unlock, in_forked_child);
    return PyModule_Create(&module);
}
