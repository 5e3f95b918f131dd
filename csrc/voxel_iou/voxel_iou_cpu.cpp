// Voxel IoU on the CPU. Bound by memory: one pass over a chunk counts its first threshold, and each
// further threshold costs a compare and an add on data that is already in the L1 cache.
#include <algorithm>
#include <vector>

#include "common/cpu/chunk_buffer.h"
#include "common/cpu/threads.h"
#include "voxel_iou/counts.h"

namespace vapgn::VAPGN_BACKEND {
namespace {

using Count = unsigned long long;

// A task's counts must fit in half a word.
constexpr int64_t kTaskSize = 64 * kChunkSize;
static_assert(kTaskSize <= kLowHalfMask);

// Adds the voxels [first, end) of the flattened grids to one sample's counters.
template <class T>
void count_range(const VoxelIou& p, const T* cutoffs, int64_t first, int64_t end, Count* counters) {
  using V = Vector<T>;
  using Counts = Bits<V>;
  ChunkBuffer<T> prediction, target;
  Counts increments[kChunkSize / kLanes<T>], total{}, nans{}, occupied[kMaxThresholds];
  std::fill_n(occupied, p.threshold_count, Counts{});
  int padding_count = 0;
  for (int64_t begin = first; begin < end; begin += kChunkSize) {
    const int count = min<int64_t>(kChunkSize, end - begin);
    const int vector_count = ceil_div(count, kLanes<T>);
    // The padding is NaN, which fails every threshold. It is subtracted from the NaN count below.
    const T* x = prediction.read(p.prediction, begin, count, kNaN<T>);
    padding_count = vector_count * kLanes<T> - count;
    const auto select_occupied = [&](int v, T cutoff) {
      return load(x + v * kLanes<T>) >= cutoff ? increments[v] : Counts{};
    };
    target.visit(p.target, begin, count, 0, [&](auto load_target) {
      Counts sum{};
      for (int v = 0; v < vector_count; v++) {
        const V value = load(x + v * kLanes<T>), truth = load_target(v * kLanes<T>);
        total += increments[v] = get_packed_increment(truth);
        nans -= Counts((value != value) | (truth != truth));
        sum += select_occupied(v, cutoffs[0]);
      }
      occupied[0] += sum;
    });
    for (int k = 1; k < p.threshold_count; k++) {
      Counts sum{};
      for (int v = 0; v < vector_count; v++) sum += select_occupied(v, cutoffs[k]);
      occupied[k] += sum;
    }
  }

  const auto add_count = [&](int counter, Count amount) {
    __atomic_fetch_add(counters + counter, amount, __ATOMIC_RELAXED);
  };
  add_count(kNaNCount, reduce_add(nans) - padding_count);
  add_count(kTargetCount, reduce_add(total) >> kHalfWordBits);
  for (int k = 0; k < p.threshold_count; k++) {
    add_count(kFirstThreshold + 2 * k, reduce_add(occupied[k]) & kLowHalfMask);
    add_count(kFirstThreshold + 2 * k + 1, reduce_add(occupied[k]) >> kHalfWordBits);
  }
}

template <class T>
void run_iou(const VoxelIou& p) {
  std::vector<T> cutoffs(p.threshold_count);
  for (int k = 0; k < p.threshold_count; k++) cutoffs[k] = compute_cutoff<T>(p, k);
  const int counter_count = get_counter_count(p);
  std::vector<Count> counters(p.batch * counter_count);

  const int64_t ranges_per_sample = ceil_div(p.voxels, kTaskSize);
  const int64_t ranges_per_task = max<int64_t>(1, kTaskSize / max<int64_t>(p.voxels, kChunkSize));
  parallel_ranges(p.batch * ranges_per_sample, ranges_per_task, [&](int64_t first, int64_t end) {
    for (int64_t range = first; range < end; range++) {
      const int64_t b = range / ranges_per_sample;
      const int64_t begin = b * p.voxels + range % ranges_per_sample * kTaskSize;
      count_range(p, cutoffs.data(), begin, min(begin + kTaskSize, (b + 1) * p.voxels),
                  &counters[b * counter_count]);
    }
  });

  T* iou = static_cast<T*>(p.iou);
  for (int64_t b = 0; b < p.batch; b++) {
    for (int k = 0; k < p.threshold_count; k++) {
      *iou++ = compute_iou<T>(&counters[b * counter_count], k);
    }
  }
}

}  // namespace

size_t voxel_iou(const VoxelIou& p, const Context&) {
  needs_float64(p.prediction, p.target) ? run_iou<double>(p) : run_iou<float>(p);
  return 0;
}

}  // namespace vapgn::VAPGN_BACKEND
