// The CUDA layout of a batch of trees. A leaf has a point for each lane of a warp, and a node a
// child for each.
#pragma once

#include "bvh/layout.h"
#include "common/cuda/collectives.cuh"

namespace vapgn::cuda {

constexpr int kMaxLevels = 5;  // 32^6 is 2^30 points

// low.id is the lowest row inside, by which equal distances are pruned.
template <class T>
struct Box {
  Record<T> low, high;
};

// The last leaf of a cloud is padded with repeats of its last point.
template <class T>
struct alignas(16) Leaf {
  T axis[kTreeDim][kWarp];
  Bits<T> id[kWarp];

  VAPGN_DEVICE Record<T> load(int i) const { return {{axis[0][i], axis[1][i], axis[2][i]}, id[i]}; }

  VAPGN_DEVICE void store(int i, Record<T> point) {
    VAPGN_UNROLL
    for (int k = 0; k < kTreeDim; k++) axis[k][i] = point.at[k];
    id[i] = point.id;
  }
};

// Level 0 has one box for each leaf.
VAPGN_INLINE int count_boxes(int level, int length) {
  return ((length - 1) >> 5 * (level + 1)) + 1;
}

// The first level that has at most one box for each lane.
VAPGN_INLINE int get_top_level(int length) {
  int level = 0;
  while (count_boxes(level, length) > kWarp) level++;
  return level;
}

// Each tree is a header, the leaves, and each level of boxes. The offsets depend only on the padded
// size, which the host knows.
struct BvhBatch {
  char* memory = nullptr;  // null if there are no trees
  int64_t stride, offsets[kMaxLevels];
  int size;

  BvhBatch() = default;

  BvhBatch(const void* trees, int size, bool is_float64)
      : memory(static_cast<char*>(const_cast<void*>(trees))), size(size) {
    const int64_t record_bytes = is_float64 ? sizeof(Record<double>) : sizeof(Record<float>);
    stride = kBvhHeaderBytes + record_bytes * round_up(size, kWarp);
    for (int level = 0; level < kMaxLevels; level++) {
      offsets[level] = stride;
      stride += 2 * record_bytes * count_boxes(level, size);
    }
    stride = round_up(stride, 64);
  }

  VAPGN_DEVICE char* get_tree(int64_t b) const { return memory + b * stride; }
  VAPGN_DEVICE BvhHeader get_header(int64_t b) const { return load_header(get_tree(b), size); }

  template <class T>
  VAPGN_DEVICE Leaf<T>* get_leaves(int64_t b) const {
    return reinterpret_cast<Leaf<T>*>(get_tree(b) + kBvhHeaderBytes);
  }

  template <class T>
  VAPGN_DEVICE Box<T>* get_boxes(int64_t b, int level) const {
    return reinterpret_cast<Box<T>*>(get_tree(b) + offsets[level]);
  }

  // Point i in sorted order.
  template <class T>
  VAPGN_DEVICE Record<T> load_point(int64_t b, unsigned i) const {
    return get_leaves<T>(b)[i / kWarp].load(i % kWarp);
  }
};

// The union of a warp's boxes, in every lane.
template <class T>
VAPGN_DEVICE Box<T> merge_boxes(Box<T> box) {
  VAPGN_UNROLL
  for (int k = 0; k < kTreeDim; k++) {
    box.low.at[k] = warp_reduce(box.low.at[k], Min());
    box.high.at[k] = warp_reduce(box.high.at[k], Max());
  }
  box.low.id = box.high.id = warp_reduce(unsigned(box.low.id), Min());
  return box;
}

}  // namespace vapgn::cuda
