/* CUDA's error state, and refusals: work whose values cannot be computed. */
#include "runtime.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#define MOST_REFUSALS 256

_Thread_local Thread this_thread;

static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static char *refusals[MOST_REFUSALS];
static int refusal_count;
static char latest[2048];
/* Few callers check a launch, so every later read and wait fails until someone has been told. */
static bool is_untold;

int lock(void) { return pthread_mutex_lock(&mutex); }
void unlock(int *unused) { pthread_mutex_unlock(&mutex); }

static void renew_lock(void) { mutex = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP; }

__attribute__((constructor)) static void survive_forks(void) {
    pthread_atfork(NULL, NULL, renew_lock);
}

int fail(int status) {
    if (status && status != NOT_READY) this_thread.last_error = status;
    return status;
}

int refuse(const char *format, ...) {
    char what[1500];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    LOCKED;
    snprintf(latest, sizeof latest,
             "The virtual GPU cannot run %s. Run this test on a real GPU, and skip it here.", what);
    free(refusals[refusal_count % MOST_REFUSALS]);
    refusals[refusal_count++ % MOST_REFUSALS] = strdup(what);
    is_untold = true;
    return fail(REFUSED);
}

API int virtual_gpu_status(void) { return is_untold ? REFUSED : SUCCESS; }
API int virtual_gpu_refusal_count(void) { return refusal_count; }
API const char *virtual_gpu_refusal(int index) { return refusals[index % MOST_REFUSALS]; }

static const struct {
    int status;
    const char *name, *text;
} ERRORS[] = {
    {SUCCESS, "cudaSuccess", "no error"},
    {INVALID_VALUE, "cudaErrorInvalidValue", "invalid argument"},
    {OUT_OF_MEMORY, "cudaErrorMemoryAllocation", "out of memory"},
    {INVALID_DEVICE, "cudaErrorInvalidDevice", "invalid device ordinal"},
    {INVALID_HANDLE, "cudaErrorInvalidResourceHandle", "invalid resource handle"},
    {ILLEGAL_STATE, "cudaErrorIllegalState", "not possible in the present state"},
    {NOT_READY, "cudaErrorNotReady", "device not ready"},
    {ILLEGAL_ADDRESS, "cudaErrorIllegalAddress", "a kernel used an illegal address"},
    {ALREADY_REGISTERED, "cudaErrorHostMemoryAlreadyRegistered", "the memory is pinned already"},
    {NOT_REGISTERED, "cudaErrorHostMemoryNotRegistered", "the memory is not pinned"},
    {LAUNCH_FAILED, "cudaErrorLaunchFailure", "a kernel failed"},
    {REFUSED, "cudaErrorNotSupported", latest},
    {CAPTURE_UNSUPPORTED, "cudaErrorStreamCaptureUnsupported",
     "operation not permitted when stream is capturing"},
    {CAPTURE_INVALIDATED, "cudaErrorStreamCaptureInvalidated",
     "operation failed due to a previous error during capture"},
    {CAPTURE_IMPLICIT, "cudaErrorStreamCaptureImplicit",
     "the legacy stream would depend on a stream that is capturing"},
    {-1, "cudaErrorUnknown", "this part of CUDA is missing from the virtual GPU"},
};

static int row_of(int status) {
    int row = 0;
    while (ERRORS[row].status != status && ERRORS[row].status != -1) row++;
    return row;
}

API const char *cudaGetErrorName(int status) { return ERRORS[row_of(status)].name; }

API const char *cudaGetErrorString(int status) {
    if (status == REFUSED) {
        is_untold = false;
        this_thread.last_error = SUCCESS;
    }
    return ERRORS[row_of(status)].text;
}

API int cuGetErrorName(int status, const char **name) {
    *name = cudaGetErrorName(status);
    return SUCCESS;
}

API int cuGetErrorString(int status, const char **text) {
    *text = cudaGetErrorString(status);
    return SUCCESS;
}

API int cudaPeekAtLastError(void) { return is_untold ? REFUSED : this_thread.last_error; }

API int cudaGetLastError(void) {
    int status = cudaPeekAtLastError();
    this_thread.last_error = SUCCESS;
    return status;
}
