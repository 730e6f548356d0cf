/* The parts of CUDA that are refused by name. */
#include "runtime.h"

#include <dlfcn.h>

#define MISSING(name) \
    API int name(void) { return refuse("a call of %s", #name); }

MISSING(cudaDeviceGetDefaultMemPool)
MISSING(cudaGraphAddEmptyNode)
MISSING(cudaGraphAddNode)
MISSING(cudaGraphConditionalHandleCreate)
MISSING(cudaGraphDebugDotPrint)
MISSING(cudaGraphNodeGetDependencies)
MISSING(cudaGraphNodeGetType)
MISSING(cudaIpcGetEventHandle)
MISSING(cudaIpcGetMemHandle)
MISSING(cudaIpcOpenEventHandle)
MISSING(cudaIpcOpenMemHandle)
MISSING(cudaLibraryLoadData)
MISSING(cudaStreamBeginCaptureToGraph)
MISSING(cudaStreamUpdateCaptureDependencies)
MISSING(cuCtxGetLimit)
MISSING(cuCtxSetLimit)
MISSING(cuLinkAddData_v2)
MISSING(cuLinkComplete)
MISSING(cuLinkCreate_v2)
MISSING(cuPointerGetAttributes)

API bool virtual_gpu_expects_other_runtime;

/* A CUDA runtime that is linked into another library asks for this as it starts. So does NVRTC,
 * which does without. */
API int cuGetExportTable(void) {
    if (virtual_gpu_expects_other_runtime || this_thread.open_ops) return REFUSED;
    return refuse("a library or an extension that has a CUDA runtime of its own");
}

/* A function that is looked up and missing gets one of these, which knows its name. */
#define SPARE_COUNT 256
#define FOUR(each, n) each(n##0) each(n##1) each(n##2) each(n##3)
#define EIGHT(each, n) FOUR(each, n) each(n##4) each(n##5) each(n##6) each(n##7)
#define SIXTY_FOUR(each, n)                                                 \
    EIGHT(each, n##0) EIGHT(each, n##1) EIGHT(each, n##2) EIGHT(each, n##3) \
    EIGHT(each, n##4) EIGHT(each, n##5) EIGHT(each, n##6) EIGHT(each, n##7)
#define SPARES(each) SIXTY_FOUR(each, 00) SIXTY_FOUR(each, 01) SIXTY_FOUR(each, 02) SIXTY_FOUR(each, 03)
#define DEFINE(octal) \
    static int spare_##octal(void) { return refuse("a call of %s", names[octal]); }
#define LIST(octal) spare_##octal,

static const char *names[SPARE_COUNT] = {[SPARE_COUNT - 1] = "a function of CUDA's driver"};
SPARES(DEFINE)
static int (*const spares[])(void) = {SPARES(LIST)};

static void *spare_for(const char *name) {
    LOCKED;
    int index = 0;
    while (index < SPARE_COUNT - 1 && names[index] && strcmp(names[index], name)) index++;
    if (!names[index]) names[index] = strdup(name);
    return spares[index];
}

API int cudaGetDriverEntryPoint(const char *name, void **function, uint64_t flags, int *result) {
    *function = dlsym(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), name) ?: spare_for(name);
    if (result) *result = SUCCESS;
    return SUCCESS;
}

API int cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                         uint64_t flags, int *result) {
    return cudaGetDriverEntryPoint(name, function, flags, result);
}
