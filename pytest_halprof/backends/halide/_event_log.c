/* Logs what a Halide pipeline asks of its devices, and samples the Func that it is in.
 *
 * It is C because Halide calls the hooks with its locks held, and from threads of its own while
 * the caller has the GIL. The layouts are those of Halide 19 and 21: see runtime.py.
 */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

typedef struct { int32_t min, extent, stride, flags; } Dimension;
typedef struct {
    uint64_t device;
    void *interface;
    char *host;
    uint64_t flags;
    uint8_t type_code, bits;
    uint16_t lanes;
    int32_t dimensions;
    Dimension *dim;
} Buffer;
enum { HOST_DIRTY = 1 };
typedef struct { int references; void *name[4]; Buffer buffer; } BufferContents;
typedef struct { void *virtual_table; BufferContents *contents; } BufferHandle;

typedef int (*Operation)(void *context, Buffer *);
typedef struct {
    void *use_module, *release_module;
    Operation malloc, free, sync;
    void *release;
    Operation to_host, to_device;
    void *malloc_both, *free_both;
    int (*copy)(void *context, Buffer *source, void *destination_interface, Buffer *destination);
} Table;
typedef struct { void *entry_points[15]; Table *table; } Interface;

typedef struct { uint64_t counters[7]; const char *name; int allocations; } FuncStats;
typedef struct {
    uint64_t counters[6];
    const char *name;
    FuncStats *funcs;
    void *next;
    int func_count;
} PipelineStats;
typedef struct Instance {
    uint64_t counters[7];
    struct Instance *next, **link_to_this;
    void *stats[2];
    volatile int current_func;
} Instance;
typedef struct {
    void *lock;
    PipelineStats *pipelines;
    void *sampling_thread;
    Instance *volatile instances;
    void *remote;
    int sleep_time, shutdown;
} Profiler;
typedef void (*Print)(void *context, const char *);

/* These two are mirrored in timeline.py. */
enum { BEGIN, END, SAMPLE, SYNC, WAIT, MEMORY, TO_HOST, TO_DEVICE, REPORT };
typedef struct {
    int64_t kind, func, interface, is_worker, start, end, faults_before, faults, size, low, high;
} Event;

enum { MOST_INTERFACES = 8, SAMPLE_EVERY_NS = 200000 };

static Profiler *profiler;
static void (*lock_profiler)(Profiler *), (*unlock_profiler)(Profiler *), (*shut_down)(void);
static Print (*set_print)(Print), (*set_error)(Print), real_print, real_error;
static pid_t samplers_parent; /* Of Halide's own sampling thread, if we caused it to start. */

static Table real[MOST_INTERFACES], *hooked[MOST_INTERFACES];
static pthread_t caller;
static int is_timing;
static PyObject *on_free; /* While it is set, frees are hooked between calls too. */
static atomic_int is_logging, in_device, sampler_number;
static char *names;
static size_t names_size;
static Event report;

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static Event *events;
static size_t event_count, capacity;
static int is_out_of_memory;

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static int64_t page_faults(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_minflt;
}

static int current_func(void) {
    Instance *instance = profiler->instances;
    return instance ? instance->current_func : -1;
}

static void append(Event event) {
    pthread_mutex_lock(&log_lock);
    if (is_logging && event_count == capacity) {
        Event *larger = realloc(events, (2 * capacity + 256) * sizeof(Event));
        if (larger)
            events = larger, capacity = 2 * capacity + 256;
        is_out_of_memory |= !larger;
    }
    if (is_logging && event_count < capacity)
        events[event_count++] = event;
    pthread_mutex_unlock(&log_lock);
}

static Event open_event(int kind, int interface) {
    in_device++;
    Event event = {kind, current_func(), interface, !pthread_equal(pthread_self(), caller), now()};
    event.faults_before = page_faults();
    return event;
}

static void close_event(Event event) {
    event.faults = page_faults() - event.faults_before;
    event.end = now();
    append(event);
    in_device--;
}

static int timed(int kind, int interface, Operation operation, void *context, Buffer *buffer) {
    Event event = open_event(kind, interface);
    int status = operation(context, buffer);
    close_event(event);
    return status;
}

static void locate(Buffer *buffer, int64_t *low, int64_t *high) {
    int64_t element = (buffer->bits + 7) / 8;
    *low = (intptr_t)buffer->host;
    *high = *low + element;
    for (int index = 0; index < buffer->dimensions; index++) {
        int64_t reach = element * (buffer->dim[index].extent - 1) * buffer->dim[index].stride;
        *(reach < 0 ? low : high) += reach;
    }
}

/* A MEMORY event has the device's handle in `low`, and a size if that is new. */
static int allocate(int kind, int interface, Operation operation, void *context, Buffer *buffer) {
    Event event = open_event(kind, interface);
    int is_new = !buffer->device, status = operation(context, buffer);
    if (is_new && !status) {
        locate(buffer, &event.low, &event.high);
        event.size = event.high - event.low, event.low = buffer->device;
    }
    close_event(event);
    return status;
}

