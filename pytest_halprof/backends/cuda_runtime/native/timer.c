/* Times one launch or copy between two CUDA events, through the driver, where no hook sees it.
 *
 * On an idle stream the first event is reached at once, and the host's time to launch would count.
 * So a kernel holds the stream until all is queued. It gives up after 1 ms, in case the call waits.
 */
#include "module.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

static const char HOLD_PTX[] =
    ".version 6.0\n.target sm_50\n.address_size 64\n"
    ".visible .entry hold_stream(.param .u64 flag) {\n"
    "  .reg .u64 address, start, now;\n  .reg .u32 value;\n  .reg .pred go_on;\n"
    "  ld.param.u64 address, [flag];\n"
    "  mov.u64 start, %globaltimer;\n"
    "AGAIN:\n"
    "  ld.volatile.u32 value, [address];\n"
    "  mov.u64 now, %globaltimer;\n"
    "  sub.u64 now, now, start;\n"
    "  setp.lt.u64 go_on, now, 1000000;\n"
    "  setp.eq.and.u32 go_on, value, 0, go_on;\n"
    "  @go_on bra AGAIN;\n"
    "  ret;\n}\n";

enum { PORTABLE_AND_MAPPED = 3 };

struct Timer {
    void *context, *hold, *start, *end, *stream;
    unsigned long long context_id;
    int status;
    volatile int *is_released;
    Timer *next;
};

#define FUNCTIONS(each)                                                                       \
    each(cuCtxGetCurrent, void **)                                                            \
    each(cuModuleLoadData, void **, const void *)                                             \
    each(cuModuleGetFunction, void **, void *, const char *)                                  \
    each(cuMemHostAlloc, volatile int **, size_t, unsigned)                                   \
    each(cuEventCreate, void **, unsigned)                                                    \
    each(cuEventRecord, void *, void *)                                                       \
    each(cuEventElapsedTime, float *, void *, void *)                                         \
    each(cuEventSynchronize, void *)                                                          \
    each(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
         unsigned, void *, void **, void **)
#define DECLARE(name, ...) static int (*name)(__VA_ARGS__);
FUNCTIONS(DECLARE)
/* From CUDA 12. After a reset, a context has the same address, and none of its events or memory. */
static int (*cuCtxGetId)(void *, unsigned long long *);

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Timer *unused;
static char obstacle[100]; /* Once it is set, nothing is tried again. */

static void find_functions(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
#define FIND(name, ...) \
    if (!(name = driver ? dlsym(driver, #name) : NULL)) strcpy(obstacle, "the driver has no " #name);
    FUNCTIONS(FIND)
    cuCtxGetId = driver ? dlsym(driver, "cuCtxGetId") : NULL;
}

static bool has_worked(const char *name, int status) {
    if (status) snprintf(obstacle, sizeof obstacle, "%s gave CUDA's error %d", name, status);
    return !status;
}

#define WORKS(name, ...) has_worked(#name, name(__VA_ARGS__))

static Timer *create(void *context, unsigned long long id) {
    Timer made = {context, .context_id = id}, *timer = NULL;
    void *module;
    if (WORKS(cuModuleLoadData, &module, HOLD_PTX) &&
        WORKS(cuModuleGetFunction, &made.hold, module, "hold_stream") &&
        WORKS(cuMemHostAlloc, &made.is_released, sizeof(int), PORTABLE_AND_MAPPED) &&
        WORKS(cuEventCreate, &made.start, 0) && WORKS(cuEventCreate, &made.end, 0) &&
        (timer = malloc(sizeof *timer))) {
        *timer = made;
    }
    return timer;
}

static Timer *take(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    void *context;
    unsigned long long id = 0;
    pthread_once(&once, find_functions);
    if (*obstacle || cuCtxGetCurrent(&context) || !context) return NULL;
    if (cuCtxGetId && cuCtxGetId(context, &id)) return NULL;
    pthread_mutex_lock(&mutex);
    Timer **link = &unused;
    while (*link && ((*link)->context != context || (*link)->context_id != id)) link = &(*link)->next;
    Timer *timer = *link;
    if (timer) *link = timer->next;
    pthread_mutex_unlock(&mutex);
    return timer ?: create(context, id);
}

static void give_back(Timer *timer) {
    pthread_mutex_lock(&mutex);
    timer->next = unused, unused = timer;
    pthread_mutex_unlock(&mutex);
}

Timer *timer_start(uintptr_t stream, bool holds) {
    Timer *timer = take();
    if (!timer) return NULL;
    void *parameters[] = {&timer->is_released};
    timer->stream = (void *)stream, *timer->is_released = 0;
    int status = holds ? cuLaunchKernel(timer->hold, 1, 1, 1, 1, 1, 1, 0, timer->stream, parameters, NULL) : 0;
    if (!status && !cuEventRecord(timer->start, timer->stream)) return timer;
    *timer->is_released = 1; /* Such as for a stream of another device. */
    give_back(timer);
    return NULL;
}

void timer_stop(Timer *timer) {
    if (!timer) return;
    timer->status = cuEventRecord(timer->end, timer->stream);
    __atomic_store_n(timer->is_released, 1, __ATOMIC_SEQ_CST);
}

int64_t timer_read(Timer *timer) {
    float milliseconds;
    if (!timer) return UNTIMED;
    int status = timer->status ?: cuEventSynchronize(timer->end);
    status = status ?: cuEventElapsedTime(&milliseconds, timer->start, timer->end);
    give_back(timer);
    return status ? UNTIMED : (int64_t)(1e6 * milliseconds + 0.5);
}

PyObject *start_timer(PyObject *self, PyObject *args) {
    unsigned long stream;
    int holds;
    if (!PyArg_ParseTuple(args, "kp", &stream, &holds)) return NULL;
    PyThreadState *python = PyEval_SaveThread();
    Timer *timer = timer_start(stream, holds);
    PyEval_RestoreThread(python);
    return PyLong_FromVoidPtr(timer);
}

PyObject *stop_timer(PyObject *self, PyObject *address) {
    Timer *timer = PyLong_AsVoidPtr(address);
    if (PyErr_Occurred()) return NULL;
    PyThreadState *python = PyEval_SaveThread();
    timer_stop(timer);
    int64_t elapsed = timer_read(timer);
    PyEval_RestoreThread(python);
    return PyLong_FromLongLong(elapsed);
}

PyObject *timer_obstacle(PyObject *self, PyObject *nothing) { return PyUnicode_FromString(obstacle); }
