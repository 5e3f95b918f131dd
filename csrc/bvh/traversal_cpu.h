// The CPU's traversal. A packet of neighbouring queries, one in each lane, shares the tests of
// boxes and the scans of leaves. Bound by those scans and by mispredicted branches, so a packet
// starts from the bound that its predecessor's leaf gives, and filters the tree in long loops.
#pragma once

#include "bvh/layout_cpu.h"

namespace vapgn::VAPGN_BACKEND {

// A collector receives the distances to a leaf's points. One that has its own primitives receives
// add_leaf(leaf, query) instead. No distance to a primitive may be below that to its box.
enum class Primitives { kPoints, kCustom };

template <class T, Norm N, class Collector, Primitives kPrimitives = Primitives::kPoints>
class Traversal {
  using V = Vector<T>;
  using Ids = Bits<V>;
  using Leaf = typename Bvh<T>::Leaf;
  using Node = typename Bvh<T>::Node;
  static constexpr int kMaxCandidates = 768, kBatch = 64;
  static constexpr int kWidth = kLanes<T>, kLeafSize = Bvh<T>::kLeafSize;

 public:
  Traversal(const Bvh<T>& targets, Collector& collector)
      : targets_(targets), collector_(collector) {}

  // Searches for the queries [begin, end), where `begin` starts a leaf. During visit_packet(first,
  // count), the collector's first `count` lanes hold their results.
  template <class VisitPacket>
  void run(const Bvh<T>& queries, int begin, int end, VisitPacket visit_packet) {
    const int width = get_packet_width(kWidth, queries.length, targets_.length);
    for (int first = begin; first < end; first += width) {
      const int count = min(width, end - first);
      search_packet(queries.get_leaf(first / kLeafSize), first % kLeafSize, count);
      visit_packet(first, count);
    }
  }

 private:
  void search_packet(const Leaf& leaf, int first, int count) {
    bool is_repeat = has_previous_packet_;  // as all are in a run of zero padding
    for (int k = 0; k < 3; k++) {
      const T* axis = leaf.axis[k] + first;
      V query;
      if (count == kWidth) {
        query = load(axis);
      } else {
        for (int lane = 0; lane < kWidth; lane++) query[lane] = axis[min(lane, count - 1)];
      }
      is_repeat = is_repeat && !any_lane(query != query_[k]);
      query_[k] = query;
    }
    if (is_repeat) return;
    collector_.reset();
    if (!has_previous_packet_ || !search_from_previous_leaf()) {
      collector_.reset();
      visit_node(targets_.top, 0);
    }
    has_previous_packet_ = true;
  }

  // The common path. The leaves nearest to the previous packet give a bound, with which the tree is
  // filtered a level at a time, in a few long loops without branches. Returns false if too much
  // passes the filter, as after a jump in the curve.
  bool search_from_previous_leaf() {
    const int seeds = min(1 + collector_.k / 8, targets_.count_children(0));
    const int first_seed =
        std::clamp(previous_leaf_ - seeds / 2, 0, targets_.count_children(0) - seeds);
    for (int i = 0; i < seeds; i++) scan_leaf(first_seed + i);

    const V query[3] = {query_[0], query_[1], query_[2]};
    const V limit = collector_.bound, max_bound = reduce_max(limit);
    V low[3], high[3], nearest = limit, bounds[kMaxCandidates];
    for (int k = 0; k < 3; k++) low[k] = reduce_min(query[k]), high[k] = reduce_max(query[k]);
    int list[kMaxCandidates], children[kMaxCandidates + 16], count = 1;
    list[0] = 0;
    for (int level = targets_.top; level >= 0; level--) {
      const Node* nodes = &targets_.get_node(level, 0);
      const int child_count = targets_.count_children(level);
      int child_total = 0;
      for (int i = 0; i < count; i++) {
        const Node& node = nodes[list[i]];
        const V box_distance = compute_distance<N>(
            3, [&](int k) { return get_axis_gap(low[k], high[k], node.low[k], node.high[k]); });
        const unsigned present_mask = (1u << min(kWidth, child_count - list[i] * kWidth)) - 1;
        child_total +=
            append_lane_indices<kWidth>(get_less_equal_mask(box_distance, max_bound) & present_mask,
                                        list[i] * kWidth, children + child_total);
        if (child_total > kMaxCandidates) return false;
      }
      count = 0;
      nearest = limit;
      for (int i = 0; i < child_total; i++) {
        const unsigned child = children[i];
        const V bound = get_box_distance(query, nodes[child / kWidth], child % kWidth);
        const bool is_seed = level == 0 && child - first_seed < unsigned(seeds);
        list[count] = child, bounds[count] = bound;
        nearest = min_nonnegative(nearest, bound);
        count += !is_seed & (get_less_equal_mask(bound, limit) != 0);
      }
    }

    // First the leaves that are some lane's nearest. They rule out most of the others.
    int first = 0, deferred_count = 0;
    for (int i = 0; i < count; i++) {
      const bool is_nearest = get_less_equal_mask(bounds[i], nearest) != 0;
      children[first] = list[deferred_count] = list[i], bounds[deferred_count] = bounds[i];
      first += is_nearest, deferred_count += !is_nearest;
    }
    for (int i = 0; i < first; i++) scan_leaf(children[i]);
    for (int next = 0; next < deferred_count;) {
      int batch = 0;
      for (const int end = min(next + kBatch, deferred_count); next < end; next++) {
        children[batch] = list[next];
        batch += get_less_equal_mask(bounds[next], collector_.bound) != 0;
      }
      for (int i = 0; i < batch; i++) scan_leaf(children[i]);
    }
    return true;
  }

