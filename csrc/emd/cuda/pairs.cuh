// The first step of an auction in CUDA: measures each pair, and sorts its targets.
#pragma once

#include <optional>

#include "bvh/build.cuh"
#include "emd/auction.h"

namespace vapgn::cuda {

// What the auction kernels read. Each array has an entry, or `size` entries, for each pair.
struct PreparedPairs {
  AuctionPair* pairs;
  Outcome* outcomes;
  int* target_rows;  // along a Hilbert curve in up to three dimensions, and otherwise in order
};

class PairPreparer {
 public:
  // With `can_swap` false, x always bids for y.
  PairPreparer(const KnnSearch& search, bool can_swap, Scratch& scratch, const Device& device,
               const Context& context);

  PreparedPairs prepare(const Context& context);

 private:
  KnnSearch search_;
  bool can_swap_;
  PreparedPairs prepared_;
  std::optional<BvhBuilder> builder_;
};

}  // namespace vapgn::cuda
