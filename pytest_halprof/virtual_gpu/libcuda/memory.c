/* Allocations, copies and fills. */
#include "runtime.h"

#include <search.h>
#include <sys/mman.h>

#define GRANULARITY (2 << 20)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

typedef enum { PAGEABLE, PINNED, DEVICE, MANAGED } Kind; /* cudaMemoryType */
enum { HOST_TO_DEVICE = 1, DEVICE_TO_HOST, DEVICE_TO_DEVICE, INFERRED }; /* cudaMemcpyKind */

typedef struct {
    char *start;
    size_t size;
    Kind kind;
    int device;
} Block;

static void *blocks;
static int64_t used[MOST_DEVICES], used_on_host;

static int compare(const void *left, const void *right) {
    const Block *a = left, *b = right;
    return a->start + a->size <= b->start ? -1 : b->start + b->size <= a->start;
}

static Block locate(const void *address, size_t size) {
    LOCKED;
    Block **found = tfind(&(Block){(char *)address, size}, &blocks, compare);
    return found ? **found : (Block){.kind = PAGEABLE, .device = -2};
}

static void remember(void *start, size_t size, Kind kind) {
    Block *block = malloc(sizeof *block);
    *block = (Block){start, size, kind, this_thread.device};
    LOCKED;
    tsearch(block, &blocks, compare);
}

static Block forget(void *start) {
    LOCKED;
    Block **found = tfind(&(Block){start, 1}, &blocks, compare);
    if (!found || (*found)->start != start) return (Block){0};
    Block *stored = *found, block = *stored;
    tdelete(stored, &blocks, compare);
    free(stored);
    return block;
}

static void account(int device, Kind kind, int64_t change) {
    LOCKED;
    used_on_host += change;
    if (kind != PINNED) used[device] += change;
}

static int64_t room(Kind kind) {
    int64_t on_host = settings.host_memory - used_on_host;
    int64_t on_device = settings.memory - used[this_thread.device];
    int64_t least = kind == PINNED || on_host < on_device ? on_host : on_device;
    return least < 0 ? 0 : least;
}

static int allocate(void **address, size_t size, Kind kind) {
    LOCKED;
    *address = NULL;
    if (!size) return SUCCESS;
    if (size > (size_t)room(kind)) return fail(OUT_OF_MEMORY);
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return fail(OUT_OF_MEMORY);
    remember(*address = start, size, kind);
    account(this_thread.device, kind, size);
    LOG(allocations, kind != PINNED);
    return SUCCESS;
}

static int release(void *address) {
    if (!address) return SUCCESS;
    Block block = forget(address);
    if (!block.size) return fail(INVALID_VALUE);
    account(block.device, block.kind, -block.size);
    munmap(address, block.size);
    return SUCCESS;
}

API int cudaMalloc(void **out, size_t size) { return allocate(out, size, DEVICE); }
API int cudaMallocAsync(void **out, size_t size) { return allocate(out, size, DEVICE); }
API int cudaMallocManaged(void **out, size_t size) { return allocate(out, size, MANAGED); }
API int cudaHostAlloc(void **out, size_t size) { return allocate(out, size, PINNED); }
API int cuMemHostAlloc(void **out, size_t size) { return allocate(out, size, PINNED); }
API int cudaMallocHost(void **out, size_t size) { return allocate(out, size, PINNED); }
API int cudaFreeAsync(void *address) { return release(address); }
API int cudaFreeHost(void *address) { return release(address); }

API int cudaFree(void *address) {
    wait_for_device();
    return release(address);
}

API int cudaHostRegister(void *address, size_t size) {
    LOCKED;
    if (!address || !size) return fail(INVALID_VALUE);
    if (locate(address, size).kind != PAGEABLE) return fail(ALREADY_REGISTERED);
    remember(address, size, PINNED);
    return SUCCESS;
}

API int cudaHostUnregister(void *address) {
    return fail(forget(address).size ? SUCCESS : NOT_REGISTERED);
}

API int cudaMemGetInfo(size_t *unused, size_t *total) {
    LOCKED;
    *unused = room(DEVICE), *total = settings.memory;
    return SUCCESS;
}

API int cudaPointerGetAttributes(void *out, void *address) {
    Block block = locate(address, 1);
    struct {
        int kind, device;
        void *on_device, *on_host;
    } attributes = {block.kind, block.device, block.kind == PAGEABLE ? NULL : address,
                    block.kind == DEVICE ? NULL : address};
    memcpy(out, &attributes, sizeof attributes);
    return SUCCESS;
}

