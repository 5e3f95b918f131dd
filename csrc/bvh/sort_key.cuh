// Short sort keys that order a cloud along a Hilbert curve, however unevenly it is distributed.
//
// A position on the curve has 63 bits, and each 8 would cost a pass of the sort. So a sorted sample
// of the cloud cuts the curve into intervals with about equally many points. A key is the index of
// a point's interval, and then its offset within that interval in a small floating-point format.
#pragma once

#include "bvh/hilbert.h"
#include "bvh/layout.cuh"

namespace vapgn::cuda {

constexpr int kIntervalBits = 8, kSampleCount = 1 << kIntervalBits;
constexpr int kOffsetExponentBits = 5;

template <class T>
struct CurveQuantizer {
  using Position = unsigned long long;

  T centre[kTreeDim], scale;
  Position boundaries[kSampleCount + 1];

  // Fits `out` to a cloud that is not empty. A block of kSampleCount threads calls this.
  VAPGN_DEVICE static void fit(Cloud<T> cloud, CurveQuantizer& out) {
    CurveQuantizer& fitted = get_shared<CurveQuantizer>();
    const Record<T> point = load_sample(cloud);
    const Box<T> bulk = compute_bulk_box(point);
    if (threadIdx.x == 0) {
      T radius = 0x1p-60;
      VAPGN_UNROLL
      for (int k = 0; k < kTreeDim; k++) {
        out.centre[k] = fitted.centre[k] = bulk.low.at[k] / 2 + bulk.high.at[k] / 2;
        radius = max(radius, 2 * abs(bulk.high.at[k] - bulk.low.at[k]));
      }
      out.scale = fitted.scale = 1 / radius;
      out.boundaries[kSampleCount] = Position(1) << 63;
    }
    __syncthreads();
    // The thread's index replaces the lowest bits, so that no two samples have the same rank.
    const Position position =
        fitted.get_position(point) / kSampleCount * kSampleCount + threadIdx.x;
    fitted.boundaries[threadIdx.x] = position;
    __syncthreads();
    int rank = 0;
    for (int i = 0; i < kSampleCount; i++) rank += fitted.boundaries[i] < position;
    out.boundaries[rank] = rank == 0 ? 0 : position;
  }

  // `key_bits` is at most 32.
  VAPGN_DEVICE unsigned compute_key(Record<T> point, int key_bits) const {
    const Position position = get_position(point);
    unsigned interval = 0;
    VAPGN_UNROLL
    for (int step = kSampleCount / 2; step > 0; step /= 2) {
      if (boundaries[interval + step] <= position) interval += step;
    }
    // An interval may span a long, empty part of the curve. Its points then lie near its ends, so
    // the offset is from the nearer end, with a precision that is relative above `min_offset`.
    const float from_start = position - boundaries[interval];
    const float from_end = boundaries[interval + 1] - position;
    const float min_offset =
        (from_start + from_end) * bit_cast<float>((127 - (1 << kOffsetExponentBits)) << 23);
    const unsigned magnitude =
        bit_cast<unsigned>(min(from_start, from_end) + min_offset) - bit_cast<unsigned>(min_offset);
    const unsigned aligned = magnitude << (8 - kOffsetExponentBits);  // below the top bit
    const unsigned offset = from_start < from_end ? aligned : ~aligned;
    const unsigned key = interval << (32 - kIntervalBits) | offset >> kIntervalBits;
    return key >> (32 - key_bits);
  }

 private:
  // One row from each of kSampleCount equal ranges. A hash varies its offset, because a regular
  // stride through a depth image would sample a single column.
  VAPGN_DEVICE static Record<T> load_sample(Cloud<T> cloud) {
    const unsigned range = get_lane_index() * (kSampleCount / kWarp) + get_warp_index();
    const unsigned fraction = range << (32 - kIntervalBits) | range * 0x9e3779b9 >> kIntervalBits;
    return make_record(cloud, uint64_t(fraction) * cloud.length >> 32);
  }

  // A box around most of the cloud. Each warp bounds its samples and the tightest bounds are kept,
  // so outliers do not move it.
  VAPGN_DEVICE static Box<T> compute_bulk_box(Record<T> sample) {
    struct WarpBoxes {
      Box<T> at[kSampleCount / kWarp];
    };
    WarpBoxes& boxes = get_shared<WarpBoxes>();
    Box<T> bulk = merge_boxes<T>({sample, sample});
    if (get_lane_index() == 0) boxes.at[get_warp_index()] = bulk;
    __syncthreads();
    for (const Box<T>& box : boxes.at) {
      VAPGN_UNROLL
      for (int k = 0; k < kTreeDim; k++) {
        bulk.low.at[k] = max(bulk.low.at[k], box.low.at[k]);
        bulk.high.at[k] = min(bulk.high.at[k], box.high.at[k]);
      }
    }
    return bulk;
  }

  // The inner half of the cells divide [-1, 1] evenly. The outer half hold all other numbers,
  // spaced as floats are, so that points far outside the bulk are still sorted.
  VAPGN_DEVICE static unsigned get_cell(float t) {
    constexpr int kLevels = kCurveLevels<Position>;
    constexpr unsigned kQuarter = 1u << (kLevels - 2), kHalf = 2 * kQuarter;
    const unsigned excess =
        (bit_cast<unsigned>(abs(t)) - bit_cast<unsigned>(1.f)) >> (32 - kLevels);
    const unsigned offset =
        abs(t) < 1 ? unsigned(abs(t) * kQuarter) : min(kQuarter + excess, kHalf - 1);
    return t < 0 ? kHalf - 1 - offset : kHalf + offset;
  }

  VAPGN_DEVICE Position get_position(Record<T> point) const {
    const auto get_axis_cell = [&](int k) { return get_cell((point.at[k] - centre[k]) * scale); };
    return compute_hilbert_key<Position>(get_axis_cell(0), get_axis_cell(1), get_axis_cell(2));
  }
};

}  // namespace vapgn::cuda
