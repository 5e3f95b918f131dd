// Selects the k nearest of a stream of candidates, in amortized constant time each for any k.
//
// Candidates within a query's bound are appended to its list, unsorted. When the list has 2k, the
// bound is lowered so that little more than k remain. One bucket sort at the end orders them. Bound
// by instruction issue: no step branches on a single candidate.
#pragma once

#include <algorithm>
#include <vector>

#include "bvh/layout.h"
#include "common/cpu/buffer.h"
#include "common/cpu/permute.h"
#include "common/cpu/threads.h"
#include "knn/cpu/search_cpu.h"

namespace vapgn::VAPGN_BACKEND {

// The selections of up to Queries queries.
template <class T, int Queries>
class Selector {
  using V = Vector<T>;
  using Id = Bits<T>;
  static constexpr int kWidth = kLanes<T>;
  static constexpr int kMaxAddedCandidates = 64;  // in one call
  static constexpr int kMaxBucketSize = 256;      // above this a comparison sort is faster

 public:
  // Only a candidate that precedes these under the tie rule can change a query's results.
  T bound[Queries];
  Id bound_id[Queries];

  Selector(Selection<T> selection, int query_count, int target_count)
      : selection_(selection),
        k_(min(selection.k, target_count)),
        capacity_(round_up(min(2 * k_, target_count) + kMaxAddedCandidates + kWidth, 16)),
        distances_(capacity_ * (1 + min(query_count, Queries))),
        ids_(capacity_ * (1 + min(query_count, Queries))),
        buckets_(capacity_),
        bucket_ends_(capacity_) {}

  void reset() {
    for (int q = 0; q < Queries; q++) {
      bound[q] = selection_.bound, bound_id[q] = kNoId<T>;
      count_[q] = 0, max_count_[q] = k_;
    }
  }

  // Adds Count vectors of candidates for query q. Those from `valid_count` on are padding.
  template <int Count>
  VAPGN_INLINE void add_candidates(int q, const V* distances, const Id* ids, int valid_count) {
    static_assert(Count * kWidth <= kMaxAddedCandidates);
    uint64_t mask = 0;
    VAPGN_UNROLL
    for (int i = 0; i < Count; i++) {
      mask |= uint64_t(get_less_equal_mask(distances[i], splat<V>(bound[q]))) << i * kWidth;
    }
    if (valid_count < Count * kWidth) mask &= (uint64_t(1) << valid_count) - 1;
    const List list = get_list(q);
    int count = count_[q];
    VAPGN_UNROLL
    for (int i = 0; i < Count; i++) {
      const unsigned lanes = mask >> i * kWidth & ((1u << kWidth) - 1);
      count = list.append(count, distances[i], load(ids + i * kWidth), lanes);
    }
    count_[q] = count;
    if (count >= max_count_[q]) lower_bound(q);
  }

  [[gnu::noinline]] void write_results(int q, int row, NeighborArrays<T> results) {
    if (count_[q] > get_kept_count() + kWidth) lower_bound(q);
    const List list = get_list(q);
    sort(list, count_[q]);
    const int count = min(count_[q], k_), first = row * selection_.k;
    for (int s = 0; s < count; s++) results.set(first + s, {list.distance[s], int(list.id[s])});
    for (int s = count; s < selection_.k; s++) results.set(first + s, {selection_.bound, -1});
  }

 private:
  struct List {
    T* distance;
    Id* id;

    // Writes the selected lanes from `position` on, and returns the position after them.
    VAPGN_INLINE int append(int position, V distances, Bits<V> ids, unsigned lanes) const {
      store_selected(distance + position, distances, lanes);
      store_selected(id + position, ids, lanes);
      return position + __builtin_popcount(lanes);
    }
  };

  struct Range {
    T low, high;
  };

  // List -1 is the scratch of the sort.
  VAPGN_INLINE List get_list(int q) const {
    return {&distances_[(q + 1) * capacity_], &ids_[(q + 1) * capacity_]};
  }

  // The most candidates that remain after lower_bound.
  int get_kept_count() const { return k_ + k_ / 4; }

  // Also pads the list with a vector of repeats.
  static Range find_range(List list, int count) {
    V low = splat<V>(list.distance[0]), high = low;
    store(list.distance + count, low);
    for (int i = 0; i < count; i += kWidth) {
      low = min(low, load(list.distance + i)), high = max(high, load(list.distance + i));
    }
    return {reduce_min(low)[0], reduce_max(high)[0]};
  }

  // A distance that at least k of the candidates are within, and usually few more. Each round
  // counts them against a threshold in each lane, and narrows the range to one interval.
  T find_threshold(List list, int count) const {
    auto [low, high] = find_range(list, count);
    if (k_ == 1) return low;
    V fractions;
    for (int lane = 0; lane < kWidth; lane++) fractions[lane] = T(lane + 1) / (kWidth + 1);
    int kept_count = count;
    for (int round = 0; round < 2 + 16 / kWidth && kept_count > get_kept_count(); round++) {
      const V thresholds = low + (high - low) * fractions;
      Bits<V> counts{};
#pragma GCC unroll 4
      for (int i = 0; i < count; i++) {
        counts -= Bits<V>(list.distance[i] <= thresholds);
      }
      const int lane = get_first_lane(get_lane_mask(counts >= Id(k_)) | 1u << kWidth);
      if (lane > 0) low = thresholds[lane - 1];
      if (lane < kWidth) high = thresholds[lane], kept_count = counts[lane];
    }
    return high;
  }

