// The distance and the tie rule. Every search uses these, which is why they all give the same bits.
#pragma once

#include "common/arithmetic.h"
#include "common/metric.h"

namespace vapgn::VAPGN_BACKEND {

// What a search compares. The Euclidean metric searches on squares and takes the root at the end.
enum class Norm { kSquared, kManhattan };

// A distance before its first axis. Adding -0 changes no number, so the compiler drops that add.
template <class V>
VAPGN_INLINE V get_zero_distance() {
  return splat<V>(-0.0);
}

template <Norm N, class V>
VAPGN_INLINE V add_axis(V sum, V difference) {
  if constexpr (N == Norm::kManhattan) {
    return sum + abs(difference);
  } else {
    return fma(difference, difference, sum);
  }
}

// The norm of the vector whose coordinate k is get_difference(k).
template <Norm N, class GetDifference>
VAPGN_INLINE auto compute_distance(int dim, GetDifference get_difference) {
  auto sum = get_zero_distance<decltype(get_difference(0))>();
  for (int k = 0; k < dim; k++) sum = add_axis<N>(sum, get_difference(k));
  return sum;
}

template <class T>
VAPGN_INLINE T convert_to_metric(Metric metric, T searched_distance) {
  return metric == Metric::kEuclidean ? sqrt(searched_distance) : searched_distance;
}

template <class T>
struct alignas(2 * sizeof(T)) Neighbor {
  T distance;
  std::make_signed_t<Bits<T>> index;  // as wide as T, so that the struct has no padding
};

// The tie rule. For vectors, in each lane.
template <class V, class Index>
VAPGN_INLINE auto precedes(V a, Index a_index, V b, Index b_index) {
  return (a < b) | ((a == b) & (a_index < b_index));
}

template <class T>
VAPGN_INLINE Neighbor<T> get_nearer(Neighbor<T> a, Neighbor<T> b) {
  return precedes(b.distance, b.index, a.distance, a.index) ? b : a;
}

// A kernel's dimension is a constant, which unrolls, or kAnyDim, which is read at run time.
constexpr int kAnyDim = 0;

template <class T, Norm N, int Dim>
struct Space {
  using Scalar = T;
  static constexpr Norm kNorm = N;
  static constexpr int kDim = Dim;
  VAPGN_INLINE static int get_dim(int actual) { return Dim == kAnyDim ? actual : Dim; }
};

// Each of these calls visit(Space()), with the run-time arguments as its template arguments.
template <class T, int Dim, class Visit>
auto visit_norm(Metric metric, Visit visit) {
  return metric == Metric::kManhattan ? visit(Space<T, Norm::kManhattan, Dim>())
                                      : visit(Space<T, Norm::kSquared, Dim>());
}

template <int Dim, class Visit>
auto visit_space(bool is_float64, Metric metric, Visit visit) {
  return is_float64 ? visit_norm<double, Dim>(metric, visit)
                    : visit_norm<float, Dim>(metric, visit);
}

template <class Visit>
auto visit_space(bool is_float64, Metric metric, int dim, Visit visit) {
  return dim == 3 ? visit_space<3>(is_float64, metric, visit)
                  : visit_space<kAnyDim>(is_float64, metric, visit);
}

}  // namespace vapgn::VAPGN_BACKEND
