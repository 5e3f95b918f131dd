// The proven auction in CUDA: one block runs all phases of a pair in one launch.
//
// In a round each warp bids for one bidder, and the first warp then applies the bids. A warp that
// wins continues with the bidder that it evicted, or else with the next that has not yet bid. So
// there is no queue, few bids are wasted on conflicts, and no result depends on scheduling. The
// speed is bound by the latency of a round, since most rounds of a phase have only a few bidders.
#include "emd/cuda/targets.cuh"

namespace vapgn::cuda {
namespace {

constexpr int kOutputThreads = 256;

struct alignas(8) Turn {
  int bidder;  // or -1
  int is_retry;
};

template <class T>
struct alignas(2 * sizeof(T)) Bid {
  T price;
  int target;
};

// An entry for each warp.
template <class T>
struct BlockState {
  Turn turns[kWarp];
  Bid<T> bids[kWarp];
  PhaseSummary summaries[kWarp];
};

// The auction of run_phases.
template <class S, class T = typename S::Scalar>
class BlockAuction {
 public:
  VAPGN_DEVICE BlockAuction(Targets<S>& targets, int64_t max_bids)
      : targets_(targets), remaining_bids_(max_bids) {}

  VAPGN_DEVICE void reset() { targets_.reset(); }

  VAPGN_DEVICE bool run_phase(BidRule<T> rule) {
    const int lane = get_lane_index(), warp = get_warp_index();
    for (int j = threadIdx.x; j < targets_.length; j += blockDim.x) targets_.owners[j] = -1;
    // Lane w of the first warp holds the turn of warp w.
    int next_bidder = count_bidding_warps<T>(targets_.length);
    Turn turn{warp == 0 && lane < next_bidder ? lane : -1, false};
    while (true) {
      if (warp == 0) {
        get_state().turns[lane] = turn;
        remaining_bids_ -= __popc(warp_ballot(turn.bidder >= 0));
      }
      if (!__syncthreads_or(turn.bidder >= 0 && remaining_bids_ >= 0)) break;
      make_bid(get_state().turns[warp], rule);
      __syncthreads();
      if (warp == 0) turn = apply_bids(turn, next_bidder);
    }
    return !__syncthreads_or(turn.bidder >= 0);
  }

  // Only the bidding warps add, so that the sum does not depend on the padded size.
  VAPGN_DEVICE PhaseSummary summarize() const {
    const int warp_count = count_bidding_warps<T>(targets_.length);
    PhaseSummary phase{0, 0};
    if (get_warp_index() < warp_count) {
      for (int j = threadIdx.x; j < targets_.length; j += warp_count * kWarp) {
        phase =
            Combine()(phase, {targets_.compute_cost(targets_.owners[j], j), targets_.get_price(j)});
      }
      phase = warp_reduce(phase, Combine());
      if (get_lane_index() == 0) get_state().summaries[get_warp_index()] = phase;
    }
    __syncthreads();
    phase =
        get_lane_index() < warp_count ? get_state().summaries[get_lane_index()] : PhaseSummary{};
    return warp_reduce(phase, Combine());
  }

 private:
  struct Combine {
    VAPGN_DEVICE PhaseSummary operator()(PhaseSummary a, PhaseSummary b) const {
      return {a.total_cost + b.total_cost, max(a.max_price, b.max_price)};
    }
  };

  VAPGN_DEVICE static BlockState<T>& get_state() { return *get_dynamic_shared<BlockState<T>>(); }

  // Bidders that are close together keep choosing the same target. After a conflict, each warp
  // therefore favours a different lane among targets that are almost as good.
  VAPGN_DEVICE void make_bid(Turn turn, BidRule<T> rule) {
    if (turn.bidder < 0) return;
    const int lane_rank = turn.is_retry ? (get_lane_index() - get_warp_index()) & (kWarp - 1) : 0;
    const Choice<T> choice = targets_.choose(turn.bidder, rule.get_slack() / kWarp * lane_rank);
    if (get_lane_index() != 0) return;
    Bid<T>& bid = get_state().bids[get_warp_index()];
    bid.price = rule.raise_price(targets_.get_price(choice.target), choice);
    bid.target = choice.target;
  }

