// The k nearest neighbours between the clouds of a batch, in one or both directions, and the
// gradient of their distances. Side 0 is x and side 1 is y. Arrays are contiguous.
//
// The contract, the same for every algorithm and device:
// - A neighbour is the true one, by direct subtraction, at any scale. Ties go to the lowest index.
// - Rows past a length are never read. They get distance 0, index -1 and gradient 0.
// - Distances to an empty cloud are +inf with index -1.
// - A NaN or inf within a length makes its pair invalid: distances and gradients are NaN.
// - A length out of range throws on the CPU, and makes its pair invalid on CUDA.
// - Neighbours are sorted, nearest first. Those past the other cloud's length are +inf and -1.
// - So are those farther than max_distance.
// - Results do not depend on the run or on the number of threads.
#pragma once

#include <cmath>

#include "common/context.h"
#include "common/metric.h"

namespace vapgn {

struct Clouds {
  const void* points[2];  // (batch, size[side], dim) T
  int64_t batch;
  int size[2];      // below 2^30
  int dim;          // at least 1
  bool is_float64;  // whether T is double, or float
  Metric metric;
  int sides;  // 2 if both clouds are queries, or 1 if only x is
  int k;      // neighbours per row; more than 1 needs sides == 1 and size[0] * k < 2^30
};

// Results do not depend on it. Tests and benchmarks force one. On CUDA a tree needs
// dim <= kTreeDim.
enum class Algorithm { kAutomatic, kBruteForce, kTree };

// The saved indices are all that backward needs from forward. They are separate from the outputs so
// that the caller may edit those. Each pair has a PairHeader and then, for each result of each
// side, the neighbour that contributes to the gradient, or -1.
struct PairHeader {
  int32_t length[2];
  int32_t is_invalid;
  int32_t max_position;  // under Reduction::kMax, the largest result, counting x and then y
};
constexpr int kHeaderWords = sizeof(PairHeader) / sizeof(int32_t);

struct KnnSearch {
  Clouds clouds;
  const int64_t* lengths[2];  // (batch), or null for full clouds
  const void* y_trees;        // the output of BuildTrees for y, or null; only with sides == 1
  int32_t* saved_indices;     // (batch, kHeaderWords + the results of all sides)
  Algorithm algorithm;
  double max_distance = INFINITY;  // a length, in every metric. Only knn_forward takes another
};

struct KnnForward {
  KnnSearch search;
  void* distance[2];  // (batch, size[side], k) T, for each side that is searched
  int64_t* index[2];  // likewise
};

// How the distances were reduced to the output that is differentiated.
struct Reductions {
  Reduction points;  // kNone for the distances themselves
  Reduction batch;   // kNone, kMean or kSum
};

struct KnnBackward {
  Clouds clouds;
  const int32_t* saved_indices;
  const void* grad_output[2];  // shaped as distance[side], or both as the loss; null adds no terms
  void* gradient[2];           // like points[side], or null if it is not needed
  Reductions reductions;
};

}  // namespace vapgn
