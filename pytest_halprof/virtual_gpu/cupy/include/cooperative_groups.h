// The groups of a grid, a block and a tile.
#pragma once

namespace cooperative_groups {

struct thread_block {
    static void sync() { __syncthreads(); }
    static unsigned size() { return blockDim.x * blockDim.y * blockDim.z; }
    static unsigned num_threads() { return size(); }
    static unsigned thread_rank() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
    static dim3 group_index() { return blockIdx; }
    static dim3 thread_index() { return threadIdx; }
};

struct grid_group {
    // Blocks run one after another, so none can wait for a later one.
    static void sync() { num_blocks() > 1 ? virtual_gpu_need_whole_grid() : __syncthreads(); }
    static bool is_valid() { return true; }
    static size_t num_blocks() { return size_t(gridDim.x) * gridDim.y * gridDim.z; }
    static size_t block_rank() { return (size_t(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x; }
    static size_t size() { return num_blocks() * thread_block::size(); }
    static size_t num_threads() { return size(); }
    static size_t thread_rank() { return block_rank() * thread_block::size() + thread_block::thread_rank(); }
};

template <unsigned width> struct thread_block_tile {
    static_assert(width <= warpSize, "a tile is at most a warp");
    static unsigned mask() { return ~0u >> (warpSize - width) << virtual_gpu::lane() / width * width; }
    static void sync() { __syncwarp(mask()); }
    static unsigned size() { return width; }
    static unsigned thread_rank() { return thread_block::thread_rank() % width; }
    static unsigned meta_group_rank() { return thread_block::thread_rank() / width; }
    template <class Value> static Value shfl(Value x, int from) { return __shfl_sync(mask(), x, from, width); }
    template <class Value> static Value shfl_up(Value x, int by) { return __shfl_up_sync(mask(), x, by, width); }
    template <class Value> static Value shfl_down(Value x, int by) { return __shfl_down_sync(mask(), x, by, width); }
    template <class Value> static Value shfl_xor(Value x, int by) { return __shfl_xor_sync(mask(), x, by, width); }
};

inline thread_block this_thread_block() { return {}; }
inline grid_group this_grid() { return {}; }
template <unsigned width> thread_block_tile<width> tiled_partition(thread_block) { return {}; }
template <class Group> void sync(Group group) { group.sync(); }

}  // namespace cooperative_groups