static int release(int kind, int interface, Operation operation, void *context, Buffer *buffer) {
    Event event = open_event(kind, interface);
    event.low = buffer->device;
    int status = operation(context, buffer);
    close_event(event);
    /* Between calls, a Python object that held the buffer has been dropped. */
    if (!is_logging && PyGILState_GetThisThreadState()) {
        PyGILState_STATE state = PyGILState_Ensure();
        PyObject *type, *error, *traceback;
        PyErr_Fetch(&type, &error, &traceback);
        if (on_free)
            Py_XDECREF(PyObject_CallFunction(on_free, "L", (long long)event.low));
        PyErr_Restore(type, error, traceback);
        PyGILState_Release(state);
    }
    return status;
}

/* Waits for earlier work. `shape` gives the size, and `on_host` the place. */
static Event open_copy(int kind, int interface, void *context, Buffer *shape, Buffer *on_host) {
    if (is_timing)
        timed(WAIT, interface, real[interface].sync, context, NULL);
    Event event = open_event(kind, interface);
    event.size = (shape->bits + 7) / 8;
    for (int index = 0; index < shape->dimensions; index++)
        event.size *= shape->dim[index].extent;
    locate(on_host, &event.low, &event.high);
    return event;
}

static int close_copy(Event event, void *context, int status) {
    if (!status && is_timing)
        status = real[event.interface].sync(context, NULL);
    close_event(event);
    return status;
}

static int cross(int kind, int interface, Operation operation, void *context, Buffer *buffer) {
    Event event = open_copy(kind, interface, context, buffer, buffer);
    return close_copy(event, context, operation(context, buffer));
}

static int copy(int interface, void *context, Buffer *source, void *to_device, Buffer *into) {
    int is_from_host = !source->device || (source->host && source->flags & HOST_DIRTY);
    Event event = is_from_host && to_device ? open_copy(TO_DEVICE, interface, context, into, source)
        : !is_from_host && !to_device ? open_copy(TO_HOST, interface, context, into, into)
        : open_event(SYNC, interface);
    return close_copy(event, context, real[interface].copy(context, source, to_device, into));
}

/* A sync is given no buffer that would tell its interface, so each has hooks of its own. */
#define HOOK(n, run, kind, name) \
    static int name##_##n(void *c, Buffer *b) { return run(kind, n, real[n].name, c, b); }
#define HOOKS(n) \
    HOOK(n, allocate, MEMORY, malloc) HOOK(n, release, MEMORY, free) HOOK(n, timed, SYNC, sync) \
    HOOK(n, cross, TO_HOST, to_host) HOOK(n, cross, TO_DEVICE, to_device) \
    static int copy_##n(void *c, Buffer *s, void *i, Buffer *d) { return copy(n, c, s, i, d); }
#define TABLE(n) {.malloc = malloc_##n, .free = free_##n, .sync = sync_##n, \
                  .to_host = to_host_##n, .to_device = to_device_##n, .copy = copy_##n},
#define EACH(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7)
EACH(HOOKS)
static const Table hooks[MOST_INTERFACES] = {EACH(TABLE)};

static void set_entries(Table *table, const Table *from) {
    table->malloc = from->malloc, table->free = from->free, table->sync = from->sync;
    table->to_host = from->to_host, table->to_device = from->to_device, table->copy = from->copy;
}

/* The pipeline's and then its Funcs', each ended by a zero. Halide forgets them after its report. */
static void keep_names(PipelineStats *pipeline) {
    FILE *stream = open_memstream(&names, &names_size);
    for (int index = -1; stream && index < pipeline->func_count; index++)
        fprintf(stream, "%s%c", index < 0 ? pipeline->name : pipeline->funcs[index].name, 0);
    is_out_of_memory |= !stream || fclose(stream);
}

/* What the caller prints after the pipeline has ended and before it is forgotten is the report. */
static void print(void *context, const char *text) {
    if (!pthread_equal(pthread_self(), caller) || profiler->instances || !profiler->pipelines)
        return real_print(context, text);
    if (report.kind != REPORT) {
        report = open_event(REPORT, -1);
        keep_names(profiler->pipelines);
        close_event(report);
    }
}

/* When its arguments are wrong, a pipeline returns and stays on the list of running ones. Halide
 * would then sample its dead stack, and abort where it should raise an error. */
static void fail(void *context, const char *text) {
    lock_profiler(profiler);
    Instance *instance = profiler->instances;
    if (instance && !instance->next && pthread_equal(pthread_self(), caller)) {
        profiler->instances = NULL;
        instance->link_to_this = &instance->next;
    }
    unlock_profiler(profiler);
    real_error(context, text);
}

/* The pauses vary, or they could fall in step with a loop. */
static void *sample(void *number) {
    unsigned seed = now();
    for (long least = 0; sampler_number == (intptr_t)number; least = SAMPLE_EVERY_NS / 2) {
        nanosleep(&(struct timespec){0, least + rand_r(&seed) % SAMPLE_EVERY_NS}, NULL);
        if (is_logging && !in_device) {
            lock_profiler(profiler);
            Event event = {SAMPLE, current_func()};
            unlock_profiler(profiler);
            append(event);
        }
    }
    return NULL;
}

