// The CUDA searches that leave their results in the scratch, for the kernel in output.cuh.
#pragma once

#include "bvh/bvh.h"
#include "common/cuda/collectives.cuh"
#include "common/cuda/scratch.cuh"
#include "knn/layout.h"

namespace vapgn::cuda {

// A search may divide each cloud into ranges. A result then has one candidate from each range of
// the other cloud, and is the nearest of those. Distances are as searched, not yet in the metric.
template <class T>
struct Candidates {
  int range_count[2] = {1, 1}, range_size[2] = {1 << 30, 1 << 30};
  Neighbor<T>* neighbors[2] = {};  // (batch, range_count[1 - side], count_results(side))
  int flag_count = 1;
  int* invalid_flags = nullptr;  // (batch, flag_count); any marks a non-finite coordinate

  void allocate(const Clouds& c, Scratch& scratch) {
    for (int side = 0; side < c.sides; side++) {
      neighbors[side] =
          scratch.allocate<Neighbor<T>>(c.batch * range_count[1 - side] * count_results(c, side));
    }
    invalid_flags = scratch.allocate<int>(c.batch * flag_count);
  }

  VAPGN_DEVICE Neighbor<T>* get_range(const Clouds& c, int64_t b, int side, int range) const {
    return neighbors[side] + (b * range_count[1 - side] + range) * count_results(c, side);
  }

  // Result i, which the pair's lengths must include. It exists even if a flag is set.
  VAPGN_DEVICE Neighbor<T> get_nearest(const Clouds& c, const PairHeader& pair, int64_t b, int side,
                                       int i) const {
    const int used_ranges = ceil_div(get_length(pair, 1 - side), range_size[1 - side]);
    const Neighbor<T>* candidate = get_range(c, b, side, 0) + i;
    Neighbor<T> nearest{kInfinity<T>, INT32_MAX};
    VAPGN_UNROLL_BY_4
    for (int range = 0; range < used_ranges; range++, candidate += count_results(c, side)) {
      nearest = get_nearer(nearest, *candidate);
    }
    return nearest;
  }

  // This lane's part of the flags of pair b.
  VAPGN_DEVICE int load_flags(int64_t b) const {
    int flags = 0;
    for (int i = get_lane_index(); i < flag_count; i += kWarp) {
      flags |= invalid_flags[b * flag_count + i];
    }
    return flags;
  }
};

// Whether the coordinates that one of `thread_count` threads checks include a NaN or inf.
template <class T>
VAPGN_DEVICE bool has_non_finite(Cloud<T> cloud, int64_t thread, int64_t thread_count) {
  bool is_found = false;
  VAPGN_UNROLL_BY_4
  for (int64_t i = thread; i < int64_t(cloud.length) * cloud.dim; i += thread_count) {
    is_found |= !is_finite(cloud.points[i]);
  }
  return is_found;
}

// What a search needs beside its parameters.
struct SearchResources {
  Scratch& scratch;
  Counters counters;  // the caller's, which the search clears
  const Device& device;
  const Context& context;
};

// Each search allocates from the scratch, and launches its kernels only if that was large enough.
template <class T>
using CandidateSearch = Candidates<T>(const KnnSearch&, const SearchResources&);

// k == 1, in any dimension.
template <class T>
Candidates<T> search_by_brute_force(const KnnSearch& p, const SearchResources& resources);

// k == 1. x gets trees, and so does y unless it has them.
template <class T>
Candidates<T> search_by_packets(const KnnSearch& p, const SearchResources& resources);

// One side and any k, in any dimension.
template <class T>
Candidates<T> search_by_scan(const KnnSearch& p, const SearchResources& resources);

// One side and any k, with a warp for each query. y gets trees unless it has them.
template <class T>
Candidates<T> search_by_rows(const KnnSearch& p, const SearchResources& resources);

VAPGN_INLINE BuildTrees get_tree_input(const KnnSearch& p, int side) {
  const Clouds& c = p.clouds;
  return {c.points[side], p.lengths[side], nullptr, c.batch, c.size[side], c.dim, c.is_float64};
}

}  // namespace vapgn::cuda
