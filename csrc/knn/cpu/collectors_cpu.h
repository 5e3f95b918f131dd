// The results of a CPU search for a packet of queries, one in each lane.
//
// A collector receives candidates a leaf at a time: get_distance(j) is the vector of distances to
// candidate j, and those from `count` on are repeats. Only a candidate that precedes (bound,
// bound_id) under the tie rule can change its results.
#pragma once

#include "bvh/layout_cpu.h"
#include "knn/cpu/selector_cpu.h"

namespace vapgn::VAPGN_BACKEND {

// The minimum distance alone. No id is below 0, so all ties are pruned.
template <class T>
struct MinDistanceCollector {
  using V = Vector<T>;
  V bound;
  static constexpr Bits<V> bound_id{};
  static constexpr int k = 1;

  VAPGN_INLINE void reset() { bound = splat<V>(kInfinity<T>); }

  template <class GetDistance>
  VAPGN_INLINE void add_candidates(GetDistance get_distance, const Bits<T>*, int) {
    V second_bound = bound;  // two chains of minima overlap
    VAPGN_UNROLL
    for (int j = 0; j < Bvh<T>::kLeafSize; j += 2) {
      bound = min_nonnegative(bound, get_distance(j));
      second_bound = min_nonnegative(second_bound, get_distance(j + 1));
    }
    bound = min_nonnegative(bound, second_bound);
  }
};

// The nearest neighbour.
template <class T>
struct NearestCollector {
  using V = Vector<T>;
  using Ids = Bits<V>;
  static constexpr int k = 1, kLeafSize = Bvh<T>::kLeafSize;
  V bound;
  Ids bound_id;
  T initial_bound;

  NearestCollector(Selection<T> selection, int, int) : initial_bound(selection.bound) {}

  VAPGN_INLINE void reset() { bound = splat<V>(initial_bound), bound_id = splat<Ids>(kNoId<T>); }

  template <class GetDistance>
  VAPGN_INLINE void add_candidates(GetDistance get_distance, const Bits<T>* ids, int) {
    V d[kLeafSize], nearest[2];
    VAPGN_UNROLL
    for (int j = 0; j < kLeafSize; j++) {
      d[j] = get_distance(j);
      nearest[j % 2] = j < 2 ? d[j] : min_nonnegative(nearest[j % 2], d[j]);
    }
    const V best = min_nonnegative(nearest[0], nearest[1]);
    if (!get_less_equal_mask(best, bound)) return;
    Ids lowest[2] = {best < bound ? splat<Ids>(kNoId<T>) : bound_id, splat<Ids>(kNoId<T>)};
    bound = min_nonnegative(bound, best);
    VAPGN_UNROLL
    for (int j = 0; j < kLeafSize; j++) {
      Ids& id = lowest[j % 2];
      id = d[j] == bound ? min(id, splat<Ids>(ids[j])) : id;
    }
    bound_id = min(lowest[0], lowest[1]);
  }

  VAPGN_INLINE void write_results(int lane, int row, NeighborArrays<T> results) const {
    results.set(row, {bound[lane], int(bound_id[lane])});
  }
};

// The k nearest, in order. A candidate takes k steps, so this is for a small k.
template <class T>
class KNearestCollector {
  using V = Vector<T>;
  using Ids = Bits<V>;

 public:
  const int k;
  V bound;
  Ids bound_id;

  KNearestCollector(Selection<T> selection, int, int)
      : k(selection.k), initial_bound_(selection.bound) {}

  VAPGN_INLINE void reset() {
    bound = splat<V>(initial_bound_), bound_id = splat<Ids>(kNoId<T>);
    std::fill_n(slots_, k, Slot{bound, bound_id});
  }

