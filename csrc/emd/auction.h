// The rules of the auction and the proof of its error, for both devices.
//
// A target's value to a bidder is its cost plus its price. A bid raises the price until that value
// is epsilon above the least value of the other targets, and prices never fall. So once every
// bidder has a target, each is within epsilon of its best choice. Every matching pays the same sum
// of prices, and so the mean cost is within epsilon of the optimum (Bertsekas, 1988).
//
// A phase assigns all bidders with one epsilon. It starts from the prices of the previous phase,
// whose epsilon was larger, which keeps the number of bids small.
#pragma once

#include "emd/pair.h"

namespace vapgn::VAPGN_BACKEND {

constexpr double kFirstEpsilon = 1.0 / 32;  // as a fraction of the range of the prices
constexpr double kEpsilonRatio = 4;         // between phases

template <class T>
struct Choice {
  int target;
  T value;
  T other_value;  // at most the value of any other target
};

template <class T>
struct BidRule {
  T epsilon;
  T max_margin;  // keeps prices small, and so precise

  VAPGN_INLINE T raise_price(T price, const Choice<T>& choice) const {
    return price + (min(choice.other_value - choice.value, max_margin) + epsilon);
  }

  // How far above the best value a bidder may choose, so that a bid still raises the price.
  VAPGN_INLINE T get_slack() const { return epsilon / 2; }
};

struct PhaseSummary {
  double total_cost, max_price;
};

// A pair that an auction in float32 leaves unresolved gets one in float64.
enum class Outcome { kUnresolved, kProven, kInvalid };

VAPGN_INLINE Outcome get_initial_outcome(const AuctionPair& pair) {
  if (pair.needs_auction()) return Outcome::kUnresolved;
  return pair.is_invalid ? Outcome::kInvalid : Outcome::kProven;
}

// Runs phases until the tolerance is proven. The auction has reset(), which clears its prices;
// run_phase(rule), which returns false at the bid limit; and summarize().
template <class T, class Auction>
VAPGN_DEVICE Outcome run_phases(Auction& auction, const AuctionPair& pair, Metric metric,
                                double tolerance) {
  // A cost below this has lost precision to underflow.
  const double min_cost =
      metric == Metric::kEuclidean ? sqrt(double(kMinNormal<T>) * pair.dim) : kMinNormal<T>;
  // One bidder's costs differ by at most this, and so do the optimal prices. Its lower limits keep
  // the first epsilon above the resolution of the costs.
  double range = pair.change_frame<T>(max(pair.target_diameter, 0x1p-10 * pair.diameter));
  if (metric == Metric::kSquared) range *= pair.change_frame<T>(pair.diameter);
  range = max(range, 0x1p10 * min_cost);

  for (T epsilon = 0;;) {
    if (epsilon == 0) auction.reset(), epsilon = range * kFirstEpsilon;
    if (!auction.run_phase({epsilon, T(range)})) return Outcome::kInvalid;
    const PhaseSummary phase = auction.summarize();
    const double mean = phase.total_cost / pair.length;
    // In float64 this is below 1e-270 of the largest coordinate, and counts as rounding.
    if (mean * tolerance <= 0x1p10 * min_cost) {
      return sizeof(T) == 8 ? Outcome::kProven : Outcome::kUnresolved;
    }
    // A bid rounds five times, each time by at most half an ulp of a cost plus a price.
    const double rounding = 3 * std::numeric_limits<T>::epsilon() * (mean + phase.max_price);
    const double allowed_error = mean * (tolerance / (1 + tolerance));
    if (epsilon + rounding <= allowed_error) return Outcome::kProven;

    // The total cost of any matching also bounds the optimal prices. Where the clouds nearly
    // coincide it is far lower, and only prices that start again from 0 can resolve it.
    if (phase.total_cost < range / 16) {
      range = phase.total_cost, epsilon = 0;
      continue;
    }
    if (allowed_error < 4 * rounding) return Outcome::kUnresolved;
    double next = 0.98 * allowed_error - rounding;  // the last epsilon, if the mean falls by 2%
    while (next * kEpsilonRatio * 2 <= epsilon) next *= kEpsilonRatio;
    epsilon = next;
  }
}

}  // namespace vapgn::VAPGN_BACKEND
