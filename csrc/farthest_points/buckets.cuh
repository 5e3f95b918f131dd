// The CUDA sampler for large clouds in up to three dimensions. A bucket is a run of the BVH's
// leaves. Each thread holds the box and the farthest point of kSlots buckets, and a warp updates a
// bucket only if the sample is nearer to its box than that point's distance. Consecutive buckets
// belong to different warps, so the few near a sample are updated concurrently. Bound by memory
// latency, so kLeaves leaves are loaded at a time.
#pragma once

#include "farthest_points/block.cuh"

namespace vapgn::cuda {

template <class T, int kSlots, int kLeaves>
class BucketSampler {
 public:
  static constexpr bool kUsesBvh = true;
  // A larger cloud has buckets of a multiple of kLeaves leaves.
  static constexpr int kMaxSize = kSlots * kSamplingThreads * kLeaves * kWarp;

  static int count_threads(int) { return kSamplingThreads; }
  static int64_t count_scratch(int size, int) { return round_up(size, kLeaves * kWarp); }

  VAPGN_DEVICE BucketSampler(Cloud<T> cloud, const SamplerMemory<T>& memory)
      : cloud_(cloud),
        leaves_(memory.trees.template get_leaves<T>(blockIdx.x)),
        distances_(memory.get_scratch()),
        leaf_count_(count_boxes(0, cloud.length)),
        leaves_per_bucket_(ceil_div(cloud.length, kMaxSize) * kLeaves) {
    VAPGN_UNROLL_BY_4
    for (int i = threadIdx.x; i < round_up(cloud.length, kLeaves * kWarp); i += kSamplingThreads) {
      distances_[i] = kInfinity<T>;
    }
    const Box<T>* leaf_boxes = memory.trees.template get_boxes<T>(blockIdx.x, 0);
    VAPGN_UNROLL
    for (int slot = 0; slot < kSlots; slot++) {
      const int begin = get_first_leaf(slot, get_lane_index());
      Box<T> box = leaf_boxes[min(begin, leaf_count_ - 1)];
      VAPGN_NO_UNROLL
      for (int leaf = begin + 1; leaf < min(begin + leaves_per_bucket_, leaf_count_); leaf++) {
        const Box<T> other = leaf_boxes[leaf];
        VAPGN_UNROLL
        for (int k = 0; k < kTreeDim; k++) {
          box.low.at[k] = min(box.low.at[k], other.low.at[k]);
          box.high.at[k] = max(box.high.at[k], other.high.at[k]);
        }
      }
      boxes_[slot] = box;
      // An infinite distance ends the sampling, so its row is never used.
      bucket_farthest_[slot] = {begin < leaf_count_ ? kInfinity<T> : 0, 0};
    }
    find_farthest_bucket();
    __syncthreads();
  }

  VAPGN_DEVICE FarthestPoint<T> add_sample(int row) {
    const Record<T> sample = make_record(cloud_, row);
    unsigned updated_mask = 0;
    VAPGN_UNROLL
    for (int slot = 0; slot < kSlots; slot++) {
      unsigned active_mask =
          warp_ballot(compute_box_distance(sample, boxes_[slot]) < bucket_farthest_[slot].distance);
      for (updated_mask |= active_mask; active_mask; active_mask &= active_mask - 1) {
        const int lane = get_first_lane(active_mask);
        const FarthestPoint<T> farthest = update_bucket(sample, get_first_leaf(slot, lane));
        if (lane == get_lane_index()) bucket_farthest_[slot] = farthest;
      }
    }
    if (updated_mask) find_farthest_bucket();
    return block_farthest_.find(warp_farthest_);
  }

 private:
  VAPGN_DEVICE int get_first_leaf(int slot, int lane) const {
    return ((slot * kWarp + lane) * kSamplingWarps + get_warp_index()) * leaves_per_bucket_;
  }

  // Leaves past the last repeat its points, with distances of their own.
  VAPGN_DEVICE FarthestPoint<T> update_bucket(const Record<T>& sample, int first_leaf) const {
    const int lane = get_lane_index(), end = min(first_leaf + leaves_per_bucket_, leaf_count_);
    FarthestPoint<T> farthest{0, kNoId<T>};
    VAPGN_NO_UNROLL
    for (int leaf = first_leaf; leaf < end; leaf += kLeaves) {
      T* distances = distances_ + leaf * kWarp + lane;
      Record<T> points[kLeaves];
      T previous[kLeaves];
      VAPGN_UNROLL
      for (int i = 0; i < kLeaves; i++) {
        points[i] = leaves_[min(leaf + i, end - 1)].load(lane), previous[i] = distances[i * kWarp];
      }
      VAPGN_UNROLL
      for (int i = 0; i < kLeaves; i++) {
        const T distance = compute_point_distance(sample, points[i]);
        if (distance < previous[i]) distances[i * kWarp] = distance;
        farthest = get_farther(farthest, {min(distance, previous[i]), points[i].id});
      }
    }
    return find_warp_farthest(farthest);
  }

  VAPGN_DEVICE void find_farthest_bucket() {
    FarthestPoint<T> farthest = bucket_farthest_[0];
    VAPGN_UNROLL
    for (int slot = 1; slot < kSlots; slot++)
      farthest = get_farther(farthest, bucket_farthest_[slot]);
    warp_farthest_ = find_warp_farthest(farthest);
  }

  Cloud<T> cloud_;
  const Leaf<T>* leaves_;
  T* distances_;  // in the order of the leaves
  int leaf_count_, leaves_per_bucket_;
  Box<T> boxes_[kSlots];
  FarthestPoint<T> bucket_farthest_[kSlots], warp_farthest_;
  BlockFarthest<T> block_farthest_;
};

}  // namespace vapgn::cuda
