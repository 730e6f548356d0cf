/* An extension as its users build it: it calls the runtime past PyTorch, and on its own threads. */
#include <pthread.h>
#include <stddef.h>

typedef struct {
    unsigned x, y, z;
} dim3;
enum { TO_DEVICE = 1, TO_HOST = 2, INFERRED = 4 };

int cudaLaunchKernel(const void *, dim3, dim3, void **, size_t, void *);
int cudaMemcpy(void *, const void *, size_t, int);
int cudaMemcpy2DAsync(void *, size_t, const void *, size_t, size_t, size_t, int, void *);
int cudaMalloc(void **, size_t);
int cudaFree(void *);
int cudaDeviceSynchronize(void);

static char host[256];

int launch(void *stream) {
    return cudaLaunchKernel(launch, (dim3){1, 2, 3}, (dim3){4, 5, 6}, NULL, 0, stream);
}

int download(void *from) { return cudaMemcpy(host, from, 24, INFERRED); }
int upload_rows(void *to) { return cudaMemcpy2DAsync(to, 16, host, 16, 8, 3, TO_DEVICE, NULL); }
int fail_to_copy(void) { return cudaMemcpy2DAsync(NULL, 16, host, 16, 8, 3, TO_DEVICE, NULL); }

int allocate(void) {
    void *address;
    return cudaMalloc(&address, 64) || cudaFree(address);
}

static void *work(void *from) {
    download(from);
    cudaDeviceSynchronize();
    return NULL;
}

int download_on_a_thread(void *from) {
    pthread_t thread;
    return pthread_create(&thread, NULL, work, from) || pthread_join(thread, NULL);
}
