// Lists the targets that may be within the radius of a packet of neighbouring queries, in row
// order. The packet shares the BVH's traversal and the sort, which bounds the speed.
//
// The list has a capacity. When it is full, its range of rows is halved, and boxes whose lowest row
// is past the range are skipped. So dense regions and duplicates cost little more than the
// capacity.
#pragma once

#include "bvh/layout_cpu.h"
#include "common/cpu/simd.h"

namespace vapgn::VAPGN_BACKEND {

constexpr int kPacketSize = 32;

template <class T>
class CandidateList {
  using V = Vector<T>;
  static constexpr int kWidth = kLanes<T>, kLeafSize = Bvh<T>::kLeafSize;

 public:
  CandidateList(const Bvh<T>& targets, T limit) : targets_(targets), limit_(splat<V>(limit)) {}

  // Lists the candidates from `begin_row` on. Returns the row before which the list is complete.
  int collect(const Record<T>* queries, int query_count, int begin_row, int capacity) {
    for (int k = 0; k < kTreeDim; k++) {
      for (int i = 0; i < kPacketSize; i++) queries_[k][i] = queries[min(i, query_count - 1)].at[k];
      low_[k] = high_[k] = load(queries_[k]);
      for (int i = kWidth; i < kPacketSize; i += kWidth) {
        low_[k] = min(low_[k], load(queries_[k] + i));
        high_[k] = max(high_[k], load(queries_[k] + i));
      }
      low_[k] = reduce_min(low_[k]), high_[k] = reduce_max(high_[k]);
    }
    count_ = 0, capacity_ = capacity, begin_row_ = begin_row, end_row_ = targets_.length;
    if (int(rows_.size()) < capacity + kLeafSize) {
      rows_.resize(capacity + kLeafSize), sorted_rows_.resize(capacity + kLeafSize);
    }
    visit_node(targets_.top, 0);
    sort_rows();
    return end_row_;
  }

  int get_count() const { return count_; }
  const int* get_rows() const { return rows_.data(); }

 private:
  void visit_node(int level, int index) {
    poller_.add_work(kWidth * kPacketSize * kTreeDim);
    const auto& node = targets_.get_node(level, index);
    const V box_distance = compute_distance<Norm::kSquared>(kTreeDim, [&](int k) {
      return get_axis_gap(low_[k], high_[k], node.low[k], node.high[k]);
    });
    const int child_count = min(kWidth, targets_.count_children(level) - index * kWidth);
    unsigned candidate_mask = get_less_mask(box_distance, limit_) & ((1u << child_count) - 1);
    for (; candidate_mask; candidate_mask &= candidate_mask - 1) {
      const int lane = get_first_lane(candidate_mask), child = index * kWidth + lane;
      if (int(node.min_row[lane]) >= end_row_ || !is_near_any_query(node, lane)) continue;
      level > 0 ? visit_node(level - 1, child) : add_leaf(child);
    }
  }

  VAPGN_INLINE bool is_near_any_query(const typename Bvh<T>::Node& node, int lane) const {
    V nearest = limit_;
    VAPGN_UNROLL
    for (int i = 0; i < kPacketSize; i += kWidth) {
      const V distance = compute_distance<Norm::kSquared>(kTreeDim, [&](int k) {
        return get_axis_gap(load(queries_[k] + i), splat<V>(node.low[k][lane]),
                            splat<V>(node.high[k][lane]));
      });
      nearest = min_nonnegative(nearest, distance);
    }
    return get_less_mask(nearest, limit_) != 0;
  }

  VAPGN_INLINE void add_leaf(int index) {
    const auto& leaf = targets_.get_leaf(index);
    unsigned candidate_mask = 0;
    VAPGN_UNROLL
    for (int i = 0; i < kLeafSize; i += kWidth) {
      const V distance = compute_distance<Norm::kSquared>(
          kTreeDim, [&](int k) { return get_axis_gap(load(leaf.axis[k] + i), low_[k], high_[k]); });
      const Bits<V> offset = load(leaf.id + i) - Bits<T>(begin_row_);
      const V limit = offset < Bits<T>(end_row_ - begin_row_) ? limit_ : V{};
      candidate_mask |= get_less_mask(distance, limit) << i;
    }
    candidate_mask &= (1u << min(kLeafSize, targets_.length - index * kLeafSize)) - 1;
    int* rows = rows_.data();
    int count = count_;
    VAPGN_UNROLL
    for (int i = 0; i < kLeafSize; i++) rows[count] = leaf.id[i], count += candidate_mask >> i & 1;
    count_ = count;
    while (count_ > capacity_) halve_row_range();
  }

  void halve_row_range() {
    int* rows = rows_.data();
    const int lowest = *std::min_element(rows, rows + count_);
    const int end_row = end_row_ = lowest + ceil_div(end_row_ - lowest, 2);
    int kept_count = 0;
    for (int i = 0, count = count_; i < count; i++) {
      const int row = rows[i];
      rows[kept_count] = row, kept_count += row < end_row;
    }
    count_ = kept_count;
  }

  // A radix sort whose histograms are about as long as the list.
  void sort_rows() {
    constexpr int kMinDigitBits = 5, kMaxDigitBits = 11;
    const int count = count_;
    if (count < 2) return;
    const int row_bits = 32 - __builtin_clz(end_row_ - 1);
    const int max_digit_bits = std::clamp(32 - __builtin_clz(count), kMinDigitBits, kMaxDigitBits);
    const int digit_bits = ceil_div(row_bits, ceil_div(row_bits, max_digit_bits));
    const int digit_mask = (1 << digit_bits) - 1;
    for (int shift = 0; shift < row_bits; shift += digit_bits, rows_.swap(sorted_rows_)) {
      const int* rows = rows_.data();
      int* sorted_rows = sorted_rows_.data();
      int offsets[1 << kMaxDigitBits];
      std::fill_n(offsets, digit_mask + 1, 0);
      for (int i = 0; i < count; i++) offsets[rows[i] >> shift & digit_mask]++;
      for (int i = 0, sum = 0; i <= digit_mask; i++) sum += std::exchange(offsets[i], sum);
      for (int i = 0; i < count; i++)
        sorted_rows[offsets[rows[i] >> shift & digit_mask]++] = rows[i];
    }
  }

  const Bvh<T>& targets_;
  V limit_, low_[kTreeDim], high_[kTreeDim];
  T queries_[kTreeDim][kPacketSize];
  std::vector<int> rows_, sorted_rows_;
  int count_, capacity_, begin_row_, end_row_;
  InterruptPoller poller_;
};

}  // namespace vapgn::VAPGN_BACKEND
