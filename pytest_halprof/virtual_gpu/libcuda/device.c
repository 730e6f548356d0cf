/* The device's properties, which are an A100's unless they are set, and its context. */
#include "runtime.h"

#include <stdio.h>

#define NAME "virtual GPU"
#define CONTEXT(device) ((void *)(intptr_t)(0x100 + (device)))

API Settings virtual_gpu_settings = {1, 8, 0, 13000, 16LL << 30, INT64_MAX, 0};
API Log virtual_gpu_log;

enum { MAJOR = 75, MINOR = 76 };

/* By cudaDeviceAttr, with the place in cudaDeviceProp in CUDA 12 and in CUDA 13. */
static const struct {
    int attribute, offset_in_12, offset_in_13, value;
} PROPERTIES[] = {
    {1, 320, 320, 1024},        /* maxThreadsPerBlock */
    {2, 324, 324, 1024},        /* maxThreadsDim */
    {3, 328, 328, 1024},
    {4, 332, 332, 64},
    {5, 336, 336, INT32_MAX},   /* maxGridSize */
    {6, 340, 340, 65535},
    {7, 344, 344, 65535},
    {8, 296, 296, 48 << 10},    /* sharedMemPerBlock */
    {9, 352, 352, 64 << 10},    /* totalConstMem */
    {10, 308, 308, 32},         /* warpSize */
    {11, 312, 312, INT32_MAX},  /* memPitch */
    {12, 304, 304, 65536},      /* regsPerBlock */
    {14, 368, 368, 512},        /* textureAlignment */
    {16, 388, 384, 108},        /* multiProcessorCount */
    {19, 400, 392, 1},          /* canMapHostMemory */
    {31, 576, 560, 1},          /* concurrentKernels */
    {37, 612, 592, 5120},       /* memoryBusWidth */
    {38, 616, 596, 40 << 20},   /* l2CacheSize */
    {39, 624, 604, 2048},       /* maxThreadsPerMultiProcessor */
    {41, 604, 588, 1},          /* unifiedAddressing */
    {MAJOR, 360, 360, 0},
    {MINOR, 364, 364, 0},
    {78, 628, 608, 1},          /* streamPrioritiesSupported */
    {81, 640, 624, 164 << 10},  /* sharedMemPerMultiprocessor */
    {82, 648, 632, 65536},      /* regsPerMultiprocessor */
    {83, 652, 636, 1},          /* managedMemory */
    {95, 688, 668, 1},          /* cooperativeLaunch */
    {97, 696, 672, 163 << 10},  /* sharedMemPerBlockOptin */
    {106, 712, 688, 32},        /* maxBlocksPerMultiProcessor */
};
#define PROPERTY_COUNT (sizeof PROPERTIES / sizeof *PROPERTIES)

static int check(int device) {
    return fail(0 <= device && device < settings.devices ? SUCCESS : INVALID_DEVICE);
}

API int cudaDeviceGetAttribute(int *value, int attribute, int device) {
    *value = attribute == MAJOR ? settings.major : attribute == MINOR ? settings.minor : 0;
    for (size_t row = 0; row < PROPERTY_COUNT; row++) {
        if (PROPERTIES[row].attribute == attribute) *value += PROPERTIES[row].value;
    }
    return check(device);
}

static int describe(char *properties, int device, bool is_13) {
    memset(properties, 0, is_13 ? 1008 : 1032);
    strcpy(properties, NAME);
    memcpy(properties + 288, &settings.memory, sizeof(size_t));
    for (size_t row = 0; row < PROPERTY_COUNT; row++) {
        int offset = is_13 ? PROPERTIES[row].offset_in_13 : PROPERTIES[row].offset_in_12;
        cudaDeviceGetAttribute((int *)(properties + offset), PROPERTIES[row].attribute, device);
    }
    return check(device);
}

API int cudaGetDeviceProperties(char *out, int device) { return describe(out, device, true); }
API int cudaGetDeviceProperties_v2(char *out, int device) { return describe(out, device, false); }

API int cudaDeviceGetPCIBusId(char *text, int size, int device) {
    snprintf(text, size, "0000:%02x:00.0", device);
    return check(device);
}

API int cuDeviceGetPCIBusId(char *text, int size, int device) {
    return cudaDeviceGetPCIBusId(text, size, device);
}

API int cudaSetDevice(int device) {
    int status = check(device);
    if (!status) this_thread.device = device;
    return status;
}

#define GIVES(name, value) \
    API int name(int *out) { return *out = value, SUCCESS; }

GIVES(cudaGetDevice, this_thread.device)
GIVES(cuCtxGetDevice, this_thread.device)
GIVES(cudaGetDeviceCount, settings.devices)
GIVES(cuDeviceGetCount, settings.devices)
GIVES(cudaDriverGetVersion, settings.version)
GIVES(cuDriverGetVersion, settings.version)
GIVES(cudaRuntimeGetVersion, settings.version)
GIVES(cudaDeviceCanAccessPeer, 1)

API int cuDeviceGet(int *out, int device) { return *out = device, check(device); }
API int cuCtxGetCurrent(void **context) { return *context = CONTEXT(this_thread.device), SUCCESS; }
API int cuDevicePrimaryCtxRetain(void **out, int device) { return *out = CONTEXT(device), SUCCESS; }

API int cuDeviceGetAttribute(int *value, int attribute, int device) {
    return cudaDeviceGetAttribute(value, attribute, device);
}

API int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
    *flags = 0, *is_active = 1;
    return check(device);
}

API int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = 0, *greatest = -5;
    return SUCCESS;
}

#define HAS_NO_EFFECT(name) \
    API int name(void) { return SUCCESS; }

HAS_NO_EFFECT(cuInit)
HAS_NO_EFFECT(cuCtxSetCurrent)
HAS_NO_EFFECT(cuLogsRegisterCallback)
HAS_NO_EFFECT(cuLogsUnregisterCallback)
HAS_NO_EFFECT(cudaDeviceEnablePeerAccess)
HAS_NO_EFFECT(cudaProfilerStart)
HAS_NO_EFFECT(cudaProfilerStop)
