// Farthest point sampling of each cloud of a batch. Arrays are contiguous.
//
// The contract, the same for every algorithm and device:
// - The first sample is the start row. Each later one is the unselected row that is farthest from
//   its nearest sample, by direct subtraction, at any scale. Ties go to the lowest row.
// - Rows past a length are never read. Slots past it are -1.
// - A NaN or inf within a length makes its cloud invalid: its samples are 0, 1, 2 and so on.
// - A length out of range, or a start outside a cloud that is not empty, throws on the CPU and
// makes
//   the cloud invalid on CUDA.
#pragma once

#include "knn/knn.h"

namespace vapgn {

struct FarthestPoints {
  const void* points;      // (batch, size, dim) T
  const int64_t* lengths;  // (batch), or null for full clouds
  const int64_t* starts;   // (batch), or null if every cloud starts at `start`
  int64_t* samples;        // (batch, k)
  int64_t batch, start;
  int size, k;      // below 2^30
  int dim;          // at least 1
  bool is_float64;  // whether T is double, or float
  Algorithm algorithm;
};

}  // namespace vapgn