static PyObject *connect_(PyObject *module, PyObject *args) {
    unsigned long long at[6];
    if (!PyArg_ParseTuple(args, "KKKKKK", at, at + 1, at + 2, at + 3, at + 4, at + 5))
        return NULL;
    profiler = ((Profiler * (*)(void)) at[0])();
    lock_profiler = (void *)at[1], unlock_profiler = (void *)at[2], shut_down = (void *)at[3];
    set_print = (void *)at[4], set_error = (void *)at[5];
    Py_RETURN_NONE;
}

static void hook_frees(int is_wanted) {
    for (int index = 0; index < MOST_INTERFACES; index++)
        if (hooked[index])
            hooked[index]->free = (is_wanted ? hooks : real)[index].free;
}

static PyObject *watch_frees(PyObject *module, PyObject *callback) {
    PyObject *previous = on_free;
    on_free = callback == Py_None ? NULL : Py_NewRef(callback);
    if (!is_logging)
        hook_frees(on_free != NULL);
    Py_XDECREF(previous);
    Py_RETURN_NONE;
}

static PyObject *begin(PyObject *module, PyObject *args) {
    PyObject *interfaces;
    if (is_logging)
        return PyErr_Format(PyExc_RuntimeError, "Halide was called from inside a Halide pipeline");
    if (!PyArg_ParseTuple(args, "O!p", &PyTuple_Type, &interfaces, &is_timing))
        return NULL;
    hook_frees(0);
    for (int index = 0; index < MOST_INTERFACES; index++) {
        PyObject *address = index < PyTuple_Size(interfaces) ? PyTuple_GetItem(interfaces, index) : 0;
        Interface *interface = address ? PyLong_AsVoidPtr(address) : NULL;
        if ((hooked[index] = interface ? interface->table : NULL)) {
            real[index] = *hooked[index];
            set_entries(hooked[index], &hooks[index]);
        }
    }
    if (!profiler->sampling_thread)
        samplers_parent = getpid();
    caller = pthread_self();
    real_print = set_print(print), real_error = set_error(fail);
    event_count = report.kind = is_out_of_memory = 0;
    is_logging = 1;
    close_event(open_event(BEGIN, -1));
    Py_RETURN_NONE;
}

static PyObject *end(PyObject *module, PyObject *unused) {
    close_event(open_event(END, -1));
    pthread_mutex_lock(&log_lock);
    is_logging = 0;
    pthread_mutex_unlock(&log_lock);
    set_print(real_print), set_error(real_error);
    for (int index = 0; index < MOST_INTERFACES; index++)
        if (hooked[index])
            set_entries(hooked[index], &real[index]);
    hook_frees(on_free != NULL);
    PyObject *log = is_out_of_memory ? PyErr_NoMemory() : Py_BuildValue(
        "NN", PyBytes_FromStringAndSize((char *)events, event_count * sizeof(Event)),
        PyBytes_FromStringAndSize(names, names ? names_size : 0));
    free(names);
    names = NULL;
    return log;
}

/* An odd number is a running sampler's. Nothing waits for one, so a forked child may stop it. */
static PyObject *set_sampling(PyObject *module, PyObject *is_wanted) {
    if ((is_wanted == Py_True) != sampler_number % 2 && ++sampler_number % 2) {
        pthread_t thread;
        sigset_t all, before;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        errno = pthread_create(&thread, NULL, sample, (void *)(intptr_t)sampler_number);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        if (errno) {
            sampler_number++;
            return PyErr_SetFromErrno(PyExc_OSError);
        }
        pthread_detach(thread);
    }
    Py_RETURN_NONE;
}

static PyObject *stop_halides_sampler(PyObject *module, PyObject *unused) {
    if (samplers_parent == getpid()) {
        samplers_parent = 0;
        Py_BEGIN_ALLOW_THREADS
        shut_down();
        Py_END_ALLOW_THREADS
        profiler->shutdown = 0; /* Or the next one would stop at once. */
    }
    Py_RETURN_NONE;
}

static PyObject *host_range(PyObject *module, PyObject *address) {
    BufferHandle *handle = PyLong_AsVoidPtr(address);
    int64_t low, high;
    if (!handle || !handle->contents || !handle->contents->buffer.host)
        Py_RETURN_NONE;
    locate(&handle->contents->buffer, &low, &high);
    return Py_BuildValue("LL", (long long)low, (long long)high);
}

static PyMethodDef functions[] = {
    {"connect", connect_, METH_VARARGS}, {"begin", begin, METH_VARARGS},
    {"watch_frees", watch_frees, METH_O}, {"end", end, METH_NOARGS},
    {"set_sampling", set_sampling, METH_O}, {"host_range", host_range, METH_O},
    {"stop_halides_sampler", stop_halides_sampler, METH_NOARGS}, {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_event_log", NULL, -1, functions};

PyMODINIT_FUNC PyInit__event_log(void) { return PyModule_Create(&definition); }
