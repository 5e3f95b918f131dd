// The Chamfer loss in CUDA: a writer that reduces the search's results. Bound by the latency of its
// dependent steps.
//
// The order of the float64 sums is fixed, whatever the search or the grid: a warp's 32 terms, then
// the 8 warps of a tile, then the tiles of a side with a stride of 256, and the pairs likewise.
#include "chamfer/loss.h"
#include "knn/cuda/search.cuh"

namespace vapgn::cuda {
namespace {

constexpr int kTileSize = kMinOutputThreads, kTileWarps = kTileSize / kWarp;
constexpr int kGroupSize = kWarp;  // the pairs that one block finalizes

template <class T>
struct LossWriter;

template <class T>
__global__ void __launch_bounds__(kMaxOutputThreads, 1)
    reduce_losses(const __grid_constant__ KnnSearch p,
                  const __grid_constant__ LossWriter<T> writer) {
  writer.reduce_group(p, blockIdx.x);
}

template <class T>
struct LossWriter {
  T* loss;
  Reductions reductions;
  T max_term;
  int partials_per_tile;     // one for each warp, or one for the whole tile
  int partial_count[2];      // for each side of a pair
  PartialLoss* partials[2];  // (batch, partial_count[side])
  double* pair_losses;       // (batch)
  Counters counters;         // of finished groups, and then of each group's finished blocks

  LossWriter(const ChamferForward& p, bool is_by_warp, Scratch& scratch)
      : loss(static_cast<T*>(p.loss)),
        reductions(p.reductions),
        max_term(get_max_term<T>(p)),
        partials_per_tile(is_by_warp ? kTileWarps : 1) {
    const Clouds& c = p.search.clouds;
    for (int side = 0; side < 2; side++) {
      partial_count[side] = ceil_div(count_results(c, side), kTileSize / partials_per_tile);
      partials[side] = scratch.allocate<PartialLoss>(c.batch * partial_count[side]);
    }
    pair_losses = scratch.allocate<double>(c.batch);
    counters = Counters(1 + (is_by_warp ? 0 : count_groups(c)), scratch);
  }

  VAPGN_DEVICE void write_warp(const KnnSearch& p, const Result<T>& result) const {
    const PartialLoss partial = reduce_terms(p, result);
    if (get_lane_index() == 0) store_partial(result, result.i / kWarp, partial);
  }

  VAPGN_DEVICE void write_block(const KnnSearch& p, const Result<T>& result,
                                OutputGrid grid) const {
    struct WarpPartials {
      PartialLoss at[kMaxOutputThreads / kWarp];
    };
    PartialLoss* warp_partials = get_shared<WarpPartials>().at;
    PartialLoss partial = reduce_terms(p, result);
    if (get_lane_index() == 0) warp_partials[get_warp_index()] = partial;
    __syncthreads();
    if (threadIdx.x % kTileSize == 0) {
      partial = merge_sequence(warp_partials + get_warp_index(), kTileWarps);
      store_partial(result, result.i / kTileSize, partial);
    }
    const int64_t group = result.b / kGroupSize;
    const unsigned blocks = count_pairs(p.clouds, group) * grid.get_blocks_per_pair();
    if (is_last_block(counters.at + 1 + group, blocks)) reduce_group(p, group);
  }

  VAPGN_DEVICE void finish_in_block(const KnnSearch& p) const {
    __syncthreads();
    reduce_group(p, 0);
  }

  void launch_finish(const KnnSearch& p, const Context& context) const {
    const int threads = p.clouds.batch > kTileWarps / 2 ? kMaxOutputThreads : kTileSize;
    launch(reduce_losses<T>, {count_groups(p.clouds), threads}, context, p, *this);
  }

  // Finalizes the losses of one group of pairs, and in the last group to finish, of the batch. A
  // block of at least kTileSize threads calls this.
  VAPGN_DEVICE void reduce_group(const KnnSearch& p, int64_t group) const {
    struct StripePartials {
      PartialLoss at[kGroupSize][2][kTileWarps];
    };
    StripePartials& stripes = get_shared<StripePartials>();
    const Clouds& c = p.clouds;
    const int lane = get_lane_index(), pair_count = count_pairs(c, group);
    const int64_t first_pair = group * kGroupSize, b = first_pair + threadIdx.x;
    const bool has_pair = int(threadIdx.x) < pair_count;
    PairHeader pair = has_pair ? get_saved_header(p, b) : PairHeader{};

    const int x_stripes = count_stripes(c, 0), stripes_per_pair = x_stripes + count_stripes(c, 1);
    for (int task = get_warp_index(); task < pair_count * stripes_per_pair;
         task += blockDim.x / kWarp) {
      const int member = task / stripes_per_pair, side = task % stripes_per_pair >= x_stripes;
      const int stripe = task % stripes_per_pair - side * x_stripes;
      const PartialLoss partial = reduce_stripe(first_pair + member, side, stripe);
      if (lane == 0) stripes.at[member][side][stripe] = partial;
    }
    __syncthreads();

    double pair_loss = 0;
    if (has_pair) {
      pair_loss = finalize_pair_loss(
          reductions.points, pair, merge_sequence(stripes.at[lane][0], x_stripes),
          merge_sequence(stripes.at[lane][1], stripes_per_pair - x_stripes));
      get_saved_header(p, b).max_position = pair.max_position;
      if (reductions.batch == Reduction::kNone) loss[b] = pair_loss;
    }
    if (reductions.batch != Reduction::kNone) reduce_batch(c, has_pair ? b : -1, pair_loss);
  }

