/* Doing a piece of work, and graphs: lists of work that was captured, to be done later. */
#include "runtime.h"

enum { NOT_CAPTURING, CAPTURING, INVALIDATED }; /* cudaStreamCaptureStatus */

struct Graph {
    int64_t id;
    int status, references;
    Work *works;
    size_t size, capacity;
    Graph *next;
};

static Graph *graphs;
static int64_t last_id;
API int virtual_gpu_capture_count;

/* A task is a Python function, known by its graph and its number. */
API int (*virtual_gpu_run_task)(int64_t graph, int64_t number);

int perform(const Work *work, int64_t graph) {
    this_thread.scripted_ns += work->scripted_ns;
    for (size_t row = 0; work->kind == COPY && row < work->height; row++) {
        memmove(work->to + row * work->to_pitch, work->from + row * work->from_pitch, work->width);
    }
    if (work->kind == FILL) memset(work->to, work->number, work->width);
    if (work->kind == HOST_FUNCTION) work->function(work->to);
    return work->kind == TASK ? fail(virtual_gpu_run_task(graph, work->number)) : SUCCESS;
}

static Graph *by_id(int64_t id) {
    Graph *graph = graphs;
    while (graph && graph->id != id) graph = graph->next;
    return graph;
}

int64_t graph_id(const Graph *graph) { return graph ? graph->id : 0; }

Graph *capture_by_id(int64_t id) {
    Graph *graph = id ? by_id(id) : NULL;
    return graph && graph->status != NOT_CAPTURING ? graph : NULL;
}

int spoil(Graph *graph, int status) {
    graph->status = INVALIDATED;
    return fail(status);
}

int add_to_graph(Graph *graph, Work work) {
    if (graph->status == INVALIDATED) return fail(CAPTURE_INVALIDATED);
    if (graph->size == graph->capacity) {
        graph->capacity = 2 * graph->capacity + 16;
        graph->works = realloc(graph->works, graph->capacity * sizeof work);
    }
    graph->works[graph->size++] = work;
    return SUCCESS;
}

API int virtual_gpu_add_task(void *stream, int64_t number) {
    return submit(stream, (Work){TASK, .number = number});
}

API bool virtual_gpu_has_graph(int64_t id) {
    LOCKED;
    return by_id(id);
}

API int64_t virtual_gpu_capture_of(void *handle) {
    LOCKED;
    Stream *stream = find_stream(handle);
    return stream ? graph_id(stream->capture) : 0;
}

API int cudaStreamBeginCapture(void *handle) {
    LOCKED;
    if ((uintptr_t)handle <= 1) return fail(CAPTURE_UNSUPPORTED);
    Stream *stream = find_stream(handle);
    if (!stream || stream->capture) return fail(stream ? ILLEGAL_STATE : INVALID_HANDLE);
    stream->capture = malloc(sizeof(Graph));
    *stream->capture = (Graph){++last_id, CAPTURING, 1, .next = graphs};
    graphs = stream->capture;
    virtual_gpu_capture_count++;
    return SUCCESS;
}

API int cudaGraphDestroy(Graph *graph) {
    LOCKED;
    if (!graph) return fail(INVALID_VALUE);
    if (--graph->references) return SUCCESS;
    Graph **link = &graphs;
    while (*link != graph) link = &(*link)->next;
    *link = graph->next;
    free(graph->works), free(graph);
    return SUCCESS;
}

API int cudaStreamEndCapture(void *handle, Graph **out) {
    LOCKED;
    Stream *stream = find_stream(handle);
    Graph *graph = stream ? stream->capture : NULL;
    *out = NULL;
    if (!graph) return fail(ILLEGAL_STATE);
    end_capture(graph);
    virtual_gpu_capture_count--;
    if (graph->status == INVALIDATED) return cudaGraphDestroy(graph), fail(CAPTURE_INVALIDATED);
    graph->status = NOT_CAPTURING;
    *out = graph;
    return SUCCESS;
}

API int cudaStreamGetCaptureInfo(void *handle, int *status, int64_t *id, Graph **out,
                                 void **dependencies, void **edges, size_t *count) {
    LOCKED;
    Stream *stream = find_stream(handle);
    if (!stream) return fail(INVALID_HANDLE);
    *status = stream->capture ? stream->capture->status : NOT_CAPTURING;
    if (id) *id = graph_id(stream->capture);
    if (out) *out = stream->capture;
    if (dependencies) *dependencies = NULL;
    if (edges) *edges = NULL;
    if (count) *count = 0;
    return check_legacy_use(stream);
}

API int cudaStreamGetCaptureInfo_v2(void *stream, int *status, int64_t *id, Graph **graph,
                                    void **dependencies, size_t *count) {
    return cudaStreamGetCaptureInfo(stream, status, id, graph, dependencies, NULL, count);
}

API int cudaStreamIsCapturing(void *stream, int *status) {
    return cudaStreamGetCaptureInfo(stream, status, NULL, NULL, NULL, NULL, NULL);
}

API int cudaThreadExchangeStreamCaptureMode(int *mode) {
    int before = this_thread.capture_mode;
    this_thread.capture_mode = *mode;
    *mode = before;
    return SUCCESS;
}

API int cudaGraphGetNodes(Graph *graph, void **nodes, size_t *count) {
    *count = graph->size;
    return nodes ? refuse("code that looks at the nodes of a CUDA graph") : SUCCESS;
}

API int cudaGraphInstantiate(Graph **out, Graph *graph) {
    LOCKED;
    (*out = graph)->references++;
    return SUCCESS;
}

API int cudaGraphInstantiateWithFlags(Graph **out, Graph *graph) {
    return cudaGraphInstantiate(out, graph);
}

API int cudaGraphExecDestroy(Graph *graph) { return cudaGraphDestroy(graph); }

API int cudaGraphLaunch(Graph *graph, void *stream) {
    if (virtual_gpu_capture_of(stream)) return refuse("a CUDA graph within another's capture");
    LOG(launches, 1);
    int status = SUCCESS;
    for (size_t index = 0; index < graph->size && !status; index++) {
        status = perform(&graph->works[index], graph->id);
    }
    return status ? status : submit(stream, (Work){NOTHING});
}

/* Its destructor is never run, so what it holds stays for as long as any graph may need it. */
API int cudaUserObjectCreate(void **out, void *object) { return *out = object, SUCCESS; }
API int cudaUserObjectRelease(void) { return SUCCESS; }
API int cudaGraphRetainUserObject(void) { return SUCCESS; }
