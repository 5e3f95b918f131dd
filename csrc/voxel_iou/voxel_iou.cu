// Voxel IoU in CUDA. A tile stays in registers while every threshold is counted, so up to about ten
// thresholds it is bound by memory. Integer counts merge by atomics, in any order.
#include "common/cuda/collectives.cuh"
#include "common/cuda/scratch.cuh"
#include "common/cuda/tile.cuh"
#include "voxel_iou/counts.h"

namespace vapgn::cuda {
namespace {

using Count = unsigned long long;

template <class T>
struct Workspace {
  T* cutoffs;                 // (threshold_count)
  Count* counters;            // (batch, get_counter_count(p))
  unsigned* finished_blocks;  // (batch)
};

// Cutoffs are passed as kernel arguments, because a copy from the host could not be put in a graph.
template <class T>
struct ThresholdChunk {
  T cutoffs[kTileThreads];
  int first, count;
};

template <class T>
__global__ void initialize_workspace(const __grid_constant__ ThresholdChunk<T> chunk, VoxelIou p,
                                     Workspace<T> workspace) {
  const int64_t i = int64_t(blockIdx.x) * kTileThreads + threadIdx.x;
  if (i < chunk.count) workspace.cutoffs[chunk.first + i] = chunk.cutoffs[i];
  if (i < p.batch * get_counter_count(p)) workspace.counters[i] = 0;
  if (i < p.batch) workspace.finished_blocks[i] = 0;
}

struct BlockCounters {
  unsigned at[kFirstThreshold + 2 * kMaxThresholds];
};

// Adds a warp's packed counts: their low halves to pair[0] and their high halves to pair[1].
VAPGN_DEVICE void add_packed_counts(unsigned* pair, unsigned increments) {
  increments = warp_reduce(increments, Add());
  const int lane = get_lane_index();
  if (lane < 2)
    atomicAdd(pair + lane, lane == 0 ? increments & kLowHalfMask : increments >> kHalfWordBits);
}

// `parts` blocks share each sample, and the last of them to finish scores it.
template <class T>
__global__ void __launch_bounds__(kTileThreads)
    count_voxels(VoxelIou p, Workspace<T> workspace, int parts) {
  unsigned* block_counters = get_shared<BlockCounters>().at;
  for (int i = threadIdx.x; i < get_counter_count(p); i += kTileThreads) block_counters[i] = 0;
  __syncthreads();

  const int64_t b = blockIdx.x / parts, end = (b + 1) * p.voxels;
  int64_t begin = b * p.voxels + int64_t(blockIdx.x % parts) * kTileSize;
  for (; begin < end; begin += int64_t(parts) * kTileSize) {
    // NaN is above no cutoff, so it pads the prediction. It is subtracted from the count below.
    const Tile<T> x(p.prediction, begin, end, kNaN<T>), t(p.target, begin, end, 0);
    unsigned increments[kItems], truth_and_nans = 0;
    VAPGN_UNROLL
    for (int i = 0; i < kItems; i++) {
      increments[i] = get_packed_increment(t.items[i]);
      const bool is_nan = x.items[i] != x.items[i] || t.items[i] != t.items[i];
      truth_and_nans += increments[i] - !is_nan;
    }
    add_packed_counts(block_counters + kNaNCount, truth_and_nans);
    for (int k = 0; k < p.threshold_count; k++) {
      const T cutoff = workspace.cutoffs[k];
      unsigned sum = 0;
      VAPGN_UNROLL
      for (int i = 0; i < kItems; i++) sum += x.items[i] >= cutoff ? increments[i] : 0;
      add_packed_counts(block_counters + kFirstThreshold + 2 * k, sum);
    }
    if (threadIdx.x == 0 && end - begin < kTileSize) {
      atomicSub(block_counters + kNaNCount, unsigned(kTileSize - (end - begin)));
    }
  }
  __syncthreads();

  Count* counters = workspace.counters + b * get_counter_count(p);
  for (int i = threadIdx.x; i < get_counter_count(p); i += kTileThreads) {
    atomicAdd(counters + i, Count(block_counters[i]));
  }
  if (!is_last_block(workspace.finished_blocks + b, parts)) return;
  for (int k = threadIdx.x; k < p.threshold_count; k += kTileThreads) {
    static_cast<T*>(p.iou)[b * p.threshold_count + k] = compute_iou<T>(counters, k);
  }
}

template <class T>
size_t run_iou(const VoxelIou& p, const Context& context) {
  Scratch scratch(context);
  const Workspace<T> workspace{scratch.allocate<T>(p.threshold_count),
                               scratch.allocate<Count>(p.batch * get_counter_count(p)),
                               scratch.allocate<unsigned>(p.batch)};
  if (const size_t bytes = scratch.get_required_bytes()) return bytes;

  // A block's own counters have 32 bits, which bounds its part of a sample.
  const int64_t blocks_to_fill =
      count_resident_blocks(count_voxels<T>, kTileThreads, open_device(context)) / p.batch;
  const int parts =
      max(min(blocks_to_fill, ceil_div(p.voxels, kTileSize)), p.voxels / INT32_MAX + 1);
  for (int first = 0; first < p.threshold_count; first += kTileThreads) {
    ThresholdChunk<T> chunk{{}, first, min(kTileThreads, p.threshold_count - first)};
    for (int k = 0; k < chunk.count; k++) chunk.cutoffs[k] = compute_cutoff<T>(p, first + k);
    launch(initialize_workspace<T>,
           {ceil_div(p.batch * get_counter_count(p), kTileThreads), kTileThreads}, context, chunk,
           p, workspace);
  }
  launch(count_voxels<T>, {p.batch * parts, kTileThreads}, context, p, workspace, parts);
  return 0;
}

}  // namespace

size_t voxel_iou(const VoxelIou& p, const Context& context) {
  if (p.batch == 0) return 0;
  return needs_float64(p.prediction, p.target) ? run_iou<double>(p, context)
                                               : run_iou<float>(p, context);
}

}  // namespace vapgn::cuda
