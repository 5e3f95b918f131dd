// The loss between every two trees of two sets, on the CPU. A task is one part of one pair.
#include "bvh/traversal_cpu.h"
#include "chamfer/loss.h"
#include "knn/cpu/collectors_cpu.h"

namespace vapgn::VAPGN_BACKEND {
namespace {

// The sum of the distances from one part of a tree's points.
template <Norm N, class T>
double sum_distances(const Bvh<T>& queries, const Bvh<T>& targets, Metric metric, int part,
                     int parts) {
  const int part_size = round_up(ceil_div(queries.length, parts), Bvh<T>::kLeafSize);
  const int begin = min<int64_t>(int64_t(part) * part_size, queries.length);
  MinDistanceCollector<T> collector;
  double sums[kLanes<T>] = {}, sum = 0;
  Traversal<T, N, MinDistanceCollector<T>>(targets, collector)
      .run(queries, begin, min(begin + part_size, queries.length), [&](int, int count) {
        for (int lane = 0; lane < kLanes<T>; lane++) {
          sums[lane] += lane < count ? convert_to_metric(metric, collector.bound[lane]) : 0;
        }
      });
  for (double lane_sum : sums) sum += lane_sum;
  return sum;
}

template <class S>
void compute_pair_losses(const PairwiseChamfer& p) {
  using T = typename S::Scalar;
  const int64_t strides[2] = {Bvh<T>::count_bytes(p.size[0]), Bvh<T>::count_bytes(p.size[1])};
  const int64_t step = ceil_div<int64_t>(4096, 1 + (int64_t(p.size[0]) + p.size[1]) / p.parts);
  parallel_ranges(p.count[0] * p.count[1] * p.parts, step, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; task++) {
      const int64_t cell = task / p.parts, part = task % p.parts;
      const char* x_memory = static_cast<const char*>(p.trees[0]) + cell / p.count[1] * strides[0];
      const char* y_memory = static_cast<const char*>(p.trees[1]) + cell % p.count[1] * strides[1];
      PairHeader pair =
          make_pair_header(load_header(x_memory, p.size[0]), load_header(y_memory, p.size[1]));
      PartialLoss x_loss = get_empty_loss(), y_loss = get_empty_loss();
      if (is_searched(pair)) {
        const Bvh<T> x(x_memory, pair.length[0]), y(y_memory, pair.length[1]);
        x_loss.value = sum_distances<S::kNorm>(x, y, p.metric, part, p.parts);
        y_loss.value = sum_distances<S::kNorm>(y, x, p.metric, part, p.parts);
      }
      p.losses[task] = finalize_pair_loss(Reduction::kMean, pair, x_loss, y_loss);
    }
  });
}

}  // namespace

size_t pairwise_chamfer(const PairwiseChamfer& p, const Context&) {
  visit_space<kTreeDim>(p.is_float64, p.metric,
                        [&](auto space) { compute_pair_losses<decltype(space)>(p); });
  return 0;
}

}  // namespace vapgn::VAPGN_BACKEND
