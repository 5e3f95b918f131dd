// The nearest neighbour in small clouds, searched and written by one kernel.
//
// A task is 32 queries of one side, one in each lane, against all targets. Its warps divide the
// targets, so that a few clouds still occupy the device. Bound by the latency of the launch and of
// the first loads, and with many clouds by instruction issue.
#pragma once

#include "bvh/layout.h"
#include "knn/cuda/output.cuh"

namespace vapgn::cuda {

constexpr int kSmallWarps = 8, kSmallThreads = kSmallWarps * kWarp;
constexpr int kTargetsPerStep = 8;

struct SmallGrid {
  int tasks[2];  // for each side of a pair
  int warps_per_task = 1;
  int64_t task_count;

  SmallGrid(const Clouds& c, const Device& device)
      : tasks{max(1, ceil_div(count_results(c, 0), kWarp)), ceil_div(count_results(c, 1), kWarp)},
        task_count(c.batch * (tasks[0] + tasks[1])) {
    const int64_t max_warps = 16 * device.multiprocessors;
    while (warps_per_task < kSmallWarps && 2 * warps_per_task * task_count <= max_warps &&
           warps_per_task * kWarp < max(c.size[0], c.size[1])) {
      warps_per_task *= 2;
    }
  }

  int64_t count_blocks() const { return ceil_div(task_count * warps_per_task, kSmallWarps); }
};

// The nearest of targets [begin, end) to this lane's query, in up to three dimensions. The warp
// loads 32 targets at a time and broadcasts them through shared memory. It also checks them.
template <Norm N, class T>
VAPGN_DEVICE Neighbor<T> scan_staged(Record<T> query, Record<T> next, Cloud<T> targets, int begin,
                                     int end, bool& is_valid) {
  struct Staging {
    Record<T> points[kSmallWarps][kWarp];
  };
  Record<T>* points = get_shared<Staging>().points[get_warp_index()];
  Neighbor<T> nearest{kInfinity<T>, begin};
  for (int first = begin; first < end; first += kWarp) {
    is_valid &= is_finite(next.at[0]) && is_finite(next.at[1]) && is_finite(next.at[2]);
    __syncwarp();
    points[get_lane_index()] = next;
    if (first + kWarp < end)
      next = make_record(targets, min(first + kWarp + get_lane_index(), end - 1));
    __syncwarp();
    for (int step = 0; step < min(kWarp, end - first); step += kTargetsPerStep) {
      VAPGN_UNROLL
      for (int j = 0; j < kTargetsPerStep; j++) {
        const Record<T> point = points[step + j];
        const T d = compute_distance<N>(kTreeDim, [&](int k) { return query.at[k] - point.at[k]; });
        if (d < nearest.distance) nearest = {d, decltype(nearest.index)(point.id)};
      }
    }
  }
  return nearest;
}

// The same in any dimension, from global memory and without the check.
template <Norm N, class T>
VAPGN_DEVICE Neighbor<T> scan_global(const T* query, Cloud<T> targets, int begin, int end) {
  constexpr int kTargets = 4;
  Neighbor<T> nearest{kInfinity<T>, begin};
  for (int first = begin; first < end; first += kTargets) {
    T d[kTargets] = {};
    for (int k = 0; k < targets.dim; k++) {
      VAPGN_UNROLL
      for (int j = 0; j < kTargets; j++) {
        d[j] = add_axis<N>(d[j], query[k] - targets[min(first + j, end - 1)][k]);
      }
    }
    VAPGN_UNROLL
    for (int j = 0; j < kTargets; j++) {
      if (d[j] < nearest.distance) nearest = {d[j], first + j};
    }
  }
  return nearest;
}

// Sets this warp's part of a result, and returns whether its part of both clouds is finite.
template <Norm N, class T>
VAPGN_DEVICE bool search_part(const Clouds& c, int part, int part_count, Result<T>& result) {
  const Cloud<T> queries = get_cloud<T>(c, result.pair, result.b, result.side);
  const Cloud<T> targets = get_cloud<T>(c, result.pair, result.b, 1 - result.side);
  const int thread = part * kWarp + get_lane_index(), thread_count = part_count * kWarp;
  const int part_size = round_up(ceil_div(targets.length, part_count), kTargetsPerStep);
  const int begin = part * part_size, end = min(begin + part_size, targets.length);
  const int row = min(result.i, queries.length - 1);
  if (c.dim > kTreeDim || row < 0 || targets.length == 0) {
    if (row >= 0) result.neighbor = scan_global<N>(queries[row], targets, begin, end);
    return !has_non_finite(queries, thread, thread_count) &&
           !has_non_finite(targets, thread, thread_count);
  }
  const Record<T> query = make_record(queries, row);
  const Record<T> first_target = make_record(targets, min(begin + get_lane_index(), end - 1));
  bool is_valid = !has_non_finite(queries, thread, thread_count);
  result.neighbor = scan_staged<N>(query, first_target, targets, begin, end, is_valid);
  return is_valid;
}

template <class T, Norm N, class Writer>
__global__ void __launch_bounds__(kSmallThreads, sizeof(T) == 4 ? 4 : 2)
    search_small_clouds(const __grid_constant__ KnnSearch p, const SmallGrid grid,
                        const __grid_constant__ Writer writer) {
  struct Parts {
    Neighbor<T> neighbors[kSmallWarps][kWarp];
    int is_invalid[kSmallWarps];
  };
  const int lane = get_lane_index(), warp = get_warp_index(),
            part = warp & (grid.warps_per_task - 1);
  const unsigned task = (blockIdx.x * kSmallWarps + warp) / grid.warps_per_task;
  const bool has_task = task < grid.task_count;
  writer.counters.clear();

  Result<T> result{};
  if (has_task) {
    const unsigned tasks_per_pair = grid.tasks[0] + grid.tasks[1];
    const int index = task % tasks_per_pair;
    result.b = task / tasks_per_pair, result.side = index >= grid.tasks[0];
    result.i = (index - result.side * grid.tasks[0]) * kWarp + lane;
    result.pair = make_pair_header(p, result.b);
    const bool is_valid = search_part<N>(p.clouds, part, grid.warps_per_task, result);
    result.pair.is_invalid |= warp_ballot(!is_valid) != 0;
  }
  if (grid.warps_per_task > 1) {
    Parts& parts = get_shared<Parts>();
    parts.neighbors[warp][lane] = result.neighbor;
    if (lane == 0) parts.is_invalid[warp] = result.pair.is_invalid;
    __syncthreads();
    for (int other = warp + 1; part == 0 && other < warp + grid.warps_per_task; other++) {
      result.neighbor = get_nearer(result.neighbor, parts.neighbors[other][lane]);
      result.pair.is_invalid |= parts.is_invalid[other];
    }
  }
  if (has_task && part == 0) {
    finalize_distance(p.clouds, result, [searched = result.neighbor](int) { return searched; });
    writer.write_warp(p, result);
  }
  if (gridDim.x == 1) writer.finish_in_block(p);
}

}  // namespace vapgn::cuda
