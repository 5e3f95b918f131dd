// Selects and launches a CUDA search, whose results go to a writer (see output.cuh).
//
// Writer(params, is_by_warp, scratch) allocates its buffers. The search clears its `counters`.
// After write_warp, it completes its outputs in finish_in_block() if one block has run every task,
// and otherwise in launch_finish().
#pragma once

#include "knn/cuda/small.cuh"

namespace vapgn::cuda {

// The costs are in nanoseconds on an H200. They follow the device times in docs/benchmarks.md, with
// the sort's part replaced by that of the shorter keys. Work is scaled by the number of
// multiprocessors, and latency is not.
struct SearchCosts {
  double small, brute_force, trees;

  SearchCosts(const Clouds& c, const Device& device) {
    const double n = c.size[0], m = c.size[1];
    const double batch = c.batch * 132.0 / device.multiprocessors;
    const double queries = c.sides == 2 ? n + m : n;
    if (c.k > 1) {
      // From counts of instructions. A scan sees the targets in no order, so it merges more often.
      // With few queries its time is that of one warp, as if the device were full.
      const double slots = ceil_div(c.k, kWarp), merge = 0.17 + 0.08 * slots;
      const double scan_merges = slots * (1 + std::log2(max(m / (c.k <= kWarp ? 512 : c.k), 1.0)));
      small = kInfinity<double>;
      brute_force = max(batch * n, 4096.0) * (m * 5.5e-4 + scan_merges * merge);
      trees = 40'000 + batch * (m * 0.06 + n * (1.5 + (1 + 2.5 * slots) * merge));
      return;
    }
    const double padded_pairs = round_up(max(c.size[0], c.size[1]), 512) * min(n, m);
    const int max_small_size = c.dim <= kTreeDim ? 1024 : 64;
    small = max(n, m) <= max_small_size ? batch * c.sides * n * m * 4e-4 : kInfinity<double>;
    brute_force = 5000 + batch * padded_pairs * (c.sides == 2 ? 3.4e-4 : 3e-4);
    trees = 55'000 + batch * ((n + m) * 0.06 + queries * 0.24);
  }
};

template <class T>
Candidates<T> find_candidates(const KnnSearch& p, bool uses_trees,
                              const SearchResources& resources) {
  const Clouds& c = p.clouds;
  // A few queries against existing trees are not worth a sort of their own.
  const bool has_few_queries = c.batch * c.size[0] <= 256 * resources.device.multiprocessors;
  if (c.k > 1 && !uses_trees) return search_by_scan<T>(p, resources);
  if (c.k > 1 || (p.y_trees && has_few_queries)) return search_by_rows<T>(p, resources);
  return uses_trees ? search_by_packets<T>(p, resources) : search_by_brute_force<T>(p, resources);
}

// Returns as an Entry does. The batch is not empty.
template <class T, class Writer, class Params>
size_t search_and_write(const Params& params, const Context& context) {
  const KnnSearch& p = params.search;
  const Clouds& c = p.clouds;
  const Device device = open_device(context);
  const SearchCosts costs(c, device);
  const bool trees_are_faster = costs.trees < min(costs.small, costs.brute_force);
  const bool uses_trees =
      c.dim <= kTreeDim && (p.y_trees || p.algorithm == Algorithm::kTree ||
                            (p.algorithm == Algorithm::kAutomatic && trees_are_faster));
  const bool is_small = !uses_trees && costs.small < costs.brute_force;

  Scratch scratch(context);
  const Writer writer(params, is_small, scratch);
  if (is_small) {
    if (const size_t bytes = scratch.get_required_bytes()) return bytes;
    const SmallGrid grid(c, device);
    launch(c.metric == Metric::kManhattan ? search_small_clouds<T, Norm::kManhattan, Writer>
                                          : search_small_clouds<T, Norm::kSquared, Writer>,
           {grid.count_blocks(), kSmallThreads}, context, p, grid, writer);
    if (grid.count_blocks() > 1) writer.launch_finish(p, context);
    return 0;
  }
  const auto candidates =
      find_candidates<T>(p, uses_trees, {scratch, writer.counters, device, context});
  if (const size_t bytes = scratch.get_required_bytes()) return bytes;
  const OutputGrid grid(c);
  launch(write_results<T, Writer>, {c.batch * grid.get_blocks_per_pair(), grid.threads}, context, p,
         candidates, grid, writer);
  return 0;
}

}  // namespace vapgn::cuda
