/* Runs kernels that were compiled for the host: see cupy/include/virtual_gpu.h. One runs at a time,
 * and within it one thread at a time. Threads that wait for each other are fibers. */
#undef _FORTIFY_SOURCE /* Its longjmp refuses to change stacks. */
#include "runtime.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#define WARP 32
#define MOST_THREADS 1024
#define STACK_BYTES (512 << 10)
#define GUARD_BYTES (64 << 10)

/* Why a kernel stopped early. Mirrored in cupy/kernels.py. */
enum { TRAPPED = 1, BAD_ADDRESS, DIVIDED_BY_ZERO, DEADLOCKED, NEEDS_WHOLE_GRID };

typedef struct {
    jmp_buf place;
    char *stack;
    bool is_started;
    enum { FINISHED, RUNNABLE, AT_BLOCK, AT_WARP } state;
    unsigned mask; /* The lanes that it waits for, and then those that came. */
    uint64_t offered;
} Fiber;

static pthread_mutex_t one_kernel = PTHREAD_MUTEX_INITIALIZER;
static Fiber fibers[MOST_THREADS], *running;
static uint64_t exchanged[MOST_THREADS], block_sum;
static jmp_buf scheduler;
static sigjmp_buf way_out;
static void (*thread_main)(void);
static pthread_t runner;

static const int SIGNALS[] = {SIGSEGV, SIGBUS, SIGFPE};
static struct sigaction handlers_before[3];

static void pause_fiber(int state) {
    running->state = state;
    if (!_setjmp(running->place)) _longjmp(scheduler, 1);
}

static void fiber_main(void) {
    for (;;) {
        thread_main();
        pause_fiber(FINISHED);
    }
}

static void start(Fiber *fiber) {
    static ucontext_t context;
    if (!fiber->stack) {
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        fiber->stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
        mprotect(fiber->stack, GUARD_BYTES, PROT_NONE);
    }
    fiber->is_started = true;
    getcontext(&context);
    /* Stacks that all start at one offset would compete for the same cache lines. */
    context.uc_stack = (stack_t){fiber->stack, 0, STACK_BYTES - (fiber - fibers) * 64};
    makecontext(&context, fiber_main, 0);
    setcontext(&context);
}

static void resume(Fiber *fiber) {
    running = fiber;
    if (_setjmp(scheduler)) return;
    if (running->is_started) _longjmp(running->place, 1);
    start(running);
}

static bool release_warp(int first, int lanes) {
    Fiber *warp = fibers + first;
    bool released = false;
    for (int lane = 0; lane < lanes; lane++) {
        if (warp[lane].state != AT_WARP) continue;
        unsigned mask = warp[lane].mask, came = 0, alive = 0;
        for (int other = 0; other < lanes; other++) {
            alive |= (unsigned)(warp[other].state != FINISHED) << other;
            came |= (unsigned)(warp[other].state == AT_WARP && warp[other].mask == mask) << other;
        }
        if (mask & alive & ~came) continue;
        for (int other = 0; other < lanes; other++) {
            if (!(came >> other & 1)) continue;
            exchanged[first + other] = warp[other].offered;
            warp[other].mask = came, warp[other].state = RUNNABLE;
        }
        released = true;
    }
    return released;
}

/* Returns whether any thread is left. */
static bool release(int threads) {
    bool released = false, is_left = false;
    for (int first = 0; first < threads; first += WARP) {
        released |= release_warp(first, threads - first < WARP ? threads - first : WARP);
    }
    if (released) return true;
    block_sum = 0;
    for (Fiber *fiber = fibers; fiber < fibers + threads; fiber++) {
        if (fiber->state == AT_WARP) siglongjmp(way_out, DEADLOCKED);
        if (fiber->state != AT_BLOCK) continue;
        block_sum += fiber->offered;
        fiber->state = RUNNABLE, is_left = true;
    }
    return is_left;
}

API void virtual_gpu_run_block(int threads, void (*select)(int thread), void (*body)(void)) {
    thread_main = body;
    for (int thread = 0; thread < threads; thread++) fibers[thread].state = RUNNABLE;
    do {
        for (int thread = 0; thread < threads; thread++) {
            if (fibers[thread].state == RUNNABLE) select(thread), resume(&fibers[thread]);
        }
    } while (release(threads));
}

/* Returns the sum of what the block's threads offered. */
API uint64_t virtual_gpu_meet_block(uint64_t offered) {
    running->offered = offered;
    pause_fiber(AT_BLOCK);
    return block_sum;
}

/* Returns what each lane offered, and sets `mask` to those that came. 0 waits for no lane. */
API const uint64_t *virtual_gpu_meet_warp(unsigned *mask, uint64_t offered) {
    running->mask = *mask, running->offered = offered;
    pause_fiber(AT_WARP);
    *mask = running->mask;
    return exchanged + (running - fibers) / WARP * WARP;
}

API void virtual_gpu_trap(void) { siglongjmp(way_out, TRAPPED); }
API void virtual_gpu_need_whole_grid(void) { siglongjmp(way_out, NEEDS_WHOLE_GRID); }

static void restore_handlers(void) {
    for (int index = 0; index < 3; index++) sigaction(SIGNALS[index], &handlers_before[index], NULL);
}

static void on_signal(int number) {
    if (pthread_equal(pthread_self(), runner)) {
        siglongjmp(way_out, number == SIGFPE ? DIVIDED_BY_ZERO : BAD_ADDRESS);
    }
    restore_handlers(); /* The other thread now faults again, and meets its usual end. */
}

API int virtual_gpu_run_grid(void (*grid)(const unsigned *, void **), const unsigned *dimensions,
                             void **arguments) {
    static char signal_stack[64 << 10];
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_ONSTACK | SA_NODEFER};
    stack_t stack_before;
    pthread_mutex_lock(&one_kernel);
    runner = pthread_self();
    sigaltstack(&(stack_t){signal_stack, 0, sizeof signal_stack}, &stack_before);
    for (int index = 0; index < 3; index++) sigaction(SIGNALS[index], &action, &handlers_before[index]);
    int reason = sigsetjmp(way_out, false);
    if (!reason) grid(dimensions, arguments);
    for (int thread = 0; reason && thread < MOST_THREADS; thread++) fibers[thread].is_started = false;
    restore_handlers();
    sigaltstack(&stack_before, NULL);
    pthread_mutex_unlock(&one_kernel);
    return reason;
}