  template <class GetDistance>
  VAPGN_INLINE void add_candidates(GetDistance get_distance, const Bits<T>* ids, int count) {
    V d[Bvh<T>::kLeafSize];
    unsigned candidate_mask = 0;
    VAPGN_UNROLL
    for (int j = 0; j < Bvh<T>::kLeafSize; j++) {
      d[j] = get_distance(j);
      candidate_mask |= unsigned(get_less_equal_mask(d[j], bound) != 0) << j;
    }
    for (candidate_mask &= (1u << count) - 1; candidate_mask;
         candidate_mask &= candidate_mask - 1) {
      insert(d[get_first_lane(candidate_mask)], splat<Ids>(ids[get_first_lane(candidate_mask)]));
    }
    bound = slots_[k - 1].distance, bound_id = slots_[k - 1].id;
  }

  VAPGN_INLINE void write_results(int lane, int row, NeighborArrays<T> results) const {
    for (int s = 0; s < k; s++) {
      results.set(row * k + s, {slots_[s].distance[lane], int(slots_[s].id[lane])});
    }
  }

 private:
  struct Slot {
    V distance;
    Ids id;
  };

  // Inserts the candidate in each lane, and shifts the later slots by one.
  VAPGN_INLINE void insert(V d, Ids id) {
    Slot* __restrict slots = slots_;
    Slot displaced{d, id};
    for (int s = 0, slot_count = k; s < slot_count; s++) {
      const Slot old = slots[s];
      const auto is_before = precedes(d, id, old.distance, old.id);
      slots[s] = {is_before ? displaced.distance : old.distance, is_before ? displaced.id : old.id};
      displaced = {is_before ? old.distance : d, is_before ? old.id : id};
    }
  }

  const T initial_bound_;
  Slot slots_[kMaxInsertionK];
};

// The k nearest for any k. It transposes the distances, to give each query's to a Selector.
template <class T>
class SelectingCollector {
  using V = Vector<T>;
  static constexpr int kWidth = kLanes<T>, kLeafVectors = Bvh<T>::kLeafSize / kWidth;

 public:
  const int k;
  V bound;
  Bits<V> bound_id;

  SelectingCollector(Selection<T> selection, int query_count, int target_count)
      : k(selection.k),
        width_(min(query_count, get_packet_width(kWidth, query_count, target_count))),
        selector_(selection, width_, target_count) {}

  [[gnu::noinline]] void reset() { selector_.reset(), load_bounds(); }

  template <class GetDistance>
  VAPGN_INLINE void add_candidates(GetDistance get_distance, const Bits<T>* ids, int count) {
    V d[Bvh<T>::kLeafSize];
    unsigned lanes = 0;
    VAPGN_UNROLL
    for (int j = 0; j < Bvh<T>::kLeafSize; j++) {
      lanes |= get_less_equal_mask(d[j] = get_distance(j), bound);
    }
    if (lanes &= (1u << width_) - 1) select(d, lanes, ids, count);
  }

  void write_results(int lane, int row, NeighborArrays<T> results) {
    selector_.write_results(lane, row, results);
  }

 private:
  [[gnu::noinline]] void select(V* d, unsigned lanes, const Bits<T>* ids, int count) {
    for (int i = 0; i < kLeafVectors; i++) transpose(d + i * kWidth);
    for (; lanes; lanes &= lanes - 1) {
      const int lane = get_first_lane(lanes);
      V distances[kLeafVectors];
      for (int i = 0; i < kLeafVectors; i++) distances[i] = d[i * kWidth + lane];
      selector_.template add_candidates<kLeafVectors>(lane, distances, ids, count);
    }
    load_bounds();
  }

  void load_bounds() {
    std::fill(selector_.bound + width_, selector_.bound + kWidth, selector_.bound[width_ - 1]);
    std::fill(selector_.bound_id + width_, selector_.bound_id + kWidth,
              selector_.bound_id[width_ - 1]);
    bound = load(selector_.bound), bound_id = load(selector_.bound_id);
  }

  const int width_;  // the lanes from this on repeat the last query, and select nothing
  Selector<T, kWidth> selector_;
};

}  // namespace vapgn::VAPGN_BACKEND
