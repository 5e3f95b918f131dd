// Farthest point sampling in CUDA: one launch, after the BVH's build if the sampler needs one. Each
// sample depends on the previous one, so a cloud has one block and is bound by latency.
#include "bvh/build.cuh"
#include "farthest_points/buckets.cuh"
#include "farthest_points/registers.cuh"
#include "farthest_points/scan.cuh"

namespace vapgn::cuda {
namespace {

template <class T, class Sampler>
__global__ void __launch_bounds__(kSamplingThreads, 1)
    sample_clouds(const __grid_constant__ FarthestPoints p,
                  const __grid_constant__ SamplerMemory<T> memory) {
  const SamplingTask<T> task(p, blockIdx.x);
  ThreadBlock block;
  const bool is_sampled =
      task.has_valid_arguments &&
      !(Sampler::kUsesBvh ? memory.trees.get_header(blockIdx.x).is_invalid
                          : has_coordinate(task.cloud, block, [](T x) { return !is_finite(x); }));
  const int count = is_sampled ? select_samples(task, Sampler(task.cloud, memory), block) : 0;
  complete_samples(task, count, reinterpret_cast<WideDistance<T>*>(memory.get_scratch()), block);
}

template <class T, class Sampler>
size_t launch_sampler(const FarthestPoints& p, const Context& context) {
  const Device device = open_device(context);
  Scratch scratch(context);
  SamplerMemory<T> memory{};
  // complete_samples reuses the sampler's scratch.
  const int64_t wide_count = p.size * int64_t(sizeof(WideDistance<T>) / sizeof(T));
  memory.scratch_stride = round_up(max(Sampler::count_scratch(p.size, p.dim), wide_count), kWarp);
  memory.scratch = scratch.allocate<T>(p.batch * memory.scratch_stride);
  if constexpr (Sampler::kUsesBvh) {
    BvhBuilder builder({p.points, p.lengths, nullptr, p.batch, p.size, p.dim, p.is_float64}, {}, {},
                       scratch, device, context);
    if (!scratch.get_required_bytes()) builder.build(context);
    memory.trees = builder.trees[0];
  }
  if (const size_t bytes = scratch.get_required_bytes()) return bytes;
  launch(sample_clouds<T, Sampler>, {p.batch, Sampler::count_threads(p.size)}, context, p, memory);
  return 0;
}

// The first sampler whose kMaxSize covers the clouds, or else the last.
template <class T, class Sampler, class... Larger>
size_t launch_smallest_sampler(const FarthestPoints& p, const Context& context) {
  if constexpr (sizeof...(Larger) > 0) {
    if (p.size > Sampler::kMaxSize) return launch_smallest_sampler<T, Larger...>(p, context);
  }
  return launch_sampler<T, Sampler>(p, context);
}

// The samplers' sizes are limited by the 128 registers of a thread.
template <class T>
size_t sample_batch(const FarthestPoints& p, const Context& context) {
  if (p.dim > kTreeDim) return launch_sampler<T, ScanSampler<T>>(p, context);
  const bool fits_registers = p.size <= RegisterSampler<T, 8>::kMaxSize;
  if (p.algorithm == Algorithm::kBruteForce ||
      (p.algorithm == Algorithm::kAutomatic && fits_registers)) {
    return launch_smallest_sampler<T, RegisterSampler<T, 4>, RegisterSampler<T, 8>, ScanSampler<T>>(
        p, context);
  }
  if constexpr (sizeof(T) == 4) {
    return launch_smallest_sampler<T, RegisterSampler<T, 16>, BucketSampler<T, 1, 1>,
                                   BucketSampler<T, 2, 4>, BucketSampler<T, 8, 8>>(p, context);
  } else {
    return launch_smallest_sampler<T, BucketSampler<T, 1, 1>, BucketSampler<T, 4, 2>>(p, context);
  }
}

}  // namespace

size_t sample_farthest_points(const FarthestPoints& p, const Context& context) {
  if (p.batch == 0 || p.k == 0) return 0;
  return p.is_float64 ? sample_batch<double>(p, context) : sample_batch<float>(p, context);
}

}  // namespace vapgn::cuda
