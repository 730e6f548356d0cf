// CUDA C++ for the host's compiler. Blocks run one after another, and so do their threads.
#pragma once
#include <assert.h>
#include <limits.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <limits>
#include <type_traits>
#include <utility>

#define __VIRTUAL_GPU__ 1
#define __CUDACC_VER_MAJOR__ 13
#define __global__
#define __device__
#define __host__
#define __constant__
#define __managed__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static

// In libcuda/grid.c and libcuda/streams.c.
#pragma GCC visibility push(default)
extern "C" {
void virtual_gpu_run_block(int threads, void (*select)(int), void (*body)());
uint64_t virtual_gpu_meet_block(uint64_t offered);
const uint64_t *virtual_gpu_meet_warp(unsigned *mask, uint64_t offered);
[[noreturn]] void virtual_gpu_trap();
[[noreturn]] void virtual_gpu_need_whole_grid();
void virtual_gpu_take_time(int64_t nanoseconds);
}
#pragma GCC visibility pop

#include "virtual_gpu/vectors.h"

static dim3 gridDim, blockDim, blockIdx, threadIdx;
constexpr int warpSize = 32;

namespace virtual_gpu {

alignas(256) static char dynamic_shared[163 << 10];
static int thread_number;
static void **arguments;

template <class To, class From> To same_bits(From value) {
    To result{};
    memcpy(&result, &value, sizeof result < sizeof value ? sizeof result : sizeof value);
    return result;
}

inline void select(int number) {
    thread_number = number;
    threadIdx = blockDim.y * blockDim.z == 1
        ? dim3(number, 0, 0)
        : dim3(number % blockDim.x, number / blockDim.x % blockDim.y, number / blockDim.x / blockDim.y);
}

template <class Body> void for_each(dim3 &index, dim3 size, Body body) {
    for (unsigned z = 0; z < size.z; z++)
        for (unsigned y = 0; y < size.y; y++)
            for (unsigned x = 0; x < size.x; x++) index = dim3(x, y, z), body();
}

template <auto kernel> struct Launcher;
template <class... Parameters, void (*kernel)(Parameters...)> struct Launcher<kernel> {
    static int sizes_of(size_t *out) { return ((*out++ = sizeof(Parameters)), ..., sizeof...(Parameters)); }

    template <size_t... places> static void call(std::index_sequence<places...>) {
        kernel(*(std::remove_reference_t<Parameters> *)arguments[places]...);
    }

    static void thread() { call(std::index_sequence_for<Parameters...>()); }

    template <bool has_fibers> static void run_grid(const unsigned *size, void **given) {
        gridDim = dim3(size[0], size[1], size[2]), blockDim = dim3(size[3], size[4], size[5]);
        arguments = given;
        for_each(blockIdx, gridDim, [&] {
            if (has_fibers) virtual_gpu_run_block(size[3] * size[4] * size[5], select, thread);
            else for_each(threadIdx, blockDim, [] { thread(); });
        });
    }
};

}  // namespace virtual_gpu

#define EXPORTED extern "C" __attribute__((visibility("default")))
#define EXPORT_KERNEL(n, ...)                                                                 \
    using Launcher##n = virtual_gpu::Launcher<&__VA_ARGS__>;                                  \
    EXPORTED int parameter_sizes_##n(size_t *_out) { return Launcher##n::sizes_of(_out); }    \
    EXPORTED void loop_##n(unsigned *_size, void **_in) { Launcher##n::run_grid<0>(_size, _in); } \
    EXPORTED void fibers_##n(unsigned *_size, void **_in) { Launcher##n::run_grid<1>(_size, _in); }

[[noreturn]] inline void __trap() { virtual_gpu_trap(); }
#undef assert
#define assert(condition) ((condition) ? (void)0 : __trap())

#include "virtual_gpu/cooperation.h"
#include "virtual_gpu/intrinsics.h"
