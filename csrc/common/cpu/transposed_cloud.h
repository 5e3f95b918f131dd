// A copy of a cloud for scans that have a point in each lane. It is cut into chunks of consecutive
// points, and each chunk is stored axis by axis. The last is padded with infinitely distant points.
#pragma once

#include "common/cloud.h"
#include "common/cpu/buffer.h"
#include "common/cpu/threads.h"
#include "common/distance.h"

namespace vapgn::VAPGN_BACKEND {

template <class T, int kDim>
class TransposedCloud {
 public:
  // Enough vectors to hide the latency of their sums, and at most a point for each bit of a word.
  static constexpr int kVectors = kLanes<T> <= 8 ? 8 : 4, kChunkSize = kVectors * kLanes<T>;

  // Copies get_point(0) to get_point(length - 1), and reuses the memory of earlier calls.
  template <class GetPoint>
  void assign(int length, int dim, GetPoint get_point) {
    chunk_count_ = ceil_div(length, kChunkSize), dim_ = dim;
    const int64_t size = int64_t(chunk_count_) * kChunkSize * dim;
    if (size > capacity_) values_ = Buffer<T>(capacity_ = max(size, 2 * capacity_));
    parallel_ranges(chunk_count_, 1 + (1 << 11) / dim, [&](int begin, int end) {
      for (int chunk = begin; chunk < end; chunk++) {
        T* __restrict values = get_chunk(chunk);
        const int first = chunk * kChunkSize, count = min(kChunkSize, length - first);
        for (int i = 0; i < count; i++) {
          const T* point = get_point(first + i);
          for (int64_t k = 0; k < get_dim(); k++) values[k * kChunkSize + i] = point[k];
        }
        for (int64_t k = 0; k < get_dim(); k++) {
          for (int i = count; i < kChunkSize; i++) values[k * kChunkSize + i] = kInfinity<T>;
        }
      }
    });
  }

  void assign(Cloud<T> cloud) {
    assign(cloud.length, cloud.dim,
           [=](int i) { return cloud.points + int64_t(i) * (kDim == kAnyDim ? cloud.dim : kDim); });
  }

  int count_chunks() const { return chunk_count_; }

  // The squared distances from `point` to the points of a chunk.
  VAPGN_INLINE void compute_distances(int chunk, const T* point,
                                      Vector<T> (&distances)[kVectors]) const {
    const T* values = get_chunk(chunk);
    VAPGN_UNROLL
    for (Vector<T>& distance : distances) distance = get_zero_distance<Vector<T>>();
    for (int k = 0; k < get_dim(); k++, values += kChunkSize) {
      VAPGN_UNROLL
      for (int v = 0; v < kVectors; v++) {
        const Vector<T> difference = point[k] - load(values + v * kLanes<T>);
        distances[v] = add_axis<Norm::kSquared>(distances[v], difference);
      }
    }
  }

 private:
  VAPGN_INLINE int get_dim() const { return kDim == kAnyDim ? dim_ : kDim; }
  VAPGN_INLINE T* get_chunk(int64_t chunk) const {
    return values_.data() + chunk * kChunkSize * get_dim();
  }

  Buffer<T> values_;
  int64_t capacity_ = 0;
  int chunk_count_ = 0, dim_ = 0;
};

}  // namespace vapgn::VAPGN_BACKEND
