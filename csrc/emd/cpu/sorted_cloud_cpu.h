// One cloud of an auction, scaled to the frame of T and in the order of a k-d tree. Every aligned
// run of 2^k points is a subtree. Its boxes overlap less than those of a Hilbert order, and an
// auction searches often enough to repay the slower sort.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "common/cpu/threads.h"
#include "emd/pair.h"

namespace vapgn::VAPGN_BACKEND {

constexpr int kWidth = 16;  // the points in a leaf, and the children of a node

template <class T>
class SortedCloud {
 public:
  SortedCloud(const AuctionPair& pair, Role role, int dim)
      : dim_(dim), rows_(pair.length), points_(size_t(pair.length) * dim) {
    std::iota(rows_.begin(), rows_.end(), 0);
    copy_points(pair, role);
    std::vector<std::pair<T, int>> keys(pair.length);
    InterruptPoller poller;
    sort_rows(rows_.data(), pair.length, keys.data(), poller);
    copy_points(pair, role);
  }

  const T* operator[](int i) const { return &points_[size_t(i) * dim_]; }
  int get_row(int i) const { return rows_[i]; }
  int get_length() const { return rows_.size(); }

 private:
  void copy_points(const AuctionPair& pair, Role role) {
    T* point = points_.data();
    for (const int row : rows_) {
      for (int k = 0; k < dim_; k++) *point++ = pair.get_coordinate<T>(role, row, k);
    }
  }

  // Splits on the widest axis. The points must be in the order of their rows.
  void sort_rows(int* rows, int count, std::pair<T, int>* keys, InterruptPoller& poller) const {
    if (count <= kWidth) return;
    poller.add_work(int64_t(count) * dim_);
    int axis = 0;
    T max_extent = 0;
    for (int k = 0; k < dim_; k++) {
      T low = kInfinity<T>, high = -low;
      for (int i = 0; i < count; i++) {
        low = min(low, (*this)[rows[i]][k]), high = max(high, (*this)[rows[i]][k]);
      }
      if (high - low > max_extent) axis = k, max_extent = high - low;
    }
    const int split = 1 << (31 - __builtin_clz(count - 1));
    for (int i = 0; i < count; i++) keys[i] = {(*this)[rows[i]][axis], rows[i]};
    std::nth_element(keys, keys + split, keys + count,
                     [](const auto& a, const auto& b) { return a.first < b.first; });
    for (int i = 0; i < count; i++) rows[i] = keys[i].second;
    sort_rows(rows, split, keys, poller);
    sort_rows(rows + split, count - split, keys, poller);
  }

  int dim_;
  std::vector<int> rows_;
  std::vector<T> points_;
};

}  // namespace vapgn::VAPGN_BACKEND