 private:
  VAPGN_INLINE static int64_t count_groups(const Clouds& c) {
    return ceil_div(c.batch, kGroupSize);
  }

  VAPGN_DEVICE static int count_pairs(const Clouds& c, int64_t group) {
    return min<int64_t>(kGroupSize, c.batch - group * kGroupSize);
  }

  // Stripe s has the tiles whose index modulo 256 is in [32 s, 32 s + 32).
  VAPGN_DEVICE static int count_stripes(const Clouds& c, int side) {
    return min(kTileWarps, ceil_div(count_results(c, side), kTileSize * kWarp));
  }

  VAPGN_DEVICE PartialLoss reduce_stripe(int64_t b, int side, int stripe) const {
    const int count = partial_count[side];
    const PartialLoss* side_partials = partials[side] + b * count;
    PartialLoss partial = get_empty_loss();
    int i = (stripe * kWarp + get_lane_index()) * partials_per_tile;
    if (partials_per_tile > 1) {  // small clouds, which have at most one tile for each lane
      partial = merge_sequence(side_partials + i, min(partials_per_tile, count - i));
    } else {
      VAPGN_UNROLL_BY_4
      for (; i < count; i += kTileSize)
        partial = merge_losses(reductions.points, partial, side_partials[i]);
    }
    return merge_warp(partial);
  }

  // `pair_loss` is that of pair b, or 0 where b is -1.
  VAPGN_DEVICE void reduce_batch(const Clouds& c, int64_t b, double pair_loss) const {
    double sum = 0;
    if (c.batch <= kGroupSize) {
      if (get_warp_index() == 0) sum = warp_reduce(pair_loss, Add());
    } else {
      if (b >= 0) pair_losses[b] = pair_loss;
      if (!is_last_block(counters.at, count_groups(c))) return;
      VAPGN_UNROLL_BY_4
      for (int64_t i = threadIdx.x; i < (threadIdx.x < kTileSize ? c.batch : 0); i += kTileSize)
        sum += pair_losses[i];
      sum = block_reduce(sum, Add());
    }
    if (threadIdx.x == 0) *loss = sum / get_batch_divisor(c, reductions);
  }

  // Clamps this lane's term and saves its index. Returns the partial loss of the warp.
  VAPGN_DEVICE PartialLoss reduce_terms(const KnnSearch& p, const Result<T>& result) const {
    const auto [distance, index] = result.neighbor;
    const bool is_searched = result.is_searched(p.clouds);
    result.save_index(p, is_searched && distance <= max_term ? index : -1);
    const PartialLoss term{min(distance, max_term), get_position(p.clouds, result.side, result.i)};
    return merge_warp(is_searched ? term : get_empty_loss());
  }

  VAPGN_DEVICE void store_partial(const Result<T>& result, int index, PartialLoss partial) const {
    const int count = partial_count[result.side];
    if (index < count) partials[result.side][result.b * count + index] = partial;
  }

  VAPGN_DEVICE PartialLoss merge_warp(PartialLoss partial) const {
    if (reductions.points != Reduction::kMax) return {warp_reduce(partial.value, Add()), 0};
    return warp_reduce(partial, [](auto a, auto b) { return merge_losses(Reduction::kMax, a, b); });
  }

  // `count` is at most kTileWarps. The loop is unrolled so that its loads overlap.
  VAPGN_DEVICE PartialLoss merge_sequence(const PartialLoss* sequence, int count) const {
    PartialLoss merged = get_empty_loss();
    VAPGN_UNROLL
    for (int i = 0; i < kTileWarps; i++) {
      merged = merge_losses(reductions.points, merged, i < count ? sequence[i] : get_empty_loss());
    }
    return merged;
  }
};

template <class T>
__global__ void reduce_empty_batch(ChamferForward p) {
  *static_cast<T*>(p.loss) = 0 / get_batch_divisor(p.search.clouds, p.reductions);
}

template <class T>
size_t run_forward(const ChamferForward& p, const Context& context) {
  if (p.search.clouds.batch > 0) return search_and_write<T, LossWriter<T>>(p, context);
  open_device(context);
  if (p.reductions.batch != Reduction::kNone) launch(reduce_empty_batch<T>, {1, 1}, context, p);
  return 0;
}

}  // namespace

size_t chamfer_forward(const ChamferForward& p, const Context& context) {
  return p.search.clouds.is_float64 ? run_forward<double>(p, context)
                                    : run_forward<float>(p, context);
}

}  // namespace vapgn::cuda
