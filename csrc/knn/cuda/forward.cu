// The distances and indices of the k nearest neighbours, in CUDA.
#include "knn/cuda/search.cuh"

namespace vapgn::cuda {
namespace {

template <class T>
struct NeighborWriter {
  T* distance[2];
  int64_t* index[2];
  T max_distance;  // in the metric
  Counters counters;

  NeighborWriter(const KnnForward& p, bool, Scratch&)
      : distance{static_cast<T*>(p.distance[0]), static_cast<T*>(p.distance[1])},
        index{p.index[0], p.index[1]},
        max_distance(convert_length<T>(p.search.clouds.metric, p.search.max_distance)) {}

  VAPGN_DEVICE void write_warp(const KnnSearch& p, const Result<T>& result) const {
    const Clouds& c = p.clouds;
    const auto [pair, b, side, i, nearest] = result;
    const Neighbor<T> searched = apply_max_distance(nearest, max_distance);
    result.save_index(p, result.is_searched(c) ? searched.index : -1);
    if (i >= count_results(c, side)) return;
    const Neighbor<T> neighbor =
        result.is_searched(c) ? searched : get_default_result<T>(pair, side, get_row(c.k, i));
    distance[side][b * count_results(c, side) + i] = neighbor.distance;
    index[side][b * count_results(c, side) + i] = neighbor.index;
  }

  VAPGN_DEVICE void write_block(const KnnSearch& p, const Result<T>& result, OutputGrid) const {
    write_warp(p, result);
  }

  // The outputs are complete once every result is written.
  VAPGN_DEVICE void finish_in_block(const KnnSearch&) const {}
  void launch_finish(const KnnSearch&, const Context&) const {}
};

}  // namespace

size_t knn_forward(const KnnForward& p, const Context& context) {
  if (p.search.clouds.batch == 0) return 0;
  return p.search.clouds.is_float64 ? search_and_write<double, NeighborWriter<double>>(p, context)
                                    : search_and_write<float, NeighborWriter<float>>(p, context);
}

}  // namespace vapgn::cuda
