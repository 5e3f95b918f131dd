// Intersection over union of occupancy grids, at every threshold from one pass over the voxels.
//
// A predicted voxel is occupied when its probability is at least the threshold, and a true one when
// it is at least 0.5. Counts are exact. An empty union scores 1, and a NaN in either grid makes
// that sample's scores NaN. T is float64 if either grid is, else float32.
#pragma once

#include "common/context.h"
#include "common/dtype.h"

namespace vapgn {

constexpr int kMaxThresholds = 1024;

struct VoxelIou {
  Array prediction;  // (batch, voxels)
  Array target;      // (batch, voxels)
  void* iou;         // (batch, threshold_count) T
  int64_t batch, voxels;
  const double* thresholds;  // (threshold_count) probabilities, in host memory
  int threshold_count;       // 1 to kMaxThresholds
  bool from_logits;
};

}  // namespace vapgn
