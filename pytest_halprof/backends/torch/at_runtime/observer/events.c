/* The CUDA calls and the allocator's blocks that wait to be reported.
 *
 * Python must not run under the allocator's lock, nor on a thread that it does not know. Within an
 * op it need not. So only a call outside all of these is reported at once.
 */
#include "observer.h"

#include <pthread.h>

/* These follow the kinds of calls. Mirrored in events.py. */
enum { BLOCK = LOAD + 1, RELEASE };
enum { CUDA = 1, MOST_ORIGINS = 4, BUCKETS = 1 << 16 };

typedef struct {
    const Thread *thread; /* The one that is to report it, or NULL for the next that reports. */
    int kind;
    uint64_t block, size;
    Call call;
    uintptr_t origins[MOST_ORIGINS];
} Event;

typedef struct {
    Event *items;
    size_t count, capacity;
} Log;

typedef struct Block {
    const void *address;
    uint64_t number;
    struct Block *next;
} Block;

static Log events, unclaimed, releases;
static Block *blocks[BUCKETS];
static uint64_t last_block, block_count;
static bool has_lost_events;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void lock(void) { pthread_mutex_lock(&mutex); }
void unlock(void) { pthread_mutex_unlock(&mutex); }

static void append(Log *log, const Event *event) {
    if (log->count == log->capacity) {
        Event *larger = realloc(log->items, (2 * log->capacity + 16) * sizeof *larger);
        has_lost_events |= !larger;
        if (!larger) return;
        log->items = larger, log->capacity = 2 * log->capacity + 16;
    }
    log->items[log->count++] = *event;
}

static bool is_listening(void) { return is_on && !this_thread.mutes; }

static bool may_report(const Thread *thread, const Call *call) {
    return !thread->record && !call->is_in_allocator && is_python_thread();
}

static void before(const Call *call) {
    Thread *thread = &this_thread;
    if (is_timing && call->kind == COPY && may_report(thread, call)) {
        call_python(BEGIN, "(lk)", NO_OP, 1ULL << CURRENT_DEVICE);
        thread->has_begun = true;
    }
}

/* A copy's source may be a temporary, which is better known by the tensor that it came from. */
static void note_origins(const Thread *thread, Event *event) {
    bool is_on_device = event->call.source_type > 1;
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
    if (has_succeeded && call->kind == LAUNCH && (reports || thread->record)) {
        thread->launches++;
    } else if (has_succeeded) {
        Event event = {thread, call->kind, .call = *call};
        if (call->kind == COPY && thread->record) note_origins(thread, &event);
        thread->has_events = is_python_thread();
        lock();
        append(thread->has_events ? &events : &unclaimed, &event);
        unlock();
    }
    if (reports) report(thread, NO_OP);
}

EXPORTED const Listener observer_listener = {is_listening, before, after, observer_notice_libraries};

static Block **link_to(const void *address) {
    Block **link = &blocks[((uintptr_t)address * 0x9e3779b97f4a7c15) >> 48];
    while (*link && (*link)->address != address) link = &(*link)->next;
    return link;
}

static void release(const void *address) {
    Block **link = link_to(address), *block = *link;
    if (!block) return;
    Event event = {NULL, RELEASE, block->number};
    Log *log = &releases;
    *link = block->next, block_count--;
    free(block);
    /* It must not be reported sooner than its allocation. */
    for (size_t index = events.count; index-- && log == &releases;) {
        const Event *earlier = &events.items[index];
        if (earlier->block == event.block) log = &events, event.thread = earlier->thread;
    }
    append(log, &event);
}

static void allocate(Thread *thread, const void *address, size_t size) {
    Block *block = malloc(sizeof *block);
    has_lost_events |= !block;
    if (!block) return;
    *block = (Block){address, ++last_block}, block_count++;
    *link_to(address) = block;
    /* A cached block may be larger than needed, and which are cached depends on earlier tests. */
    bool is_requested = thread->requested && thread->requested <= size;
    const Thread *owner = thread->record || (is_requested && is_python_thread()) ? thread : NULL;
    append(&events, &(Event){owner, BLOCK, block->number, is_requested ? thread->requested : size});
    thread->has_events |= owner != NULL;
}

