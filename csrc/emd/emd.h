// One-to-one matchings between the clouds of a batch, which have equal sizes, by auction: a point
// of one cloud bids for the point of the other whose cost plus price is least. Arrays are
// contiguous, and results do not depend on the run, the number of threads or the rest of the batch.
#pragma once

#include "knn/knn.h"

namespace vapgn {

// The results and saved indices have the form of a search with one side and k = 1, so KnnBackward
// gives the gradient.
// - Within a length, `index` is a permutation. The mean of `distance` is at most (1 + tolerance)
//   times the least possible, to within the rounding of the distances.
// - Rows past a length are never read. They get distance 0 and index -1.
// - A pair is invalid if it has a NaN or inf, or if its bound is not proven within
//   `max_bids_per_point`. Its distances are NaN, and its indices are 0, 1, 2 and so on.
// - A length out of range throws on the CPU, and makes its pair invalid on CUDA.
struct MatchPoints {
  KnnSearch search;  // both lengths are the same array
  void* distance;    // (batch, size) T
  int64_t* index;    // (batch, size)
  double tolerance;
  int64_t max_bids_per_point;
};

// The auction of MSN (Liu et al., 2020). Prices start at 0. In a round every unassigned point of x
// bids, and each point of y goes to its highest bidder. In the last round every bidder gets the
// point that it bids for, so `index` is not a permutation. An invalid pair gets 0, 1, 2 and so on.
struct AuctionRounds {
  Clouds clouds;   // float32 and Euclidean
  int64_t* index;  // (batch, size)
  double epsilon;  // at least 0
  int round_count;
};

}  // namespace vapgn
