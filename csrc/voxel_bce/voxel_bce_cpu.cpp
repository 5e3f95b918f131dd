// Voxel BCE on the CPU. Bound by the arithmetic of the two polynomials in term.h.
//
// A chunk takes one pass for exp and another for the rest. In a single loop the dependency chain
// is too long for out-of-order execution to overlap enough iterations.
#include "common/cpu/buffer.h"
#include "common/cpu/chunk_buffer.h"
#include "common/cpu/threads.h"
#include "voxel_bce/term.h"

namespace vapgn::VAPGN_BACKEND {
namespace {

constexpr int64_t kTaskSize = 64 * kChunkSize;

// Calls visit(begin, count, get_term) for each chunk, in order within a task. get_term(i) is the
// vector of losses, or with kIsGradient of their derivatives, at begin + i.
template <class T, bool kIsGradient, class Visit>
void for_each_chunk(const VoxelBce& p, Visit visit) {
  parallel_ranges(p.count, kTaskSize, [&](int64_t first, int64_t end) {
    const T pos_weight = get_pos_weight<T>(p);
    ChunkBuffer<T> logits, target, exponentials;
    for (int64_t begin = first; begin < end; begin += kChunkSize) {
      const int count = min<int64_t>(kChunkSize, end - begin);
      const T* x = logits.read(p.logits, begin, count, kPaddingLogit<T>);
      const T* e =
          exponentials.fill(count, [=](int i) { return compute_negative_exp(abs(load(x + i))); });
      target.visit(p.target, begin, count, 0, [&](auto load_target) {
        visit(begin, count, [=](int i) {
          if constexpr (kIsGradient) {
            return compute_bce_gradient(load(x + i), load_target(i), pos_weight, load(e + i));
          } else {
            return compute_bce_loss(load(x + i), load_target(i), pos_weight, load(e + i));
          }
        });
      });
    }
  });
}

// For an output that has one element per voxel.
void prepare_output(const VoxelBce& p) {
  const DType dtype = p.out.dtype;
  const int element_size = dtype == DType::kFloat64 ? 8 : dtype == DType::kFloat32 ? 4 : 2;
  prefer_huge_pages(p.out.data, p.count * element_size);
}

template <class T>
void compute_losses(const VoxelBce& p) {
  prepare_output(p);
  for_each_chunk<T, false>(p, [&](int64_t begin, int count, auto get_loss) {
    ChunkBuffer<T> output;
    output.write(p.out, begin, count, get_loss);
  });
}

template <class T>
void compute_reduced_loss(const VoxelBce& p) {
  using V = Vector<T>;
  struct alignas(64) TaskSum {
    double value;
  };
  const int64_t task_count = ceil_div(p.count, kTaskSize);
  Buffer<TaskSum> task_sums(task_count);
  for (int64_t task = 0; task < task_count; task++) task_sums[task].value = 0;
  for_each_chunk<T, false>(p, [&](int64_t begin, int count, auto get_loss) {
    V lane_sums{};
#pragma GCC unroll 4
    for (int i = 0; i < count; i += kLanes<T>) {
      lane_sums = fma(get_loss(i), splat<V>(kSumScale), lane_sums);
    }
    double chunk_sum = 0;
    for (int lane = 0; lane < kLanes<T>; lane++) chunk_sum += lane_sums[lane];
    task_sums[begin / kTaskSize].value += chunk_sum;
  });
  double sum = 0;
  for (int64_t task = 0; task < task_count; task++) sum += task_sums[task].value;
  *static_cast<T*>(p.out.data) = sum / get_divisor(p) / kSumScale;
}

template <class T>
void run_forward(const VoxelBce& p) {
  p.reduction == Reduction::kNone ? compute_losses<T>(p) : compute_reduced_loss<T>(p);
}

template <class T>
void run_backward(const VoxelBce& p) {
  prepare_output(p);
  for_each_chunk<T, true>(p, [&](int64_t begin, int count, auto get_gradient) {
    ChunkBuffer<T> output, grad_output;
    if (p.reduction == Reduction::kNone) {
      const T* scales = grad_output.read(make_array<T>(p.grad_output), begin, count, 0);
      output.write(p.out, begin, count, [=](int i) { return get_gradient(i) * load(scales + i); });
    } else {
      const T scale = *static_cast<const T*>(p.grad_output) / get_divisor(p);
      output.write(p.out, begin, count, [=](int i) { return get_gradient(i) * scale; });
    }
  });
}

}  // namespace

size_t voxel_bce_forward(const VoxelBce& p, const Context&) {
  needs_float64(p.logits, p.target) ? run_forward<double>(p) : run_forward<float>(p);
  return 0;
}

size_t voxel_bce_backward(const VoxelBce& p, const Context&) {
  needs_float64(p.logits, p.target) ? run_backward<double>(p) : run_backward<float>(p);
  return 0;
}

}  // namespace vapgn::VAPGN_BACKEND
