/* The callbacks at the start and end of each op. */
#include "observer.h"

#include <link.h>

/* What Python says of an op, below its number. Mirrored in ops.py. */
enum { HAS_KERNEL = 1, HAS_AUTOCAST = 2, MAY_LAUNCH = 4, IS_CUSTOM = 8, FLAG_BITS = 4 };

typedef struct Known {
    uint64_t hash;
    long description;
    struct Known *next;
} Known;

#define BUCKETS 1024
static Known *known[BUCKETS];
uint64_t devices_used;

static uint64_t hashed(uint64_t hash, const char *text) {
    do hash = (hash ^ (uint8_t)*text) * 0x100000001b3; while (*text++);
    return hash;
}

static long describe(const void *record) {
    const Layout *layout = &observer_layout;
    const char *name = layout->name(record);
    if (!strstr(name, "::")) return 0; /* A range, such as that of an autograd.Function. */
    const char *overload = layout->overload_name ? layout->overload_name(record) : NULL;
    size_t inputs = layout->input_count(record);
    uint64_t hash = hashed(hashed(0xcbf29ce484222325 + (inputs << 8), name), overload ?: "");
    lock();
    Known *entry = known[hash % BUCKETS];
    while (entry && entry->hash != hash) entry = entry->next;
    long description = entry ? entry->description : -1;
    unlock();
    if (entry) return description;
    description = call_python(DESCRIBE, "(szn)", name, overload, inputs);
    if (description < 0 || !(entry = malloc(sizeof *entry))) return 0;
    lock();
    *entry = (Known){hash, description, known[hash % BUCKETS]};
    known[hash % BUCKETS] = entry;
    unlock();
    return description;
}

void forget_ops(void) {
    lock();
    for (int bucket = 0; bucket < BUCKETS; bucket++) {
        for (Known *entry; (entry = known[bucket]); free(entry)) known[bucket] = entry->next;
    }
    unlock();
}

/* Autocast, a mode or a tensor subclass will call it again, with the tensors that the kernel gets. */
static bool is_intercepted(long description, const Tensors *inputs) {
    const Layout *layout = &observer_layout;
    if (description & HAS_AUTOCAST && !layout->is_key_excluded(layout->autocast_key)) return true;
    return inputs->has_wrapper ||
           (layout->is_key_included(layout->python_key) && !layout->is_key_excluded(layout->python_key));
}

static int read_loads(struct dl_phdr_info *library, size_t size, void *loads) {
    return *(uint64_t *)loads = library->dlpi_adds, 1;
}

EXPORTED void observer_notice_libraries(void) {
    static uint64_t noticed;
    uint64_t loads;
    dl_iterate_phdr(read_loads, &loads);
    if (loads != noticed && call_python(LOADED, "()") >= 0) noticed = loads;
}

static void enter(Thread *thread, const void *record, long description, const Tensors *inputs) {
    observer_notice_libraries();
    long op = description >> FLAG_BITS;
    bool may_launch = description & MAY_LAUNCH;
    bool has_begun = may_launch && (state.is_timing || description & IS_CUSTOM);
    thread->has_begun = false;
    if (has_begun) begin(thread, op, inputs->devices | inputs->named_devices);
    thread->record = record, thread->op = op, thread->depth = 0, thread->may_launch = may_launch;
    thread->tensors = *inputs, thread->operands[0] = inputs->operands;
}

static void leave(Thread *thread) {
    if (thread->tensors.devices & ~devices_used) {
        __atomic_or_fetch(&devices_used, thread->tensors.devices, __ATOMIC_RELAXED);
    }
    thread->record = NULL, thread->depth = 0, thread->requested = 0;
    if (thread->may_launch || thread->launches || thread->has_events || thread->has_blocks) {
        report(thread, thread->op);
    }
}

static __attribute__((used)) void start_op(const void *record) {
    Thread *thread = &this_thread;
    Tensors inputs = {0};
    if (thread->mutes) return;
    if (!state.is_on) {
        call_python(PROBE, "(kO)", record, Py_True);
    } else if (thread->record) {
        if (++thread->depth >= MOST_OPERANDS) return;
        read_inputs(record, &inputs);
        thread->operands[thread->depth] = inputs.operands;
    } else if (is_python_thread()) {
        read_inputs(record, &inputs);
        long description = inputs.devices | inputs.named_devices ? describe(record) : 0;
        if (description & HAS_KERNEL && !is_intercepted(description, &inputs)) {
            enter(thread, record, description, &inputs);
        }
    }
}

/* It returns a std::unique_ptr, and so writes its result to an address that it is given. */
#if defined(__aarch64__)
__asm__(".pushsection .text\n.globl observer_start_op\n.type observer_start_op, %function\n"
        ".p2align 2\nobserver_start_op:\n hint 34\n str xzr, [x8]\n b start_op\n.popsection");
#else
EXPORTED void **observer_start_op(void **context, const void *record) {
    start_op(record);
    return *context = NULL, context;
}
#endif

EXPORTED void observer_end_op(const void *record, void *context) {
    Thread *thread = &this_thread;
    if (thread->mutes) return;
    if (record != thread->record) {
        if (thread->depth) thread->depth--;
        if (!state.is_on) call_python(PROBE, "(kO)", record, Py_False);
        return;
    }
    read_outputs(record, &thread->tensors);
    leave(thread);
}

/* These two are for an op that has no RecordFunction. They take the addresses of its TensorImpls. */

PyObject *enter_op(PyObject *self, PyObject *args) {
    Thread *thread = &this_thread;
    Tensors inputs = {0};
    long description;
    PyObject *tensors;
    if (!PyArg_ParseTuple(args, "lO", &description, &tensors)) return NULL;
    if (!read_listed(tensors, &inputs)) return NULL;
    if (!state.is_on || thread->mutes || thread->record || !inputs.devices) Py_RETURN_FALSE;
    enter(thread, thread, description, &inputs);
    Py_RETURN_TRUE;
}

PyObject *leave_op(PyObject *self, PyObject *tensors) {
    if (!read_listed(tensors, &this_thread.tensors)) return NULL;
    leave(&this_thread);
    Py_RETURN_NONE;
}
