/* Streams and events. Work is done at once. A test may script how long it seems to take, so each
 * stream has a time at which it is ready, and a wait sleeps until then. */
#include "runtime.h"

#include <errno.h>
#include <time.h>

#define SECOND 1000000000
#define LEAST_SCRIPTED_NS 1000
enum { LEGACY = 1, PER_THREAD = 2, NON_BLOCKING = 1 };

typedef struct {
    int64_t reached_at;
    int64_t capture; /* The graph during whose capture it was recorded. */
    void *stream;
} Event;

static Stream *streams, *legacy[MOST_DEVICES];
static _Thread_local Stream *own[MOST_DEVICES];

#define EACH(stream) for (Stream *stream = streams; stream; stream = stream->next)

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * SECOND + time.tv_nsec;
}

static int64_t later(int64_t a, int64_t b) { return a > b ? a : b; }

static int sleep_until(int64_t moment) {
    struct timespec time = {moment / SECOND, moment % SECOND};
    while (moment > now() && clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, 0) == EINTR) {}
    return virtual_gpu_status();
}

static Stream *create(bool is_blocking, int priority) {
    LOCKED;
    Stream *stream = malloc(sizeof *stream);
    *stream = (Stream){this_thread.device, priority, is_blocking, .next = streams};
    return streams = stream;
}

Stream *find_stream(void *handle) {
    if ((uintptr_t)handle <= PER_THREAD) {
        Stream **place = &((uintptr_t)handle == PER_THREAD ? own : legacy)[this_thread.device];
        return *place ? *place : (*place = create(true, 0));
    }
    EACH(stream) if (stream == handle) return stream;
    return NULL;
}

/* The legacy stream and the blocking streams of its device wait for each other. */
static bool are_ordered(const Stream *a, const Stream *b) {
    const Stream *first = legacy[a->device];
    return a->device == b->device && a->is_blocking && b->is_blocking && (a == first || b == first);
}

static int64_t ready_at(const Stream *stream) {
    int64_t moment = stream->ready_at;
    EACH(other) if (are_ordered(stream, other)) moment = later(moment, other->ready_at);
    return moment;
}

/* Work behind a kernel that waits for the host begins without the host's delays. */
static int64_t next_start(const Stream *stream) {
    return stream->held_since ? stream->ready_at : later(now(), ready_at(stream));
}

int hold(void *handle) {
    LOCKED;
    Stream *stream = find_stream(handle);
    if (!stream) return fail(INVALID_HANDLE);
    stream->ready_at = next_start(stream), stream->held_since = now();
    return stream->capture ? spoil(stream->capture, CAPTURE_UNSUPPORTED) : check_legacy_use(stream);
}

static void release(Stream *stream) {
    if (stream->held_since) stream->ready_at += now() - stream->held_since;
    stream->held_since = 0;
}

int check_legacy_use(Stream *stream) {
    if (stream != legacy[stream->device]) return SUCCESS;
    EACH(other) {
        if (other->capture && are_ordered(stream, other)) {
            return spoil(other->capture, CAPTURE_IMPLICIT);
        }
    }
    return SUCCESS;
}

void end_capture(Graph *graph) {
    EACH(stream) if (stream->capture == graph) stream->capture = NULL;
}

int submit(void *handle, Work work) {
    {
        LOCKED;
        Stream *stream = find_stream(handle);
        if (!stream) return fail(INVALID_HANDLE);
        if (stream->capture) return add_to_graph(stream->capture, work);
        if (check_legacy_use(stream)) return CAPTURE_IMPLICIT;
    }
    int status = perform(&work, 0);
    if (settings.copy_rate) this_thread.scripted_ns += LEAST_SCRIPTED_NS;
    if (this_thread.scripted_ns) {
        LOCKED;
        Stream *stream = find_stream(handle);
        if (stream) stream->ready_at = next_start(stream) + this_thread.scripted_ns;
        this_thread.scripted_ns = 0;
    }
    return status;
}

API void virtual_gpu_take_time(int64_t nanoseconds) { this_thread.scripted_ns += nanoseconds; }

static int when_ready(void *handle, int64_t *moment) {
    LOCKED;
    Stream *stream = find_stream(handle);
    if (!stream) return fail(INVALID_HANDLE);
    *moment = ready_at(stream);
    return stream->capture ? spoil(stream->capture, CAPTURE_UNSUPPORTED) : check_legacy_use(stream);
}

int wait_for_stream(void *handle) {
    int64_t moment;
    {
        LOCKED;
        Stream *stream = find_stream(handle);
        if (stream) release(stream);
    }
    int status = when_ready(handle, &moment);
    return status ? status : sleep_until(moment);
}

int wait_for_device(void) {
    int64_t moment = 0;
    {
        LOCKED;
        EACH(each) if (each->device == this_thread.device) moment = later(moment, each->ready_at);
    }
    return sleep_until(moment);
}