API int cuPointerGetAttribute(void **out, int attribute, void *address) {
    enum { DEVICE_POINTER = 3 };
    if (attribute != DEVICE_POINTER) return refuse("a call of cuPointerGetAttribute");
    *out = address;
    return locate(address, 1).kind == PAGEABLE ? INVALID_VALUE : SUCCESS;
}

/* PyTorch's expandable segments reserve addresses, and map memory into them later. */

API int cuMemAddressReserve(void **address, size_t size) {
    *address = mmap(NULL, size, PROT_NONE, ANONYMOUS, -1, 0);
    if (*address == MAP_FAILED) return OUT_OF_MEMORY;
    remember(*address, size, DEVICE);
    return SUCCESS;
}

API int cuMemAddressFree(void *address, size_t size) {
    forget(address);
    return munmap(address, size) ? INVALID_VALUE : SUCCESS;
}

API int cuMemCreate(Block **handle, size_t size) {
    LOCKED;
    if (size > (size_t)room(DEVICE)) return OUT_OF_MEMORY;
    *handle = malloc(sizeof **handle);
    **handle = (Block){NULL, size, DEVICE, this_thread.device};
    account(this_thread.device, DEVICE, size);
    LOG(allocations, 1);
    return SUCCESS;
}

API int cuMemRelease(Block *handle) {
    account(handle->device, DEVICE, -handle->size);
    free(handle);
    return SUCCESS;
}

static int map(void *address, size_t size, int access) {
    return mmap(address, size, access, ANONYMOUS | MAP_FIXED, -1, 0) == address ? 0 : OUT_OF_MEMORY;
}

API int cuMemMap(void *address, size_t size) { return map(address, size, PROT_READ | PROT_WRITE); }
API int cuMemUnmap(void *address, size_t size) { return map(address, size, PROT_NONE); }
API int cuMemSetAccess(void) { return SUCCESS; }
API int cuMemGetAllocationGranularity(size_t *size) { return *size = GRANULARITY, SUCCESS; }

API int cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                          size_t width, size_t height, int direction, void *stream) {
    size_t size = width * height;
    if (!size) return SUCCESS;
    if (!to || !from || direction > INFERRED) return fail(INVALID_VALUE);
    Kind source = locate(from, 1).kind, destination = locate(to, 1).kind;
    bool leaves = source >= DEVICE, arrives = destination >= DEVICE;
    if (leaves && virtual_gpu_status()) return REFUSED;
    if (leaves == arrives) {
        LOG(launches, 1);
    } else {
        LOG(copies_to_host, leaves), LOG(bytes_to_host, leaves * size);
        LOG(copies_to_device, arrives), LOG(bytes_to_device, arrives * size);
        LOG(pageable_copies, source == PAGEABLE || destination == PAGEABLE);
    }
    Work work = {COPY, to, from, to_pitch, from_pitch, width, height};
    if (settings.copy_rate) work.scripted_ns = 1e9 * size / settings.copy_rate;
    if (this_thread.open_ops && (leaves || arrives)) {
        work.kind = NOTHING;
        this_thread.has_read |= !arrives;
        if (!arrives) memset(to, 0, width);
        if (!arrives && size <= sizeof(int64_t)) memcpy(to, &this_thread.answer, width);
    }
    int status = submit(stream, work);
    return status || destination != PAGEABLE ? status : wait_for_stream(stream);
}

API int cudaMemcpyAsync(void *to, const void *from, size_t size, int direction, void *stream) {
    return cudaMemcpy2DAsync(to, size, from, size, size, 1, direction, stream);
}

API int cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device, size_t size,
                            void *stream) {
    return cudaMemcpyAsync(to, from, size, DEVICE_TO_DEVICE, stream);
}

API int cudaMemcpy(void *to, const void *from, size_t size, int direction) {
    LOG(waits, 1);
    int status = cudaMemcpyAsync(to, from, size, direction, NULL);
    return status ? status : wait_for_stream(NULL);
}

API int cudaMemsetAsync(void *to, int value, size_t size, void *stream) {
    if (size && locate(to, 1).kind == PAGEABLE) return fail(INVALID_VALUE);
    LOG(launches, 1);
    Work work = {this_thread.open_ops ? NOTHING : FILL, to, .width = size, .number = value};
    return submit(stream, work);
}

API int cudaMemset(void *to, int value, size_t size) {
    return cudaMemsetAsync(to, value, size, NULL);
}
