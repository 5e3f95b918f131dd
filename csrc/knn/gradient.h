// The terms of the gradient, on both devices.
//
// A row and its neighbour form an edge, which contributes a term to both ends. So a row's gradient
// is the sum over its outgoing edges and over those that arrive from the other cloud.
#pragma once

#include "common/wide_distance.h"
#include "knn/layout.h"

namespace vapgn::VAPGN_BACKEND {

// The edges that start on one side of one pair, k per row, and their weights.
template <class T>
class Edges {
 public:
  VAPGN_INLINE Edges(const KnnBackward& p, const PairHeader& pair, int64_t b, int side)
      : per_row(side < p.clouds.sides ? p.clouds.k : 0),
        targets_(p.saved_indices + get_indices_offset(p.clouds, b, side)),
        target_count_(get_length(pair, 1 - side)) {
    const T* grad_output = static_cast<const T*>(p.grad_output[side]);
    end = grad_output ? count_searched_results(p.clouds, pair, side) : 0;
    if (end == 0) return;
    if (p.reductions.points == Reduction::kNone) {
      weights_ = grad_output + b * count_results(p.clouds, side);
      return;
    }
    double weight = grad_output[p.reductions.batch == Reduction::kNone ? b : 0];
    if (p.reductions.points == Reduction::kMean) weight /= end;
    weight_ = weight / get_batch_divisor(p.clouds, p.reductions);
    if (p.reductions.points == Reduction::kMax) {
      const int64_t row = int64_t(pair.max_position) - get_position(p.clouds, side, 0);
      const bool is_on_side = row >= 0 && row < end;
      begin = is_on_side ? row : 0;
      end = is_on_side ? row + 1 : 0;
    }
  }

  // The row at which edge i arrives, or -1 if the edge is absent.
  VAPGN_INLINE int get_target(int i) const {
    const int target = i >= begin && i < end ? targets_[i] : -1;
    return unsigned(target) < unsigned(target_count_) ? target : -1;
  }

  // The same for an edge in [begin, end). Any value outside the other cloud means that it is
  // absent.
  VAPGN_INLINE int get_target_unchecked(int i) const { return targets_[i]; }

  VAPGN_INLINE T get_weight(int i) const { return weights_ ? weights_[i] : weight_; }

  int per_row;
  int begin = 0, end = 0;  // all edges outside these are absent

 private:
  const int32_t* targets_;
  int target_count_;
  const T* weights_ = nullptr;
  T weight_ = 0;
};

// The weighted derivative of the distance between points a and b, with respect to a.
template <class S, class T = typename S::Scalar>
class GradientTerm {
 public:
  VAPGN_INLINE GradientTerm(Metric metric, int dim, const T* a, const T* b, T weight)
      : a_(a), b_(b), scale_(weight) {
    if constexpr (S::kNorm == Norm::kSquared) {
      if (metric == Metric::kEuclidean) {
        const T square = compute_distance<S::kNorm>(dim, [&](int k) { return a[k] - b[k]; });
        const T length = is_in_range(square)
                             ? sqrt(square)
                             : WideDistance<T>::compute(metric, a, b, dim).convert_to(metric);
        scale_ = length >= kMinNormal<T> ? weight / length : 0;
      } else {
        scale_ = 2 * weight;
      }
    }
  }

  VAPGN_INLINE T operator[](int k) const {
    const T difference = a_[k] - b_[k];
    if constexpr (S::kNorm == Norm::kManhattan) {
      return scale_ * T((difference > 0) - (difference < 0));
    } else {
      return scale_ * difference;
    }
  }

 private:
  const T *a_, *b_;
  T scale_;
};

// Adds the terms of row i's outgoing edges to its gradient.
template <class S, class T>
VAPGN_INLINE void add_outgoing_terms(Metric metric, Cloud<T> cloud, Cloud<T> other_cloud,
                                     const Edges<T>& edges, int i, T* __restrict gradient) {
  const int dim = S::get_dim(cloud.dim);
  const auto add_edge = [&](int edge) {
    const int j = edges.get_target(edge);
    if (j < 0) return;
    const GradientTerm<S> term(metric, dim, cloud[i], other_cloud[j], edges.get_weight(edge));
    for (int k = 0; k < dim; k++) gradient[k] += term[k];
  };
  if (edges.per_row == 1) return add_edge(i);
  for (int edge = i * edges.per_row; edge < (i + 1) * edges.per_row; edge++) add_edge(edge);
}

// The header that forward saved. Its lengths are clamped because a caller can forge one.
VAPGN_INLINE PairHeader load_pair_header(const KnnBackward& p, int64_t b) {
  PairHeader pair =
      *reinterpret_cast<const PairHeader*>(p.saved_indices + get_header_offset(p.clouds, b));
  pair.length[0] = max(0, min(pair.length[0], p.clouds.size[0]));
  pair.length[1] = max(0, min(pair.length[1], p.clouds.size[1]));
  return pair;
}

}  // namespace vapgn::VAPGN_BACKEND
