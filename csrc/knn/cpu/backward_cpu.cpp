// The gradient on the CPU. A task owns a range of rows and sums each row's gradient terms in index
// order, in float64. So no two tasks write one element, and the bits do not depend on how the rows
// are divided. Bound by the latency of the gathers.
#include <algorithm>

#include "common/cpu/batch.h"
#include "common/cpu/buffer.h"
#include "knn/gradient.h"

namespace vapgn::VAPGN_BACKEND {
namespace {

constexpr int kMinRows = 1 << 13;
constexpr int kMaxCachedRows = 1 << 17;  // the rows of larger clouds are prefetched
constexpr int kPrefetchDistance = 24;

// The gradient of rows [begin, end) of one cloud, all of them within its length.
template <class S, class T = typename S::Scalar>
void compute_rows(const KnnBackward& p, const PairHeader& pair, int64_t b, int side, int begin,
                  int end, T* __restrict gradient) {
  const Metric metric = p.clouds.metric;
  const int dim = S::get_dim(p.clouds.dim), edges_per_row = p.clouds.k;
  const Cloud<T> cloud = get_cloud<T, S::kDim>(p.clouds, pair, b, side);
  const Cloud<T> other_cloud = get_cloud<T, S::kDim>(p.clouds, pair, b, 1 - side);
  const Edges<T> outgoing(p, pair, b, side), incoming(p, pair, b, 1 - side);
  const bool uses_prefetch =
      edges_per_row == 1 && max(cloud.length, other_cloud.length) > kMaxCachedRows;

  Buffer<double> buffer(int64_t(end - begin) * dim);
  double* __restrict sums = buffer.data();
  std::fill_n(sums, int64_t(end - begin) * dim, 0.0);
  for (int j = incoming.begin; j < incoming.end; j++) {
    if (uses_prefetch && j + kPrefetchDistance < incoming.end) {
      const unsigned next = unsigned(incoming.get_target_unchecked(j + kPrefetchDistance)) - begin;
      const int64_t row = next < unsigned(end - begin) ? next : 0;
      __builtin_prefetch(cloud[begin + row]);
      __builtin_prefetch(sums + row * dim, 1);
    }
    const int i = incoming.get_target_unchecked(j);
    if (unsigned(i) - unsigned(begin) >= unsigned(end - begin)) continue;
    const GradientTerm<S> term(metric, dim, cloud[i], other_cloud[get_row(edges_per_row, j)],
                               incoming.get_weight(j));
    for (int k = 0; k < dim; k++) sums[int64_t(i - begin) * dim + k] += term[k];
  }
  for (int i = begin; i < end; i++, sums += dim) {
    if (uses_prefetch) {
      __builtin_prefetch(other_cloud[max(0, outgoing.get_target(i + kPrefetchDistance))]);
    }
    T* out = gradient + int64_t(i) * dim;
    for (int k = 0; k < dim; k++) out[k] = sums[k];
    add_outgoing_terms<S>(metric, cloud, other_cloud, outgoing, i, out);
  }
}

template <class S>
void compute_pair(const KnnBackward& p, int64_t b) {
  using T = typename S::Scalar;
  const PairHeader pair = load_pair_header(p, b);
  for (int side = 0; side < 2; side++) {
    if (!p.gradient[side]) continue;
    const int64_t dim = p.clouds.dim, size = p.clouds.size[side], length = pair.length[side];
    T* gradient = static_cast<T*>(p.gradient[side]) + b * size * dim;
    prefer_huge_pages(gradient, size * dim * sizeof(T));
    std::fill(gradient + length * dim, gradient + size * dim, T(0));
    if (pair.is_invalid) {
      std::fill_n(gradient, length * dim, kNaN<T>);
      continue;
    }
    // Every task reads all incoming edges, so there are no more tasks than threads.
    const int64_t rows_per_task = max<int64_t>(kMinRows, ceil_div(length, thread_count()));
    parallel_ranges(length, rows_per_task, [&](int begin, int end) {
      compute_rows<S>(p, pair, b, side, begin, end, gradient);
    });
  }
}

}  // namespace

size_t knn_backward(const KnnBackward& p, const Context&) {
  const Clouds& c = p.clouds;
  visit_space(c.is_float64, c.metric, c.dim, [&](auto space) {
    for_each_batch_item(c.batch, c.size[0] + c.size[1],
                        [&](int64_t b) { compute_pair<decltype(space)>(p, b); });
  });
  return 0;
}

}  // namespace vapgn::VAPGN_BACKEND
