// The auctions on the CPU, with one thread for each pair. A point makes some tens of bids, and
// about half of them search the tree. Those searches bound the speed.
#include "common/cpu/checks.h"
#include "emd/cpu/bidders_cpu.h"
#include "emd/rounds.h"

namespace vapgn::VAPGN_BACKEND {
namespace {

constexpr int kMinRows = 128;  // per task

struct FindMax {
  template <class GetValue>
  double operator()(int64_t count, GetValue get_value) const {
    double maximum = -kInfinity<double>;
    for (int64_t i = 0; i < count; i++) maximum = max(maximum, get_value(i));
    return maximum;
  }
};

template <class Process>
void for_each_pair(const Clouds& c, Process process) {
  parallel_ranges(c.batch, ceil_div(kMinRows, c.size[0] + 1), [&](int64_t b, int64_t end) {
    for (; b < end; b++) process(b);
  });
}

template <class S, class T = typename S::Scalar>
struct Participants {
  SortedCloud<T> bidder_cloud, target_cloud;
  Targets<S> targets;
  Bidders<S> bidders;

  Participants(const AuctionPair& pair, Metric metric)
      : bidder_cloud(pair, kBidders, S::get_dim(pair.dim)),
        target_cloud(pair, kTargets, S::get_dim(pair.dim)),
        targets(target_cloud, S::get_dim(pair.dim), metric),
        bidders(bidder_cloud, targets) {}

  void reset() { targets.reset_prices(), bidders.reset(); }
};

// The auction of run_phases. Each bid takes effect before the next.
template <class S, class T = typename S::Scalar>
class SequentialAuction : public Participants<S> {
 public:
  SequentialAuction(const AuctionPair& pair, Metric metric, int64_t max_bids)
      : Participants<S>(pair, metric),
        owners_(pair.length),
        queue_(pair.length),
        remaining_bids_(max_bids) {}

  bool run_phase(BidRule<T> rule) {
    std::fill(owners_.begin(), owners_.end(), -1);
    std::iota(queue_.begin(), queue_.end(), 0);
    for (int count = queue_.size(); count > 0;) {
      if ((remaining_bids_ -= count) < 0) return false;
      poller_.add_work(int64_t(count) * kWidth);
      int evicted_count = 0;
      for (int slot = 0; slot < count; slot++) {
        const int bidder = queue_[slot];
        this->bidders.prefetch(queue_[min(slot + 2, count - 1)]);
        const Choice<T> choice = this->bidders.choose(bidder, rule.get_slack());
        const T price = this->targets.get_prices()[choice.target];
        this->targets.set_price(choice.target, rule.raise_price(price, choice));
        const int evicted = std::exchange(owners_[choice.target], bidder);
        queue_[evicted_count] = evicted, evicted_count += evicted >= 0;
      }
      count = evicted_count;
    }
    return true;
  }

  PhaseSummary summarize() const {
    PhaseSummary phase{0, 0};
    for (size_t j = 0; j < owners_.size(); j++) {
      phase.total_cost += this->targets.compute_cost(this->bidder_cloud[owners_[j]], j);
      phase.max_price = max<double>(phase.max_price, this->targets.get_prices()[j]);
    }
    return phase;
  }

  void store_matches(const AuctionPair& pair, int64_t* index) const {
    for (int j = 0; j < pair.length; j++) {
      const int bidder_row = this->bidder_cloud.get_row(owners_[j]);
      store_match(pair, bidder_row, this->target_cloud.get_row(j), index);
    }
  }

 private:
  std::vector<int> owners_, queue_;
  int64_t remaining_bids_;
  InterruptPoller poller_;
};

template <class T>
Outcome run_auction(const MatchPoints& p, const AuctionPair& pair, int64_t b) {
  const Clouds& c = p.search.clouds;
  return visit_auction_space<T>(c, [&](auto space) {
    SequentialAuction<decltype(space)> auction(pair, c.metric, p.max_bids_per_point * pair.length);
    const Outcome outcome = run_phases<T>(auction, pair, c.metric, p.tolerance);
    if (outcome == Outcome::kProven) auction.store_matches(pair, p.index + b * c.size[0]);
    return outcome;
  });
}

void match_pair(const MatchPoints& p, int64_t b) {
  const Clouds& c = p.search.clouds;
  PairHeader header = make_pair_header(p.search, b);
  AuctionPair pair = AuctionPair::create(c, header, b, FindMax());
  Outcome outcome = get_initial_outcome(pair);
  if (outcome == Outcome::kUnresolved) pair.assign_roles(c.metric, FindMax());
  if (outcome == Outcome::kUnresolved && !c.is_float64) outcome = run_auction<float>(p, pair, b);
  if (outcome == Outcome::kUnresolved) outcome = run_auction<double>(p, pair, b);
  header.is_invalid = outcome != Outcome::kProven;
  get_saved_header(p.search, b) = header;
  for (int row = 0; row < c.size[0]; row++) {
    c.is_float64 ? write_result<double>(p, header, b, row) : write_result<float>(p, header, b, row);
  }
}

template <class S>
void run_rounds(const AuctionRounds& p, const AuctionPair& pair, int64_t* index) {
  const int n = pair.length;
  const BidRule<float> rule = make_round_rule(pair, p.epsilon);
  Participants<S> auction(pair, p.clouds.metric);
  auction.reset();
  std::vector<PackedBid> best_bids(n);
  std::vector<int> owners(n), matches(n);
  const RoundState state{best_bids.data(), owners.data(), matches.data()};
  for (int i = 0; i < n; i++) state.clear(i);
  InterruptPoller poller;
  for (int rounds_left = p.round_count; rounds_left > 0; rounds_left--) {
    poller.add_work(n);
    bool has_bids = false;
    for (int i = 0; i < n; i++) {
      const int row = auction.bidder_cloud.get_row(i);
      if (matches[row] >= 0) continue;
      const Choice<float> choice = auction.bidders.choose_exactly(i);
      const float price = rule.raise_price(auction.targets.get_prices()[choice.target], choice);
      if (rounds_left == 1) {
        matches[row] = choice.target;
      } else {
        best_bids[choice.target] = max(best_bids[choice.target], pack_bid(price, row));
        has_bids = true;
      }
    }
    if (!has_bids) break;
    for (int j = 0; j < n; j++) state.award(j, auction.targets);
  }
  for (int row = 0; row < n; row++) index[row] = auction.target_cloud.get_row(matches[row]);
}

}  // namespace

size_t match_points(const MatchPoints& p, const Context&) {
  const Clouds& c = p.search.clouds;
  check_lengths("lengths", p.search.lengths[0], c.batch, c.size[0]);
  for_each_pair(c, [&](int64_t b) { match_pair(p, b); });
  return 0;
}

size_t run_auction_rounds(const AuctionRounds& p, const Context&) {
  const Clouds& c = p.clouds;
  for_each_pair(c, [&](int64_t b) {
    const AuctionPair pair = AuctionPair::create(c, make_pair_header({c}, b), b, FindMax());
    int64_t* index = p.index + b * c.size[0];
    if (!pair.needs_auction()) return std::iota(index, index + c.size[0], 0);
    visit_round_space(c, [&](auto space) { run_rounds<decltype(space)>(p, pair, index); });
  });
  return 0;
}

}  // namespace vapgn::VAPGN_BACKEND
