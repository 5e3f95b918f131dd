// The CUDA traversal: a warp visits a tree nearest box first, for a packet of neighbouring queries
// or for one. Each lane tests one child against the packet's box, and then its own query against
// the selected child. Control flow is uniform across the warp. Bound by instruction issue.
//
// A collector owns the leaves' primitives and the results. In each lane it has:
//   query, is_active      the lane's query, and whether it has one
//   bound, bound_id       only a primitive that precedes these under the tie rule can be a result
//   get_max_bound()       the largest bound of an active lane
//   add_leaf(leaf, mask)  tests a leaf for the lanes in `mask`
#pragma once

#include "bvh/layout.cuh"

namespace vapgn::cuda {

constexpr int kTraversalThreads = 128, kTraversalWarps = kTraversalThreads / kWarp;

// Distances are not negative, so they order as their bits do.
template <class T, class Combine>
VAPGN_DEVICE T warp_reduce_distance(T distance, Combine combine) {
  return bit_cast<T>(warp_reduce(bit_cast<Bits<T>>(distance), combine));
}

// Whether a box may hold a primitive that would change this lane's results.
template <Norm N, class T, class Collector>
VAPGN_DEVICE bool may_improve(const Collector& collector, const Box<T>& box) {
  const T box_distance = compute_distance<N>(kTreeDim, [&](int k) {
    return get_axis_gap(collector.query.at[k], box.low.at[k], box.high.at[k]);
  });
  return collector.is_active &
         precedes(box_distance, unsigned(box.low.id), collector.bound, collector.bound_id);
}

struct NeverStop {
  VAPGN_DEVICE bool operator()(unsigned) const { return false; }
};

// Gives the collector every leaf of tree b that could change it. `packet` encloses its queries.
// After each test of a box it calls should_stop(mask), with the lanes that tested a leaf in that
// step, and returns false at once if that is true.
template <Norm N, class T, class Collector, class ShouldStop = NeverStop>
VAPGN_DEVICE bool traverse_bvh(const BvhBatch& trees, int64_t b, int length, const Box<T>& packet,
                               Collector& collector, ShouldStop should_stop = {}) {
  // Private to each thread or warp. Registers cannot be indexed by level, and leaves need them all.
  struct Stack {
    Box<T> packet[kTraversalWarps];
    T box_distance[kMaxLevels][kTraversalThreads];
    unsigned priority[kMaxLevels][kTraversalThreads];
  };
  Stack& stack = get_shared<Stack>();
  constexpr unsigned kVisited = ~0u;
  const int lane = get_lane_index(), top = get_top_level(length);
  __syncwarp();
  if (lane == 0) stack.packet[get_warp_index()] = packet;
  __syncwarp();
  int level = top;
  unsigned node = 0;
  T max_bound = collector.get_max_bound();
  T box_distance;     // from the packet to this lane's child
  unsigned priority;  // that child's distance from the packet's centre, and then the lane's index

  for (bool is_new_node = true;;) {
    const Box<T>* children = trees.get_boxes<T>(b, level) + node * kWarp;
    if (is_new_node) {
      const int child_count = count_boxes(level, length) - node * kWarp;
      const Box<T> box = children[min(lane, child_count - 1)];
      const Box<T> queries = stack.packet[get_warp_index()];
      const T *low = queries.low.at, *high = queries.high.at;
      box_distance = compute_distance<N>(kTreeDim, [&](int k) {
        return get_axis_gap(low[k], high[k], box.low.at[k], box.high.at[k]);
      });
      const T centre_distance = compute_distance<N>(kTreeDim, [&](int k) {
        return get_axis_gap(low[k] / 2 + high[k] / 2, box.low.at[k], box.high.at[k]);
      });
      priority =
          lane < child_count ? get_magnitude(centre_distance) / kWarp * kWarp + lane : kVisited;
    } else {
      box_distance = stack.box_distance[level][threadIdx.x];
      priority = stack.priority[level][threadIdx.x];
    }

    for (;;) {
      const unsigned next = warp_reduce(box_distance <= max_bound ? priority : kVisited, Min());
      if (next == kVisited) {
        if (level == top) return true;
        level++, node /= kWarp, is_new_node = false;
        break;
      }
      if (priority == next) priority = kVisited;
      const Box<T> box = children[next % kWarp];
      const unsigned active_mask = warp_ballot(may_improve<N>(collector, box));
      if (active_mask != 0 && level > 0) {
        stack.box_distance[level][threadIdx.x] = box_distance;
        stack.priority[level][threadIdx.x] = priority;
        level--, node = node * kWarp + next % kWarp, is_new_node = true;
        break;
      }
      if (active_mask != 0) {
        collector.add_leaf(node * kWarp + next % kWarp, active_mask);
        max_bound = collector.get_max_bound();
      }
      if (should_stop(active_mask)) return false;
    }
  }
}

}  // namespace vapgn::cuda
