// Barriers, exchanges within a warp, and atomics.
#pragma once

namespace virtual_gpu {

inline int lane() { return thread_number % warpSize; }

// A thread keeps its own value if the other lane is out of range or takes no part.
template <class T> T from_lane(unsigned mask, T value, int other, bool is_in_range) {
    static_assert(sizeof value <= 8, "a shuffle moves at most 8 bytes");
    const uint64_t *offered = virtual_gpu_meet_warp(&mask, same_bits<uint64_t>(value));
    if (is_in_range && mask >> other & 1) memcpy(&value, offered + other, sizeof value);
    return value;
}

template <class Test> unsigned lanes_where(unsigned mask, uint64_t value, Test test) {
    const uint64_t *offered = virtual_gpu_meet_warp(&mask, value);
    unsigned found = 0;
    for (int other = 0; other < warpSize; other++) found |= unsigned(test(offered[other])) << other;
    return found & mask;
}

template <class T> using Same = std::common_type_t<T>;

}  // namespace virtual_gpu

inline void __syncthreads() { virtual_gpu_meet_block(0); }
inline int __syncthreads_count(int holds) { return virtual_gpu_meet_block(holds != 0); }
inline int __syncthreads_or(int holds) { return __syncthreads_count(holds) != 0; }
inline int __syncthreads_and(int holds) { return !__syncthreads_or(!holds); }
inline void __syncwarp(unsigned mask = ~0u) { virtual_gpu_meet_warp(&mask, 0); }
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __threadfence_system() {}

inline unsigned __ballot_sync(unsigned mask, int holds) {
    return virtual_gpu::lanes_where(mask, holds != 0, [](uint64_t other) { return other != 0; });
}
// The lanes that are at the same place in the source.
#define __activemask() __match_any_sync(0, __COUNTER__)
inline int __any_sync(unsigned mask, int holds) { return __ballot_sync(mask, holds) != 0; }
inline int __all_sync(unsigned mask, int holds) { return !__any_sync(mask, !holds); }

template <class T> unsigned __match_any_sync(unsigned mask, T value) {
    uint64_t bits = virtual_gpu::same_bits<uint64_t>(value);
    return virtual_gpu::lanes_where(mask, bits, [=](uint64_t other) { return other == bits; });
}

#define SHUFFLE(name, other, is_in_range)                                           \
    template <class T> T name(unsigned mask, T value, int by, int width = warpSize) { \
        int own = virtual_gpu::lane(), first = own / width * width;                 \
        return virtual_gpu::from_lane(mask, value, other, is_in_range);             \
    }
SHUFFLE(__shfl_sync, first + (by & (width - 1)), true)
SHUFFLE(__shfl_up_sync, own - by, own - by >= first)
SHUFFLE(__shfl_down_sync, own + by, own + by < first + width)
SHUFFLE(__shfl_xor_sync, own ^ by, (own ^ by) < first + width)
#undef SHUFFLE

// One thread runs at a time, so any update is atomic. CuPy adds those for its own types.
#define ATOMIC(name, update)                                              \
    template <class T> std::enable_if_t<std::is_arithmetic_v<T>, T> name( \
        T *place, virtual_gpu::Same<T> value) {                           \
        T old = *place;                                                   \
        return *place = update, old;                                      \
    }
#define ATOMICS(name, update) ATOMIC(name, update) ATOMIC(name##_block, update) ATOMIC(name##_system, update)
ATOMICS(atomicAdd, old + value)
ATOMICS(atomicSub, old - value)
ATOMICS(atomicExch, value)
ATOMICS(atomicMin, value < old ? value : old)
ATOMICS(atomicMax, value > old ? value : old)
ATOMICS(atomicAnd, old & value)
ATOMICS(atomicOr, old | value)
ATOMICS(atomicXor, old ^ value)
ATOMICS(atomicInc, old >= value ? 0 : old + 1)
ATOMICS(atomicDec, old == 0 || old > value ? value : old - 1)
#undef ATOMICS
#undef ATOMIC

template <class T> T atomicCAS(T *place, virtual_gpu::Same<T> expected, virtual_gpu::Same<T> value) {
    return std::exchange(*place, *place == expected ? value : *place);
}
