// CUDA for a host compiler: what csrc/common/cuda/runtime.cuh and the toolkit give a kernel, on top
// of the machine in machine.h. The kernels' source is compiled unchanged.
#pragma once

#include <cmath>
#include <cstring>
#include <stdexcept>
#include <tuple>

#include "common/context.h"
#include "machine.h"

#define __global__
#define __device__
#define __grid_constant__
#define __launch_bounds__(...)
#define threadIdx (emulator::Index{emulator::get_thread_index()})
#define blockIdx (emulator::Index{emulator::get_block_index()})
#define blockDim (emulator::Index{emulator::get_block_size()})
#define gridDim (emulator::Index{emulator::get_grid_size()})
#define EMULATOR_SITE emulator::Site site = {}

namespace emulator {

struct Index {
  unsigned x;
};

// The checker is told of the access as a whole, and must not see its read and its write.
template <class T, class Update>
__attribute__((noinline, no_sanitize("thread"))) T update_atomically(T* address, Update update) {
  on_access(address, sizeof(T), sizeof(T), Access::kAtomic, __builtin_return_address(0));
  const T old = *address;
  *address = update(old);
  return old;
}

}  // namespace emulator

inline void __syncthreads(EMULATOR_SITE) { emulator::barrier(false, site); }
inline int __syncthreads_or(int any, EMULATOR_SITE) { return emulator::barrier(any, site); }
inline void __threadfence() { emulator::on_fence(); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

inline void __syncwarp(unsigned mask = ~0u, EMULATOR_SITE) {
  emulator::run_collective(emulator::Collective::kSync, mask, 0, 0, site);
}
inline unsigned __shfl_sync(unsigned mask, unsigned value, int lane, EMULATOR_SITE) {
  return emulator::run_collective(emulator::Collective::kShuffle, mask, value, lane, site);
}
inline unsigned __ballot_sync(unsigned mask, int vote, EMULATOR_SITE) {
  return emulator::run_collective(emulator::Collective::kBallot, mask, vote, 0, site);
}
inline unsigned __match_any_sync(unsigned mask, unsigned key, EMULATOR_SITE) {
  return emulator::run_collective(emulator::Collective::kMatch, mask, key, 0, site);
}

#if VAPGN_ARCH >= 800
inline unsigned __reduce_add_sync(unsigned mask, unsigned value, EMULATOR_SITE) {
  return emulator::run_collective(emulator::Collective::kAdd, mask, value, 0, site);
}
inline unsigned __reduce_min_sync(unsigned mask, unsigned value, EMULATOR_SITE) {
  return emulator::run_collective(emulator::Collective::kMin, mask, value, 0, site);
}
inline unsigned __reduce_max_sync(unsigned mask, unsigned value, EMULATOR_SITE) {
  return ~__reduce_min_sync(mask, ~value, site);
}
inline unsigned __vimin3_u32(unsigned a, unsigned b, unsigned c) {
  return a < b ? (a < c ? a : c) : (b < c ? b : c);
}
#endif

template <class T>
T atomicAdd(T* address, T value) {
  return emulator::update_atomically(address, [value](T old) { return old + value; });
}
template <class T>
T atomicSub(T* address, T value) {
  return emulator::update_atomically(address, [value](T old) { return old - value; });
}
template <class T>
T atomicMax(T* address, T value) {
  return emulator::update_atomically(address, [value](T old) { return old < value ? value : old; });
}

namespace vapgn::cuda {

// The limits of sm_90 and of sm_75, less runtime.cuh's margin.
inline Device open_device(const Context&) {
  return {emulator::get_multiprocessor_count(), (VAPGN_ARCH >= 900 ? 226 : 63) << 10};
}

template <class Kernel>
int count_resident_blocks(Kernel, int threads, const Device& device) {
  return 1024 / threads * device.multiprocessors;
}

template <class... Params, class... Args>
void launch(void (*kernel)(Params...), Grid grid, const Context& context, const Args&... args) {
  static_assert((sizeof(Params) + ... + 0) <= 4096, "a kernel's arguments are limited to 4 KiB");
  struct Call {
    void (*kernel)(Params...);
    std::tuple<Params...> arguments;
  } call{kernel, {args...}};
  if (grid.blocks == 0) return;
  if (grid.dynamic_shared_bytes > open_device(context).max_shared_bytes) {
    throw std::runtime_error("too much dynamic shared memory");
  }
  emulator::set_dynamic_shared_bytes(grid.dynamic_shared_bytes);
  emulator::run_grid(grid.blocks, grid.threads, &call, sizeof call, [](const void* address) {
    const Call& call = *static_cast<const Call*>(address);
    std::apply(call.kernel, call.arguments);
  });
}

template <class T>
T& get_shared() {
  static const char identity = 0;
  return *static_cast<T*>(emulator::get_static_shared(&identity, sizeof(T)));
}

template <class T>
T* get_dynamic_shared() {
  return static_cast<T*>(emulator::get_dynamic_shared());
}

inline float approximate_exp2(float x) { return x < -126 ? 0 : std::exp2(x); }

// The next two replace common/cuda/sort.cuh.
inline size_t sort_pairs(unsigned* (&keys)[2], unsigned* (&values)[2], int64_t count, int key_bits,
                         void* scratch, size_t, const Context&) {
  if (!scratch) return 1;
  emulator::sort_pairs(keys[0], values[0], keys[1], values[1], count, key_bits);
  std::swap(keys[0], keys[1]);
  std::swap(values[0], values[1]);
  return 1;
}

template <int kThreads, int kItems>
struct BlockRadixSort {
  struct TempStorage {
    unsigned keys[kThreads * kItems];
    char padding[kThreads * 2];  // as in CUB, so that the same sizes exceed a device's limit
  };
  TempStorage& storage;

  explicit BlockRadixSort(TempStorage& storage) : storage(storage) {}

  void SortBlockedToStriped(unsigned (&keys)[kItems], int begin_bit, int end_bit) {
    for (int i = 0; i < kItems; i++) storage.keys[threadIdx.x * kItems + i] = keys[i];
    __syncthreads();
    if (threadIdx.x == 0) emulator::sort_keys(storage.keys, kThreads * kItems, begin_bit, end_bit);
    __syncthreads();
    for (int i = 0; i < kItems; i++) keys[i] = storage.keys[i * kThreads + threadIdx.x];
  }
};

inline void declare_buffer(void* start, size_t bytes) { emulator::declare_scratch(start, bytes); }

}  // namespace vapgn::cuda
