// The CUDA sampler for clouds whose points and distances fit one block's registers, kSlots in each
// thread. Bound by the latency of a sample's reductions and barrier.
//
// Above 8 slots the arithmetic would take longer than those. Then each warp holds consecutive
// leaves of the BVH, and skips a sample that is farther from all of them than its farthest point's
// distance.
#pragma once

#include "farthest_points/block.cuh"

namespace vapgn::cuda {

template <class T, int kSlots>
class RegisterSampler {
 public:
  static constexpr bool kUsesBvh = kSlots > 8;
  static constexpr int kMaxSize = kSlots * kSamplingThreads;

  static int count_threads(int size) { return ceil_div(max(size, 1), kSlots * kWarp) * kWarp; }
  static int64_t count_scratch(int, int) { return 0; }

  // Slots past the length repeat the last point.
  VAPGN_DEVICE RegisterSampler(Cloud<T> cloud, const SamplerMemory<T>& memory) : cloud_(cloud) {
    const int first_leaf = get_warp_index() * kSlots;
    VAPGN_UNROLL
    for (int slot = 0; slot < kSlots; slot++) {
      int row = min((first_leaf + slot) * kWarp + get_lane_index(), cloud.length - 1);
      if constexpr (kUsesBvh) row = memory.trees.template load_point<T>(blockIdx.x, row).id;
      points_[slot] = make_record(cloud, row);  // which also caches the rows that add_sample reads
      distances_[slot] = kInfinity<T>;
    }
    if constexpr (kUsesBvh) {
      const int leaf =
          min(first_leaf + get_lane_index() % kSlots, count_boxes(0, cloud.length) - 1);
      box_ = memory.trees.template get_boxes<T>(blockIdx.x, 0)[leaf];
      warp_farthest_ = find_warp_farthest<T>({kInfinity<T>, box_.low.id});
    }
  }

  VAPGN_DEVICE FarthestPoint<T> add_sample(int row) {
    const Record<T> sample = make_record(cloud_, row);
    if (!kUsesBvh || warp_ballot(compute_box_distance(sample, box_) < warp_farthest_.distance)) {
      VAPGN_UNROLL
      for (int slot = 0; slot < kSlots; slot++) {
        distances_[slot] = min(distances_[slot], compute_point_distance(sample, points_[slot]));
      }
      const T largest = reduce_slots([&](int slot) { return distances_[slot]; },
                                     [](T a, T b) { return max(a, b); });
      const unsigned farthest_row = reduce_slots(
          [&](int slot) { return distances_[slot] == largest ? unsigned(points_[slot].id) : ~0u; },
          Min());
      warp_farthest_ = find_warp_farthest<T>({largest, farthest_row});
    }
    return block_farthest_.find(warp_farthest_);
  }

 private:
  // A balanced tree, whose latency is logarithmic.
  template <int kBegin = 0, int kCount = kSlots, class GetValue, class Combine>
  VAPGN_DEVICE static auto reduce_slots(GetValue get_value, Combine combine) {
    if constexpr (kCount == 1) {
      return get_value(kBegin);
    } else {
      return combine(reduce_slots<kBegin, kCount / 2>(get_value, combine),
                     reduce_slots<kBegin + kCount / 2, kCount / 2>(get_value, combine));
    }
  }

  Cloud<T> cloud_;
  Record<T> points_[kSlots];
  T distances_[kSlots];
  Box<T> box_;  // of one of the warp's leaves
  FarthestPoint<T> warp_farthest_;
  BlockFarthest<T> block_farthest_;
};

}  // namespace vapgn::cuda
