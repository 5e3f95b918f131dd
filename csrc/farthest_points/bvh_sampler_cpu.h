// The CPU's sampler for large clouds in up to three dimensions. Each child of the BVH has its
// farthest point. A sample enters only the boxes that are nearer to it than that point's distance,
// and their farthest points are recomputed on the way back up. Bound by the latency of those
// reductions and by mispredicted branches.
#pragma once

#include "bvh/layout_cpu.h"
#include "common/cpu/simd.h"
#include "farthest_points/sampling.h"

namespace vapgn::VAPGN_BACKEND {

template <class T>
class BvhSampler {
  using V = Vector<T>;
  static constexpr int kWidth = kLanes<T>, kLeafSize = Bvh<T>::kLeafSize;
  static constexpr int kLeafVectors = kLeafSize / kWidth;

  // The farthest point of each child of a node. Lanes without a child have distance 0.
  struct NodeState {
    V distance;
    Bits<V> row;
  };

 public:
  explicit BvhSampler(Cloud<T> cloud)
      : cloud_(cloud), tree_(cloud), distances_(tree_.count_children(0) * kLeafVectors) {
    std::fill_n(distances_.data(), tree_.count_children(0) * kLeafVectors, splat<V>(kInfinity<T>));
    for (int level = 0; level <= tree_.top; level++) {
      const int child_count = tree_.count_children(level);
      Buffer<NodeState>& states = states_.emplace_back(ceil_div(child_count, kWidth));
      for (int i = 0; i < ceil_div(child_count, kWidth); i++) {
        states[i] = {splat<V>(kInfinity<T>), tree_.get_node(level, i).min_row};
      }
      for (int i = child_count; i % kWidth != 0; i++) states[i / kWidth].distance[i % kWidth] = 0;
    }
  }

  FarthestPoint<T> add_sample(int row) {
    const Record<T> sample = make_record(cloud_, row);
    for (int k = 0; k < kTreeDim; k++) sample_[k] = splat<V>(sample.at[k]);
    return update_node(tree_.top, 0);
  }

 private:
  FarthestPoint<T> update_node(int level, int index) {
    poller_.add_work(kWidth * kLeafSize);
    const auto& node = tree_.get_node(level, index);
    NodeState& state = states_[level][index];
    const V box_distance = compute_distance<Norm::kSquared>(
        kTreeDim, [&](int k) { return get_axis_gap(sample_[k], node.low[k], node.high[k]); });
    unsigned active_mask = get_less_mask(box_distance, state.distance);
    for (; active_mask; active_mask &= active_mask - 1) {
      const int lane = get_first_lane(active_mask), child = index * kWidth + lane;
      const FarthestPoint<T> farthest =
          level > 0 ? update_node(level - 1, child) : update_leaf(child);
      state.distance[lane] = farthest.distance, state.row[lane] = farthest.row;
    }
    return find_farthest<1>(&state.distance, &state.row);
  }

  VAPGN_INLINE FarthestPoint<T> update_leaf(int index) {
    const auto& leaf = tree_.get_leaf(index);
    V distances[kLeafVectors];
    Bits<V> rows[kLeafVectors];
    VAPGN_UNROLL
    for (int v = 0; v < kLeafVectors; v++) {
      const V distance = compute_distance<Norm::kSquared>(
          kTreeDim, [&](int k) { return sample_[k] - load(leaf.axis[k] + v * kWidth); });
      V& stored = distances_[index * kLeafVectors + v];
      distances[v] = stored = min_nonnegative(stored, distance);
      rows[v] = load(leaf.id + v * kWidth);
    }
    return find_farthest<kLeafVectors>(distances, rows);
  }

  template <int kVectors>
  VAPGN_INLINE static FarthestPoint<T> find_farthest(const V* distances, const Bits<V>* rows) {
    V largest = distances[0];
    VAPGN_UNROLL
    for (int v = 1; v < kVectors; v++) largest = max(largest, distances[v]);
    largest = reduce_max(largest);
    Bits<V> row = ~Bits<V>{};
    VAPGN_UNROLL
    for (int v = 0; v < kVectors; v++) row = min(row, rows[v] | Bits<V>(distances[v] < largest));
    return {largest[0], reduce_min(row)[0]};
  }

  Cloud<T> cloud_;
  OwnedBvh<T> tree_;
  Buffer<V> distances_;                    // in the order of the leaves
  std::vector<Buffer<NodeState>> states_;  // for each level
  V sample_[kTreeDim];
  InterruptPoller poller_;
};

}  // namespace vapgn::VAPGN_BACKEND
