/* Times a tiny kernel that its func has launched before in this round.
 *
 * This is the lock, `start_when_idle` and `Recorder.kernel` in one step. In Python they add a
 * third to such a launch, even what is off the clock, since it cools the caches for the next. Any
 * other call is passed on to the Python code, which also serves where this could not be compiled.
 */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

typedef struct {
    PyObject_HEAD
    PyObject *parts;
    /* Held until the next launch, so that the driver frees it off the clock. */
    PyObject *last_event;
    long long tiny_ns;
    Py_ssize_t wait_list_at;
} Relauncher;

enum { CLOCK, STATES, ACQUIRE, RELEASE, LAUNCHES, OTHERWISE };
enum { QUEUE, KERNEL, NAME, REAL, FINISH, PROFILING };  /* extended.Launch */
enum { OWN_QUEUE, OWN_FINISH, READ, START_KEY, END_KEY }; /* extended.ProfilingQueue */
enum { OWNER, BRANCH };                                 /* thread_state.Open */
#define PART(self, index) PyTuple_GetItem((self)->parts, index)

#define WORDS(X) \
    X(stack) X(depth) X(overhead) X(on_device) X(children) X(count) X(nanoseconds) X(kernel) \
    X(idle_wait)
#define DECLARE(word) static PyObject *word##_;
WORDS(DECLARE)

/* These take a new reference, or NULL. After a failure they do nothing, and leave it set. */
static long long as_number(PyObject *object) {
    long long number = object ? PyLong_AsLongLong(object) : 0;
    Py_XDECREF(object);
    return number;
}

static long long now(Relauncher *self) {
    return PyErr_Occurred() ? 0 : as_number(PyObject_CallNoArgs(PART(self, CLOCK)));
}

static long long get(PyObject *owner, PyObject *name) {
    return PyErr_Occurred() ? 0 : as_number(PyObject_GetAttr(owner, name));
}

static void add(PyObject *owner, PyObject *name, long long amount) {
    PyObject *sum = PyLong_FromLongLong(get(owner, name) + amount);
    if (!PyErr_Occurred())
        PyObject_SetAttr(owner, name, sum);
    Py_XDECREF(sum);
}

static void call(PyObject *function) {
    if (!PyErr_Occurred())
        Py_DecRef(PyObject_CallNoArgs(function));
}

/* The next three return a new reference, or NULL if there is none or on failure. */
static PyObject *find_state(Relauncher *self) {
    PyObject *thread = PyLong_FromUnsignedLong(PyThread_get_thread_ident());
    PyObject *state = thread ? PyDict_GetItemWithError(PART(self, STATES), thread) : NULL;
    Py_XDECREF(thread);
    return state && !get(state, depth_) && !PyErr_Occurred() ? Py_NewRef(state) : NULL;
}

static PyObject *find_launch(Relauncher *self, PyObject *args) {
    Py_ssize_t given = PyTuple_Size(args), wait_list_at = self->wait_list_at;
    PyObject *launches = PART(self, LAUNCHES);
    if (given <= KERNEL)
        return NULL;
    if (given > wait_list_at && PyObject_IsTrue(PyTuple_GetItem(args, wait_list_at)))
        return NULL;
    for (Py_ssize_t index = 0; index < PyList_Size(launches); index++) {
        PyObject *launch = PyList_GetItem(launches, index);
        if (PyTuple_GetItem(launch, KERNEL) == PyTuple_GetItem(args, KERNEL)
            && PyTuple_GetItem(launch, QUEUE) == PyTuple_GetItem(args, QUEUE))
            return Py_NewRef(launch);
    }
    return NULL;
}

static PyObject *find_slot(PyObject *state, PyObject *launch) {
    PyObject *slot = NULL, *stack = PyObject_GetAttr(state, stack_);
    if (stack && PyList_Size(stack) > 0) {
        PyObject *open = PyList_GetItem(stack, PyList_Size(stack) - 1);
        PyObject *children = PyObject_GetAttr(PyTuple_GetItem(open, BRANCH), children_);
        PyObject *key = PyTuple_Pack(
            3, kernel_, PyTuple_GetItem(launch, NAME), PyTuple_GetItem(open, OWNER));
        if (children && key)
            slot = Py_XNewRef(PyDict_GetItemWithError(children, key));
        Py_XDECREF(children);
        Py_XDECREF(key);
    }
    Py_XDECREF(stack);
    return slot;
}

static long long timestamp(PyObject *profiling, PyObject *event, int key) {
    PyObject *read = PyTuple_GetItem(profiling, READ);
    return as_number(PyErr_Occurred() ? NULL : PyObject_CallFunctionObjArgs(read, event, PyTuple_GetItem(profiling, key), NULL));
}

