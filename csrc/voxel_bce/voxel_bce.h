// Binary cross-entropy of logits against occupancy.
//
// Forward and backward each read their inputs once, in the dtype they are stored in, and keep
// nothing between them. Both compute in float64 if either input is float64, else in float32: that
// is the type T below. Sums do not depend on the number of threads.
#pragma once

#include "common/context.h"
#include "common/dtype.h"

namespace vapgn {

struct VoxelBce {
  Array logits;                   // (count), floating
  Array target;                   // (count), any dtype
  const void* pos_weight_tensor;  // one T that multiplies pos_weight, or null
  const void* grad_output;        // backward only: (count) T without a reduction, else one T
  Array out;                      // forward: the loss, shaped as grad_output; backward: like logits
  int64_t count;
  double pos_weight;
  Reduction reduction;  // kNone, kMean or kSum
};

}  // namespace vapgn
