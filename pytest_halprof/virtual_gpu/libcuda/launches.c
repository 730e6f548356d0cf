/* Kernels that were compiled for a GPU. None can run here, so a launch is accepted only within an
 * op, whose values are computed in another way. */
#include "runtime.h"

#include <dlfcn.h>

typedef struct {
    unsigned x, y, z;
} Dim3;

typedef struct {
    Dim3 grid, block;
    size_t shared_bytes;
    void *stream;
} Configuration; /* The start of cudaLaunchConfig_t */

static struct Kernel {
    const void *function;
    const char *name;
} *kernels;
static size_t kernel_count, capacity;
static _Thread_local Configuration pushed;
static char placeholder[256];

API int virtual_gpu_enter_op(int64_t answer) {
    if (virtual_gpu_status()) return REFUSED;
    if (!this_thread.open_ops++) this_thread.has_read = false;
    this_thread.answer = answer;
    return SUCCESS;
}

API void virtual_gpu_leave_op(void) { this_thread.open_ops--, this_thread.answer = 0; }

API int virtual_gpu_op_has_read(void) { return this_thread.has_read; }

/* For work that our Python does itself. */
API int virtual_gpu_note_launch(void *stream) {
    LOG(launches, 1);
    return submit(stream, (Work){NOTHING});
}

API int virtual_gpu_note_compile(void) { return LOG(compiles, 1), SUCCESS; }

int launch(const char *name, void *stream) {
    if (this_thread.open_ops) return virtual_gpu_note_launch(stream);
    char *(*demangle)(const char *, char *, size_t *, int *) = NULL;
    void *library = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD);
    if (library) demangle = dlsym(library, "__cxa_demangle");
    char *readable = demangle ? demangle(name, NULL, NULL, NULL) : NULL;
    int status = refuse("the kernel %.200s, which was compiled for a GPU", readable ?: name);
    free(readable);
    return status;
}

static const char *name_of(const void *function) {
    LOCKED;
    for (size_t index = kernel_count; index--;) {
        if (kernels[index].function == function) return kernels[index].name;
    }
    return "with no name";
}

API int cudaLaunchKernel(const void *function, Dim3 grid, Dim3 block, void **arguments,
                         size_t shared_bytes, void *stream) {
    return launch(this_thread.open_ops ? NULL : name_of(function), stream);
}

#define SAME_AS(name, other) API __typeof__(other) name __attribute__((alias(#other)));
SAME_AS(__cudaLaunchKernel, cudaLaunchKernel)
SAME_AS(cudaLaunchKernel_ptsz, cudaLaunchKernel)
SAME_AS(__cudaLaunchKernel_ptsz, cudaLaunchKernel)
SAME_AS(cudaLaunchCooperativeKernel, cudaLaunchKernel)

API int cudaLaunchKernelExC(const Configuration *given, const void *function) {
    return cudaLaunchKernel(function, given->grid, given->block, NULL, 0, given->stream);
}

API unsigned __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t shared_bytes, void *stream) {
    pushed = (Configuration){grid, block, shared_bytes, stream};
    return SUCCESS;
}

API int __cudaPopCallConfiguration(Dim3 *grid, Dim3 *block, size_t *shared_bytes, void **stream) {
    *grid = pushed.grid, *block = pushed.block;
    *shared_bytes = pushed.shared_bytes, *stream = pushed.stream;
    return SUCCESS;
}

API void __cudaRegisterFunction(void *module, const void *function, char *unused, const char *name) {
    LOCKED;
    if (kernel_count == capacity) {
        capacity = 2 * capacity + 1024;
        kernels = realloc(kernels, capacity * sizeof *kernels);
    }
    kernels[kernel_count++] = (struct Kernel){function, name};
}

API int __cudaGetKernel(const void **out, const void *function) { return *out = function, SUCCESS; }
API void *__cudaRegisterFatBinary(void) { return placeholder; }
API void __cudaRegisterFatBinaryEnd(void) {}
API void __cudaUnregisterFatBinary(void) {}
API void __cudaRegisterVar(void) {}
API char __cudaInitModule(void) { return true; }

static int use_variable(void) {
    return this_thread.open_ops ? SUCCESS : refuse("code with a variable that was compiled for a GPU");
}

API int cudaMemcpyToSymbol(void) { return use_variable(); }
API int cudaGetSymbolAddress(void **out) { return *out = placeholder, use_variable(); }

API int cudaFuncGetAttributes(char *out) {
    int architecture = 10 * settings.major + settings.minor;
    int threads_registers_ptx_binary[] = {1024, 32, architecture, architecture};
    memset(out, 0, 56);
    memcpy(out + 3 * sizeof(size_t), threads_registers_ptx_binary, 4 * sizeof(int));
    return SUCCESS;
}

API int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *out) { return *out = 2, SUCCESS; }
API int cudaFuncSetAttribute(void) { return SUCCESS; }
API int cudaKernelSetAttributeForDevice(void) { return SUCCESS; }

/* The driver's kernels, which PyTorch compiles when they are first needed. A handle is the name. */

API int cuModuleLoadData(void **module) { return LOG(compiles, 1), *module = placeholder, SUCCESS; }
SAME_AS(cuModuleLoad, cuModuleLoadData)
SAME_AS(cuModuleLoadDataEx, cuModuleLoadData)

API int cuModuleGetFunction(char **function, void *module, const char *name) {
    return *function = strdup(name), SUCCESS;
}

API int cuLaunchKernel(const char *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                       unsigned x, unsigned y, unsigned z, unsigned shared_bytes, void *stream) {
    /* The one kernel that is understood. It spins until the host is about to wait. */
    return strcmp(function, "hold_stream") ? launch(function, stream) : hold(stream);
}

SAME_AS(cuLaunchCooperativeKernel, cuLaunchKernel)

API int cuLaunchKernelEx(const void *const *configuration, const char *function) {
    enum { STREAM = 4 }; /* After seven unsigned numbers. */
    return launch(function, (void *)configuration[STREAM]);
}

API int cuFuncGetAttribute(int *value, int attribute) {
    enum { MOST_THREADS = 0 };
    return *value = attribute == MOST_THREADS ? 1024 : 0, SUCCESS;
}

API int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *out) { return *out = 2, SUCCESS; }
API int cuModuleUnload(void) { return SUCCESS; }
API int cuFuncSetAttribute(void) { return SUCCESS; }
API int cuFuncSetCacheConfig(void) { return SUCCESS; }
API int cuTensorMapEncodeTiled(void) { return SUCCESS; }
