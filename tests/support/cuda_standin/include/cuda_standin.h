// Enough of CUDA C++ for CuPy's own kernels. Blocks run one after another on the stream's thread.
#pragma once
#include <assert.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <ucontext.h>

#include <tuple>
#include <type_traits>
#include <utility>

#define CUDA_STANDIN 1
#define __CUDACC_VER_MAJOR__ 13
#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static thread_local

struct dim3 { unsigned x, y, z; };
static thread_local dim3 gridDim, blockDim, blockIdx, threadIdx;
constexpr int warpSize = 32;

namespace standin {

// Opens when every thread of its group has arrived or has left the kernel.
struct Barrier {
    int members, waiting, openings;
    void open_if_full() {
        if (waiting == members) waiting = 0, openings++;
    }
};

struct Fiber {
    ucontext_t context;
    const Barrier *barrier;
    int openings_seen;
    bool finished;
    char mailbox[16];
    char stack[32 * 1024];
};

struct Block {
    Fiber fibers[1024];
    Barrier whole, warps[1024 / warpSize];
    ucontext_t scheduler;
    int running;
};

alignas(16) static thread_local char dynamic_shared[48 * 1024];
static thread_local Block *block;
static thread_local void (*kernel)(void **);
static thread_local void **arguments;
static thread_local bool trapped;

inline dim3 unflatten(unsigned index, dim3 size) {
    return {index % size.x, index / size.x % size.y, index / size.x / size.y};
}

inline Barrier &own_warp() { return block->warps[block->running / warpSize]; }

inline void arrive(Barrier &barrier) {
    Fiber &self = block->fibers[block->running];
    self.barrier = &barrier;
    self.openings_seen = barrier.openings;
    barrier.waiting++;
    barrier.open_if_full();
    swapcontext(&self.context, &block->scheduler);
}

inline void fiber_main() {
    kernel(arguments);
    block->fibers[block->running].finished = true;
    for (Barrier *barrier : {&block->whole, &own_warp()}) {
        barrier->members--;
        barrier->open_if_full();
    }
}

inline void run_fibers(int threads) {
    block->whole = {threads, 0, 0};
    for (Barrier &warp : block->warps) warp = {};
    for (int index = 0; index < threads; index++) {
        Fiber &fiber = block->fibers[index];
        getcontext(&fiber.context);
        fiber.context.uc_stack.ss_sp = fiber.stack;
        fiber.context.uc_stack.ss_size = sizeof fiber.stack;
        fiber.context.uc_link = &block->scheduler;
        makecontext(&fiber.context, fiber_main, 0);
        fiber.barrier = nullptr;
        fiber.finished = false;
        block->warps[index / warpSize].members++;
    }
    while (block->whole.members) {
        bool moved = false;
        for (int index = 0; index < threads; index++) {
            Fiber &fiber = block->fibers[index];
            bool is_held = fiber.barrier && fiber.barrier->openings == fiber.openings_seen;
            if (fiber.finished || is_held) continue;
            block->running = index;
            threadIdx = unflatten(index, blockDim);
            swapcontext(&block->scheduler, &fiber.context);
            moved = true;
        }
        if (!moved) {  // The threads wait at different barriers.
            trapped = true;
            return;
        }
    }
}

inline bool run_grid(const unsigned *size, bool cooperates) {
    gridDim = {size[0], size[1], size[2]};
    blockDim = {size[3], size[4], size[5]};
    unsigned threads = size[3] * size[4] * size[5];
    trapped = false;
    block = cooperates ? (Block *)malloc(sizeof(Block)) : nullptr;
    for (unsigned index = 0; index < size[0] * size[1] * size[2]; index++) {
        blockIdx = unflatten(index, gridDim);
        if (cooperates) run_fibers(threads);
        for (unsigned thread = 0; thread < threads && !cooperates; thread++) {
            threadIdx = unflatten(thread, blockDim);
            kernel(arguments);
        }
    }
    free(block);
    return trapped;
}

template <class T> T from_lane(T value, int lane) {
    int first = block->running / warpSize * warpSize;
    memcpy(block->fibers[block->running].mailbox, &value, sizeof value);
    arrive(own_warp());
    if (0 <= lane && lane < warpSize) {
        memcpy(&value, block->fibers[first + lane].mailbox, sizeof value);
    }
    arrive(own_warp());
    return value;
}

inline int own_lane() { return block->running % warpSize; }

template <class To, class From> To same_bits(From value) {
    To result;
    memcpy(&result, &value, sizeof result);
    return result;
}

template <class T, class Change> T update(T *place, Change change) {
    return std::exchange(*place, change(*place));
}

template <class Function> struct Signature;
template <class... Parameters> struct Signature<void (*)(Parameters...)> {
    static int sizes(size_t *out) {
        size_t *start = out;
        ((*out++ = sizeof(Parameters)), ...);
        return out - start;
    }
    static void call(void (*function)(Parameters...), void **values) {
        // Braces make the order of evaluation left to right.
        std::apply(function, std::tuple<Parameters &...>{*(Parameters *)*values++...});
    }
};

inline void sleep(long nanoseconds) {
    timespec duration{nanoseconds / 1000000000, nanoseconds % 1000000000};
    while (nanosleep(&duration, &duration)) {}
}

}  // namespace standin

