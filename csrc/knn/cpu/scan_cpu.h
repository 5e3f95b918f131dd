// The k nearest by brute force, for a small k and few targets: a query in each lane, against every
// target. Bound by the insertions.
#pragma once

#include "knn/cpu/collectors_cpu.h"

namespace vapgn::VAPGN_BACKEND {

constexpr int kTargetsPerStep = 8;  // targets, each with an address and a sum

template <Norm N, class T, class V>
VAPGN_INLINE void compute_distances(const V* query, Cloud<T> targets, const Bits<T>* ids, V* out) {
  const T* target[kTargetsPerStep];
  V d[kTargetsPerStep];
  VAPGN_UNROLL
  for (int j = 0; j < kTargetsPerStep; j++)
    target[j] = targets[ids[j]], d[j] = get_zero_distance<V>();
  for (int axis = 0; axis < targets.dim; axis++) {
    VAPGN_UNROLL
    for (int j = 0; j < kTargetsPerStep; j++)
      d[j] = add_axis<N>(d[j], query[axis] - target[j][axis]);
  }
  VAPGN_UNROLL
  for (int j = 0; j < kTargetsPerStep; j++) out[j] = d[j];
}

template <Norm N, class T>
void scan_all(Cloud<T> queries, Cloud<T> targets, Selection<T> selection,
              NeighborArrays<T> results) {
  using V = Vector<T>;
  constexpr int kWidth = kLanes<T>, kBatch = Bvh<T>::kLeafSize;
  parallel_ranges(queries.length, 4 * kWidth, [&](int begin, int end) {
    KNearestCollector<T> collector(selection, queries.length, targets.length);
    const Buffer<V> query(queries.dim);
    InterruptPoller poller;
    for (int first = begin; first < end; first += kWidth) {
      for (int lane = 0; lane < kWidth; lane++) {
        const T* point = queries[min(first + lane, end - 1)];
        for (int axis = 0; axis < queries.dim; axis++) query[axis][lane] = point[axis];
      }
      collector.reset();
      for (int start = 0; start < targets.length; start += kBatch) {
        const int count = min(kBatch, targets.length - start);
        Bits<T> ids[kBatch];
        V d[kBatch];
        for (int j = 0; j < kBatch; j++) ids[j] = start + min(j, count - 1);
        for (int j = 0; j < kBatch; j += kTargetsPerStep) {
          compute_distances<N>(query.data(), targets, ids + j, d + j);
        }
        collector.add_candidates([&](int j) { return d[j]; }, ids, count);
        poller.add_work(int64_t(kWidth * kBatch) * queries.dim);
      }
      for (int row = first; row < min(first + kWidth, end); row++) {
        collector.write_results(row - first, row, results);
      }
    }
  });
}

}  // namespace vapgn::VAPGN_BACKEND
