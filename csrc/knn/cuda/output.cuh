// The last step of every CUDA search: a thread for each result converts it to the metric, and
// passes it to a writer. Bound by memory.
//
// A writer stores the op's outputs. Its functions, each of which takes (search, result):
//   write_warp    a whole warp calls it, for 32 consecutive results
//   write_block   a whole block of write_results calls it, with that kernel's OutputGrid
#pragma once

#include "common/wide_distance.h"
#include "knn/cuda/candidates.cuh"

namespace vapgn::cuda {

constexpr int kMinOutputThreads = 256, kMaxOutputThreads = 1024;

// Result i of one side of pair b.
template <class T>
struct Result {
  PairHeader pair;
  int64_t b;
  int side, i;
  Neighbor<T> neighbor;

  VAPGN_DEVICE bool is_searched(const Clouds& c) const {
    return i < count_searched_results(c, pair, side);
  }

  // Writes the saved index, and with the first result the header.
  VAPGN_DEVICE void save_index(const KnnSearch& p, int index) const {
    if (side == 0 && i == 0) get_saved_header(p, b) = pair;
    if (i < count_results(p.clouds, side))
      p.saved_indices[get_indices_offset(p.clouds, b, side) + i] = index;
  }
};

// The nearest target that follows `previous`. A whole warp calls this.
template <class T>
VAPGN_DEVICE WideNeighbor<T> find_next_wide(Metric metric, const T* query, Cloud<T> targets,
                                            WideNeighbor<T> previous) {
  WideNeighbor<T> nearest{{0, 2}, 0};
  for (int j = get_lane_index(); j < targets.length; j += kWarp) {
    const WideNeighbor<T> candidate{
        WideDistance<T>::compute(metric, query, targets[j], targets.dim), Bits<T>(j)};
    if (previous < candidate && candidate < nearest) nearest = candidate;
  }
  return warp_reduce(nearest, Min());
}

// Converts a searched distance to the metric, and searches again if it is out of range. A whole
// warp calls this. get_neighbor(i) is any result of the same row, as it was searched.
template <class T, class GetNeighbor>
VAPGN_DEVICE void finalize_distance(const Clouds& c, Result<T>& result, GetNeighbor get_neighbor) {
  const Cloud<T> queries = get_cloud<T>(c, result.pair, result.b, result.side);
  const Cloud<T> targets = get_cloud<T>(c, result.pair, result.b, 1 - result.side);
  bool is_inexact = false;
  if (result.is_searched(c) && !is_in_range(result.neighbor.distance)) {
    const int row = get_row(c.k, result.i);
    is_inexact =
        result.i - row * c.k < targets.length &&
        needs_wide_search(
            queries[row], targets, c.k, [&](int slot) { return get_neighbor(row * c.k + slot); });
  }
  result.neighbor.distance = convert_to_metric(c.metric, result.neighbor.distance);

  WideNeighbor<T> neighbor{};
  int next = 0;  // the result that follows `neighbor`
  for (unsigned lanes = warp_ballot(is_inexact); lanes != 0; lanes &= lanes - 1) {
    const int i = result.i - get_lane_index() + get_first_lane(lanes), row = get_row(c.k, i);
    if (next <= row * c.k) next = row * c.k, neighbor = {{0, -2}, 0};
    for (; next <= i; next++) neighbor = find_next_wide(c.metric, queries[row], targets, neighbor);
    if (i == result.i)
      result.neighbor = {neighbor.distance.convert_to(c.metric), int(neighbor.index)};
  }
}

struct OutputGrid {
  template <class T>
  static constexpr int kMaxThreads = kMaxOutputThreads * 4 / sizeof(T);  // limited by registers

  int threads;
  int blocks[2];  // for each side of a pair

  explicit OutputGrid(const Clouds& c) {
    const int x_results = max(1, count_results(c, 0)), y_results = count_results(c, 1);
    const int max_threads = c.is_float64 ? kMaxThreads<double> : kMaxThreads<float>;
    threads = min(round_up(max(x_results, y_results), kMinOutputThreads), max_threads);
    blocks[0] = ceil_div(x_results, threads), blocks[1] = ceil_div(y_results, threads);
  }

  VAPGN_INLINE unsigned get_blocks_per_pair() const { return blocks[0] + blocks[1]; }
};

template <class T, class Writer>
__global__ void __launch_bounds__(OutputGrid::kMaxThreads<T>, 1)
    write_results(const __grid_constant__ KnnSearch p,
                  const __grid_constant__ Candidates<T> candidates, const OutputGrid grid,
                  const __grid_constant__ Writer writer) {
  const Clouds& c = p.clouds;
  const int64_t b = blockIdx.x / grid.get_blocks_per_pair();
  const int block = blockIdx.x % grid.get_blocks_per_pair(), side = block >= grid.blocks[0];
  const int i = (block - side * grid.blocks[0]) * grid.threads + threadIdx.x;
  const PairHeader pair = make_pair_header(p, b);
  const auto get_neighbor = [&](int j) { return candidates.get_nearest(c, pair, b, side, j); };

  Result<T> result{pair, b, side, i, {}};
  const int flags = candidates.load_flags(b);
  if (result.is_searched(c)) result.neighbor = get_neighbor(i);
  result.pair.is_invalid |= warp_ballot(flags) != 0;
  finalize_distance(c, result, get_neighbor);
  writer.write_block(p, result, grid);
}

}  // namespace vapgn::cuda
