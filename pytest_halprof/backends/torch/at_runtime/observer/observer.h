/* Sees PyTorch's ops as its own profiler does, through RecordFunction, which changes no op's route.
 * The CUDA calls and allocations of an op are gathered, and reported to Python as it ends.
 *
 * No header of PyTorch's is needed: layout.py finds out where things are.
 */
#pragma once
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "../../../cuda_runtime/native/calls.h"

#define EXPORTED __attribute__((visibility("default")))
#define MOST_OPERANDS 8
#define CURRENT_DEVICE 63 /* The bit for the index -1. */
#define NO_OP -1L

/* Mirrored in layout.py. Offsets are in bytes. */
typedef struct {
    uint64_t inputs, outputs;                        /* In a RecordFunction. */
    uint64_t list_tag, device_tag;                   /* Of an IValue. */
    uint64_t numel, keys;                            /* In a TensorImpl. */
    uint64_t cuda_bit, dense_bit, wrapper_bits;      /* In its key set. */
    uint64_t python_key, autocast_key;
    const char *(*name)(const void *), *(*overload_name)(const void *);
    size_t (*input_count)(const void *), (*output_count)(const void *);
    bool (*is_key_included)(uint16_t), (*is_key_excluded)(uint16_t);
    uint8_t item_sizes[64];
} Layout;

typedef struct {
    uintptr_t on_host, on_device; /* The first element of the first such tensor. */
} Operands;

typedef struct {
    uint64_t bytes, dtypes, devices; /* Of the tensors on a GPU. The last two are sets of bits. */
    uint64_t named_devices;          /* Those of `device=`. */
    bool has_wrapper;
    Operands operands;
} Tensors;

typedef struct {
    /* The outermost op that has reached its kernel, by its RecordFunction and its number. */
    const void *record;
    long op;
    bool may_launch, has_begun, has_events, has_blocks, has_launched;
    Tensors tensors;
    int64_t launches;
    /* While its calls are timed: 1 more than the stream of those that name none, and their sums. */
    uintptr_t timed_stream;
    int64_t device_ns, host_ns;
    bool has_own_launch; /* One that no nested op has made. */
    int unread_count;
    struct {
        Timer *timer;
        int64_t (*read)(Timer *);
    } unread[64];
    int depth;
    Operands operands[MOST_OPERANDS]; /* Of that op and those inside it. */
    int mutes;
    size_t requested; /* By the call of the allocator that is running. */
} Thread;

extern EXPORTED Layout observer_layout;
extern _Thread_local Thread this_thread;
extern bool has_lost_events;
extern struct State {
    int is_on, is_timing, is_counting;
    const Thread *repeating; /* The one whose ops may be counted by their sites. */
} state;

/* A growing array. */
#define LOG_OF(type)            \
    struct {                    \
        type *items;            \
        size_t count, capacity; \
    }
#define APPEND(log, item)                                                                    \
    do {                                                                                     \
        if ((log).count < (log).capacity ||                                                  \
            grow((void **)&(log).items, &(log).capacity, sizeof *(log).items)) {             \
            (log).items[(log).count++] = item;                                               \
        }                                                                                    \
    } while (0)

/* module.c */
enum { DESCRIBE, BEGIN, REPORT, LOADED, PROBE, CALLBACK_COUNT };
long call_python(int callback, const char *format, ...);
void report(Thread *thread, long op);
bool is_python_thread(void);
void lock(void);
void unlock(void);
bool grow(void **items, size_t *capacity, size_t item_size);

/* tensors.c */
void read_inputs(const void *record, Tensors *found);
void read_outputs(const void *record, Tensors *found);
bool read_listed(PyObject *list, Tensors *found);

/* ops.c */
PyObject *enter_op(PyObject *self, PyObject *args);
PyObject *leave_op(PyObject *self, PyObject *tensors);
extern uint64_t devices_used;
EXPORTED void observer_notice_libraries(void);
void forget_ops(void);

/* calls.c */
PyObject *take_events(const Thread *thread);
void begin(Thread *thread, long op, uint64_t devices);
PyObject *take_times(PyObject *self, PyObject *unused);
bool has_any_events(void);
void forget_events(void);

/* blocks.c */
void place_blocks(const Thread *thread, long site);
bool has_unplaced_blocks(void);
bool is_batch_full(void);
PyObject *take_blocks(PyObject *self, PyObject *unused);
void forget_blocks(void);

/* sites.c. These need the GIL. */
uint64_t site_key(long op, const Tensors *tensors);
long repeat_site(uint64_t key, long launches, long op_bytes);
void remember_site(uint64_t key, long number);
PyObject *take_repeats(PyObject *self, PyObject *unused);
void forget_sites(PyObject *context);
