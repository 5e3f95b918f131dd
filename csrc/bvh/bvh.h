// Builds a bounding volume hierarchy for each cloud of a batch. A tree holds a copy of its cloud,
// in the back end's own layout, and is a deterministic function of that cloud.
#pragma once

#include "common/context.h"

namespace vapgn {

constexpr int kTreeDim = 3;

struct BuildTrees {
  const void* points;      // (batch, size, dim) T
  const int64_t* lengths;  // (batch), or null for full clouds
  void* trees;             // (batch, tree_bytes(size, is_float64)), aligned to 64 bytes
  int64_t batch;
  int size;         // below 2^30
  int dim;          // 1 to kTreeDim
  bool is_float64;  // whether T is double, or float
};

}  // namespace vapgn