/* Launches and waits. Returns the event, and sets `elapsed` if the device has timed it. */
static PyObject *launch_and_finish(PyObject *args, PyObject *launch, long long *elapsed) {
    PyObject *profiling = PyTuple_GetItem(launch, PROFILING), *real = PyTuple_GetItem(launch, REAL);
    if (profiling == Py_None) {
        PyObject *event = PyObject_Call(real, args, NULL);
        call(PyTuple_GetItem(launch, FINISH));
        return event;
    }
    PyObject *changed = PyTuple_New(PyTuple_Size(args));
    if (!changed)
        return NULL;
    PyTuple_SetItem(changed, QUEUE, Py_NewRef(PyTuple_GetItem(profiling, OWN_QUEUE)));
    for (Py_ssize_t index = KERNEL; index < PyTuple_Size(args); index++)
        PyTuple_SetItem(changed, index, Py_NewRef(PyTuple_GetItem(args, index)));
    PyObject *event = PyObject_Call(real, changed, NULL);
    Py_DECREF(changed);
    call(PyTuple_GetItem(profiling, OWN_FINISH));
    if (PyErr_Occurred())
        return event;
    long long start = timestamp(profiling, event, START_KEY), end = timestamp(profiling, event, END_KEY);
    if (!PyErr_Occurred() && end >= start)
        *elapsed = end - start;
    PyErr_Clear();
    return event;
}

/* Call it with the lock, which it releases. */
static PyObject *run(Relauncher *self, PyObject *args, PyObject *state, PyObject *launch,
                     PyObject *slot, long long stopped) {
    PyObject *result = NULL, *type, *error, *traceback;
    add(state, depth_, 1);
    long long idle = now(self), elapsed = -1;
    call(PyTuple_GetItem(launch, FINISH));
    long long start = now(self);
    if (!PyErr_Occurred())
        result = launch_and_finish(args, launch, &elapsed);
    if (elapsed < 0)
        elapsed = now(self) - start;
    long long busy = start - idle - get(state, idle_wait_);
    long long attributed = elapsed + (busy > 0 ? busy : 0);
    add(slot, count_, 1);
    add(slot, nanoseconds_, elapsed);
    add(state, on_device_, attributed);

    PyErr_Fetch(&type, &error, &traceback);
    PyObject *earlier_event = self->last_event;
    self->last_event = Py_XNewRef(result);
    Py_XDECREF(earlier_event);
    add(state, depth_, -1);
    call(PART(self, RELEASE));
    if (type)
        PyErr_Restore(type, error, traceback);
    add(state, overhead_, now(self) - stopped - attributed);
    if (PyErr_Occurred())
        Py_CLEAR(result);
    return result;
}

static PyObject *relaunch(PyObject *object, PyObject *args, PyObject *kwargs) {
    Relauncher *self = (Relauncher *)object;
    PyObject *state = NULL, *launch = NULL, *slot = NULL, *result = NULL;
    long long stopped = now(self);
    if (!PyErr_Occurred() && !(kwargs && PyDict_Size(kwargs)) && (launch = find_launch(self, args))
        && (state = find_state(self)) && (slot = find_slot(state, launch))
        && get(slot, nanoseconds_) < get(slot, count_) * self->tiny_ns && !PyErr_Occurred()
        && as_number(PyObject_CallFunctionObjArgs(PART(self, ACQUIRE), Py_False, NULL)))
        result = run(self, args, state, launch, slot, stopped);
    else if (!PyErr_Occurred())
        result = PyObject_Call(PART(self, OTHERWISE), args, kwargs);
    Py_XDECREF(state);
    Py_XDECREF(launch);
    Py_XDECREF(slot);
    return result;
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *any, *states, *launches;
    long long tiny_ns;
    Py_ssize_t wait_list_at;
    if (!PyArg_ParseTuple(args, "OO!OOO!OnL", &any, &PyDict_Type, &states, &any, &any, &PyList_Type,
                          &launches, &any, &wait_list_at, &tiny_ns))
        return NULL;
    Relauncher *self = (Relauncher *)PyType_GenericAlloc(type, 0);
    if (self) {
        self->parts = Py_NewRef(args);
        self->wait_list_at = wait_list_at;
        self->tiny_ns = tiny_ns;
    }
    return (PyObject *)self;
}

static int traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(((Relauncher *)self)->parts);
    Py_VISIT(((Relauncher *)self)->last_event);
    return 0;
}

static void destroy(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    Py_XDECREF(((Relauncher *)self)->parts);
    Py_XDECREF(((Relauncher *)self)->last_event);
    PyObject_GC_Del(self);
    Py_DECREF(type);
}

/* A type and not a function, because Python 3.11 tells the tracker of every C function call. */
static PyType_Slot slots[] = {
    {Py_tp_new, create}, {Py_tp_call, relaunch}, {Py_tp_traverse, traverse},
    {Py_tp_dealloc, destroy}, {0, NULL},
};
static PyType_Spec spec = {
    "pytest_halprof.profiler._relaunch.Relauncher", sizeof(Relauncher), 0,
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, slots,
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_relaunch", NULL, -1, NULL};

PyMODINIT_FUNC PyInit__relaunch(void) {
#define INTERN(word) if (!(word##_ = PyUnicode_InternFromString(#word))) return NULL;
    WORDS(INTERN)
    PyObject *type = PyType_FromSpec(&spec);
    PyObject *module = type ? PyModule_Create(&definition) : NULL;
    if (module && PyModule_AddObjectRef(module, "Relauncher", type) < 0)
        Py_CLEAR(module);
    Py_XDECREF(type);
    return module;
}
