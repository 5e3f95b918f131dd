// The voxel counters and the IoU that is computed from them, on both devices.
#pragma once

#include "common/arithmetic.h"
#include "voxel_iou/voxel_iou.h"

namespace vapgn::VAPGN_BACKEND {

// The minimum stored value that counts as occupied. Converting the threshold to a logit avoids a
// sigmoid per voxel, which could saturate.
template <class T>
T compute_cutoff(const VoxelIou& p, int index) {
  const double threshold = p.thresholds[index];
  if (!p.from_logits) return threshold;
  const double logit = std::log(threshold / (1 - threshold));
  return T(logit) < logit ? std::nextafter(T(logit), kInfinity<T>) : T(logit);
}

// Two small counts are packed in one word, so that one conditional add updates both. The low half
// counts voxels, and the high half those of them that are occupied in the target.
constexpr unsigned kHalfWordBits = 16, kLowHalfMask = (1u << kHalfWordBits) - 1;

template <class V>
VAPGN_INLINE Bits<V> get_packed_increment(V target) {
  return target >= Element<V>(0.5) ? splat<Bits<V>>(1 + (1u << kHalfWordBits)) : splat<Bits<V>>(1);
}

// A sample's counters are these two, and then (predicted, intersection) for each threshold.
enum Counter { kNaNCount, kTargetCount, kFirstThreshold };

VAPGN_INLINE int get_counter_count(const VoxelIou& p) {
  return kFirstThreshold + 2 * p.threshold_count;
}

template <class T>
VAPGN_INLINE T compute_iou(const unsigned long long* counters, int threshold) {
  const unsigned long long* pair = counters + kFirstThreshold + 2 * threshold;
  const unsigned long long intersection = pair[1];
  const unsigned long long union_size = counters[kTargetCount] + pair[0] - intersection;
  if (counters[kNaNCount]) return kNaN<T>;
  return union_size == 0 ? T(1) : T(double(intersection) / double(union_size));
}

}  // namespace vapgn::VAPGN_BACKEND
