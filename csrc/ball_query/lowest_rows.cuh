// Finds up to 32 of the lowest rows within a ball, with one warp that traverses the BVH. A lane
// tests one child or one point, and holds one entry of the sorted result. Children are visited in
// the order of their lowest rows, until that is past the last entry. Bound by instruction issue.
#pragma once

#include "bvh/layout.cuh"

namespace vapgn::cuda {

template <class T>
class LowestRows {
 public:
  static constexpr unsigned kNone = ~0u;

  // Searches tree b for `count` rows, from `begin_row` on, whose squared distance is below `limit`.
  VAPGN_DEVICE LowestRows(const BvhBatch& trees, int64_t b, int length, Record<T> query, T limit,
                          unsigned begin_row, int count)
      : trees_(trees),
        b_(b),
        length_(length),
        query_(query),
        limit_(limit),
        begin_row_(begin_row),
        count_(count) {
    visit_node<kMaxLevels - 1>(0, get_top_level(length));
  }

  unsigned row = kNone;      // this lane's entry, in the first `count` lanes
  unsigned end_row = kNone;  // the last of those entries

 private:
  // The recursion is unrolled, so its stack is in registers. Levels above `top` have one child.
  template <int kLevel>
  VAPGN_DEVICE void visit_node(int node, int top) {
    const int lane = get_lane_index();
    unsigned lowest_row = kLevel > top && lane == 0 ? 0 : kNone;
    if (kLevel <= top && node * kWarp + lane < count_boxes(kLevel, length_)) {
      const Box<T> box = trees_.get_boxes<T>(b_, kLevel)[node * kWarp + lane];
      const T box_distance = compute_distance<Norm::kSquared>(kTreeDim, [&](int k) {
        return get_axis_gap(query_.at[k], box.low.at[k], box.high.at[k]);
      });
      if (box_distance < limit_) lowest_row = box.low.id;
    }
    for (unsigned next; (next = warp_reduce(lowest_row, Min())) < end_row;) {
      const int child = node * kWarp + get_first_lane(warp_ballot(lowest_row == next));
      if (lowest_row == next) lowest_row = kNone;
      if constexpr (kLevel > 0) {
        visit_node<kLevel - 1>(child, top);
      } else {
        add_leaf(child);
      }
    }
  }

  VAPGN_DEVICE void add_leaf(int leaf) {
    const int lane = get_lane_index();
    const Record<T> point = trees_.get_leaves<T>(b_)[leaf].load(lane);
    const T distance = compute_distance<Norm::kSquared>(
        kTreeDim, [&](int k) { return query_.at[k] - point.at[k]; });
    const unsigned id = point.id;
    unsigned hit_mask = warp_ballot(distance < limit_ && id >= begin_row_ && id < end_row &&
                                    leaf * kWarp + lane < length_);
    if (hit_mask == 0) return;
    for (; hit_mask; hit_mask &= hit_mask - 1) {
      const unsigned inserted = warp_shuffle(id, get_first_lane(hit_mask));
      const unsigned previous = warp_shuffle(row, max(lane - 1, 0));
      row = min(row, lane == 0 ? inserted : max(inserted, previous));
    }
    end_row = warp_shuffle(row, count_ - 1);
  }

  const BvhBatch& trees_;
  int64_t b_;
  int length_;
  Record<T> query_;
  T limit_;
  unsigned begin_row_;
  int count_;
};

}  // namespace vapgn::cuda
