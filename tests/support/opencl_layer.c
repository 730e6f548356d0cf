/* An OpenCL layer: the loader puts it under any library, and it counts what reaches the driver.
 *
 * Functions are known by their index in the dispatch table of cl_icd.h, so it needs no headers.
 */
#include <stdint.h>
#include <string.h>

typedef uintptr_t word;
typedef word (*Function)(word, word, word, word, word, word, word, word, word, word, word, word,
                         word, word);
enum {
    CREATE_BUFFER = 14, RETAIN = 17, RELEASE = 18, BUILD = 30, WAIT = 41, EVENT_INFO = 42,
    FINISH = 47, READ = 48, WRITE = 49, COPY = 50, LAUNCH = 59, FILL = 102, MOST_FUNCTIONS = 256,
};
enum { COMMAND_TYPE = 0x11D1, READ_COMMAND = 0x11F3, WRITE_COMMAND = 0x11F4, COPY_HOST_PTR = 32 };

/* Mirrored in opencl_layer.py. */
struct {
    long copies_to_device, bytes_to_device, copies_to_host, bytes_to_host;
    long waits, launches, allocations, compiles, in_use, peak;
} counts;

static Function real[MOST_FUNCTIONS], ours[MOST_FUNCTIONS];
static struct { word handle, size, references; } buffers[4096];

static void reference(word handle, word size, int change) {
    for (int index = 0; index < 4096; index++)
        if (size ? !buffers[index].references
                 : buffers[index].references && buffers[index].handle == handle) {
            if (size)
                buffers[index].handle = handle, buffers[index].size = size, counts.in_use += size;
            if (!(buffers[index].references += change))
                counts.in_use -= buffers[index].size;
            counts.peak = counts.in_use > counts.peak ? counts.in_use : counts.peak;
            return;
        }
}

/* PyOpenCL waits for the event of each copy when that is dropped, even if the copy has blocked. */
static int is_of_a_copy(word event) {
    uint32_t type = 0;
    ((int (*)(word, word, word, void *, void *))real[EVENT_INFO])(event, COMMAND_TYPE, 4, &type, 0);
    return type == READ_COMMAND || type == WRITE_COMMAND;
}

#define HOOK(index, action) \
    static word hook_##index(word a, word b, word c, word d, word e, word f, word g, word h, \
                             word i, word j, word k, word l, word m, word n) { \
        word result = real[index](a, b, c, d, e, f, g, h, i, j, k, l, m, n); \
        action; \
        return result; \
    }
#define UPLOAD(size) (counts.copies_to_device++, counts.bytes_to_device += size)

HOOK(CREATE_BUFFER, (counts.allocations++, reference(result, c, 1), b & COPY_HOST_PTR && UPLOAD(c)))
HOOK(RETAIN, reference(a, 0, 1))
HOOK(RELEASE, reference(a, 0, -1))
HOOK(BUILD, counts.compiles++)
HOOK(WAIT, counts.waits += !is_of_a_copy(*(word *)b))
HOOK(FINISH, counts.waits++)
HOOK(READ, (counts.copies_to_host++, counts.bytes_to_host += e, counts.waits += !!(uint32_t)c))
HOOK(WRITE, (UPLOAD(e), counts.waits += !!(uint32_t)c))
HOOK(COPY, counts.launches++)
HOOK(LAUNCH, counts.launches++)
HOOK(FILL, counts.launches++)

int clGetLayerInfo(uint32_t name, size_t size, uint32_t *value, size_t *returned) {
    if (name != 0x4240) /* CL_LAYER_API_VERSION */
        return -30;
    if (value)
        *value = 100;
    if (returned)
        *returned = sizeof *value;
    return 0;
}

int clInitLayer(uint32_t entries, Function *below, uint32_t *our_entries, Function **table) {
    memcpy(real, below, entries * sizeof *below);
    memcpy(ours, real, sizeof real);
#define SET(index) ours[index] = hook_##index;
    SET(CREATE_BUFFER) SET(RETAIN) SET(RELEASE) SET(BUILD) SET(WAIT) SET(FINISH) SET(READ)
    SET(WRITE) SET(COPY) SET(LAUNCH) SET(FILL)
    *our_entries = entries, *table = ours;
    return 0;
}

/* Newer loaders insist on these two. */
int clInitLayerWithProperties(uint32_t entries, Function *below, uint32_t *count, Function **table) {
    return clInitLayer(entries, below, count, table);
}

int clDeinitLayer(void) { return 0; }
