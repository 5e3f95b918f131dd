// One pair of clouds as an auction reads it, on both devices: with a role for each cloud, and
// scaled by a power of two so that no cost overflows.
#pragma once

#include "common/wide_distance.h"
#include "emd/emd.h"
#include "knn/layout.h"

namespace vapgn::VAPGN_BACKEND {

enum Role { kBidders, kTargets };

// An auction in T scales the largest coordinate to just below 2^kFrameExponent<T>.
template <class T>
constexpr int kFrameExponent = sizeof(T) == 4 ? 32 : 448;

struct AuctionPair {
  const void* points[2];  // for each Role
  int length, dim;
  bool is_float64, is_invalid;
  bool is_swapped;  // whether y bids for x
  double scale[2];  // their product, which may overflow, leads to the frame of float64
  double diameter, target_diameter;  // of the bounding boxes, in that frame

  // x bids for y. find_max(count, get_value) returns the largest get_value(i) for i < count.
  template <class FindMax>
  VAPGN_DEVICE static AuctionPair create(const Clouds& c, const PairHeader& header, int64_t b,
                                         FindMax find_max) {
    const int64_t offset = b * c.size[0] * c.dim * (c.is_float64 ? 8 : 4);
    AuctionPair pair{{static_cast<const char*>(c.points[0]) + offset,
                      static_cast<const char*>(c.points[1]) + offset},
                     header.length[0],
                     c.dim,
                     c.is_float64};
    const double magnitude = find_max(int64_t(pair.length) * c.dim, [&](int64_t i) {
      const double x = pair.read(kBidders, i), y = pair.read(kTargets, i);
      return is_finite(x) && is_finite(y) ? max(abs(x), abs(y)) : kInfinity<double>;
    });
    pair.is_invalid = header.is_invalid || magnitude == kInfinity<double>;
    if (!pair.needs_auction()) return pair;
    const int shift = magnitude > 0 ? kFrameExponent<double> - 1 - ::ilogb(magnitude) : 0;
    pair.scale[0] = ::ldexp(1.0, shift / 2), pair.scale[1] = ::ldexp(1.0, shift - shift / 2);
    return pair;
  }

  // Measures the clouds, and makes the more compact one the targets. Prices then span a smaller
  // range, so a collapsed cloud needs few phases.
  template <class FindMax>
  VAPGN_DEVICE void assign_roles(Metric metric, FindMax find_max) {
    double x_size = 0, y_size = 0, union_size = 0;
    const auto add_extent = [&](double& size, double extent) {
      size += metric == Metric::kManhattan ? extent : extent * extent;
    };
    for (int k = 0; k < dim; k++) {
      const auto find_end = [&](Role role, double sign) {
        return find_max(length, [&](int i) { return sign * get_coordinate<double>(role, i, k); });
      };
      const double x_high = find_end(kBidders, 1), x_negated_low = find_end(kBidders, -1);
      const double y_high = find_end(kTargets, 1), y_negated_low = find_end(kTargets, -1);
      add_extent(x_size, x_high + x_negated_low);
      add_extent(y_size, y_high + y_negated_low);
      add_extent(union_size, max(x_high, y_high) + max(x_negated_low, y_negated_low));
    }
    const auto to_length = [&](double size) {
      return metric == Metric::kManhattan ? size : sqrt(size);
    };
    diameter = to_length(union_size), target_diameter = to_length(min(x_size, y_size));
    is_swapped = x_size < y_size;
    if (!is_swapped) return;
    const void* x = points[kBidders];
    points[kBidders] = points[kTargets], points[kTargets] = x;
  }

  VAPGN_INLINE bool needs_auction() const { return !is_invalid && length > 0; }

  // Converts a length in the frame of float64 to the frame of T.
  template <class T>
  VAPGN_INLINE static double change_frame(double length) {
    static_assert(kFrameExponent < float > -kFrameExponent<double> == -416);
    return sizeof(T) == 4 ? length * 0x1p-416 : length;
  }

  template <class T>
  VAPGN_INLINE double scale_to_frame(double value) const {
    return change_frame<T>(value * scale[0] * scale[1]);
  }

  // Axes past `dim` are 0, so that the code for three dimensions also serves fewer.
  template <class T>
  VAPGN_INLINE T get_coordinate(Role role, int row, int k) const {
    return k < dim ? T(scale_to_frame<T>(read(role, int64_t(row) * dim + k))) : 0;
  }

  VAPGN_INLINE double read(Role role, int64_t i) const {
    return is_float64 ? static_cast<const double*>(points[role])[i]
                      : static_cast<const float*>(points[role])[i];
  }
};

// Calls visit(Space()) for an auction in T.
template <class T, class Visit>
auto visit_auction_space(const Clouds& c, Visit visit) {
  return c.dim <= 3 ? visit_norm<T, 3>(c.metric, visit) : visit_norm<T, kAnyDim>(c.metric, visit);
}

// Records that a bidder's row is matched to a target's row.
VAPGN_INLINE void store_match(const AuctionPair& pair, int bidder, int target, int64_t* index) {
  index[pair.is_swapped ? target : bidder] = pair.is_swapped ? bidder : target;
}

// Writes the results of one row of x. Unless the pair is invalid, store_match has set its index.
template <class T>
VAPGN_INLINE void write_result(const MatchPoints& p, const PairHeader& header, int64_t b, int row) {
  const Clouds& c = p.search.clouds;
  const int64_t position = b * c.size[0] + row;
  const bool is_used = row < header.length[0], is_matched = is_used && !header.is_invalid;
  T distance = is_used ? kNaN<T> : 0;
  if (is_matched) {
    const T* x = get_cloud<T>(c, header, b, 0)[row];
    const T* y = get_cloud<T>(c, header, b, 1)[p.index[position]];
    distance = WideDistance<T>::compute(c.metric, x, y, c.dim).convert_to(c.metric);
  } else {
    p.index[position] = is_used ? row : -1;
  }
  static_cast<T*>(p.distance)[position] = distance;
  p.search.saved_indices[get_indices_offset(c, b, 0) + row] = is_matched ? p.index[position] : -1;
}

}  // namespace vapgn::VAPGN_BACKEND
