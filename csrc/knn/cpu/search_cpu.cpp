// Searches one pair on the CPU: validates it, selects the algorithm, and converts the distances.
#include "knn/cpu/search_cpu.h"

#include <cmath>

#include "common/cpu/checks.h"
#include "common/wide_distance.h"
#include "knn/cpu/brute_force_cpu.h"
#include "knn/cpu/matrix_cpu.h"
#include "knn/cpu/scan_cpu.h"

namespace vapgn::VAPGN_BACKEND {
namespace {

// The costs, in nanoseconds, were measured on surfaces.
template <class T>
bool prefers_bvh(const KnnSearch& p, double n, double m) {
  const int k = p.clouds.k;
  if (p.clouds.dim > kTreeDim) return false;
  if (p.algorithm != Algorithm::kAutomatic) return p.algorithm == Algorithm::kTree;
  if (p.y_trees) return m > 64 + 4.0 * k;
  if (k > 1) return k <= kMaxInsertionK && m > 64 + 4 * k && n > 64;
  const double levels = n * std::log2(m) + (p.clouds.sides == 2 ? m * std::log2(n) : 0);
  return 0.75 * n * m / kLanes<T> > 7 * (n + m) + 33 * levels / kLanes<T>;
}

// The limits were measured on Gaussian clouds, on which a tree prunes least.
bool prefers_kd_tree(const KnnSearch& p, double n, double m) {
  const Clouds& c = p.clouds;
  if (p.algorithm != Algorithm::kAutomatic) return p.algorithm == Algorithm::kTree;
  // Brute force serves both directions in one pass, so two trees must prune most pairs.
  if (c.sides == 2) return c.dim > kTreeDim && min(n, m) >= 256 * std::exp2(0.65 * c.dim);
  // Otherwise a tree that does not prune costs little, and real data often lets it in any
  // dimension.
  if (n < std::clamp(16.0 * c.dim, 256.0, 1024.0)) return false;  // too few to repay the build
  if (c.k == 1) return c.dim > kTreeDim && m >= 2048;
  return m >= max(4.0 * c.k, 16.0 * c.dim + 128);
}

template <class S, class T>
void run_search(const KnnSearch& p, Cloud<T> x, Cloud<T> y, const void* y_tree,
                const NeighborArrays<T> (&results)[2]) {
  constexpr Norm N = S::kNorm;
  const Selection<T> selection = get_selection<T>(p);
  const int k = selection.k;
  if (prefers_bvh<T>(p, x.length, y.length)) {
    search_with_trees<T, N>(x, y, y_tree, selection, results[0], results[1]);
  } else if (prefers_matrix(x, y)) {
    search_by_matrix<N>(x, y, k, results[0], results[1]);
  } else if (prefers_kd_tree(p, x.length, y.length)) {
    search_with_kd_tree<T, N>(x, y, selection, true, results[0]);
    if (results[1]) search_with_kd_tree<T, N>(y, x, selection, true, results[1]);
  } else if (k == 1) {
    BruteForce<S>::search(x, y, results[0], results[1]);
  } else if (k <= kMaxInsertionK && int64_t(k) * y.length <= 2048) {
    scan_all<N>(x, y, selection, results[0]);
  } else {
    search_with_kd_tree<T, N>(x, y, selection, false, results[0]);
  }
}

template <class T>
void search_wide(Metric metric, const T* query, Cloud<T> targets, int k,
                 NeighborArrays<T> results) {
  const auto nearest = select_smallest(targets.length, k, [&](int j) {
    return WideNeighbor<T>{WideDistance<T>::compute(metric, query, targets[j], targets.dim),
                           Bits<T>(j)};
  });
  for (size_t slot = 0; slot < nearest.size(); slot++) {
    results.set(slot, {nearest[slot].distance.convert_to(metric), int(nearest[slot].index)});
  }
}

// Converts searched distances to the metric, and searches again where they are out of range.
template <class T>
void finalize_distances(Metric metric, Cloud<T> queries, Cloud<T> targets, int k,
                        NeighborArrays<T> results) {
  parallel_ranges(queries.length, ceil_div(1 << 12, k), [&, metric, k](int begin, int end) {
    T* distances = results.distance;
    const auto convert = [&](int first_row, int end_row) {
      if (metric != Metric::kEuclidean) return;
      for (int i = first_row * k; i < end_row * k; i++) distances[i] = sqrt(distances[i]);
    };
    int in_range_count = 0;
    for (int i = begin * k; i < end * k; i++) in_range_count += is_in_range(distances[i]);
    if (in_range_count == (end - begin) * k) return convert(begin, end);

    InterruptPoller poller;
    for (int row = begin; row < end; row++) {
      const NeighborArrays<T> slots{distances + row * k, results.index + row * k};
      const auto get_neighbor = [&](int s) {
        return Neighbor<T>{slots.distance[s], slots.index[s]};
      };
      if (needs_wide_search(queries[row], targets, k, get_neighbor)) {
        search_wide(metric, queries[row], targets, k, slots);
        poller.add_work(int64_t(16) * targets.length * targets.dim);
      } else {
        convert(row, row + 1);
      }
    }
  });
}

}  // namespace

void check_lengths(const KnnSearch& p) {
  check_lengths("x_lengths", p.lengths[0], p.clouds.batch, p.clouds.size[0]);
  check_lengths("y_lengths", p.lengths[1], p.clouds.batch, p.clouds.size[1]);
}

template <class T>
void search_pair(const KnnSearch& p, int64_t b, T* const (&distances)[2]) {
  const Clouds& c = p.clouds;
  PairHeader& pair = get_saved_header(p, b) = make_pair_header(p, b);
  const Cloud<T> x = get_cloud<T>(c, pair, b, 0), y = get_cloud<T>(c, pair, b, 1);
  const char* y_tree = static_cast<const char*>(p.y_trees);
  if (y_tree) y_tree += b * tree_bytes(c.size[1], c.is_float64);
  pair.is_invalid =
      !is_all_finite(x) || (y_tree ? load_header(y_tree, 0).is_invalid : !is_all_finite(y));

  NeighborArrays<T> results[2] = {};
  for (int side = 0; side < c.sides; side++) {
    int32_t* indices = p.saved_indices + get_indices_offset(c, b, side);
    std::fill(indices + count_searched_results(c, pair, side), indices + count_results(c, side),
              -1);
    results[side] = {distances[side], indices};
  }
  if (!is_searched(pair)) return;
  const auto search = [&](auto space) { run_search<decltype(space)>(p, x, y, y_tree, results); };
  c.dim == 3 ? visit_norm<T, 3>(c.metric, search) : visit_norm<T, kAnyDim>(c.metric, search);
  finalize_distances(c.metric, x, y, c.k, results[0]);
  if (results[1]) finalize_distances(c.metric, y, x, c.k, results[1]);
}

template void search_pair(const KnnSearch&, int64_t, float* const (&)[2]);
template void search_pair(const KnnSearch&, int64_t, double* const (&)[2]);

}  // namespace vapgn::VAPGN_BACKEND
