// The loss between every two trees of two sets. A block takes one part of one pair, in both
// directions. Bound by the traversal.
#include "chamfer/loss.h"
#include "knn/cuda/collectors.cuh"

namespace vapgn::cuda {
namespace {

struct TreeSets {
  BvhBatch at[2];
};

template <class T, Norm N>
__global__ void __launch_bounds__(kTraversalThreads, sizeof(T) == 4 ? 5 : 3)
    compute_pair_losses(const PairwiseChamfer p, const __grid_constant__ TreeSets sets) {
  const int64_t cell = blockIdx.x / p.parts, x = cell / p.count[1], y = cell % p.count[1];
  const int packet = blockIdx.x % p.parts * kTraversalWarps + get_warp_index();
  PairHeader pair = make_pair_header(sets.at[0].get_header(x), sets.at[1].get_header(y));
  PartialLoss x_loss = get_empty_loss(), y_loss = get_empty_loss();
  VAPGN_NO_UNROLL
  for (int side = 0; side < 2 && is_searched(pair); side++) {
    const int query_count = get_length(pair, side), target_count = get_length(pair, 1 - side);
    const int64_t query_tree = side == 0 ? x : y, target_tree = side == 0 ? y : x;
    const BvhBatch& targets = sets.at[1 - side];
    const int width = get_packet_width(kWarp, query_count, target_count);
    double sum = 0;
    for (int first = packet * width; first < query_count;
         first += p.parts * kTraversalWarps * width) {
      NearestCollector<T, N, false> collector(sets.at[side], query_tree, first,
                                              min(width, query_count - first),
                                              targets.get_leaves<T>(target_tree));
      traverse_bvh<N>(targets, target_tree, target_count, collector.get_packet_box(), collector);
      if (collector.is_active) sum += convert_to_metric(p.metric, collector.bound);
    }
    sum = block_reduce(sum, Add());
    if (side == 0) x_loss.value = sum;
    if (side == 1) y_loss.value = sum;
  }
  if (threadIdx.x == 0)
    p.losses[blockIdx.x] = finalize_pair_loss(Reduction::kMean, pair, x_loss, y_loss);
}

}  // namespace

size_t pairwise_chamfer(const PairwiseChamfer& p, const Context& context) {
  open_device(context);
  const TreeSets sets{
      {{p.trees[0], p.size[0], p.is_float64}, {p.trees[1], p.size[1], p.is_float64}}};
  visit_space<kTreeDim>(p.is_float64, p.metric, [&](auto space) {
    using S = decltype(space);
    launch(compute_pair_losses<typename S::Scalar, S::kNorm>,
           {p.count[0] * p.count[1] * p.parts, kTraversalThreads}, context, p, sets);
  });
  return 0;
}

}  // namespace vapgn::cuda
