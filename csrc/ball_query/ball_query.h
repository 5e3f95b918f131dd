// For each row of x, the first k rows of y that are strictly within a radius. Arrays are
// contiguous.
//
// The contract is that of knn/knn.h, whose saved indices and gradient it shares, except that:
// - A row is within the radius if its squared distance is below the square of the radius, both
//   computed in T. Where that square would overflow or underflow, both are scaled first.
// - Neighbours are in row order. Unused slots are +inf and -1.
#pragma once

#include "knn/knn.h"

namespace vapgn {

struct BallQuery {
  KnnSearch search;  // with one side, the squared metric, and no trees
  void* distance;    // (batch, size[0], k) T
  int64_t* index;    // likewise
  double radius;     // from 0 to +inf
};

}  // namespace vapgn
