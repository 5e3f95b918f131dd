// The CPU's sampler for small clouds and for any dimension: each sample updates every distance. The
// loop tracks only the chunk with the largest, whose row is recovered afterwards. Bound by vector
// arithmetic while the cloud fits the cache.
#pragma once

#include <algorithm>
#include <vector>

#include "common/cpu/transposed_cloud.h"
#include "farthest_points/sampling.h"

namespace vapgn::VAPGN_BACKEND {

template <class T, int kDim>
class ScanSampler {
  using V = Vector<T>;
  using Points = TransposedCloud<T, kDim>;
  static constexpr int kVectors = Points::kVectors, kChunkSize = Points::kChunkSize;
  static constexpr int kCoordinatesPerTask = 1 << 17;

 public:
  explicit ScanSampler(Cloud<T> cloud)
      : cloud_(cloud),
        distances_(round_up(cloud.length, kChunkSize)),
        chunks_per_task_(1 + kCoordinatesPerTask / kChunkSize / cloud.dim) {
    points_.assign(cloud);
    task_results_.resize(ceil_div(points_.count_chunks(), chunks_per_task_));
    std::fill_n(distances_.data(), round_up(cloud.length, kChunkSize), T(0));
    std::fill_n(distances_.data(), cloud.length, kInfinity<T>);
  }

  FarthestPoint<T> add_sample(int row) {
    poller_.add_work(int64_t(cloud_.length) * cloud_.dim);
    parallel_ranges(points_.count_chunks(), chunks_per_task_, [&](int begin, int end) {
      task_results_[begin / chunks_per_task_] = update_chunks(cloud_[row], begin, end);
    });
    FarthestPoint<T> farthest = task_results_[0];
    for (size_t i = 1; i < task_results_.size(); i++) {
      farthest = get_farther(farthest, task_results_[i]);
    }
    return farthest;
  }

 private:
  FarthestPoint<T> update_chunks(const T* __restrict sample, int begin, int end) const {
    V* __restrict distances = reinterpret_cast<V*>(distances_.data());
    V largest{};
    Bits<V> largest_chunk = splat<Bits<V>>(begin);
    for (int chunk = begin; chunk < end; chunk++) {
      V d[kVectors];
      points_.compute_distances(chunk, sample, d);
      V chunk_largest;
      VAPGN_UNROLL
      for (int v = 0; v < kVectors; v++) {
        V& distance = distances[chunk * kVectors + v];
        distance = min_nonnegative(distance, d[v]);
        chunk_largest = v == 0 ? distance : max(chunk_largest, distance);
      }
      largest_chunk = chunk_largest > largest ? splat<Bits<V>>(chunk) : largest_chunk;
      largest = max(largest, chunk_largest);
    }

    const V overall = reduce_max(largest);
    const int chunk = reduce_min(largest == overall ? largest_chunk : ~Bits<V>{})[0];
    uint64_t farthest_mask = 0;
    VAPGN_UNROLL
    for (int v = 0; v < kVectors; v++) {
      const uint64_t lanes = get_less_equal_mask(overall, distances[chunk * kVectors + v]);
      farthest_mask |= lanes << v * kLanes<T>;
    }
    return {overall[0], Bits<T>(chunk * kChunkSize + __builtin_ctzll(farthest_mask))};
  }

  Cloud<T> cloud_;
  Points points_;
  Buffer<T> distances_;  // padding has 0
  int chunks_per_task_;
  std::vector<FarthestPoint<T>> task_results_;
  InterruptPoller poller_;
};

}  // namespace vapgn::VAPGN_BACKEND
