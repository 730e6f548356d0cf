/* What a listener is told of each CUDA call that is forwarded. Mirrored in functions.py. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

typedef enum {
    LAUNCH,
    COPY,
    WAIT,
    ALLOCATION,
    BEGIN_CAPTURE,
    END_CAPTURE,
    LOOKUP, /* Such as dlsym. */
    LOAD,   /* Of a library. */
} CallKind;

typedef struct Timer Timer;

typedef struct {
    CallKind kind;
    bool is_in_allocator; /* It may hold a lock, so no Python may run. */
    bool has_stream;
    uintptr_t stream;
    /* Of a copy. `direction` is a cudaMemcpyKind, and the types are cudaMemoryTypes. */
    int direction, source_type, destination_type;
    uintptr_t source, destination, size;
    /* `before` may ask for it to be timed on `stream`. A copy is then waited for. A launch may
     * depend on a later one, so `after` gets its timer, and must read that once, when it can wait. */
    bool is_timed;
    int64_t device_ns, host_ns;
    Timer *timer;
    int64_t (*read)(Timer *);
} Call;

enum { UNTIMED = -1 };

/* Its functions are called on any thread, with or without the GIL. Work that joins a graph which is
 * being captured is left out. */
typedef struct {
    bool (*is_listening)(void);
    void (*before)(Call *);
    void (*after)(const Call *, bool has_succeeded);
    void (*loaded)(void);
} Listener;
