// The CUDA sampler for any dimension: each sample updates every distance. A transposed copy of the
// cloud lets a thread load one coordinate of four points at once, coalesced across its warp. Bound
// by one multiprocessor's bandwidth to its caches.
#pragma once

#include "common/cuda/quad.cuh"
#include "farthest_points/block.cuh"

namespace vapgn::cuda {

template <class T>
class ScanSampler {
 public:
  static constexpr bool kUsesBvh = false;

  static int count_threads(int size) {
    return min(ceil_div(max(size, 1), 4 * kWarp) * kWarp, kSamplingThreads);
  }
  static int64_t count_scratch(int size, int dim) { return round_up<int64_t>(size, 4) * (dim + 1); }

  // Each thread reads only the quads that it writes here. The last repeats the last point.
  VAPGN_DEVICE ScanSampler(Cloud<T> cloud, const SamplerMemory<T>& memory)
      : cloud_(cloud),
        quad_count_(ceil_div(cloud.length, 4)),
        distances_(reinterpret_cast<Quad<T>*>(memory.get_scratch())) {
    for (int quad = threadIdx.x; quad < quad_count_; quad += blockDim.x) {
      distances_[quad] = {{kInfinity<T>, kInfinity<T>, kInfinity<T>, kInfinity<T>}};
      for (int k = 0; k < cloud.dim; k++) {
        Quad<T> values;
        VAPGN_UNROLL
        for (int i = 0; i < 4; i++) values.at[i] = cloud[min(4 * quad + i, cloud.length - 1)][k];
        get_coordinates(k, quad) = values;
      }
    }
  }

  VAPGN_DEVICE FarthestPoint<T> add_sample(int row) {
    const T* sample = cloud_[row];
    FarthestPoint<T> farthest{0, kNoId<T>};
    for (int quad = threadIdx.x; quad < quad_count_; quad += blockDim.x) {
      Quad<T> distances = distances_[quad], sums;
      VAPGN_UNROLL
      for (T& sum : sums.at) sum = get_zero_distance<T>();
      VAPGN_UNROLL_BY_4
      for (int k = 0; k < cloud_.dim; k++) {
        const Quad<T> values = get_coordinates(k, quad);
        VAPGN_UNROLL
        for (int i = 0; i < 4; i++) {
          sums.at[i] = add_axis<Norm::kSquared>(sums.at[i], sample[k] - values.at[i]);
        }
      }
      VAPGN_UNROLL
      for (int i = 0; i < 4; i++) {
        distances.at[i] = min(distances.at[i], sums.at[i]);
        farthest = get_farther(farthest, {distances.at[i], Bits<T>(4 * quad + i)});
      }
      distances_[quad] = distances;
    }
    return block_farthest_.find(find_warp_farthest(farthest));
  }

 private:
  VAPGN_DEVICE Quad<T>& get_coordinates(int64_t axis, int quad) const {
    return distances_[(1 + axis) * quad_count_ + quad];
  }

  Cloud<T> cloud_;
  int quad_count_;
  Quad<T>* distances_;  // followed by each axis
  BlockFarthest<T> block_farthest_;
};

}  // namespace vapgn::cuda
