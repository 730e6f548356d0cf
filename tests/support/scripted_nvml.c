/* libnvidia-ml.so.1 for the scripted GPU's two devices, whose state a test sets. */
#include <stdio.h>

enum { NOT_SUPPORTED = 3, NOT_FOUND = 6 };

struct Gpu {
    unsigned long long mhz, reasons;
} gpus[2] = {{1400}, {1400}};
int users, is_unsupported;

int nvmlInitWithFlags(void) { return users++, 0; }
int nvmlShutdown(void) { return users--, 0; }

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, struct Gpu **out) {
    unsigned bus;
    if (sscanf(id, "0000:%x:00.0", &bus) != 1 || bus > 1) return NOT_FOUND;
    return *out = &gpus[bus], 0;
}

int nvmlDeviceGetClockInfo(struct Gpu *gpu, int type, unsigned *out) { return *out = gpu->mhz, 0; }

int nvmlDeviceGetCurrentClocksThrottleReasons(struct Gpu *gpu, unsigned long long *out) {
    return *out = gpu->reasons, is_unsupported ? NOT_SUPPORTED : 0;
}
