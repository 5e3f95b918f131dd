// MSN's auction in CUDA: one block runs all rounds of a pair in one launch. Each warp bids for its
// unassigned rows in turn, and an atomic maximum selects the winners. The first rounds are bound by
// instruction throughput, and the later ones by the latency of a bid.
#include "emd/cuda/targets.cuh"
#include "emd/rounds.h"

namespace vapgn::cuda {
namespace {

// Returns whether this warp submitted a bid. Its rows are interleaved with those of the others.
template <class S>
VAPGN_DEVICE bool make_bids(Targets<S>& targets, const RoundState& state, BidRule<float> rule,
                            bool is_last_round) {
  const int lane_offset = get_lane_index() * (blockDim.x / kWarp) + get_warp_index();
  bool has_bids = false;
  for (int first = 0; first < targets.length; first += blockDim.x) {
    const int row = first + lane_offset;
    unsigned lanes = warp_ballot(row < targets.length && state.matches[row] < 0);
    for (; lanes != 0; lanes &= lanes - 1) {
      const int lane = get_first_lane(lanes);
      const Choice<float> choice = targets.choose(warp_shuffle(row, lane), 0);
      if (get_lane_index() != lane) continue;
      if (is_last_round) {
        state.matches[row] = choice.target;
      } else {
        const float price = rule.raise_price(targets.get_price(choice.target), choice);
        atomicMax(state.best_bids + choice.target, pack_bid(price, row));
        has_bids = true;
      }
    }
  }
  return has_bids;
}

template <class S>
__global__ void __launch_bounds__(kWarp* kMaxBiddingWarps<float>, 1)
    run_rounds(const __grid_constant__ AuctionMemory memory,
               const __grid_constant__ AuctionRounds p,
               const __grid_constant__ PreparedPairs prepared, PackedBid* best_bids, int* matches) {
  const AuctionPair& pair = prepared.pairs[blockIdx.x];
  const int n = pair.length;
  const int64_t first_row = int64_t(blockIdx.x) * n;
  if (!pair.needs_auction()) {
    for (int row = threadIdx.x; row < n; row += blockDim.x) p.index[first_row + row] = row;
    return;
  }
  const int* target_rows = prepared.target_rows + first_row;
  const BidRule<float> rule = make_round_rule(pair, p.epsilon);
  Targets<S> targets(memory, pair, target_rows, Metric::kEuclidean);
  targets.reset();
  const RoundState state{best_bids + first_row, targets.owners, matches + first_row};
  for (int i = threadIdx.x; i < n; i += blockDim.x) state.clear(i);
  for (int rounds_left = p.round_count;; rounds_left--) {
    __syncthreads();
    if (!__syncthreads_or(make_bids(targets, state, rule, rounds_left <= 1))) break;
    for (int j = threadIdx.x; j < n; j += blockDim.x) state.award(j, targets);
  }
  for (int row = threadIdx.x; row < n; row += blockDim.x) {
    p.index[first_row + row] = target_rows[state.matches[row]];
  }
}

}  // namespace

size_t run_auction_rounds(const AuctionRounds& p, const Context& context) {
  const Clouds& c = p.clouds;
  if (c.batch == 0) return 0;
  const Device device = open_device(context);
  Scratch scratch(context);
  PairPreparer preparer({c}, false, scratch, device, context);
  const AuctionMemory memory(c, sizeof(float), 0, scratch);
  PackedBid* best_bids = scratch.allocate<PackedBid>(c.batch * c.size[0]);
  int* matches = scratch.allocate<int>(c.batch * c.size[0]);
  if (const size_t bytes = scratch.get_required_bytes()) return bytes;

  const PreparedPairs prepared = preparer.prepare(context);
  visit_round_space(c, [&](auto space) {
    memory.launch_auctions<float>(run_rounds<decltype(space)>, c.batch, device, context, p,
                                  prepared, best_bids, matches);
  });
  return 0;
}

}  // namespace vapgn::cuda
