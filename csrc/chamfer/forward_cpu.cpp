// The Chamfer loss on the CPU. Each pair's distances are reduced while they are still in the cache.
#include <algorithm>

#include "chamfer/loss.h"
#include "common/cpu/batch.h"
#include "common/cpu/buffer.h"
#include "knn/cpu/search_cpu.h"

namespace vapgn::VAPGN_BACKEND {
namespace {

constexpr int64_t kRowsPerTask = 1 << 15;

// The sum in float64, in an order that is the same for every SIMD level.
template <class T>
double sum_terms(const T* terms, int64_t count) {
  constexpr int kSums = 16;
  double sums[kSums] = {}, sum = 0;
  int64_t i = 0;
  for (; i + kSums <= count; i += kSums) {
    VAPGN_NO_UNROLL
    for (int j = 0; j < kSums; j++) sums[j] += terms[i + j];
  }
  for (; i < count; i++) sum += terms[i];
  for (double part : sums) sum += part;
  return sum;
}

// Clamps one side's distances in place, and reduces them.
template <class T>
PartialLoss reduce_side(const ChamferForward& p, int64_t b, int side, T* terms) {
  const Clouds& c = p.search.clouds;
  const Reduction reduction = p.reductions.points;
  const int length = count_searched_results(c, get_saved_header(p.search, b), side);
  const int task_count = ceil_div(length, kRowsPerTask);
  if (task_count == 0) return get_empty_loss();
  int32_t* indices = p.search.saved_indices + get_indices_offset(c, b, side);
  const Buffer<PartialLoss> task_losses(task_count);
  parallel_ranges(length, kRowsPerTask, [&, max_term = get_max_term<T>(p)](int begin, int end) {
    for (int i = begin; max_term < kInfinity<T> && i < end; i++) {
      indices[i] = terms[i] > max_term ? -1 : indices[i];
      terms[i] = min(terms[i], max_term);
    }
    if (reduction == Reduction::kMax) {
      const int row = std::max_element(terms + begin, terms + end) - terms;
      task_losses[begin / kRowsPerTask] = {terms[row], get_position(c, side, row)};
    } else {
      task_losses[begin / kRowsPerTask] = {sum_terms(terms + begin, end - begin), 0};
    }
  });
  PartialLoss loss = get_empty_loss();
  for (int i = 0; i < task_count; i++) loss = merge_losses(reduction, loss, task_losses[i]);
  return loss;
}

template <class T>
void run_forward(const ChamferForward& p) {
  const Clouds& c = p.search.clouds;
  prefer_huge_pages(p.search.saved_indices, get_header_offset(c, c.batch) * sizeof(int32_t));
  const Buffer<double> losses(c.batch);
  for_each_batch_item(c.batch, c.size[0] + c.size[1], [&](int64_t b) {
    const Buffer<T> terms(count_results(c, 0) + count_results(c, 1));
    T* const distances[2] = {terms.data(), terms.data() + count_results(c, 0)};
    search_pair(p.search, b, distances);
    const PartialLoss x = reduce_side(p, b, 0, distances[0]),
                      y = reduce_side(p, b, 1, distances[1]);
    losses[b] = finalize_pair_loss(p.reductions.points, get_saved_header(p.search, b), x, y);
  });
  T* loss = static_cast<T*>(p.loss);
  if (p.reductions.batch == Reduction::kNone) {
    std::copy_n(losses.data(), c.batch, loss);
  } else {
    *loss = sum_terms(losses.data(), c.batch) / get_batch_divisor(c, p.reductions);
  }
}

}  // namespace

size_t chamfer_forward(const ChamferForward& p, const Context&) {
  check_lengths(p.search);
  p.search.clouds.is_float64 ? run_forward<double>(p) : run_forward<float>(p);
  return 0;
}

}  // namespace vapgn::VAPGN_BACKEND
