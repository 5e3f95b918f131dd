// A warp selects the k nearest of a stream of candidates for one query, for any k.
//
// Candidates that precede the query's bound are compacted into shared memory. Each 32 of them are
// sorted across the lanes and merged into the sorted results, whose last is then the bound. Bound
// by the shuffles of those bitonic networks, which are the same for one candidate as for 32.
#pragma once

#include "common/cuda/collectives.cuh"
#include "knn/layout.h"

namespace vapgn::cuda {

// One step of a sorting network: of two lanes `stride` apart, the lower gets the smaller value.
// `stride` may also be 2^n - 1, which mirrors groups of 2^n lanes.
template <class Value, class Precedes>
VAPGN_DEVICE Value exchange_in_order(Value value, int stride, Precedes is_before) {
  const int lane = get_lane_index(), partner = lane ^ stride;
  const Value other = warp_shuffle(value, partner);
  return is_before(other, value) == (lane < partner) ? other : value;
}

// Sorts each group of `size` lanes, whose values are a bitonic sequence.
template <class Value, class Precedes>
VAPGN_DEVICE Value sort_bitonic(Value value, int size, Precedes is_before) {
  VAPGN_UNROLL
  for (int stride = size / 2; stride > 0; stride /= 2) {
    value = exchange_in_order(value, stride, is_before);
  }
  return value;
}

// Lane i gets the i-th smallest value.
template <class Value, class Precedes>
VAPGN_DEVICE Value warp_sort(Value value, Precedes is_before) {
  VAPGN_UNROLL
  for (int size = 2; size <= kWarp; size *= 2) {
    value = sort_bitonic(exchange_in_order(value, size - 1, is_before), size / 2, is_before);
  }
  return value;
}

// The memory of one query's selector. It is passed to each call, so that it takes no registers
// between them. A lane accesses only every 32nd result, so those need no barrier.
template <class T>
struct SelectorStorage {
  Neighbor<T>* results;  // (k), in global memory
  int k;
  Neighbor<T>* pending;  // a WarpSelector::Pending, in shared memory
};

// Every lane of the warp makes each call.
template <class T>
class WarpSelector {
 public:
  using Storage = SelectorStorage<T>;
  using Pending = Neighbor<T>[2 * kWarp];

  // Only a candidate that precedes these under the tie rule can change the results.
  T bound;
  unsigned bound_id = ~0u;

  VAPGN_DEVICE void reset(Storage storage, T initial_bound) {
    bound = initial_bound;
    VAPGN_NO_UNROLL
    for (int slot = get_lane_index(); slot < storage.k; slot += kWarp) {
      storage.results[slot] = {bound, -1};
    }
  }

  // Each lane has one candidate if `is_valid`.
  VAPGN_DEVICE void add_candidates(Storage storage, T distance, unsigned id, bool is_valid) {
    is_valid = is_valid && precedes(distance, id, bound, bound_id);
    const unsigned lanes = warp_ballot(is_valid);
    if (is_valid) storage.pending[pending_count_ + get_lane_rank(lanes)] = {distance, int(id)};
    pending_count_ += __popc(lanes);
    if (pending_count_ >= kWarp) merge_pending(storage);
  }

  // Lowers the bound to the k-th smallest of the distances that the lanes hold, each to another
  // target. This takes half the instructions of a merge. It needs k <= 32.
  VAPGN_DEVICE void lower_bound(int k, T distance) {
    const T sorted = warp_sort(distance, [](T a, T b) { return a < b; });
    const T threshold = warp_shuffle(sorted, k - 1);
    if (threshold < bound) bound = threshold, bound_id = ~0u;
  }

  // Completes the results.
  VAPGN_DEVICE void flush(Storage storage) {
    if (pending_count_ > 0) merge_pending(storage);
  }

 private:
  // Index -1 is after every row.
  struct Precedes {
    VAPGN_DEVICE bool operator()(Neighbor<T> a, Neighbor<T> b) const {
      if constexpr (sizeof(T) == 4) {  // distances are not negative, so they order as their bits do
        return pack(a) < pack(b);
      } else {
        return precedes(a.distance, unsigned(a.index), b.distance, unsigned(b.index));
      }
    }

