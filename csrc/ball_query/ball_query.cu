// Ball query in CUDA. A warp scans targets in row order, one in each lane, for a few queries that
// share the loads. A ballot gives each hit its slot, so nothing is sorted. Queries whose hits are
// rare continue in the BVH, from the row that the scan reached. Bound by instruction issue.
#include "ball_query/ball.h"
#include "ball_query/lowest_rows.cuh"
#include "bvh/build.cuh"
#include "knn/cuda/candidates.cuh"

namespace vapgn::cuda {
namespace {

constexpr int kCheckThreads = 512, kMaxCheckBlocks = kWarp;  // for each pair
constexpr int kQueryThreads = 128, kQueriesPerWarp = 4;
constexpr int kQueriesPerBlock = kQueryThreads / kWarp * kQueriesPerWarp;

// How a scan computes distances: with points in registers, axis by axis, or scaled.
enum class ScanKind { kLowDim, kAnyDim, kWide };

template <class T>
struct SearchPlan {
  Ball<T> ball;
  ScanBudget budget;  // unlimited if there are no trees
  BvhBatch trees;
  int* invalid_flags;  // (batch, check_blocks)
  int check_blocks;
};

// If y has trees, their headers already say whether it is finite.
template <class T>
__global__ void __launch_bounds__(kCheckThreads)
    check_pairs(const __grid_constant__ KnnSearch p, const __grid_constant__ SearchPlan<T> plan) {
  const int64_t b = blockIdx.x / plan.check_blocks;
  const int thread = blockIdx.x % plan.check_blocks * kCheckThreads + threadIdx.x;
  const auto check_side = [&](int side) {
    return has_non_finite(get_cloud<T>(p.clouds, make_pair_header(p, b), b, side), thread,
                          plan.check_blocks * kCheckThreads);
  };
  const bool is_invalid = __syncthreads_or(
      check_side(0) || (plan.trees.memory ? plan.trees.get_header(b).is_invalid : check_side(1)));
  if (threadIdx.x == 0) plan.invalid_flags[blockIdx.x] = is_invalid;
}

// Scans for the queries from `first_row` on, and returns the number of targets that it scanned.
template <ScanKind kKind, class T>
VAPGN_DEVICE int scan_targets(const SearchPlan<T>& plan, Cloud<T> x, Cloud<T> y, int first_row,
                              const BallOutputs<T>& outputs, int (&hit_counts)[kQueriesPerWarp]) {
  const int lane = get_lane_index();
  const auto get_query_row = [&](int q) { return min(first_row + q, x.length - 1); };
  const auto get_target_row = [&](int first) { return min(first + lane, y.length - 1); };
  Record<T> queries[kQueriesPerWarp], next_target;
  VAPGN_UNROLL
  for (int q = 0; q < kQueriesPerWarp; q++) {
    if constexpr (kKind == ScanKind::kLowDim) queries[q] = make_record(x, get_query_row(q));
    hit_counts[q] = first_row + q < x.length ? 0 : outputs.k;
  }
  if constexpr (kKind == ScanKind::kLowDim) next_target = make_record(y, get_target_row(0));

  int first = 0, max_open_count = 0;  // the most hits of a query that has unused slots
  for (; first < y.length && !plan.budget.is_exhausted(first, max_open_count); first += kWarp) {
    T distances[kQueriesPerWarp];
    bool is_hit[kQueriesPerWarp], has_hit = false;
    if constexpr (kKind == ScanKind::kLowDim) {
      const Record<T> target = next_target;
      next_target = make_record(y, get_target_row(first + kWarp));
      VAPGN_UNROLL
      for (int q = 0; q < kQueriesPerWarp; q++) {
        distances[q] = compute_distance<Norm::kSquared>(
            kTreeDim, [&](int k) { return queries[q].at[k] - target.at[k]; });
      }
    } else if constexpr (kKind == ScanKind::kAnyDim) {
      VAPGN_UNROLL
      for (T& distance : distances) distance = get_zero_distance<T>();
      VAPGN_UNROLL_BY_4
      for (int k = 0; k < y.dim; k++) {
        const T coordinate = y[get_target_row(first)][k];
        VAPGN_UNROLL
        for (int q = 0; q < kQueriesPerWarp; q++) {
          distances[q] =
              add_axis<Norm::kSquared>(distances[q], x[get_query_row(q)][k] - coordinate);
        }
      }
    }
    VAPGN_UNROLL
    for (int q = 0; q < kQueriesPerWarp; q++) {
      is_hit[q] = kKind == ScanKind::kWide
                      ? plan.ball.contains_wide(x[get_query_row(q)], y[get_target_row(first)],
                                                y.dim, distances[q])
                      : distances[q] < plan.ball.get_limit();
      has_hit |= is_hit[q] &= first + lane < y.length;
    }
    if (warp_ballot(has_hit) == 0) continue;

    max_open_count = -1;
    VAPGN_UNROLL
    for (int q = 0; q < kQueriesPerWarp; q++) {
      const unsigned hit_mask = warp_ballot(is_hit[q]);
      const int slot = hit_counts[q] + get_lane_rank(hit_mask);
      if (is_hit[q] && slot < outputs.k) {
        outputs.write_hit(first_row + q, slot, distances[q], first + lane);
      }
      hit_counts[q] = min(hit_counts[q] + __popc(hit_mask), outputs.k);
      if (hit_counts[q] < outputs.k) max_open_count = max(max_open_count, hit_counts[q]);
    }
    if (max_open_count < 0) break;
  }
  return first;
}

// Adds to a query's `hit_count` hits those from `begin_row` on, and returns their new number.
template <class T>
VAPGN_DEVICE int search_bvh(const SearchPlan<T>& plan, int64_t b, Cloud<T> x, Cloud<T> y, int row,
                            unsigned begin_row, const BallOutputs<T>& outputs, int hit_count) {
  const Record<T> query = make_record(x, row);
  while (hit_count < outputs.k) {
    const int lane = get_lane_index(), count = min(kWarp, outputs.k - hit_count);
    const LowestRows<T> hits(plan.trees, b, y.length, query, plan.ball.get_limit(), begin_row,
                             count);
    const bool is_hit = lane < count && hits.row != hits.kNone;
    if (is_hit) {
      const Record<T> target = make_record(y, hits.row);
      const T distance = compute_distance<Norm::kSquared>(
          kTreeDim, [&](int k) { return query.at[k] - target.at[k]; });
      outputs.write_hit(row, hit_count + lane, distance, hits.row);
    }
    hit_count += __popc(warp_ballot(is_hit));
    if (hits.end_row == hits.kNone) break;
    begin_row = hits.end_row + 1;
  }
  return hit_count;
}

VAPGN_INLINE unsigned count_blocks_per_pair(const Clouds& c) {
  return max(1, ceil_div(c.size[0], kQueriesPerBlock));
}

template <class T, ScanKind kKind>
__global__ void __launch_bounds__(kQueryThreads, sizeof(T) == 4 ? 8 : 4)
    search_balls(const __grid_constant__ BallQuery p, const __grid_constant__ SearchPlan<T> plan) {
  const Clouds& c = p.search.clouds;
  const int64_t b = blockIdx.x / count_blocks_per_pair(c);
  const int lane = get_lane_index(), block = blockIdx.x % count_blocks_per_pair(c);
  const int first_row = block * kQueriesPerBlock + get_warp_index() * kQueriesPerWarp;
  PairHeader pair = make_pair_header(p.search, b);
  pair.is_invalid |= warp_ballot(lane < plan.check_blocks &&
                                 plan.invalid_flags[b * plan.check_blocks + lane]) != 0;
  if (first_row == 0 && lane == 0) get_saved_header(p.search, b) = pair;

  const Cloud<T> x = get_cloud<T>(c, pair, b, 0), y = get_cloud<T>(c, pair, b, 1);
  const BallOutputs<T> outputs(p, b);
  int hit_counts[kQueriesPerWarp] = {}, scanned_rows = y.length;
  if (is_searched(pair) && first_row < x.length) {
    scanned_rows = scan_targets<kKind>(plan, x, y, first_row, outputs, hit_counts);
  }
  int lane_hit_count = 0;  // registers cannot be indexed by row
  VAPGN_UNROLL
  for (int q = 0; q < kQueriesPerWarp; q++) {
    if (lane == q && first_row + q < x.length) lane_hit_count = hit_counts[q];
  }
  VAPGN_NO_UNROLL
  for (int row = first_row; row < min(first_row + kQueriesPerWarp, c.size[0]); row++) {
    int hit_count = warp_shuffle(lane_hit_count, row - first_row);
    if (kKind == ScanKind::kLowDim && scanned_rows < y.length && row < x.length) {
      hit_count = search_bvh(plan, b, x, y, row, scanned_rows, outputs, hit_count);
    }
    outputs.write_unused(pair, row, hit_count + lane, kWarp);
  }
}

// Whether a scan with no early exit would take longer than the BVH's build. The costs are estimates
// from instruction counts, in nanoseconds on 132 multiprocessors. A warp's scan is sequential.
bool prefers_bvh(const KnnSearch& p, const Device& device) {
  if (p.algorithm != Algorithm::kAutomatic) return p.algorithm == Algorithm::kTree;
  const double n = p.clouds.size[0], m = p.clouds.size[1];
  const double batch = p.clouds.batch * 132.0 / device.multiprocessors;
  return max(batch * n * m * 5e-4, 3 * m) > 40'000 + batch * (0.15 * m + n);
}

template <class T>
size_t search_batch(const BallQuery& p, const Context& context) {
  const Clouds& c = p.search.clouds;
  const Device device = open_device(context);
  Scratch scratch(context);
  SearchPlan<T> plan{Ball<T>(p.radius), ScanBudget::make_unlimited(), {}, nullptr, 0};
  const int64_t coordinate_count = (int64_t(c.size[0]) + c.size[1]) * c.dim;
  plan.check_blocks = min<int64_t>(1 + coordinate_count / (8 * kCheckThreads), kMaxCheckBlocks);
  plan.invalid_flags = scratch.allocate<int>(c.batch * plan.check_blocks);
  if (c.dim <= kTreeDim && !plan.ball.is_wide() && prefers_bvh(p.search, device)) {
    BvhBuilder builder(get_tree_input(p.search, 1), {}, {}, scratch, device, context);
    if (!scratch.get_required_bytes()) builder.build(context);
    plan.trees = builder.trees[0];
    plan.budget = {p.search.algorithm, c.size[1], c.k};
  }
  if (const size_t bytes = scratch.get_required_bytes()) return bytes;
  launch(check_pairs<T>, {c.batch * plan.check_blocks, kCheckThreads}, context, p.search, plan);
  launch(plan.ball.is_wide() ? search_balls<T, ScanKind::kWide>
         : c.dim > kTreeDim  ? search_balls<T, ScanKind::kAnyDim>
                             : search_balls<T, ScanKind::kLowDim>,
         {c.batch * count_blocks_per_pair(c), kQueryThreads}, context, p, plan);
  return 0;
}

}  // namespace

size_t query_ball(const BallQuery& p, const Context& context) {
  if (p.search.clouds.batch == 0) return 0;
  return p.search.clouds.is_float64 ? search_batch<double>(p, context)
                                    : search_batch<float>(p, context);
}

}  // namespace vapgn::cuda
