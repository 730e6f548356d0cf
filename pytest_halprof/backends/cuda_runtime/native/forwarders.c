/* Functions that stand in for CUDA's: each calls the real one, and tells the listener.
 *
 * One signature serves for all. On x86-64 and on Arm, integers, addresses and small structs of them
 * fill the same registers and stack slots in order, and arguments that a function lacks are ignored.
 */
#include "module.h"

#include <time.h>

typedef uintptr_t Word;

#define WORDS(each)                                                                            \
    each(0), each(1), each(2), each(3), each(4), each(5), each(6), each(7), each(8), each(9),  \
    each(10), each(11), each(12), each(13), each(14), each(15), each(16), each(17), each(18),  \
    each(19), each(20), each(21), each(22), each(23), each(24), each(25), each(26), each(27),  \
    each(28), each(29), each(30), each(31)
#define DECLARED(n) Word word##n
#define PASSED(n) word##n
#define PARAMETERS WORDS(DECLARED), double a, double b, double c, double d
#define ARGUMENTS WORDS(PASSED), a, b, c, d

enum { ABSENT = -1, PER_THREAD_STREAM = 2, DEVICE_TO_DEVICE = 3, MOST_SUBSTITUTES = 8 };

typedef struct {
    Word (*real)(PARAMETERS);
    int kind, is_in_allocator;
    int stream, destination, source, size, rows, direction; /* Positions among the arguments. */
} Forwarder;

#define MOST_FORWARDERS 1024
static Forwarder forwarders[MOST_FORWARDERS];
static struct {
    Word real, ours;
} substitutes[MOST_SUBSTITUTES];
static int forwarder_count, substitute_count, captures;
static _Thread_local int own_captures;
static const Listener *listener;
static int (*get_pointer_attributes)(void *, Word), (*is_stream_capturing)(Word, int *);

static int memory_type(Word address) {
    int attributes[64] = {0}; /* cudaPointerAttributes begins with the type. */
    get_pointer_attributes(attributes, address);
    return attributes[0];
}

static bool joins_graph(const Call *call) {
    int status = 0;
    if (!__atomic_load_n(&captures, __ATOMIC_RELAXED)) return false;
    if (call->kind != LAUNCH && call->kind != COPY) return false;
    if (!call->has_stream) return call->kind == LAUNCH && own_captures;
    /* The legacy stream cannot be captured, and asking about it spoils another's capture. */
    if (call->stream >= PER_THREAD_STREAM) is_stream_capturing(call->stream, &status);
    return status;
}

static void describe_copy(Call *call, const Forwarder *at, const Word *words) {
    call->source = words[at->source], call->destination = words[at->destination];
    call->size = words[at->size] * (at->rows == ABSENT ? 1 : words[at->rows]);
    call->direction = words[at->direction];
    if (call->size && call->direction != DEVICE_TO_DEVICE) {
        call->source_type = memory_type(call->source);
        call->destination_type = memory_type(call->destination);
    } else if (call->size) {
        call->kind = LAUNCH;
    }
}

