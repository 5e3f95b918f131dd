// Reductions over a warp, a block and a grid. Every thread of the group must make the call, and
// values are combined in a fixed order.
#pragma once

#include "common/cuda/runtime.cuh"
#include "common/scalar.h"

namespace vapgn::cuda {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = ~0u;

VAPGN_DEVICE int get_lane_index() { return threadIdx.x % kWarp; }
VAPGN_DEVICE int get_warp_index() { return threadIdx.x / kWarp; }
VAPGN_DEVICE int get_first_lane(unsigned lanes) { return __ffs(lanes) - 1; }
VAPGN_DEVICE unsigned warp_ballot(bool condition) { return __ballot_sync(kAllLanes, condition); }

// The number of lanes in `lanes` that precede this one.
VAPGN_DEVICE int get_lane_rank(unsigned lanes) {
  return __popc(lanes & ((1u << get_lane_index()) - 1));
}

// Another lane's copy of any value.
template <class T>
VAPGN_DEVICE T warp_shuffle(T value, int lane) {
  struct Words {
    unsigned at[sizeof(T) / 4];
  } words = bit_cast<Words>(value);
  VAPGN_UNROLL
  for (unsigned& word : words.at) word = __shfl_sync(kAllLanes, word, lane);
  return bit_cast<T>(words);
}

struct Add {
  template <class T>
  VAPGN_DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};

struct Min {
  template <class T>
  VAPGN_DEVICE T operator()(T a, T b) const {
    return min<T>(a, b);
  }
};

struct Max {
  template <class T>
  VAPGN_DEVICE T operator()(T a, T b) const {
    return max<T>(a, b);
  }
};

// One instruction from sm_90 on.
template <class T>
VAPGN_DEVICE T min3(T a, T b, T c) {
#if VAPGN_ARCH >= 900
  if constexpr (std::is_same_v<T, unsigned>) return __vimin3_u32(a, b, c);
#endif
  return min(min(a, b), c);
}

// Every lane gets the result.
template <class T, class Combine>
VAPGN_DEVICE T warp_reduce(T value, Combine combine) {
  VAPGN_UNROLL
  for (int stride = kWarp / 2; stride > 0; stride /= 2) {
    value = combine(value, warp_shuffle(value, get_lane_index() ^ stride));
  }
  return value;
}

#if VAPGN_ARCH >= 800
VAPGN_DEVICE unsigned warp_reduce(unsigned v, Add) { return __reduce_add_sync(kAllLanes, v); }
VAPGN_DEVICE unsigned warp_reduce(unsigned v, Min) { return __reduce_min_sync(kAllLanes, v); }
VAPGN_DEVICE unsigned warp_reduce(unsigned v, Max) { return __reduce_max_sync(kAllLanes, v); }

// The bits of a float, with those below the sign inverted if it is negative, order as it does.
template <class Combine, class = std::enable_if_t<!std::is_same_v<Combine, Add>>>
VAPGN_DEVICE float warp_reduce(float value, Combine combine) {
  const auto get_mask = [](unsigned bits) { return unsigned(int(bits) >> 31) | 1u << 31; };
  const unsigned bits = bit_cast<unsigned>(value);
  const unsigned ordered = warp_reduce(bits ^ get_mask(bits), combine);
  return bit_cast<float>(ordered ^ get_mask(~ordered));
}
#endif

// The lanes of a warp that hold the same key.
class MatchGroup {
 public:
  VAPGN_DEVICE explicit MatchGroup(int key) {
    const unsigned members = __match_any_sync(kAllLanes, key);
    is_first = get_first_lane(members) == get_lane_index();
    next_ = get_first_lane(members & ~1u << get_lane_index());
  }

  // The first lane of each group gets its result. Where all keys differ this costs one vote.
  template <class T, class Combine>
  VAPGN_DEVICE T reduce(T value, Combine combine) const {
    for (int next = next_; warp_ballot(next >= 0) != 0;) {
      const int source = next >= 0 ? next : get_lane_index();
      const T other = warp_shuffle(value, source);
      if (next >= 0) value = combine(value, other);
      next = warp_shuffle(next, source);
    }
    return value;
  }

  bool is_first;

 private:
  int next_;
};

// Every thread gets the result.
template <class T, class Combine>
VAPGN_DEVICE T block_reduce(T value, Combine combine) {
  struct PerWarp {
    T at[kWarp];
  };
  PerWarp& partial = get_shared<PerWarp>();
  value = warp_reduce(value, combine);
  if (get_lane_index() == 0) partial.at[get_warp_index()] = value;
  __syncthreads();
  value = partial.at[0];
  for (int warp = 1; warp < int(blockDim.x) / kWarp; warp++) {
    value = combine(value, partial.at[warp]);
  }
  __syncthreads();
  return value;
}

// The same over an array in global memory.
template <class T, class Combine>
VAPGN_DEVICE T block_reduce(const T* values, int64_t count, T value, Combine combine) {
  for (int64_t i = threadIdx.x; i < count; i += blockDim.x) value = combine(value, values[i]);
  return block_reduce(value, combine);
}

// True in the last of `blocks` blocks to call it, which then sees all their earlier writes. That
// saves a launch, and no block waits. An earlier kernel must have cleared the counter.
VAPGN_DEVICE bool is_last_block(unsigned* counter, unsigned blocks) {
  __syncthreads();
  bool is_last = false;
  if (threadIdx.x == 0) {
    __threadfence();
    is_last = atomicAdd(counter, 1u) == blocks - 1;
    __threadfence();
  }
  return __syncthreads_or(is_last);
}

}  // namespace vapgn::cuda
