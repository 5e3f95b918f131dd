// Voxel BCE in CUDA, a tile at a time. Each direction reads the inputs once, and is bound by memory
// or, with 16-bit logits, by instruction issue.
#include "common/cuda/collectives.cuh"
#include "common/cuda/scratch.cuh"
#include "common/cuda/tile.cuh"
#include "voxel_bce/term.h"

namespace vapgn::cuda {
namespace {

// Calls visit(begin, logits, target) for each of this block's tiles.
template <class T, class Visit>
VAPGN_DEVICE void for_each_tile(const VoxelBce& p, Visit visit) {
  const int64_t stride = int64_t(gridDim.x) * kTileSize;
  for (int64_t begin = int64_t(blockIdx.x) * kTileSize; begin < p.count; begin += stride) {
    Tile<T> logits(p.logits, begin, p.count, kPaddingLogit<T>);
    visit(begin, logits, Tile<T>(p.target, begin, p.count, 0));
  }
}

VAPGN_DEVICE void store_block_sum(double sum, double* block_sums) {
  sum = block_reduce(sum, Add());
  if (threadIdx.x == 0) block_sums[blockIdx.x] = sum;
}

// Writes each voxel's loss, or each block's sum of them.
template <class T>
__global__ void __launch_bounds__(kTileThreads) compute_losses(VoxelBce p, double* block_sums) {
  const T pos_weight = get_pos_weight<T>(p);
  double sum = 0;
  for_each_tile<T>(p, [&](int64_t begin, Tile<T>& x, const Tile<T>& t) {
    T tile_sum = 0;
    VAPGN_UNROLL
    for (int i = 0; i < kItems; i++) {
      x.items[i] = compute_bce_loss(x.items[i], t.items[i], pos_weight);
      tile_sum = fma(x.items[i], T(kSumScale), tile_sum);
    }
    sum += tile_sum;
    if (p.reduction == Reduction::kNone) x.write(make_array<T>(p.out.data), begin, p.count);
  });
  if (p.reduction != Reduction::kNone) store_block_sum(sum, block_sums);
}

// The usual case, a reduced loss against a mask, with the dtypes fixed so that all of a thread's
// loads are in flight together. A thread takes 16 bytes of the mask at a time.
constexpr int kMaskPackSize = 16;

template <class Stored>
__global__ void __launch_bounds__(kTileThreads) sum_mask_losses(VoxelBce p, double* block_sums) {
  struct alignas(16) LogitPack {
    Stored at[kMaskPackSize];
  };
  struct alignas(16) MaskPack {
    unsigned words[kMaskPackSize / 4];
  };
  const float pos_weight = get_pos_weight<float>(p);
  const float pos_sign = pos_weight == 0 ? 0 : -1;  // with no weight, an infinite error costs 0
  const auto add_loss = [&](float x, bool is_occupied, float sum) {
    const float linear = ::fmaxf(is_occupied ? x * pos_sign : x, 0);
    const float loss = linear + compute_log1p(compute_negative_exp(abs(x)));
    return fma(loss, is_occupied ? pos_weight * float(kSumScale) : float(kSumScale), sum);
  };

  const int64_t thread = int64_t(blockIdx.x) * kTileThreads + threadIdx.x;
  const int64_t pack_count = p.count / kMaskPackSize;
  double sum = 0;
  for (int64_t i = thread; i < pack_count; i += gridDim.x * kTileThreads) {
    const LogitPack x = static_cast<const LogitPack*>(p.logits.data)[i];
    const MaskPack t = static_cast<const MaskPack*>(p.target.data)[i];
    float sums[2] = {};
    VAPGN_UNROLL
    for (int j = 0; j < kMaskPackSize; j++) {
      sums[j % 2] = add_loss(x.at[j], t.words[j / 4] & 0xffu << j % 4 * 8, sums[j % 2]);
    }
    sum += sums[0] + sums[1];
  }
  if (const int64_t i = pack_count * kMaskPackSize + thread; i < p.count) {
    sum += add_loss(static_cast<const Stored*>(p.logits.data)[i],
                    static_cast<const uint8_t*>(p.target.data)[i], 0);
  }
  store_block_sum(sum, block_sums);
}

template <class T>
__global__ void __launch_bounds__(kTileThreads)
    reduce_block_sums(VoxelBce p, const double* block_sums, int count) {
  const double sum = block_reduce(block_sums, count, 0.0, Add());
  if (threadIdx.x == 0) *static_cast<T*>(p.out.data) = sum / get_divisor(p) / kSumScale;
}

template <class T>
__global__ void __launch_bounds__(kTileThreads) compute_gradients(VoxelBce p) {
  const T pos_weight = get_pos_weight<T>(p);
  const bool is_reduced = p.reduction != Reduction::kNone;
  const T scale = is_reduced ? *static_cast<const T*>(p.grad_output) / get_divisor(p) : 1;
  for_each_tile<T>(p, [&](int64_t begin, Tile<T>& x, const Tile<T>& t) {
    VAPGN_UNROLL
    for (int i = 0; i < kItems; i++) {
      x.items[i] = compute_bce_gradient(x.items[i], t.items[i], pos_weight) * scale;
    }
    if (!is_reduced) {
      const Tile<T> grad_output(make_array<T>(p.grad_output), begin, p.count, 0);
      VAPGN_UNROLL
      for (int i = 0; i < kItems; i++) x.items[i] *= grad_output.items[i];
    }
    x.write(p.out, begin, p.count);
  });
}

// As many blocks as run concurrently, which then stride over the tiles.
template <class Kernel>
Grid get_grid(Kernel kernel, const VoxelBce& p, const Context& context) {
  const int resident_blocks = count_resident_blocks(kernel, kTileThreads, open_device(context));
  return {min<int64_t>(ceil_div(p.count, kTileSize), resident_blocks), kTileThreads};
}

auto select_forward_kernel(const VoxelBce& p) {
  if (needs_float64(p.logits, p.target)) return compute_losses<double>;
  const bool is_aligned = (uintptr_t(p.logits.data) | uintptr_t(p.target.data)) % 16 == 0;
  if (p.reduction == Reduction::kNone || p.target.dtype != DType::kByte || !is_aligned) {
    return compute_losses<float>;
  }
  if (p.logits.dtype == DType::kFloat32) return sum_mask_losses<float>;
  return p.logits.dtype == DType::kFloat16 ? &sum_mask_losses<Float16> : &sum_mask_losses<BFloat16>;
}

}  // namespace

size_t voxel_bce_forward(const VoxelBce& p, const Context& context) {
  const bool is_reduced = p.reduction != Reduction::kNone;
  const auto kernel = select_forward_kernel(p);
  const Grid grid = get_grid(kernel, p, context);
  Scratch scratch(context);
  double* block_sums = is_reduced ? scratch.allocate<double>(grid.blocks) : nullptr;
  if (const size_t bytes = scratch.get_required_bytes()) return bytes;
  launch(kernel, grid, context, p, block_sums);
  if (is_reduced) {
    launch(needs_float64(p.logits, p.target) ? reduce_block_sums<double> : reduce_block_sums<float>,
           {1, kTileThreads}, context, p, block_sums, int(grid.blocks));
  }
  return 0;
}

size_t voxel_bce_backward(const VoxelBce& p, const Context& context) {
  const auto kernel =
      needs_float64(p.logits, p.target) ? compute_gradients<double> : compute_gradients<float>;
  launch(kernel, get_grid(kernel, p, context), context, p);
  return 0;
}

}  // namespace vapgn::cuda
