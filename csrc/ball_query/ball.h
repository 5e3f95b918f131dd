// The radius, the choice between a scan and the BVH, and the outputs, on both devices.
#pragma once

#include "ball_query/ball_query.h"
#include "common/wide_distance.h"
#include "knn/layout.h"

namespace vapgn::VAPGN_BACKEND {

template <class T>
struct Ball {
  WideDistance<T> squared_radius;

  explicit Ball(double radius) {
    const auto square = [](double x) { return T(x) * T(x); };
    constexpr double kScale = WideDistance<T>::kScale;
    if (radius == 0 || is_in_range(square(radius))) {
      squared_radius = {square(radius), 0};
    } else if (radius < 1) {  // a positive radius always contains a coincident point
      squared_radius = {max(square(radius * kScale), kMinNormal<T>), -1};
    } else {
      squared_radius = {square(radius / kScale), 1};
    }
  }

  // Otherwise squared distances in T compare correctly with get_limit(), even if they overflow.
  VAPGN_INLINE bool is_wide() const { return squared_radius.range != 0; }
  VAPGN_INLINE T get_limit() const { return squared_radius.scaled; }

  // The test for a wide ball, which also computes the squared distance.
  VAPGN_INLINE bool contains_wide(const T* query, const T* target, int dim, T& distance) const {
    const auto wide = WideDistance<T>::compute(Metric::kSquared, query, target, dim);
    distance = wide.convert_to(Metric::kSquared);
    return WideNeighbor<T>{wide, 0} < WideNeighbor<T>{squared_radius, 0};
  }
};

// A scan in row order stops at the k-th hit, so its cost falls as a ball holds more targets, while
// the BVH's cost rises. Each query starts with a scan, and changes to the BVH if hits are too rare.
// The constants were fitted on the CPU.
class ScanBudget {
 public:
  ScanBudget(Algorithm algorithm, int target_count, int k)
      : rows_per_hit_(algorithm == Algorithm::kTree
                          ? 0
                          : 24 + 1000 / k + int(std::sqrt(0.4 * target_count / k))) {}

  static ScanBudget make_unlimited() { return ScanBudget(INT32_MAX); }

  VAPGN_INLINE bool is_exhausted(int scanned_rows, int hit_count) const {
    return scanned_rows >= int64_t(rows_per_hit_) * (hit_count + 2);
  }

 private:
  explicit ScanBudget(int rows_per_hit) : rows_per_hit_(rows_per_hit) {}

  int rows_per_hit_;
};

// The outputs of one pair of clouds, k slots for each row of x.
template <class T>
class BallOutputs {
 public:
  VAPGN_INLINE BallOutputs(const BallQuery& p, int64_t b)
      : k(p.search.clouds.k),
        distance_(static_cast<T*>(p.distance) + b * count_results(p.search.clouds, 0)),
        index_(p.index + b * count_results(p.search.clouds, 0)),
        saved_indices_(p.search.saved_indices + get_indices_offset(p.search.clouds, b, 0)) {}

  VAPGN_INLINE void write_hit(int row, int slot, T distance, int target) const {
    write(row * k + slot, distance, target, target);
  }

  // Writes every `step`-th slot from `first_slot` on as unused.
  VAPGN_INLINE void write_unused(const PairHeader& pair, int row, int first_slot, int step) const {
    Neighbor<T> result = get_default_result<T>(pair, 0, row);
    if (!pair.is_invalid) result.index = -1;
    const int end = (row + 1) * k;
    for (int i = row * k + first_slot; i < end; i += step)
      write(i, result.distance, result.index, -1);
  }

  // For the CPU, before it writes rows out of order.
  void prefetch_row(int row) const {
    constexpr int kMaxSlots = 64, kSlotsPerCacheLine = 64 / sizeof(int64_t);
    for (int slot = 0; slot < min(k, kMaxSlots); slot += kSlotsPerCacheLine) {
      __builtin_prefetch(distance_ + row * k + slot, 1);
      __builtin_prefetch(index_ + row * k + slot, 1);
      __builtin_prefetch(saved_indices_ + row * k + slot, 1);
    }
  }

  int k;

 private:
  VAPGN_INLINE void write(int i, T distance, int index, int saved_index) const {
    distance_[i] = distance, index_[i] = index, saved_indices_[i] = saved_index;
  }

  T* distance_;
  int64_t* index_;
  int32_t* saved_indices_;
};

}  // namespace vapgn::VAPGN_BACKEND
