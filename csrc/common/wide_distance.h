// Distances whose squares overflow or underflow T.
//
// All such distances compare equal in a search, as inf or as about 0, so it may return the wrong
// neighbour. Those queries are searched again with WideDistance, which scales by a power of two.
#pragma once

#include "common/cloud.h"
#include "common/distance.h"

namespace vapgn::VAPGN_BACKEND {

template <class T>
constexpr T kMinNormal = std::numeric_limits<T>::min();

// Whether a searched distance has the full precision of T.
template <class T>
VAPGN_INLINE bool is_in_range(T searched_distance) {
  return (searched_distance >= kMinNormal<T>)&(searched_distance < kInfinity<T>);
}

template <class T>
VAPGN_INLINE bool is_same_point(const T* a, const T* b, int dim) {
  bool is_same = true;
  for (int k = 0; k < dim; k++) is_same &= a[k] == b[k];
  return is_same;
}

template <class T>
struct WideDistance {
  // Three quarters of the exponent range, which brings both ends of it to normal squares.
  static constexpr T kScale = sizeof(T) == 4 ? 0x1p96 : 0x1p768;

  T scaled;  // the searched distance after the differences are multiplied by kScale^-range
  std::make_signed_t<Bits<T>> range;  // -1 after an underflow, 1 after an overflow, otherwise 0

  VAPGN_INLINE static WideDistance compute(Metric metric, const T* a, const T* b, int dim) {
    const auto compute_scaled = [&](T coordinate_scale, T difference_scale) {
      const auto get_difference = [&](int k) {
        return (a[k] * coordinate_scale - b[k] * coordinate_scale) * difference_scale;
      };
      return metric == Metric::kManhattan ? compute_distance<Norm::kManhattan>(dim, get_difference)
                                          : compute_distance<Norm::kSquared>(dim, get_difference);
    };
    const T unscaled = compute_scaled(1, 1);
    if (is_in_range(unscaled)) return {unscaled, 0};
    if (unscaled < 1) return {compute_scaled(1, kScale), -1};
    return {compute_scaled(1 / kScale, 1), 1};
  }

  // Rounded to T, so it may still be inf or 0.
  VAPGN_INLINE T convert_to(Metric metric) const {
    const T factor = range == 0 ? 1 : range > 0 ? kScale : 1 / kScale;
    return convert_to_metric(metric, scaled) * factor * (metric == Metric::kSquared ? factor : 1);
  }
};

template <class T>
struct WideNeighbor {
  WideDistance<T> distance;
  Bits<T> index;

  VAPGN_INLINE bool operator<(const WideNeighbor& other) const {
    if (distance.range != other.distance.range) return distance.range < other.distance.range;
    return precedes(distance.scaled, index, other.distance.scaled, other.index);
  }
};

// Whether the k sorted neighbours of a query may be wrong or their distances inexact. A distance of
// 0 to an identical point, as between duplicates, is exact. get_neighbor(slot) has searched
// distances.
template <class T, class GetNeighbor>
VAPGN_INLINE bool needs_wide_search(const T* query, Cloud<T> targets, int k,
                                    GetNeighbor get_neighbor) {
  const int count = min(k, targets.length);
  if (get_neighbor(count - 1).distance == kInfinity<T>) return true;
  for (int slot = 0; slot < count; slot++) {
    const Neighbor<T> neighbor = get_neighbor(slot);
    if (!(neighbor.distance < kMinNormal<T>)) break;
    // A caller can forge a tree, and so an index.
    if (unsigned(neighbor.index) >= unsigned(targets.length)) return true;
    if (!is_same_point(query, targets[neighbor.index], targets.dim)) return true;
  }
  return false;
}

}  // namespace vapgn::VAPGN_BACKEND