API int cudaStreamSynchronize(void *handle) {
    LOG(waits, 1);
    return wait_for_stream(handle);
}

API int cudaDeviceSynchronize(void) {
    LOG(waits, 1);
    {
        LOCKED;
        EACH(stream) {
            bool is_captured = stream->capture && stream->device == this_thread.device;
            if (is_captured) return spoil(stream->capture, CAPTURE_UNSUPPORTED);
        }
    }
    return wait_for_device();
}

API int cudaStreamQuery(void *handle) {
    int64_t moment;
    int status = when_ready(handle, &moment);
    return status ? status : moment > now() ? NOT_READY : SUCCESS;
}

API int cudaStreamCreateWithPriority(Stream **out, unsigned flags, int priority) {
    *out = create(!(flags & NON_BLOCKING), priority);
    return SUCCESS;
}

API int cudaStreamCreateWithFlags(Stream **out, unsigned flags) {
    return cudaStreamCreateWithPriority(out, flags, 0);
}

API int cudaStreamCreate(Stream **out) { return cudaStreamCreateWithPriority(out, 0, 0); }

API int cudaStreamDestroy(Stream *stream) {
    LOCKED;
    Stream **link = &streams;
    while (*link && *link != stream) link = &(*link)->next;
    if (!*link) return fail(INVALID_HANDLE);
    *link = stream->next;
    /* Its unfinished work still delays a wait for the device. */
    Stream *heir = legacy[stream->device];
    if (heir) heir->ready_at = later(heir->ready_at, stream->ready_at);
    free(stream);
    return SUCCESS;
}

API int cudaStreamGetPriority(void *handle, int *priority) {
    LOCKED;
    Stream *stream = find_stream(handle);
    return stream ? (*priority = stream->priority, SUCCESS) : fail(INVALID_HANDLE);
}

API int cudaStreamGetFlags(void *handle, unsigned *flags) {
    LOCKED;
    Stream *stream = find_stream(handle);
    return stream ? (*flags = !stream->is_blocking, SUCCESS) : fail(INVALID_HANDLE);
}

API int cudaLaunchHostFunc(void *stream, void (*function)(void *), void *data) {
    return submit(stream, (Work){HOST_FUNCTION, data, .function = function});
}

API int cudaStreamAddCallback(void *stream, void (*callback)(void *, int, void *), void *data) {
    int status = wait_for_stream(stream);
    if (!status) callback(stream, SUCCESS, data);
    return status;
}

API int cudaEventCreate(Event **out) { return *out = calloc(1, sizeof **out), SUCCESS; }
API int cudaEventCreateWithFlags(Event **out) { return cudaEventCreate(out); }
API int cudaEventDestroy(Event *event) { return free(event), SUCCESS; }

API int cudaEventRecord(Event *event, void *handle) {
    LOCKED;
    Stream *stream = find_stream(handle);
    if (!stream || !event) return fail(INVALID_HANDLE);
    *event = (Event){next_start(stream), graph_id(stream->capture), handle};
    return check_legacy_use(stream);
}

API int cudaEventRecordWithFlags(Event *event, void *stream) {
    return cudaEventRecord(event, stream);
}

API int cudaStreamWaitEvent(void *handle, Event *event) {
    LOCKED;
    Stream *stream = find_stream(handle);
    if (!stream || !event) return fail(INVALID_HANDLE);
    stream->ready_at = later(stream->ready_at, event->reached_at);
    if (!stream->capture) stream->capture = capture_by_id(event->capture);
    return SUCCESS;
}

API int cudaEventQuery(Event *event) {
    LOCKED;
    if (!event) return fail(INVALID_HANDLE);
    Graph *capture = capture_by_id(event->capture);
    if (capture) return spoil(capture, CAPTURE_UNSUPPORTED);
    return event->reached_at > now() ? NOT_READY : SUCCESS;
}

API int cudaEventSynchronize(Event *event) {
    LOG(waits, 1);
    int status = cudaEventQuery(event);
    return status && status != NOT_READY ? status : sleep_until(event->reached_at);
}

API int cudaEventElapsedTime(float *milliseconds, Event *start, Event *end) {
    if (!start || !end || !start->reached_at || !end->reached_at) return fail(INVALID_HANDLE);
    *milliseconds = (end->reached_at - start->reached_at) / 1e6;
    return later(start->reached_at, end->reached_at) > now() ? NOT_READY : SUCCESS;
}

API int cuEventCreate(Event **out) { return cudaEventCreate(out); }
API int cuEventRecord(Event *event, void *stream) { return cudaEventRecord(event, stream); }

/* It ends a hold, which puts off the stream's work. */
API int cuEventSynchronize(Event *event) { return cudaStreamSynchronize(event->stream); }

API int cuEventElapsedTime(float *milliseconds, Event *start, Event *end) {
    return cudaEventElapsedTime(milliseconds, start, end);
}