static bool may_block(const Call *call) {
    return call->kind == COPY && !(call->has_stream && call->source_type && call->destination_type);
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static Word note_unheard(CallKind kind, Word result, const Listener *current) {
    if (kind == BEGIN_CAPTURE && !(int)result) {
        own_captures++, __atomic_add_fetch(&captures, 1, __ATOMIC_RELAXED);
    } else if (kind == END_CAPTURE && own_captures) {
        own_captures--, __atomic_sub_fetch(&captures, 1, __ATOMIC_RELAXED);
    } else if (kind == LOAD && current && current->is_listening()) {
        current->loaded();
    }
    for (int index = 0; kind == LOOKUP && index < substitute_count; index++) {
        if (substitutes[index].real == result) return substitutes[index].ours;
    }
    return result;
}

/* The index comes as a float, which moves no other argument. */
static __attribute__((noinline)) Word forward(PARAMETERS, double index) {
    const Forwarder *at = &forwarders[(int)index];
    const Listener *current = __atomic_load_n(&listener, __ATOMIC_ACQUIRE);
    if (at->kind > ALLOCATION) return note_unheard(at->kind, at->real(ARGUMENTS), current);
    if (!current || !current->is_listening()) return at->real(ARGUMENTS);
    const Word words[] = {WORDS(PASSED)};
    Call call = {at->kind, at->is_in_allocator, at->stream != ABSENT};
    if (call.has_stream) call.stream = words[at->stream];
    if (joins_graph(&call)) return at->real(ARGUMENTS);
    if (call.kind == COPY) describe_copy(&call, at, words);
    current->before(&call);
    int64_t start = call.is_timed ? now() : 0;
    Timer *timer = call.is_timed ? timer_start(call.stream, !may_block(&call)) : NULL;
    Word result = at->real(ARGUMENTS);
    timer_stop(timer);
    if (timer && call.kind == LAUNCH) call.timer = timer, call.read = timer_read;
    else if (call.is_timed) call.device_ns = timer_read(timer);
    if (call.is_timed) call.host_ns = now() - start;
    current->after(&call, !(int)result);
    return result;
}

#define EIGHT(each, n) \
    each(n##0) each(n##1) each(n##2) each(n##3) each(n##4) each(n##5) each(n##6) each(n##7)
#define SIXTY_FOUR(each, n)                                                 \
    EIGHT(each, n##0) EIGHT(each, n##1) EIGHT(each, n##2) EIGHT(each, n##3) \
    EIGHT(each, n##4) EIGHT(each, n##5) EIGHT(each, n##6) EIGHT(each, n##7)
#define HALF(each, n)                                                                           \
    SIXTY_FOUR(each, n##0) SIXTY_FOUR(each, n##1) SIXTY_FOUR(each, n##2) SIXTY_FOUR(each, n##3) \
    SIXTY_FOUR(each, n##4) SIXTY_FOUR(each, n##5) SIXTY_FOUR(each, n##6) SIXTY_FOUR(each, n##7)
#define DEFINE(octal) \
    static Word entry_##octal(PARAMETERS) { return forward(ARGUMENTS, octal); }
#define LIST(octal) entry_##octal,

HALF(DEFINE, 00) HALF(DEFINE, 01)
static void *const entries[MOST_FORWARDERS] = {HALF(LIST, 00) HALF(LIST, 01)};

PyObject *add_forwarder(PyObject *self, PyObject *args) {
    Forwarder added;
    if (!PyArg_ParseTuple(args, "kp(iiiiiii)", &added.real, &added.is_in_allocator, &added.kind,
                          &added.stream, &added.destination, &added.source, &added.size,
                          &added.rows, &added.direction)) {
        return NULL;
    }
    if (forwarder_count == MOST_FORWARDERS) {
        return PyErr_Format(PyExc_OverflowError, "over %d functions of CUDA are in use", MOST_FORWARDERS);
    }
    forwarders[forwarder_count] = added;
    return PyLong_FromVoidPtr(entries[forwarder_count++]);
}

PyObject *substitute(PyObject *self, PyObject *args) {
    Word real, ours;
    if (!PyArg_ParseTuple(args, "kk", &real, &ours)) return NULL;
    if (substitute_count == MOST_SUBSTITUTES) return PyErr_NoMemory();
    substitutes[substitute_count].real = real, substitutes[substitute_count].ours = ours;
    substitute_count++;
    Py_RETURN_NONE;
}

PyObject *set_queries(PyObject *self, PyObject *args) {
    if (!PyArg_ParseTuple(args, "kk", &get_pointer_attributes, &is_stream_capturing)) return NULL;
    Py_RETURN_NONE;
}

PyObject *set_listener(PyObject *self, PyObject *address) {
    const Listener *given = PyLong_AsVoidPtr(address);
    if (PyErr_Occurred()) return NULL;
    __atomic_store_n(&listener, given, __ATOMIC_RELEASE);
    Py_RETURN_NONE;
}

PyObject *count_captures(PyObject *self, PyObject *unused) { return PyLong_FromLong(captures); }
