// A cloud of any dimension in leaves of a few vectors, under a binary tree of tight boxes.
#pragma once

#include "bvh/layout.h"
#include "knn/cpu/kd_order_cpu.h"

namespace vapgn::VAPGN_BACKEND {

template <class T>
class KdTree {
  using V = Vector<T>;
  using Id = Bits<T>;

 public:
  static constexpr int kLeafVectors = 4, kLeafSize = kLeafVectors * kLanes<T>;

  struct Box {
    T *low, *high;  // (dim)
    Id& min_row;    // the lowest row inside, by which equal distances are pruned
  };

  const int length, dim, top;

  // Without `has_boxes`, the leaves are in row order and can only be scanned.
  KdTree(Cloud<T> cloud, bool has_boxes)
      : length(cloud.length),
        dim(cloud.dim),
        top(get_kd_top_level(length, kLeafSize)),
        axes_(int64_t(count_nodes(0)) * dim * kLeafSize),
        ids_(count_nodes(0) * kLeafSize),
        corners_(has_boxes ? int64_t(2 * dim) << (top + 1) : 0),
        min_rows_(has_boxes ? 2 << top : 0) {
    const KdOrder<T> order(cloud, kLeafSize, has_boxes);
    parallel_ranges(count_nodes(0), ceil_div(1024, dim), [&](int begin, int end) {
      for (int leaf = begin; leaf < end; leaf++) {
        fill_leaf(leaf, cloud, order);
        if (has_boxes) fit_leaf_box(leaf);
      }
    });
    for (int level = 1; has_boxes && level <= top; level++) {
      for (int node = 0; node < count_nodes(level); node++) fit_node_box(level, node);
    }
  }

  int count_nodes(int level) const { return ((length - 1) / kLeafSize >> level) + 1; }

  // (dim, kLeafSize). The last leaf is padded with repeats of the last point.
  T* get_axes(int leaf) const { return &axes_[int64_t(leaf) * dim * kLeafSize]; }
  Id* get_ids(int leaf) const { return &ids_[leaf * kLeafSize]; }

  // The children of a node are 2 * node and, if it exists, 2 * node + 1.
  Box get_box(int level, int node) const {
    const int64_t index = (1 << (top - level)) + node;
    return {&corners_[2 * index * dim], &corners_[(2 * index + 1) * dim], min_rows_[index]};
  }

 private:
  void fill_leaf(int leaf, Cloud<T> cloud, const KdOrder<T>& order) const {
    for (int j = 0; j < kLeafSize; j++) {
      const int row = get_ids(leaf)[j] = order.get_row(min(leaf * kLeafSize + j, length - 1));
      T* __restrict to = get_axes(leaf) + j;
      for (int64_t axis = 0; axis < dim; axis++) to[axis * kLeafSize] = cloud[row][axis];
    }
  }

  void fit_leaf_box(int leaf) const {
    const Box box = get_box(0, leaf);
    for (int axis = 0; axis < dim; axis++) {
      const T* values = get_axes(leaf) + axis * kLeafSize;
      V low = load(values), high = low;
      for (int j = kLanes<T>; j < kLeafSize; j += kLanes<T>) {
        low = min(low, load(values + j)), high = max(high, load(values + j));
      }
      box.low[axis] = reduce_min(low)[0], box.high[axis] = reduce_max(high)[0];
    }
    Id min_row = kNoId<T>;
    for (int j = 0; j < kLeafSize; j++) min_row = min(min_row, get_ids(leaf)[j]);
    box.min_row = min_row;
  }

  void fit_node_box(int level, int node) const {
    const Box box = get_box(level, node), left = get_box(level - 1, 2 * node);
    const Box right = get_box(level - 1, min(2 * node + 1, count_nodes(level - 1) - 1));
    for (int axis = 0; axis < dim; axis++) {
      box.low[axis] = min(left.low[axis], right.low[axis]);
      box.high[axis] = max(left.high[axis], right.high[axis]);
    }
    box.min_row = min(left.min_row, right.min_row);
  }

  const Buffer<T> axes_;
  const Buffer<Id> ids_;
  const Buffer<T> corners_;
  const Buffer<Id> min_rows_;
};

}  // namespace vapgn::VAPGN_BACKEND
