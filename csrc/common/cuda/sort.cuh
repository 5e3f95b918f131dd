// Stable radix sorts of 32-bit keys, by CUB. The emulator has its own.
#pragma once

#include "common/cuda/runtime.cuh"

#ifdef __CUDACC__

#include <cub/block/block_radix_sort.cuh>
#include <cub/device/device_radix_sort.cuh>

namespace vapgn::cuda {

// Sorts keys[0] and values[0] by the lowest `key_bits`, using [1] as temporary storage, and swaps
// the pointers so that the result is in [0]. With null `scratch` it only returns the bytes that it
// needs there.
inline size_t sort_pairs(unsigned* (&keys)[2], unsigned* (&values)[2], int64_t count, int key_bits,
                         void* scratch, size_t bytes, const Context& context) {
  cub::DoubleBuffer<unsigned> key_buffers(keys[0], keys[1]), value_buffers(values[0], values[1]);
  check_status(cub::DeviceRadixSort::SortPairs(scratch, bytes, key_buffers, value_buffers, count, 0,
                                               key_bits,
                                               static_cast<cudaStream_t>(context.stream)));
  keys[0] = key_buffers.Current(), keys[1] = key_buffers.Alternate();
  values[0] = value_buffers.Current(), values[1] = value_buffers.Alternate();
  return bytes;
}

// Memoizing the scan takes registers that 16 items per thread do not leave.
template <int kThreads, int kItems>
using BlockRadixSort =
    cub::BlockRadixSort<unsigned, kThreads, kItems, cub::NullType, 4, (kItems < 16)>;

}  // namespace vapgn::cuda

#endif
