// The interface of the CPU searches.
#pragma once

#include "knn/layout.h"

namespace vapgn::VAPGN_BACKEND {

// Up to this k, inserting each candidate into a sorted list can be faster than a Selector.
constexpr int kMaxInsertionK = 20;

// One side's results. Null pointers mean that the side is not searched.
template <class T>
struct NeighborArrays {
  T* distance;
  int32_t* index;

  explicit operator bool() const { return index != nullptr; }

  void set(int i, Neighbor<T> neighbor) const {
    distance[i] = neighbor.distance;
    index[i] = neighbor.index;
  }
};

// Throws if a length is out of range.
void check_lengths(const KnnSearch& p);

// Searches pair b, and writes its saved indices and their header. distances[side] receives that
// side's searched results, in the metric.
template <class T>
void search_pair(const KnnSearch& p, int64_t b, T* const (&distances)[2]);

// Sorts x, and y unless its tree is given, and searches in one or both
// directions.
template <class T, Norm N>
void search_with_trees(Cloud<T> x, Cloud<T> y, const void* y_tree, Selection<T> selection,
                       NeighborArrays<T> x_results, NeighborArrays<T> y_results);

template <class T>
using TreeSearch = decltype(search_with_trees<T, Norm::kSquared>);

// One direction, in any dimension. Unless it `prunes`, it builds no tree and scans every target.
template <class T, Norm N>
void search_with_kd_tree(Cloud<T> queries, Cloud<T> targets, Selection<T> selection, bool prunes,
                         NeighborArrays<T> results);

template <class T>
using KdSearch = decltype(search_with_kd_tree<T, Norm::kSquared>);

}  // namespace vapgn::VAPGN_BACKEND
