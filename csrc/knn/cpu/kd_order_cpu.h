// Orders a cloud's rows as the leaves of a kd-tree, in any dimension.
//
// Node i of level l has leaves [i << l, (i + 1) << l), and is split along the axis of largest
// variance in a sample. Boxes are fitted afterwards, so a split need not be exact. Bound by the
// passes of a branchless quickselect.
#pragma once

#include <algorithm>

#include "common/cloud.h"
#include "common/cpu/buffer.h"
#include "common/cpu/threads.h"

namespace vapgn::VAPGN_BACKEND {

constexpr int kMaxKdDim = 256;

// The level of the root. Level 0 has the leaves.
inline int get_kd_top_level(int length, int leaf_size) {
  int level = 0;
  while (int64_t(leaf_size) << level < length) level++;
  return level;
}

template <class T>
class KdOrder {
  // A row in the low bits, under a coordinate. Keys are distinct, and duplicates stay in row order.
  using Key = uint64_t;
  static constexpr Key kRowMask = (1 << 30) - 1;
  static constexpr int kMaxTaskSize = 4096, kSampleCount = 24;

 public:
  // The rows keep their own order unless `is_sorted`, which needs dim <= kMaxKdDim.
  KdOrder(Cloud<T> cloud, int leaf_size, bool is_sorted)
      : cloud_(cloud), leaf_size_(leaf_size), keys_(cloud.length) {
    for (int i = 0; i < cloud.length; i++) keys_[i] = i;
    if (!is_sorted) return;
    int size = leaf_size << get_kd_top_level(cloud.length, leaf_size);
    for (; size > kMaxTaskSize; size /= 2) {
      parallel_ranges(cloud.length, size, [&](int begin, int) { split_node(begin, size); });
    }
    parallel_ranges(cloud.length, size, [&](int begin, int) { sort_subtree(begin, size); });
  }

  int get_row(int position) const { return keys_[position] & kRowMask; }

 private:
  void sort_subtree(int begin, int size) const {
    if (size <= leaf_size_ || begin >= cloud_.length) return;
    split_node(begin, size);
    sort_subtree(begin, size / 2), sort_subtree(begin + size / 2, size / 2);
  }

  // The node has positions [begin, begin + size), as far as the cloud's length.
  void split_node(int begin, int size) const {
    const int count = min(size, cloud_.length - begin);
    if (count <= size / 2) return;
    const T* coordinates = cloud_.points + find_widest_axis(begin, count);
    const int64_t dim = cloud_.dim;
    const double origin = coordinates[get_row(begin) * dim];  // keys have few mantissa bits
    Key* __restrict keys = &keys_[begin];
    for (int i = 0; i < count; i++) {
      const Key row = keys[i] & kRowMask, bits = bit_cast<Key>(coordinates[row * dim] - origin);
      const Key ordered_bits = bits ^ (Key(int64_t(bits) >> 63) | Key(1) << 63);
      keys[i] = (ordered_bits & ~kRowMask) | row;
    }
    select(keys, keys + size / 2, keys + count);
  }

  int find_widest_axis(int begin, int count) const {
    const int dim = cloud_.dim, step = max(1, count / kSampleCount);
    const T* origin = cloud_[get_row(begin)];
    const T* samples[kSampleCount];
    for (int i = 0; i < kSampleCount; i++) samples[i] = cloud_[get_row(begin + i * step % count)];
    T variances[kMaxKdDim];
    for (int axis = 0; axis < dim; axis++) {
      T sum = 0, square_sum = 0;
      VAPGN_UNROLL
      for (const T* sample : samples) {
        const T offset = sample[axis] - origin[axis];
        sum += offset, square_sum += offset * offset;
      }
      variances[axis] = square_sum * kSampleCount - sum * sum;
    }
    return std::max_element(variances, variances + dim) - variances;
  }

  // Moves the smaller keys before `middle`, but for a few near it.
  static void select(Key* begin, Key* middle, Key* end) {
    const int64_t tolerance = max<int64_t>(3, (end - begin) / 64);
    for (int round = 0; begin < middle && end - begin > tolerance; round++) {
      if (round == 32) return std::nth_element(begin, middle, end);  // the pivots are unlucky
      const int64_t quarter = (end - begin) / 4;
      const Key a = begin[quarter], b = begin[2 * quarter], c = begin[3 * quarter];
      const Key pivot = max(min(a, b), min(max(a, b), c));
      Key* boundary = begin;
      for (Key* position = begin; position < end; position++) {
        const Key key = *position;
        *position = *boundary, *boundary = key;
        boundary += key < pivot;
      }
      (boundary <= middle ? begin : end) = boundary;
    }
  }

  const Cloud<T> cloud_;
  const int leaf_size_;
  const Buffer<Key> keys_;
};

}  // namespace vapgn::VAPGN_BACKEND