#define STANDIN_EXPORT(cooperates, ...)                                                \
    using Exported = standin::Signature<decltype(&__VA_ARGS__)>;                       \
    extern "C" int parameter_sizes(size_t *out) { return Exported::sizes(out); }       \
    extern "C" int run(const unsigned *size, void **values) {                          \
        standin::kernel = [](void **values) { Exported::call(&__VA_ARGS__, values); }; \
        standin::arguments = values;                                                   \
        return standin::run_grid(size, cooperates);                                    \
    }

inline void __trap() { standin::trapped = true; }
inline void __syncthreads() { standin::arrive(standin::block->whole); }
inline void __syncwarp(unsigned mask = 0) { standin::arrive(standin::own_warp()); }

#define STANDIN_SHUFFLE(name, lane)                                                \
    template <class T> T name(unsigned mask, T value, int by, int width = warpSize) { \
        return standin::from_lane(value, lane);                                    \
    }
STANDIN_SHUFFLE(__shfl_sync, by % warpSize)
STANDIN_SHUFFLE(__shfl_up_sync, standin::own_lane() - by)
STANDIN_SHUFFLE(__shfl_down_sync, standin::own_lane() + by)
STANDIN_SHUFFLE(__shfl_xor_sync, standin::own_lane() ^ by)

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __float_as_int(float x) { return standin::same_bits<int>(x); }
inline unsigned __float_as_uint(float x) { return standin::same_bits<unsigned>(x); }
inline float __int_as_float(int x) { return standin::same_bits<float>(x); }
inline float __uint_as_float(unsigned x) { return standin::same_bits<float>(x); }
inline long long __double_as_longlong(double x) { return standin::same_bits<long long>(x); }
inline double __longlong_as_double(long long x) { return standin::same_bits<double>(x); }

using std::isfinite, std::isinf, std::isnan, std::signbit;

template <class A, class B>
using Number = std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B>, decltype(A() + B())>;
template <class A, class B> Number<A, B> min(A a, B b) { return a <= b || b != b ? a : b; }
template <class A, class B> Number<A, B> max(A a, B b) { return a >= b || b != b ? a : b; }

// One thread runs at a time within a launch, so plain updates are atomic.
template <class T, class U> T atomicAdd(T *place, U value) {
    return standin::update(place, [=](T old) { return old + value; });
}
template <class T, class U, class V> T atomicCAS(T *place, U expected, V value) {
    return standin::update(place, [=](T old) { return old == T(expected) ? T(value) : old; });
}
