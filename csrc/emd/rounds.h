// The steps of AuctionRounds that both devices share.
#pragma once

#include "emd/auction.h"

namespace vapgn::VAPGN_BACKEND {

// The limit is far above any cost, and keeps the prices finite.
VAPGN_INLINE BidRule<float> make_round_rule(const AuctionPair& pair, double epsilon) {
  constexpr float kLimit = 0x1p80f;
  return {float(min<double>(pair.scale_to_frame<float>(epsilon), kLimit)), kLimit};
}

template <class Visit>
void visit_round_space(const Clouds& c, Visit visit) {
  c.dim <= 3 ? visit(Space<float, Norm::kSquared, 3>())
             : visit(Space<float, Norm::kSquared, kAnyDim>());
}

// A bid as one word, or 0 for none. The largest has the highest price, and then the lowest row.
using PackedBid = unsigned long long;

VAPGN_INLINE PackedBid pack_bid(float price, int row) {
  return PackedBid(bit_cast<unsigned>(price)) << 32 | ~unsigned(row);
}

struct RoundState {
  PackedBid* best_bids;  // for each target
  int* owners;           // the row of x that has each target, or -1
  int* matches;          // the target of each row of x, or -1

  VAPGN_INLINE void clear(int i) const { best_bids[i] = 0, owners[i] = matches[i] = -1; }

  // Gives a target to its highest bidder in this round, if it has one.
  template <class Targets>
  VAPGN_DEVICE void award(int target, Targets& targets) const {
    const PackedBid bid = best_bids[target];
    if (bid == 0) return;
    const int row = ~unsigned(bid);
    if (owners[target] >= 0) matches[owners[target]] = -1;
    owners[target] = row, matches[row] = target, best_bids[target] = 0;
    targets.set_price(target, bit_cast<float>(unsigned(bid >> 32)));
  }
};

}  // namespace vapgn::VAPGN_BACKEND
