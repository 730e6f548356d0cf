/* The caching allocator's blocks. Python takes their changes in batches. */
#include "observer.h"

enum { CUDA = 1, BUCKETS = 1 << 16, BATCH = 2048 };

typedef struct {
    int64_t block, site, size; /* The size of a release is 0. */
} Change;

typedef struct {
    Change change;
    const Thread *thread; /* The one that will tell its site, or NULL for the next that tells one. */
} Unplaced;

typedef struct Block {
    const void *address;
    int64_t number; /* An address may be used again before its release has been placed. */
    struct Block *next;
} Block;

static LOG_OF(Change) placed;
static LOG_OF(Unplaced) unplaced;
static Block *blocks[BUCKETS];
static int64_t last_block, block_count;

static Block **link_to(const void *address) {
    Block **link = &blocks[((uintptr_t)address * 0x9e3779b97f4a7c15) >> 48];
    while (*link && (*link)->address != address) link = &(*link)->next;
    return link;
}

static void release(const void *address) {
    Block **link = link_to(address), *block = *link;
    if (!block) return;
    Change change = {block->number};
    *link = block->next, block_count--;
    free(block);
    for (size_t index = unplaced.count; index--;) { /* It must not overtake its allocation. */
        Unplaced earlier = unplaced.items[index];
        if (earlier.change.block != change.block) continue;
        APPEND(unplaced, ((Unplaced){change, earlier.thread}));
        return;
    }
    APPEND(placed, change);
}

static void allocate(Thread *thread, const void *address, size_t size) {
    Block *block = malloc(sizeof *block);
    has_lost_events |= !block;
    if (!block) return;
    *block = (Block){address, ++last_block}, block_count++;
    *link_to(address) = block;
    /* A cached block may be larger than needed, and which are cached depends on earlier tests. */
    bool is_requested = thread->requested && thread->requested <= size;
    bool will_tell = thread->record || (is_requested && is_python_thread());
    Change change = {block->number, 0, is_requested ? thread->requested : size};
    APPEND(unplaced, ((Unplaced){change, will_tell ? thread : NULL}));
    thread->has_blocks |= will_tell;
}

typedef struct {
    int8_t type, index;
} Device;

EXPORTED void (*observer_real_report_memory)(void *, int64_t, size_t, size_t, Device);

/* In place of c10::reportMemoryUsageToProfiler, which the allocator calls for each block. */
EXPORTED void observer_report_memory(void *address, int64_t change, size_t allocated,
                                     size_t reserved, Device device) {
    bool is_new = change > 0 && state.is_counting && !this_thread.mutes;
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
    if (!state.is_counting || this_thread.mutes) return observer_real_allocate(allocator, size);
    Thread *thread = &this_thread;
    thread->requested = size;
    DataPtr result = observer_real_allocate(allocator, size);
    thread->requested = 0;
    if (thread->has_blocks && !thread->record) report(thread, NO_OP);
    return result;
}

/* Those of every thread, if `thread` is NULL. */
void place_blocks(const Thread *thread, long site) {
    size_t left = 0;
    if (!unplaced.count) return;
    lock();
    for (size_t index = 0; index < unplaced.count; index++) {
        Unplaced each = unplaced.items[index];
        each.change.site = site;
        if (thread && each.thread && each.thread != thread) unplaced.items[left++] = each;
        else APPEND(placed, each.change);
    }
    unplaced.count = left;
    unlock();
}

bool has_unplaced_blocks(void) { return unplaced.count; }
bool is_batch_full(void) { return placed.count >= BATCH; }

PyObject *take_blocks(PyObject *self, PyObject *unused) {
    if (has_lost_events) return PyErr_NoMemory();
    lock(); /* Making bytes starts no collection, which could free a block. */
    PyObject *batch = PyBytes_FromStringAndSize((char *)placed.items, placed.count * sizeof(Change));
    placed.count = 0;
    unlock();
    return batch;
}

void forget_blocks(void) {
    lock();
    for (size_t bucket = 0; block_count && bucket < BUCKETS; bucket++) {
        for (Block *block; (block = blocks[bucket]); free(block), block_count--) {
            blocks[bucket] = block->next;
        }
    }
    placed.count = unplaced.count = 0;
    unlock();
}
