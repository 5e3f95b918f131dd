// The arithmetic of the loss, on both devices.
#pragma once

#include "bvh/layout.h"
#include "chamfer/chamfer.h"
#include "knn/layout.h"

namespace vapgn::VAPGN_BACKEND {

// The upper bound of one term of the loss. A term above it is clamped and has no gradient.
template <class T>
VAPGN_INLINE T get_max_term(const ChamferForward& p) {
  return convert_length<T>(p.search.clouds.metric, p.max_distance);
}

// The sum of some terms of one side, or under Reduction::kMax the largest and its position.
struct alignas(16) PartialLoss {
  double value;
  int64_t position;
};

VAPGN_INLINE PartialLoss get_empty_loss() { return {0, INT32_MAX}; }

VAPGN_INLINE PartialLoss merge_losses(Reduction reduction, PartialLoss a, PartialLoss b) {
  if (reduction != Reduction::kMax) return {a.value + b.value, a.position};
  return b.value > a.value || (b.value == a.value && b.position < a.position) ? b : a;
}

// One pair's loss from the partial losses of its sides. It also sets pair.max_position.
VAPGN_INLINE double finalize_pair_loss(Reduction reduction, PairHeader& pair, PartialLoss x,
                                       PartialLoss y) {
  if (pair.is_invalid) return kNaN<double>;
  if (!is_searched(pair)) return pair.length[0] == pair.length[1] ? 0 : kInfinity<double>;
  if (reduction == Reduction::kMean) return x.value / pair.length[0] + y.value / pair.length[1];
  const PartialLoss both = merge_losses(reduction, x, y);
  pair.max_position = both.position;
  return both.value;
}

VAPGN_INLINE PairHeader make_pair_header(BvhHeader x, BvhHeader y) {
  return {{x.length, y.length}, x.is_invalid | y.is_invalid, -1};
}

}  // namespace vapgn::VAPGN_BACKEND
