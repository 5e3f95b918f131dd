// The bidders of an auction on the CPU. Prices only rise, so a bidder keeps a shortlist of targets
// and a lower bound on the values of all others, and searches again only when it passes that bound.
#pragma once

#include "common/cpu/buffer.h"
#include "emd/cpu/targets_cpu.h"

namespace vapgn::VAPGN_BACKEND {

template <class S, class T = typename S::Scalar>
class Bidders {
  using V = Vector<T>;
  static constexpr int kVectors = kWidth / kLanes<T>;

 public:
  Bidders(const SortedCloud<T>& cloud, Targets<S>& targets)
      : cloud_(cloud),
        targets_(targets),
        shortlists_(cloud.get_length()),
        unlisted_bounds_(cloud.get_length()),
        first_copies_(cloud.get_length()) {
    for (int i = 1; i < cloud.get_length(); i++) {
      const bool is_copy = is_same_point(cloud[i], cloud[i - 1], targets.get_dim());
      first_copies_[i] = is_copy ? first_copies_[i - 1] : i;
    }
  }

  // Call it after the prices have fallen.
  void reset() { std::fill(unlisted_bounds_.begin(), unlisted_bounds_.end(), kNoShortlist); }

  VAPGN_INLINE void prefetch(int bidder) const {
    __builtin_prefetch(shortlists_[bidder].cost);
    __builtin_prefetch(shortlists_[bidder].target);
  }

  // A target whose value is within `slack` of the best.
  VAPGN_INLINE Choice<T> choose(int bidder, T slack) {
    bidder = first_copies_[bidder];
    if (unlisted_bounds_[bidder] != kNoShortlist) {
      const Choice<T> choice = choose_listed(bidder);
      if (choice.value - choice.other_value <= slack) return choice;
    }
    return choose_exactly(bidder);
  }

  // The best target, and the second-best value.
  Choice<T> choose_exactly(int bidder) {
    Shortlist<T>& shortlist = shortlists_[bidder];
    if (unlisted_bounds_[bidder] == kNoShortlist) targets_.seed(cloud_[bidder], shortlist);
    T values[kWidth], limit = std::numeric_limits<T>::max();
    for (int v = 0; v < kVectors; v++) store(values + v * kLanes<T>, get_values(shortlist, v));
    // Typically the fifth best value so far, and at least the second. A higher limit would make the
    // shortlist last longer, and the search slower.
    for (int i = 0; i < kWidth / 2; i++) limit = min(limit, max(values[i], values[i + kWidth / 2]));
    unlisted_bounds_[bidder] = targets_.search(cloud_[bidder], limit, shortlist, poller_);
    return choose_listed(bidder);
  }

 private:
  static constexpr T kNoShortlist = -1;

  VAPGN_INLINE V get_values(const Shortlist<T>& shortlist, int v) const {
    const T* prices = targets_.get_prices();
    V listed_prices;
    VAPGN_UNROLL
    for (int i = 0; i < kLanes<T>; i++)
      listed_prices[i] = prices[shortlist.target[v * kLanes<T> + i]];
    return load(shortlist.cost + v * kLanes<T>) + listed_prices;
  }

  VAPGN_INLINE Choice<T> choose_listed(int bidder) const {
    const Shortlist<T>& shortlist = shortlists_[bidder];
    V values[kVectors], best = splat<V>(kInfinity<T>), other = splat<V>(unlisted_bounds_[bidder]);
    VAPGN_UNROLL
    for (int v = 0; v < kVectors; v++)
      values[v] = get_values(shortlist, v), best = min(best, values[v]);
    best = reduce_min(best);
    unsigned best_positions = 0;
    VAPGN_UNROLL
    for (int v = 0; v < kVectors; v++) {
      best_positions |= get_less_equal_mask(values[v], best) << v * kLanes<T>;
      other = min(other, values[v] > best ? values[v] : other);
    }
    const bool has_tie = best_positions & (best_positions - 1);
    const T other_value = min(reduce_min(other)[0], has_tie ? best[0] : kInfinity<T>);
    return {int(shortlist.target[get_first_lane(best_positions)]), best[0], other_value};
  }

  const SortedCloud<T>& cloud_;
  Targets<S>& targets_;
  Buffer<Shortlist<T>> shortlists_;
  std::vector<T> unlisted_bounds_;
  std::vector<int> first_copies_;  // duplicates bid as their first copy, and share its shortlist
  InterruptPoller poller_;
};

}  // namespace vapgn::VAPGN_BACKEND