typedef struct {
    int8_t type, index;
} Device;

EXPORTED void (*observer_real_report_memory)(void *, int64_t, size_t, size_t, Device);

/* In place of c10::reportMemoryUsageToProfiler, which the allocator calls for each block. */
EXPORTED void observer_report_memory(void *address, int64_t change, size_t allocated,
                                     size_t reserved, Device device) {
    bool is_new = change > 0 && is_listening();
    if (device.type == CUDA && (is_new || (change < 0 && block_count))) {
        lock();
        release(address);
        if (is_new) allocate(&this_thread, address, change);
        unlock();
    }
    observer_real_report_memory(address, change, allocated, reserved, device);
}

typedef struct {
    void *words[4];
} DataPtr;

EXPORTED DataPtr (*observer_real_allocate)(void *, size_t);

/* In place of the allocator's virtual `allocate`, which is outside its lock. */
EXPORTED DataPtr observer_allocate(void *allocator, size_t size) {
    if (!is_listening()) return observer_real_allocate(allocator, size);
    Thread *thread = &this_thread;
    thread->requested = size;
    DataPtr result = observer_real_allocate(allocator, size);
    thread->requested = 0;
    if (thread->has_events && !thread->record) report(thread, NO_OP);
    return result;
}

static PyObject *as_object(const Event *event, bool is_release) {
    const Call *call = &event->call;
    const uintptr_t *origins = event->origins;
    if (is_release) return PyLong_FromUnsignedLong(event->block);
    if (event->kind >= BLOCK) return Py_BuildValue("ikk", event->kind, event->block, event->size);
    PyObject *stream = call->has_stream ? PyLong_FromUnsignedLong(call->stream) : Py_NewRef(Py_None);
    if (event->kind != COPY) return Py_BuildValue("iNi", event->kind, stream, call->is_in_allocator);
    return Py_BuildValue("iN((ikkk)ii(kkkk))", event->kind, stream, call->direction, call->size,
                         call->source, call->destination, call->source_type,
                         call->destination_type, origins[0], origins[1], origins[2], origins[3]);
}

/* Outside the lock: making an object can start a collection, and so free a block. */
static PyObject *as_list(Log taken, bool are_releases) {
    PyObject *list = has_lost_events ? PyErr_NoMemory() : PyTuple_New(taken.count);
    for (size_t index = 0; list && index < taken.count; index++) {
        PyObject *item = as_object(&taken.items[index], are_releases);
        if (!item || PyTuple_SetItem(list, index, item)) Py_CLEAR(list);
    }
    free(taken.items);
    return list;
}

/* All of them, if `thread` is NULL. */
PyObject *take_events(const Thread *thread) {
    Log taken = {0};
    size_t left = 0;
    lock();
    for (size_t index = 0; index < events.count; index++) {
        const Event *event = &events.items[index];
        if (thread && event->thread && event->thread != thread) events.items[left++] = *event;
        else append(&taken, event);
    }
    events.count = left;
    for (size_t index = 0; !thread && index < unclaimed.count; index++) {
        append(&taken, &unclaimed.items[index]);
    }
    if (!thread) unclaimed.count = 0;
    unlock();
    return as_list(taken, false);
}

PyObject *take_releases(PyObject *self, PyObject *unused) {
    if (!releases.count) return PyTuple_New(0);
    lock();
    Log taken = releases;
    releases = (Log){0};
    unlock();
    return as_list(taken, true);
}

void forget_events(void) {
    lock();
    for (size_t bucket = 0; block_count && bucket < BUCKETS; bucket++) {
        for (Block *block; (block = blocks[bucket]); free(block), block_count--) {
            blocks[bucket] = block->next;
        }
    }
    events.count = unclaimed.count = releases.count = 0, has_lost_events = false;
    unlock();
}
