// One block measures a pair, and copies the order of its targets from their BVH. It reads each
// point a few times, where the auction reads it thousands of times.
#include "emd/cuda/pairs.cuh"

namespace vapgn::cuda {
namespace {

constexpr int kThreads = 128;

struct FindMax {
  template <class GetValue>
  VAPGN_DEVICE double operator()(int64_t count, GetValue get_value) const {
    double maximum = -kInfinity<double>;
    for (int64_t i = threadIdx.x; i < count; i += kThreads) maximum = max(maximum, get_value(i));
    return block_reduce(maximum, Max());
  }
};

__global__ void __launch_bounds__(kThreads)
    prepare_pairs(const __grid_constant__ KnnSearch search, bool can_swap,
                  const __grid_constant__ BvhBatch x_trees,
                  const __grid_constant__ BvhBatch y_trees, PreparedPairs prepared) {
  const Clouds& c = search.clouds;
  const int64_t b = blockIdx.x;
  AuctionPair pair = AuctionPair::create(c, make_pair_header(search, b), b, FindMax());
  if (can_swap && pair.needs_auction()) pair.assign_roles(c.metric, FindMax());
  if (threadIdx.x == 0) prepared.pairs[b] = pair, prepared.outcomes[b] = get_initial_outcome(pair);
  if (!pair.needs_auction()) return;
  const BvhBatch& trees = pair.is_swapped ? x_trees : y_trees;
  for (int j = threadIdx.x; j < pair.length; j += kThreads) {
    int row = j;
    if (trees.memory) {
      row = c.is_float64 ? trees.load_point<double>(b, j).id : trees.load_point<float>(b, j).id;
    }
    prepared.target_rows[b * c.size[0] + j] = row;
  }
}

}  // namespace

PairPreparer::PairPreparer(const KnnSearch& search, bool can_swap, Scratch& scratch,
                           const Device& device, const Context& context)
    : search_(search), can_swap_(can_swap) {
  const Clouds& c = search.clouds;
  prepared_ = {scratch.allocate<AuctionPair>(c.batch), scratch.allocate<Outcome>(c.batch),
               scratch.allocate<int>(c.batch * c.size[0])};
  if (c.dim > kTreeDim || c.size[0] <= kWarp) return;
  const auto describe_side = [&](int side, int64_t batch) {
    return BuildTrees{c.points[side], search.lengths[side], nullptr, batch, c.size[side],
                      c.dim,          c.is_float64};
  };
  builder_.emplace(describe_side(0, can_swap ? c.batch : 0), describe_side(1, c.batch), Counters(),
                   scratch, device, context);
}

PreparedPairs PairPreparer::prepare(const Context& context) {
  if (builder_) builder_->build(context);
  const auto get_trees = [&](int side) { return builder_ ? builder_->trees[side] : BvhBatch(); };
  launch(prepare_pairs, {search_.clouds.batch, kThreads}, context, search_, can_swap_, get_trees(0),
         get_trees(1), prepared_);
  return prepared_;
}

}  // namespace vapgn::cuda