  // The proof holds whichever bid for a target wins, so the first does. Returns the next turn.
  VAPGN_DEVICE Turn apply_bids(Turn turn, int& next_bidder) {
    const Bid<T>& bid = get_state().bids[get_lane_index()];
    const int target = turn.bidder >= 0 ? bid.target : -1;
    const bool has_won = MatchGroup(target).is_first && target >= 0;
    int bidder = turn.bidder;
    if (has_won) {
      targets_.set_price(target, bid.price);
      bidder = targets_.owners[target], targets_.owners[target] = turn.bidder;
    }
    const unsigned idle_lanes = warp_ballot(has_won && bidder < 0);
    const int new_bidder = next_bidder + get_lane_rank(idle_lanes);
    if (has_won && bidder < 0 && new_bidder < targets_.length) bidder = new_bidder;
    next_bidder += __popc(idle_lanes);
    return {bidder, !has_won};
  }

  Targets<S>& targets_;
  int64_t remaining_bids_;  // counted by the first warp
};

template <class S, class T = typename S::Scalar>
__global__ void __launch_bounds__(kWarp* kMaxBiddingWarps<T>, 1)
    run_auctions(const __grid_constant__ AuctionMemory memory,
                 const __grid_constant__ MatchPoints p,
                 const __grid_constant__ PreparedPairs prepared) {
  const int64_t b = blockIdx.x;
  if (prepared.outcomes[b] != Outcome::kUnresolved) return;
  const AuctionPair& pair = prepared.pairs[b];
  const Metric metric = p.search.clouds.metric;
  Targets<S> targets(memory, pair, prepared.target_rows + b * memory.size, metric);
  BlockAuction<S> auction(targets, p.max_bids_per_point * pair.length);
  const Outcome outcome = run_phases<T>(auction, pair, metric, p.tolerance);
  if (threadIdx.x == 0) prepared.outcomes[b] = outcome;
  if (outcome != Outcome::kProven) return;
  for (int j = threadIdx.x; j < pair.length; j += blockDim.x) {
    const int target_row = prepared.target_rows[b * memory.size + j];
    store_match(pair, targets.owners[j], target_row, p.index + b * memory.size);
  }
}

template <class T>
__global__ void __launch_bounds__(kOutputThreads)
    write_results(const __grid_constant__ MatchPoints p, const Outcome* outcomes) {
  const int64_t b = blockIdx.x;
  PairHeader header = make_pair_header(p.search, b);
  header.is_invalid = outcomes[b] != Outcome::kProven;
  if (threadIdx.x == 0) get_saved_header(p.search, b) = header;
  for (int row = threadIdx.x; row < p.search.clouds.size[0]; row += kOutputThreads) {
    write_result<T>(p, header, b, row);
  }
}

}  // namespace

size_t match_points(const MatchPoints& p, const Context& context) {
  const Clouds& c = p.search.clouds;
  if (c.batch == 0) return 0;
  const Device device = open_device(context);
  Scratch scratch(context);
  PairPreparer preparer(p.search, true, scratch, device, context);
  const AuctionMemory memory(c, sizeof(double), sizeof(BlockState<double>), scratch);
  if (const size_t bytes = scratch.get_required_bytes()) return bytes;

  const PreparedPairs prepared = preparer.prepare(context);
  const auto launch_auctions = [&](auto space) {
    using S = decltype(space);
    memory.launch_auctions<typename S::Scalar>(run_auctions<S>, c.batch, device, context, p,
                                               prepared);
  };
  if (!c.is_float64) visit_auction_space<float>(c, launch_auctions);
  visit_auction_space<double>(c, launch_auctions);  // for the pairs that are still unresolved
  launch(c.is_float64 ? write_results<double> : write_results<float>, {c.batch, kOutputThreads},
         context, p, prepared.outcomes);
  return 0;
}

}  // namespace vapgn::cuda
