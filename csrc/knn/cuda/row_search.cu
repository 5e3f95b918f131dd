// The k nearest neighbours through y's tree in CUDA, with a warp for each query. Bound by the
// latency of the traversal's loads, and for a large k by the merges of the selector.
#include "bvh/build.cuh"
#include "knn/cuda/candidates.cuh"
#include "knn/cuda/collectors.cuh"

namespace vapgn::cuda {
namespace {

constexpr int kCheckThreads = 256;

// The headers of y's trees already say whether it is finite.
template <class T>
__global__ void check_finite(const __grid_constant__ KnnSearch p,
                             const __grid_constant__ BvhBatch trees,
                             const __grid_constant__ Candidates<T> candidates, Counters counters) {
  counters.clear();
  const int64_t b = blockIdx.x / candidates.flag_count;
  const int thread = blockIdx.x % candidates.flag_count * kCheckThreads + threadIdx.x;
  const Cloud<T> x = get_cloud<T>(p.clouds, make_pair_header(p, b), b, 0);
  const bool is_invalid =
      __syncthreads_or(has_non_finite(x, thread, candidates.flag_count * kCheckThreads) ||
                       trees.get_header(b).is_invalid);
  if (threadIdx.x == 0) candidates.invalid_flags[blockIdx.x] = is_invalid;
}

template <class T, Norm N, class Selector>
__global__ void __launch_bounds__(kTraversalThreads, sizeof(T) == 4 ? 10 : 5)
    search_rows(const __grid_constant__ KnnSearch p, const __grid_constant__ BvhBatch trees,
                const __grid_constant__ Candidates<T> candidates, T bound) {
  struct Shared {
    typename WarpSelector<T>::Pending pending[kTraversalWarps];
  };
  const Clouds& c = p.clouds;
  const unsigned blocks_per_pair = ceil_div(c.size[0], kTraversalWarps);
  const int64_t b = blockIdx.x / blocks_per_pair;
  // The shuffle tells the compiler that all lanes have the same row, which saves registers.
  const int warp = warp_shuffle(get_warp_index(), 0);
  const int row = blockIdx.x % blocks_per_pair * kTraversalWarps + warp;
  const PairHeader pair = make_pair_header(p, b);
  if (!is_searched(pair) || row >= pair.length[0]) return;

  const Record<T> query = make_record(get_cloud<T>(c, pair, b, 0), row);
  const SelectorStorage<T> storage{candidates.get_range(c, b, 0, 0) + row * c.k, c.k,
                                   get_shared<Shared>().pending[warp]};
  KNearestCollector<T, N, Selector> collector{
      {}, query, trees.get_leaves<T>(b), pair.length[1], storage};
  collector.reset(storage, bound);
  if (!trees.get_header(b).is_invalid) {
    traverse_bvh<N>(trees, b, pair.length[1], Box<T>{query, query}, collector);
  }
  collector.flush(storage);
}

template <class T, Norm N>
auto get_search_kernel(int k) {
  return k <= InsertionSelector<T>::kMaxK ? search_rows<T, N, InsertionSelector<T>>
                                          : search_rows<T, N, WarpSelector<T>>;
}

}  // namespace

template <class T>
Candidates<T> search_by_rows(const KnnSearch& p, const SearchResources& resources) {
  const auto& [scratch, counters, device, context] = resources;
  const Clouds& c = p.clouds;
  Candidates<T> candidates;
  candidates.flag_count = min<int64_t>(1 + int64_t(c.size[0]) * c.dim / (16 * kCheckThreads), 256);
  candidates.allocate(c, scratch);
  BvhBatch trees(p.y_trees, c.size[1], c.is_float64);
  if (!p.y_trees) {
    BvhBuilder builder(get_tree_input(p, 1), {}, {}, scratch, device, context);
    if (!scratch.get_required_bytes()) builder.build(context);
    trees = builder.trees[0];
  }
  if (scratch.get_required_bytes()) return {};

  launch(check_finite<T>, {c.batch * candidates.flag_count, kCheckThreads}, context, p, trees,
         candidates, counters);
  launch(c.metric == Metric::kManhattan ? get_search_kernel<T, Norm::kManhattan>(c.k)
                                        : get_search_kernel<T, Norm::kSquared>(c.k),
         {c.batch * ceil_div(c.size[0], kTraversalWarps), kTraversalThreads}, context, p, trees,
         candidates, get_selection<T>(p).bound);
  return candidates;
}

template CandidateSearch<float> search_by_rows<float>;
template CandidateSearch<double> search_by_rows<double>;

}  // namespace vapgn::cuda
