// The distances and indices of the k nearest neighbours, on the CPU.
#include <algorithm>

#include "common/cpu/batch.h"
#include "common/cpu/buffer.h"
#include "knn/cpu/search_cpu.h"

namespace vapgn::VAPGN_BACKEND {
namespace {

// Applies max_distance to one side, widens its saved indices, and fills the results that were not
// searched.
template <class T>
void write_outputs(const KnnForward& p, int64_t b, int side, T* distances) {
  const Clouds& c = p.search.clouds;
  const PairHeader pair = get_saved_header(p.search, b);
  const int count = count_results(c, side), searched_count = count_searched_results(c, pair, side);
  int32_t* saved_indices = p.search.saved_indices + get_indices_offset(c, b, side);
  int64_t* indices = p.index[side] + b * count;
  const T max_distance = convert_length<T>(c.metric, p.search.max_distance);
  parallel_ranges(count, 1 << 15, [&](int begin, int end) {
    const int middle = std::clamp(searched_count, begin, end);
    for (int i = begin; max_distance < kInfinity<T> && i < middle; i++) {
      const Neighbor<T> result = apply_max_distance({distances[i], saved_indices[i]}, max_distance);
      distances[i] = result.distance, saved_indices[i] = result.index;
    }
    std::copy(saved_indices + begin, saved_indices + middle, indices + begin);
    for (int i = middle; i < end; i++) {
      const Neighbor<T> result = get_default_result<T>(pair, side, get_row(c.k, i));
      distances[i] = result.distance, indices[i] = result.index;
    }
  });
}

template <class T>
void run_forward(const KnnForward& p) {
  const Clouds& c = p.search.clouds;
  prefer_huge_pages(p.search.saved_indices, get_header_offset(c, c.batch) * sizeof(int32_t));
  for (int side = 0; side < c.sides; side++) {
    prefer_huge_pages(p.distance[side], c.batch * count_results(c, side) * sizeof(T));
    prefer_huge_pages(p.index[side], c.batch * count_results(c, side) * sizeof(int64_t));
  }
  for_each_batch_item(c.batch, c.size[0] + c.size[1], [&](int64_t b) {
    T* const distances[2] = {static_cast<T*>(p.distance[0]) + b * count_results(c, 0),
                             static_cast<T*>(p.distance[1]) + b * count_results(c, 1)};
    search_pair(p.search, b, distances);
    for (int side = 0; side < c.sides; side++) write_outputs(p, b, side, distances[side]);
  });
}

}  // namespace

size_t knn_forward(const KnnForward& p, const Context&) {
  check_lengths(p.search);
  p.search.clouds.is_float64 ? run_forward<double>(p) : run_forward<float>(p);
  return 0;
}

}  // namespace vapgn::VAPGN_BACKEND
