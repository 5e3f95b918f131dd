// What the CUDA samplers share. One block samples one cloud, with one barrier for each sample.
#pragma once

#include "bvh/layout.cuh"
#include "farthest_points/sampling.h"

namespace vapgn::cuda {

constexpr int kSamplingWarps = 16, kSamplingThreads = kSamplingWarps * kWarp;  // at most

// The group of sampling.h.
struct ThreadBlock {
  VAPGN_DEVICE static int get_rank() { return threadIdx.x; }
  VAPGN_DEVICE static int get_size() { return blockDim.x; }
  VAPGN_DEVICE static void synchronize() { __syncthreads(); }
  VAPGN_DEVICE static bool any(bool condition) { return __syncthreads_or(condition); }
  VAPGN_DEVICE static void add_work(int64_t) {}

  template <class Value, class Combine>
  VAPGN_DEVICE static Value reduce(Value value, Combine combine) {
    return block_reduce(value, combine);
  }
};

// The memory of a batch's samplers.
template <class T>
struct SamplerMemory {
  BvhBatch trees;  // for the samplers that have kUsesBvh
  T* scratch;      // (batch, scratch_stride), in which each cloud's part is aligned to 16 bytes
  int64_t scratch_stride;

  VAPGN_DEVICE T* get_scratch() const { return scratch + blockIdx.x * scratch_stride; }
};

// Every lane gets the result. Distances are not negative, so they order as their bits do.
template <class T>
VAPGN_DEVICE FarthestPoint<T> find_warp_farthest(FarthestPoint<T> point) {
  const Bits<T> bits = bit_cast<Bits<T>>(point.distance), largest = warp_reduce(bits, Max());
  return {bit_cast<T>(largest), warp_reduce(bits == largest ? unsigned(point.row) : ~0u, Min())};
}

// Combines the warps' farthest points. Two alternating buffers make one barrier per call
// sufficient.
template <class T>
class BlockFarthest {
 public:
  VAPGN_DEVICE FarthestPoint<T> find(FarthestPoint<T> warp_farthest) {
    FarthestPoint<T>* points = get_shared<Buffers>().at[buffer_ ^= 1];
    if (get_lane_index() == 0) points[get_warp_index()] = warp_farthest;
    __syncthreads();
    return find_warp_farthest(points[min<int>(get_lane_index(), blockDim.x / kWarp - 1)]);
  }

 private:
  struct Buffers {
    FarthestPoint<T> at[2][kSamplingWarps];
  };
  int buffer_ = 0;
};

template <class T>
VAPGN_DEVICE T compute_point_distance(const Record<T>& a, const Record<T>& b) {
  return compute_distance<Norm::kSquared>(kTreeDim, [&](int k) { return a.at[k] - b.at[k]; });
}

template <class T>
VAPGN_DEVICE T compute_box_distance(const Record<T>& point, const Box<T>& box) {
  return compute_distance<Norm::kSquared>(
      kTreeDim, [&](int k) { return get_axis_gap(point.at[k], box.low.at[k], box.high.at[k]); });
}

}  // namespace vapgn::cuda
