// Farthest point sampling on the CPU: validates each cloud and selects its sampler.
#include "common/cpu/checks.h"
#include "farthest_points/bvh_sampler_cpu.h"
#include "farthest_points/scan_cpu.h"

namespace vapgn::VAPGN_BACKEND {
namespace {

// The group of sampling.h.
struct SingleThread : InterruptPoller {
  static int get_rank() { return 0; }
  static int get_size() { return 1; }
  static void synchronize() {}
  static bool any(bool condition) { return condition; }

  template <class Value, class Combine>
  static Value reduce(Value value, Combine) {
    return value;
  }
};

// The costs are approximate, in nanoseconds on surfaces.
template <class T>
bool prefers_bvh(const FarthestPoints& p, double n, double k) {
  if (p.dim > kTreeDim) return false;
  if (p.algorithm != Algorithm::kAutomatic) return p.algorithm == Algorithm::kTree;
  return n * k / kLanes<T> > 25 * n + 200 * k;
}

template <class T>
int run_sampler(const FarthestPoints& p, const SamplingTask<T>& task, SingleThread& group) {
  if (task.sample_count == 0 || !is_all_finite(task.cloud)) return 0;
  if (prefers_bvh<T>(p, task.cloud.length, task.sample_count)) {
    return select_samples(task, BvhSampler<T>(task.cloud), group);
  }
  return p.dim == 3 ? select_samples(task, ScanSampler<T, 3>(task.cloud), group)
                    : select_samples(task, ScanSampler<T, kAnyDim>(task.cloud), group);
}

template <class T>
void sample_batch(const FarthestPoints& p) {
  for (int64_t b = 0; b < p.batch; b++) {
    const SamplingTask<T> task(p, b);
    if (task.has_valid_arguments || task.cloud.length == 0) continue;
    throw std::invalid_argument("start is " + std::to_string(task.start) + " for cloud " +
                                std::to_string(b) + " but must be from 0 to " +
                                std::to_string(task.cloud.length - 1) + ", a row in its length");
  }
  // Most of a cloud's work is sequential, so clouds share the threads unless there is only one.
  const int64_t clouds_per_task = 1 + (1 << 16) / (int64_t(p.size) * p.k + 1);
  parallel_ranges(p.batch, clouds_per_task, [&](int64_t begin, int64_t end) {
    SingleThread group;
    for (int64_t b = begin; b < end; b++) {
      const SamplingTask<T> task(p, b);
      const int count = run_sampler(p, task, group);
      Buffer<WideDistance<T>> scratch;
      if (count < task.sample_count) scratch = Buffer<WideDistance<T>>(task.cloud.length);
      complete_samples(task, count, scratch.data(), group);
    }
  });
}

}  // namespace

size_t sample_farthest_points(const FarthestPoints& p, const Context&) {
  check_lengths("lengths", p.lengths, p.batch, p.size);
  p.is_float64 ? sample_batch<double>(p) : sample_batch<float>(p);
  return 0;
}

}  // namespace vapgn::VAPGN_BACKEND
