// The CPU's tree. A node has a child in each lane of a vector, so one pass tests them all.
#pragma once

#include "bvh/sort_cpu.h"

namespace vapgn::VAPGN_BACKEND {

// A view of a tree's memory: the header, the leaves, and each level of nodes from the lowest up.
template <class T>
class Bvh {
  using V = Vector<T>;
  using Ids = Bits<V>;

 public:
  static constexpr int kBranchFactor = kLanes<T>, kLeafSize = 16;

  // The last leaf is padded with repeats of the last point.
  struct Leaf {
    alignas(V) T axis[3][kLeafSize];
    Bits<T> id[kLeafSize];
  };

  // Lanes without a child repeat the first.
  struct Node {
    V low[3], high[3];
    Ids min_row;  // the lowest row under each child, by which equal distances are pruned
  };

  static int64_t count_bytes(int size) { return round_up(Bvh(nullptr, size).end_, 64); }

  Bvh(const void* memory, int length)
      : length(length), memory_(static_cast<char*>(const_cast<void*>(memory))) {
    int children = ceil_div(length, kLeafSize);
    end_ = kBvhHeaderBytes + int64_t(children) * sizeof(Leaf);
    do {
      levels_[++top] = {end_, children};
      children = ceil_div(children, kBranchFactor);
      end_ += int64_t(children) * sizeof(Node);
    } while (children > 1);
  }

  // The cloud must be finite.
  void build(Cloud<T> cloud) const {
    build_with(cloud, [&](int leaf) { return transpose_leaf(get_leaf(leaf)); });
  }

  // A tree of other primitives, which are sorted by one position each. get_bounds(leaf) reads that
  // leaf's ids, and returns a Node whose lanes together bound its primitives.
  template <class GetBounds>
  void build(Cloud<T> positions, GetBounds get_bounds) const {
    build_with(positions, [&](int leaf) {
      transpose_leaf(get_leaf(leaf));
      return get_bounds(leaf);
    });
  }

  Leaf& get_leaf(int i) const { return reinterpret_cast<Leaf*>(memory_ + kBvhHeaderBytes)[i]; }
  Node& get_node(int level, int i) const {
    return reinterpret_cast<Node*>(memory_ + levels_[level].offset)[i];
  }

  // The children of all nodes of a level. Those of level 0 are leaves.
  int count_children(int level) const { return levels_[level].children; }

  int64_t get_used_bytes() const { return end_; }

  int length, top = -1;

 private:
  template <class FinishLeaf>
  void build_with(Cloud<T> cloud, FinishLeaf finish_leaf) const {
    Record<T>* records = reinterpret_cast<Record<T>*>(&get_leaf(0));
    if (length == 0) return;
    CurveSort<T>::sort(cloud, records);
    std::fill(records + length, records + round_up(length, kLeafSize), records[length - 1]);
    for (int level = 0; level <= top; level++) {
      parallel_ranges(count_children(level), 64 * kBranchFactor, [&](int begin, int end) {
        for (int i = begin; i < end; i++) {
          store_union(level == 0 ? finish_leaf(i) : get_node(level - 1, i),
                      get_node(level, i / kBranchFactor), i % kBranchFactor);
        }
        for (int i = end; i % kBranchFactor != 0; i++)
          repeat_first_lane(get_node(level, i / kBranchFactor), i % kBranchFactor);
      });
    }
  }

  // Transposes a leaf's records into axes, and returns the bounds of each lane's points.
  static Node transpose_leaf(Leaf& leaf) {
    Record<T> records[kLeafSize];
    memcpy(records, &leaf, sizeof leaf);
    for (int j = 0; j < kLeafSize; j++) {
      for (int k = 0; k < 3; k++) leaf.axis[k][j] = records[j].at[k];
      leaf.id[j] = records[j].id;
    }
    Node bounds;
    bounds.min_row = load(leaf.id);
    for (int k = 0; k < 3; k++) bounds.low[k] = bounds.high[k] = load(leaf.axis[k]);
    for (int j = kBranchFactor; j < kLeafSize; j += kBranchFactor) {
      bounds.min_row = min(bounds.min_row, load(leaf.id + j));
      for (int k = 0; k < 3; k++) {
        bounds.low[k] = min(bounds.low[k], load(leaf.axis[k] + j));
        bounds.high[k] = max(bounds.high[k], load(leaf.axis[k] + j));
      }
    }
    return bounds;
  }

  static void repeat_first_lane(Node& node, int lane) {
    node.min_row[lane] = node.min_row[0];
    for (int k = 0; k < 3; k++) {
      node.low[k][lane] = node.low[k][0], node.high[k][lane] = node.high[k][0];
    }
  }

  static void store_union(const Node& child, Node& parent, int lane) {
    parent.min_row[lane] = reduce_min(child.min_row)[0];
    for (int k = 0; k < 3; k++) {
      parent.low[k][lane] = reduce_min(child.low[k])[0];
      parent.high[k][lane] = reduce_max(child.high[k])[0];
    }
  }

  struct Level {
    int64_t offset;
    int children;
  };

  char* memory_;
  int64_t end_;
  Level levels_[32];
};

// A tree that owns its memory.
template <class T>
class OwnedBvh : Buffer<char>, public Bvh<T> {
 public:
  explicit OwnedBvh(Cloud<T> cloud)
      : Buffer<char>(Bvh<T>::count_bytes(cloud.length)), Bvh<T>(data(), cloud.length) {
    this->build(cloud);
  }
};

}  // namespace vapgn::VAPGN_BACKEND