  // Discards the candidates that are not needed. The list has at least k.
  [[gnu::noinline]] void lower_bound(int q) {
    const List list = get_list(q);
    const int count = count_[q];
    poller_.add_work(int64_t(16) * count);
    const T threshold = find_threshold(list, count);
    store(list.distance + count, splat<V>(kNaN<T>));
    int kept_count = 0;
    for (int i = 0; i < count; i += kWidth) {
      const V distances = load(list.distance + i);
      kept_count = list.append(kept_count, distances, load(list.id + i),
                               get_less_equal_mask(distances, splat<V>(threshold)));
    }
    if (threshold < bound[q]) bound[q] = threshold, bound_id[q] = kNoId<T>;
    if (kept_count > get_kept_count()) {  // no threshold separates equal distances
      sort(list, kept_count);
      kept_count = k_, bound[q] = list.distance[k_ - 1], bound_id[q] = list.id[k_ - 1];
    }
    count_[q] = kept_count, max_count_[q] = 2 * k_;
  }

  // Sets the positions of the vector of candidates at `first`, by counting those that precede each.
  // All before `begin` precede them, and none from `end` on does.
  VAPGN_INLINE static void place_vector(List from, int first, int begin, int end, List to) {
    using SignedId = std::make_signed_t<Id>;  // which AVX2 compares in one instruction
    const V distances = load(from.distance + first);
    const auto ids = Vector<SignedId>(load(from.id + first));
    Bits<V> ranks{};
    for (int j = begin; j < end; j++) {
      const auto id = SignedId(from.id[j]) + Vector<SignedId>{};
      ranks -= Bits<V>(precedes(splat<V>(from.distance[j]), id, distances, ids));
    }
    for (int lane = 0; lane < min(kWidth, end - first); lane++) {
      to.distance[begin + ranks[lane]] = from.distance[first + lane];
      to.id[begin + ranks[lane]] = from.id[first + lane];
    }
  }

  [[gnu::noinline]] void sort(List list, int count) const {
    const List copy = get_list(-1);
    if (count <= 6 * kWidth) {
      for (int i = 0; i < count; i += kWidth) {
        store(copy.distance + i, load(list.distance + i)), store(copy.id + i, load(list.id + i));
      }
      for (int i = 0; i < count; i += kWidth) place_vector(copy, i, 0, count, list);
      return;
    }
    const auto [low, high] = find_range(list, count);
    const int bucket_count = min(count / 2, 1 << 20);  // exact in T, so no bucket exceeds it
    const T scale = (bucket_count - 1) / (high - low);
    if (!(scale > 0 && is_finite(scale))) return sort_by_comparison(list, count);
    const auto get_bucket = [low = low, scale](T d) { return int((d - low) * scale); };

    int* __restrict buckets = buckets_.data();
    int* __restrict ends = bucket_ends_.data() + 1;
    std::fill(ends - 1, ends + bucket_count, 0);
    for (int i = 0; i < count; i++) buckets[i] = get_bucket(list.distance[i]);
    for (int i = 0; i < count; i++) ends[buckets[i]]++;
    int max_size = 0;
    for (int b = 0, start = 0; b < bucket_count; b++) {
      max_size = max(max_size, ends[b]);
      start += std::exchange(ends[b], start);
    }
    if (max_size > kMaxBucketSize) return sort_by_comparison(list, count);
    for (int i = 0; i < count; i++) {
      const int position = ends[buckets[i]]++;
      copy.distance[position] = list.distance[i], copy.id[position] = list.id[i];
    }
    for (int i = 0; i < count; i += kWidth) {
      const int last = min(i + kWidth, count) - 1;
      place_vector(copy, i, ends[get_bucket(copy.distance[i]) - 1],
                   ends[get_bucket(copy.distance[last])], list);
    }
  }

  [[gnu::cold]] static void sort_by_comparison(List list, int count) {
    std::vector<std::pair<T, Id>> pairs(count);
    for (int i = 0; i < count; i++) pairs[i] = {list.distance[i], list.id[i]};
    std::sort(pairs.begin(), pairs.end());
    for (int i = 0; i < count; i++) list.distance[i] = pairs[i].first, list.id[i] = pairs[i].second;
  }

  const Selection<T> selection_;
  const int k_;  // no more than there are targets, however large k is
  const int64_t capacity_;
  const Buffer<T> distances_;
  const Buffer<Id> ids_;
  const Buffer<int> buckets_, bucket_ends_;
  int count_[Queries], max_count_[Queries];
  InterruptPoller poller_;
};

}  // namespace vapgn::VAPGN_BACKEND
