// Small kernels that are correct unless told to commit a fault, which the checker must then name.
#include <string>

#include "common/cuda/collectives.cuh"
#include "common/cuda/scratch.cuh"

namespace vapgn::cuda {
namespace {

constexpr int kBlocks = 3, kThreads = 64, kCount = kBlocks * kThreads;

// test_checker.py has the same order.
enum Fault {
  kNone,
  kMissingBarrier,
  kMissingWarpBarrier,
  kMissingAtomic,
  kMissingFence,
  kInputOverrun,
  kScratchOverrun,
  kSharedOverrun,
  kUnclearedScratch,
  kUnclearedShared,
  kUnwrittenOutput,
  kWrittenInput,
  kMisalignedLoad,
  kDivergentBarrier,
  kDivergentShuffle,
};

struct Workspace {
  unsigned *sum, *finished_blocks, *staged;
};

__global__ void clear_counters(Workspace workspace, Fault fault) {
  if (fault != kUnclearedScratch) *workspace.sum = 0;
  *workspace.finished_blocks = 0;
}

// Passes each input through shared and global memory, and writes their sum twice: once from
// atomics, and once from the last block to finish.
__global__ void sum_inputs(const unsigned* input, unsigned* output, Workspace workspace,
                           Fault fault) {
  struct Tiles {
    unsigned by_warp[kThreads], by_block[kThreads];
  };
  Tiles& tiles = get_shared<Tiles>();
  const int t = threadIdx.x, i = blockIdx.x * kThreads + t;

  unsigned value = input[i + (fault == kInputOverrun)];
  if (fault == kWrittenInput) const_cast<unsigned*>(input)[i] = 0;
  if (fault == kMisalignedLoad) value = *reinterpret_cast<const uint64_t*>(input + 1);
  if (fault != kUnclearedShared || t != 5) tiles.by_warp[t] = value;
  if (fault != kMissingWarpBarrier) __syncwarp();
  unsigned* by_block = tiles.by_block + (fault == kSharedOverrun);
  by_block[t] = tiles.by_warp[t ^ 1];
  if (fault == kDivergentBarrier && t == 0) return;
  if (fault != kMissingBarrier) __syncthreads();
  value = by_block[kThreads - 1 - t];
  workspace.staged[i + (fault == kScratchOverrun)] = value;

  if (fault != kDivergentShuffle || t != 3) value = warp_reduce(value, Add());
  if (get_lane_index() == 0)
    fault == kMissingAtomic ? * workspace.sum += value : atomicAdd(workspace.sum, value);

  if (fault == kMissingFence) {
    __syncthreads();
    if (!__syncthreads_or(t == 0 && atomicAdd(workspace.finished_blocks, 1u) == kBlocks - 1))
      return;
  } else if (!is_last_block(workspace.finished_blocks, kBlocks)) {
    return;
  }
  value = block_reduce(workspace.staged, kCount, 0u, Add());
  if (t == 0) output[0] = *workspace.sum;
  if (t == 1 && fault != kUnwrittenOutput) output[1] = value;
}

}  // namespace

// Returns what the checker found, or "".
extern "C" const char* run_with_fault(Fault fault, const unsigned* input, unsigned* output,
                                      void* memory, size_t bytes) {
  static std::string message;
  const Context context{0, nullptr, memory, bytes};
  Scratch scratch(context);
  const Workspace workspace{scratch.allocate<unsigned>(1), scratch.allocate<unsigned>(1),
                            scratch.allocate<unsigned>(kCount)};
  try {
    launch(clear_counters, {1, 1}, context, workspace, fault);
    launch(sum_inputs, {kBlocks, kThreads}, context, input, output, workspace, fault);
    return "";
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  }
}

}  // namespace vapgn::cuda
