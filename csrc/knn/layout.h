// The lengths, offsets and default results of one pair of clouds within a batch.
#pragma once

#include "common/cloud.h"
#include "common/distance.h"
#include "knn/knn.h"

namespace vapgn::VAPGN_BACKEND {

// A length out of range makes the pair invalid, and counts as the full size.
VAPGN_INLINE PairHeader make_pair_header(const KnnSearch& p, int64_t b) {
  const int* size = p.clouds.size;
  const int n = read_length(p.lengths[0], b, size[0]), m = read_length(p.lengths[1], b, size[1]);
  return {{n < 0 ? size[0] : n, m < 0 ? size[1] : m}, n < 0 || m < 0, -1};
}

// pair.length[side], in a form that lets a GPU keep the pair in registers.
VAPGN_INLINE int get_length(const PairHeader& pair, int side) {
  return side == 0 ? pair.length[0] : pair.length[1];
}

VAPGN_INLINE bool is_searched(const PairHeader& pair) {
  return !pair.is_invalid && pair.length[0] > 0 && pair.length[1] > 0;
}

template <class T, int kDim = kAnyDim>
VAPGN_INLINE Cloud<T> get_cloud(const Clouds& c, const PairHeader& pair, int64_t b, int side) {
  const T* points = static_cast<const T*>(c.points[side]) + b * c.size[side] * c.dim;
  return {points, get_length(pair, side), kDim == kAnyDim ? c.dim : kDim};
}

// A side that is searched has k results per row.
VAPGN_INLINE int count_results(const Clouds& c, int side) {
  return side < c.sides ? c.size[side] * c.k : 0;
}

// The results that come from a search, which precede a side's other results.
VAPGN_INLINE int count_searched_results(const Clouds& c, const PairHeader& pair, int side) {
  return is_searched(pair) && side < c.sides ? get_length(pair, side) * c.k : 0;
}

VAPGN_INLINE int get_row(int k, int result) { return k == 1 ? result : result / k; }

// The index of a side's result i among the results of x and then y.
VAPGN_INLINE int get_position(const Clouds& c, int side, int i) {
  return side * count_results(c, 0) + i;
}

// Offsets into the saved indices.
VAPGN_INLINE int64_t get_header_offset(const Clouds& c, int64_t b) {
  return b * (int64_t(kHeaderWords) + count_results(c, 0) + count_results(c, 1));
}

VAPGN_INLINE int64_t get_indices_offset(const Clouds& c, int64_t b, int side) {
  return get_header_offset(c, b) + kHeaderWords + get_position(c, side, 0);
}

VAPGN_INLINE PairHeader& get_saved_header(const KnnSearch& p, int64_t b) {
  return *reinterpret_cast<PairHeader*>(p.saved_indices + get_header_offset(p.clouds, b));
}

// The result for a row that is not searched. The rows of an invalid pair get index 0, so that
// gathering by it is safe.
template <class T>
VAPGN_INLINE Neighbor<T> get_default_result(const PairHeader& pair, int side, int row) {
  if (row >= get_length(pair, side)) return {0, -1};
  return {pair.is_invalid ? kNaN<T> : kInfinity<T>, get_length(pair, 1 - side) > 0 ? 0 : -1};
}

// A length as a distance in the metric.
template <class T>
VAPGN_INLINE T convert_length(Metric metric, double length) {
  return metric == Metric::kSquared ? length * length : length;
}

// What a search selects for each query: the k nearest of the targets within `bound`, which is a
// searched distance. An unused slot gets index -1, and `bound` or +inf. A search may ignore the
// bound, because apply_max_distance makes the exact test.
template <class T>
struct Selection {
  int k;
  T bound;
};

// The bound exceeds max_distance by more than any rounding, and is not subnormal, so that an unused
// slot is not mistaken for an underflow.
template <class T>
VAPGN_INLINE Selection<T> get_selection(const KnnSearch& p) {
  using Limits = std::numeric_limits<T>;
  const double length = p.max_distance * (1 + 4.0 * Limits::epsilon());
  const T bound = p.clouds.metric == Metric::kManhattan ? length : length * length;
  return {p.clouds.k, max(bound, 2 * Limits::min())};
}

// The result for a searched neighbour. Both distances are in the metric.
template <class T>
VAPGN_INLINE Neighbor<T> apply_max_distance(Neighbor<T> neighbor, T max_distance) {
  return neighbor.distance <= max_distance ? neighbor : Neighbor<T>{kInfinity<T>, -1};
}

// What the sum of the pairs' losses is divided by.
VAPGN_INLINE double get_batch_divisor(const Clouds& c, Reductions reductions) {
  return reductions.batch == Reduction::kMean ? double(c.batch) : 1.0;
}

}  // namespace vapgn::VAPGN_BACKEND
