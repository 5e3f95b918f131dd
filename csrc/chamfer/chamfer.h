// The Chamfer loss: a reduction of nearest-neighbour distances, under the contract of knn/knn.h.
// The loss of an invalid pair is NaN. That of an empty cloud is +inf, or 0 if both are empty. Its
// gradient is KnnBackward with the same reductions.
#pragma once

#include "knn/knn.h"

namespace vapgn {

struct ChamferForward {
  KnnSearch search;       // with k == 1
  void* loss;             // one T, or (batch) without a batch reduction
  Reductions reductions;  // points is not kNone
  double max_distance;    // a length that clamps each term; +inf for none
};

// The loss with mean point reduction between every tree of one set and every tree of another.
struct PairwiseChamfer {
  const void* trees[2];
  int64_t count[2];
  int size[2];
  bool is_float64;
  Metric metric;
  int parts;       // each loss is divided into this many tasks
  double* losses;  // (count[0], count[1], parts), which the caller sums over the parts
};

}  // namespace vapgn