    VAPGN_DEVICE static uint64_t pack(Neighbor<T> a) {
      return uint64_t(bit_cast<Bits<T>>(a.distance)) << 32 | unsigned(a.index);
    }
  };

  // Merges the last 32 pending candidates, or all if there are fewer.
  VAPGN_DEVICE void merge_pending(Storage storage) {
    const Precedes is_before;
    const Neighbor<T> unused{kInfinity<T>, -1};
    const int lane = get_lane_index(), position = pending_count_ - kWarp + lane;
    pending_count_ = max(0, pending_count_ - kWarp);
    __syncwarp();
    Neighbor<T> carried = position >= 0 ? storage.pending[position] : unused;
    __syncwarp();
    carried = warp_sort(carried, is_before);

    // Each 32 results keep the nearer half of their union with `carried`, and pass on the other.
    VAPGN_NO_UNROLL
    for (int slot = lane;; slot += kWarp) {
      const bool is_last = slot - lane + kWarp >= storage.k;
      const Neighbor<T> old = slot < storage.k ? storage.results[slot] : unused;
      const Neighbor<T> reversed = warp_shuffle(carried, kWarp - 1 - lane);
      const bool is_replaced = is_before(reversed, old);
      if (!is_last && !warp_ballot(is_replaced)) continue;
      const Neighbor<T> merged = sort_bitonic(is_replaced ? reversed : old, kWarp, is_before);
      if (slot < storage.k) storage.results[slot] = merged;
      if (is_last) {
        const Neighbor<T> last = warp_shuffle(merged, (storage.k - 1) % kWarp);
        if (is_before(last, {bound, int(bound_id)})) bound = last.distance, bound_id = last.index;
        return;
      }
      carried = is_replaced ? old : reversed;
      if (!warp_ballot(carried.index >= 0)) return;
      carried = sort_bitonic(carried, kWarp, is_before);
    }
  }

  int pending_count_ = 0;
};

// The same interface for a small k, where inserting each candidate costs less than a merge and
// keeps the bound exact. The results are in order across the lanes.
template <class T>
class InsertionSelector {
 public:
  using Storage = SelectorStorage<T>;
  static constexpr int kMaxK = 6;

  T bound;
  unsigned bound_id = ~0u;

  VAPGN_DEVICE void reset(Storage, T initial_bound) { distance_ = bound = initial_bound; }

  // The nearest candidate is inserted first, so at most k are.
  VAPGN_DEVICE void add_candidates(Storage storage, T distance, unsigned id, bool is_pending) {
    const int lane = get_lane_index();
    while (warp_ballot(is_pending = is_pending && precedes(distance, id, bound, bound_id))) {
      const T nearest =
          bit_cast<T>(warp_reduce(is_pending ? bit_cast<Bits<T>>(distance) : ~Bits<T>(0), Min()));
      const unsigned nearest_id = warp_reduce(is_pending && distance == nearest ? id : ~0u, Min());
      is_pending = is_pending && id != nearest_id;

      const int slot = __popc(warp_ballot(precedes(distance_, id_, nearest, nearest_id)));
      const T previous = warp_shuffle(distance_, max(lane - 1, 0));
      const unsigned previous_id = warp_shuffle(id_, max(lane - 1, 0));
      if (lane >= slot) distance_ = lane == slot ? nearest : previous;
      if (lane >= slot) id_ = lane == slot ? nearest_id : previous_id;
      bound = warp_shuffle(distance_, storage.k - 1), bound_id = warp_shuffle(id_, storage.k - 1);
    }
  }

  VAPGN_DEVICE void flush(Storage storage) const {
    if (get_lane_index() < storage.k) storage.results[get_lane_index()] = {distance_, int(id_)};
  }

 private:
  T distance_;
  unsigned id_ = ~0u;
};

}  // namespace vapgn::cuda
