/* The CUDA calls that wait to be reported.
 *
 * Python must not run under the allocator's lock, nor on a thread that it does not know. Within an
 * op it need not. So only a call outside all of these is reported at once.
 */
#include "observer.h"

enum { PINNED_MEMORY = 1, MOST_ORIGINS = 4 };

typedef struct {
    const Thread *thread;
    Call call;
    bool follows_launch;
    uintptr_t origins[MOST_ORIGINS];
} Event;

typedef LOG_OF(Event) Events;
static Events events, of_other_threads;

static bool is_listening(void) { return state.is_on && !this_thread.mutes; }

static bool may_report(const Thread *thread, const Call *call) {
    return !thread->record && !call->is_in_allocator && is_python_thread();
}

static void read_timers(Thread *thread) {
    for (int index = 0; index < thread->unread_count; index++) {
        int64_t elapsed = thread->unread[index].read(thread->unread[index].timer);
        if (elapsed == UNTIMED) thread->timed_stream = 0;
        thread->device_ns += elapsed;
    }
    thread->unread_count = 0;
}

void begin(Thread *thread, long op, uint64_t devices) {
    read_timers(thread); /* Of an op that was never reported. */
    long answer = call_python(BEGIN, "(lk)", op, devices);
    thread->has_begun = true, thread->timed_stream = answer > 0 ? answer : 0;
    thread->device_ns = thread->host_ns = thread->has_own_launch = 0;
}

PyObject *take_times(PyObject *self, PyObject *unused) {
    Thread *thread = &this_thread;
    PyThreadState *python = PyEval_SaveThread();
    read_timers(thread);
    PyEval_RestoreThread(python);
    int64_t device_ns = thread->timed_stream ? thread->device_ns : UNTIMED;
    thread->timed_stream = 0;
    return Py_BuildValue("LLi", (long long)device_ns, (long long)thread->host_ns, thread->has_own_launch);
}

static void before(Call *call) {
    Thread *thread = &this_thread;
    if (!state.is_timing || call->is_in_allocator || (call->kind != LAUNCH && call->kind != COPY)) return;
    if (may_report(thread, call)) begin(thread, NO_OP, 1ULL << CURRENT_DEVICE);
    call->is_timed = thread->has_begun && thread->timed_stream;
    if (call->is_timed && !call->has_stream) call->stream = thread->timed_stream - 1;
}

/* A copy's source may be a temporary, which is better known by the tensor that it came from. */
static void note_origins(const Thread *thread, Event *event) {
    bool is_on_device = event->call.source_type > PINNED_MEMORY;
    int level = thread->depth < MOST_OPERANDS ? thread->depth : MOST_OPERANDS - 1, count = 0;
    for (; level >= 0; level--) {
        const Operands *operands = &thread->operands[level];
        uintptr_t origin = is_on_device ? operands->on_device : operands->on_host;
        if (!origin || (count && event->origins[count - 1] == origin)) continue;
        event->origins[count < MOST_ORIGINS ? count++ : count - 1] = origin;
    }
}

static void after(const Call *call, bool has_succeeded) {
    Thread *thread = &this_thread;
    bool reports = may_report(thread, call);
    if (call->is_timed && call->device_ns == UNTIMED) thread->timed_stream = 0;
    thread->device_ns += call->device_ns, thread->host_ns += call->host_ns;
    if (call->timer) {
        /* An op with more launches than that is waited for on the way. */
        if (thread->unread_count == sizeof thread->unread / sizeof *thread->unread) read_timers(thread);
        thread->unread[thread->unread_count].timer = call->timer;
        thread->unread[thread->unread_count++].read = call->read;
        thread->has_own_launch |= !thread->depth;
    }
    if (has_succeeded && call->kind == LAUNCH && (reports || thread->record)) {
        thread->launches++;
    } else if (has_succeeded) {
        Event event = {thread, *call, thread->has_launched};
        if (call->kind == COPY && thread->record) note_origins(thread, &event);
        thread->has_events = is_python_thread();
        Events *log = thread->has_events ? &events : &of_other_threads;
        lock();
        APPEND(*log, event);
        unlock();
    }
    if (call->kind != ALLOCATION) thread->has_launched = call->kind == LAUNCH;
    if (reports) report(thread, NO_OP);
}

EXPORTED const Listener observer_listener = {is_listening, before, after, observer_notice_libraries};

static PyObject *as_tuple(const Event *event) {
    const Call *call = &event->call;
    const uintptr_t *origins = event->origins;
    PyObject *stream = call->has_stream ? PyLong_FromUnsignedLong(call->stream) : Py_NewRef(Py_None);
    return Py_BuildValue("iNii(ikkk)(ii)(kkkk)L", call->kind, stream, event->follows_launch,
                         call->is_in_allocator, call->direction, call->size, call->source,
                         call->destination, call->source_type, call->destination_type, origins[0],
                         origins[1], origins[2], origins[3], (long long)call->device_ns);
}

/* Those of every thread, if `thread` is NULL. */
PyObject *take_events(const Thread *thread) {
    Events taken = {0};
    size_t left = 0;
    lock();
    for (size_t index = 0; index < events.count; index++) {
        if (thread && events.items[index].thread != thread) events.items[left++] = events.items[index];
        else APPEND(taken, events.items[index]);
    }
    events.count = left;
    for (size_t index = 0; !thread && index < of_other_threads.count; index++) {
        APPEND(taken, of_other_threads.items[index]);
    }
    if (!thread) of_other_threads.count = 0;
    unlock(); /* Making a tuple can start a collection, and so free a block. */
    PyObject *all = has_lost_events ? PyErr_NoMemory() : PyTuple_New(taken.count);
    for (size_t index = 0; all && index < taken.count; index++) {
        PyObject *item = as_tuple(&taken.items[index]);
        if (!item || PyTuple_SetItem(all, index, item)) Py_CLEAR(all);
    }
    free(taken.items);
    return all;
}

bool has_any_events(void) { return events.count || of_other_threads.count; }

void forget_events(void) {
    lock();
    events.count = of_other_threads.count = 0;
    unlock();
}
