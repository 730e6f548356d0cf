/* A CUDA runtime and driver with no GPU behind them. Device memory is host memory, and work is done
 * when it is queued. Loaded first, under the driver's soname, it takes the place of NVIDIA's.
 *
 * Functions named cuda... and cu... are CUDA's. Those named virtual_gpu_... are for our Python.
 */
#pragma once
#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define API __attribute__((visibility("default")))
#define MOST_DEVICES 8

enum {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    INVALID_DEVICE = 101,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    ALREADY_REGISTERED = 712,
    NOT_REGISTERED = 713,
    LAUNCH_FAILED = 719,
    REFUSED = 801,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
    CAPTURE_IMPLICIT = 906,
};

/* Mirrored in runtime.py. */
typedef struct {
    int64_t devices, major, minor, version, memory, host_memory;
    int64_t copy_rate; /* In bytes a second. Only tests set it, which also script kernels. */
} Settings;

typedef struct {
    int64_t copies_to_device, bytes_to_device, copies_to_host, bytes_to_host;
    int64_t waits, pageable_copies, launches, allocations, compiles;
} Log;

typedef struct {
    int device, last_error, capture_mode;
    /* Within an op, kernels do nothing, since the caller computes its values. So nothing else may
     * change device memory either, and a read gives `answer`. */
    int open_ops;
    int64_t answer;
    bool has_read;
    int64_t scripted_ns; /* For the work that is being queued. */
} Thread;

typedef struct Graph Graph;

typedef struct Stream {
    int device, priority;
    bool is_blocking;
    int64_t ready_at; /* Later than now only after work with a scripted time. */
    int64_t held_since; /* While a kernel that waits for the host is at its head. */
    Graph *capture;
    struct Stream *next;
} Stream;

typedef struct {
    enum { NOTHING, COPY, FILL, HOST_FUNCTION, TASK } kind;
    char *to;
    const char *from;
    size_t to_pitch, from_pitch, width, height;
    int64_t number; /* The byte to fill with, or the task. */
    int64_t scripted_ns;
    void (*function)(void *);
} Work;

extern API Settings virtual_gpu_settings;
extern API Log virtual_gpu_log;
extern _Thread_local Thread this_thread;

#define settings virtual_gpu_settings
#define LOG(name, amount) __atomic_add_fetch(&virtual_gpu_log.name, amount, __ATOMIC_RELAXED)

/* One lock guards all state. It is never held across a call of Python, nor while sleeping. */
int lock(void);
void unlock(int *unused);
#define LOCKED __attribute__((cleanup(unlock))) int held = lock()

/* errors.c */
int fail(int status);
int refuse(const char *format, ...) __attribute__((format(printf, 1, 2)));
API int virtual_gpu_status(void);
API const char *cudaGetErrorString(int status);

/* streams.c */
Stream *find_stream(void *handle);
int submit(void *stream, Work work);
int hold(void *stream);
int wait_for_stream(void *stream);
int wait_for_device(void);
void end_capture(Graph *graph);
int check_legacy_use(Stream *stream);

/* graphs.c */
int add_to_graph(Graph *graph, Work work);
int spoil(Graph *graph, int status);
int64_t graph_id(const Graph *graph);
Graph *capture_by_id(int64_t id);
int perform(const Work *work, int64_t graph);

/* launches.c */
int launch(const char *name, void *stream);