  VAPGN_INLINE static V get_box_distance(const V (&query)[3], const Node& node, int c) {
    return compute_distance<N>(3, [&](int k) {
      return get_axis_gap(query[k], splat<V>(node.low[k][c]), splat<V>(node.high[k][c]));
    });
  }

  // The path that needs no initial bound: first the children that are some lane's nearest, then the
  // rest.
  void visit_node(int level, int index) {
    poller_.add_work(kWidth * kWidth * kLeafSize);
    const auto& node = targets_.get_node(level, index);
    const V query[3] = {query_[0], query_[1], query_[2]};
    V bounds[kWidth], nearest[2] = {collector_.bound, collector_.bound};
    VAPGN_UNROLL
    for (int c = 0; c < kWidth; c++) {
      bounds[c] = get_box_distance(query, node, c);
      nearest[c % 2] = min_nonnegative(nearest[c % 2], bounds[c]);
    }

    unsigned unvisited_mask =
        (1u << min(kWidth, targets_.count_children(level) - index * kWidth)) - 1;
    V box_distance = min_nonnegative(nearest[0], nearest[1]);
    for (int round = 0; round < 2; round++, box_distance = collector_.bound) {
      unsigned selected_mask = get_children_within(bounds, box_distance) & unvisited_mask;
      for (unvisited_mask &= ~selected_mask; selected_mask; selected_mask &= selected_mask - 1) {
        const int c = get_first_lane(selected_mask), child = index * kWidth + c;
        if (!any_lane(precedes(bounds[c], splat<Ids>(node.min_row[c]), collector_.bound,
                               collector_.bound_id)))
          continue;
        level > 0 ? visit_node(level - 1, child) : scan_leaf(child);
      }
    }
  }

  // A bit for each child that is within `box_distance` of some query.
  VAPGN_INLINE static unsigned get_children_within(const V (&bounds)[kWidth], V box_distance) {
    unsigned children = 0;
    VAPGN_UNROLL
    for (int c = 0; c < kWidth; c++)
      children |= unsigned(get_less_equal_mask(bounds[c], box_distance) != 0) << c;
    return children;
  }

  VAPGN_INLINE void scan_leaf(int index) {
    const Leaf& leaf = targets_.get_leaf(index);
    const V query[3] = {query_[0], query_[1], query_[2]};
    const V previous_bound = collector_.bound;
    if constexpr (kPrimitives == Primitives::kCustom) {
      collector_.add_leaf(index, query_);
    } else {
      collector_.add_candidates(
          [&](int j) {
            return compute_distance<N>(3, [&](int k) { return query[k] - leaf.axis[k][j]; });
          },
          leaf.id, min(kLeafSize, targets_.length - index * kLeafSize));
    }
    previous_leaf_ = get_less_equal_mask(previous_bound, collector_.bound) >> (kWidth - 1)
                         ? previous_leaf_
                         : index;
  }

  const Bvh<T>& targets_;
  Collector& collector_;
  V query_[3] = {};
  int previous_leaf_ = 0;  // the leaf that last improved the last lane
  bool has_previous_packet_ = false;
  InterruptPoller poller_;
};

}  // namespace vapgn::VAPGN_BACKEND
