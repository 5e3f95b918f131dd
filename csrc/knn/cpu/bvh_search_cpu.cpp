// The search through trees on the CPU: both clouds are sorted, and packets of one traverse the
// other.
#include <optional>

#include "bvh/traversal_cpu.h"
#include "knn/cpu/collectors_cpu.h"

namespace vapgn::VAPGN_BACKEND {
namespace {

// Finds the neighbours of all a tree's points, k for each.
template <Norm N, class Collector, class T>
void search_tree(const Bvh<T>& queries, const Bvh<T>& targets, Selection<T> selection,
                 NeighborArrays<T> results) {
  constexpr int kLeafSize = Bvh<T>::kLeafSize;
  const int step =
      std::clamp(round_up(queries.length / (16 * thread_count()), kLeafSize), 128, 4096);
  parallel_ranges(queries.length, step, [&](int begin, int end) {
    Collector collector(selection, queries.length, targets.length);
    const auto get_row_id = [&](int i) -> int {
      return queries.get_leaf(i / kLeafSize).id[i % kLeafSize];
    };
    Traversal<T, N, Collector>(targets, collector)
        .run(queries, begin, end, [&](int first, int count) {
          for (int lane = 0; lane < count; lane++)
            collector.write_results(lane, get_row_id(first + lane), results);
          // Results go to scattered rows. Prefetch those of the next packet.
          for (int i = first + count; i < min(first + 2 * count, end); i++) {
            __builtin_prefetch(results.distance + get_row_id(i) * collector.k, 1);
            __builtin_prefetch(results.index + get_row_id(i) * collector.k, 1);
          }
        });
  });
}

}  // namespace

template <class T, Norm N>
void search_with_trees(Cloud<T> x, Cloud<T> y, const void* y_memory, Selection<T> selection,
                       NeighborArrays<T> x_results, NeighborArrays<T> y_results) {
  // Small clouds cannot be sorted by several threads, but the two can be sorted concurrently.
  std::optional<OwnedBvh<T>> owned[2];
  const auto build_tree = [&](int64_t side) { owned[side].emplace(side == 0 ? x : y); };
  const int sides = y_memory ? 1 : 2;
  if (max(x.length, y_memory ? 0 : y.length) <= 2 * CurveSort<T>::kMaxCachedPoints) {
    parallel_for(sides, build_tree);
  } else {
    for (int side = 0; side < sides; side++) build_tree(side);
  }
  const Bvh<T> y_tree = y_memory ? Bvh<T>(y_memory, y.length) : *owned[1];
  if (selection.k > kMaxInsertionK) {
    return search_tree<N, SelectingCollector<T>>(*owned[0], y_tree, selection, x_results);
  }
  if (selection.k > 1) {
    return search_tree<N, KNearestCollector<T>>(*owned[0], y_tree, selection, x_results);
  }
  search_tree<N, NearestCollector<T>>(*owned[0], y_tree, selection, x_results);
  if (y_results) search_tree<N, NearestCollector<T>>(y_tree, *owned[0], selection, y_results);
}

template TreeSearch<float> search_with_trees<float, Norm::kSquared>;
template TreeSearch<float> search_with_trees<float, Norm::kManhattan>;
template TreeSearch<double> search_with_trees<double, Norm::kSquared>;
template TreeSearch<double> search_with_trees<double, Norm::kManhattan>;

}  // namespace vapgn::VAPGN_BACKEND
