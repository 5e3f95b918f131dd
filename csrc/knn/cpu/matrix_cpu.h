// Brute force for few points in very many dimensions, where the matrix of all distances is smaller
// than the padded copies that the other searches make. It reads the axes a block at a time.
#pragma once

#include <algorithm>
#include <vector>

#include "common/cpu/buffer.h"
#include "common/cpu/threads.h"
#include "knn/cpu/search_cpu.h"

namespace vapgn::VAPGN_BACKEND {

template <class T>
bool prefers_matrix(Cloud<T> x, Cloud<T> y) {
  return x.dim >= 4096 && max(x.length, y.length) <= 256;
}

// The k smallest of get_key(0) to get_key(count - 1), in order.
template <class GetKey>
auto select_smallest(int count, int k, GetKey get_key) {
  std::vector<decltype(get_key(0))> keys(count);
  for (int i = 0; i < count; i++) keys[i] = get_key(i);
  std::partial_sort(keys.begin(), keys.begin() + min(k, count), keys.end());
  keys.resize(min(k, count));
  return keys;
}

template <Norm N, class T>
void search_by_matrix(Cloud<T> x, Cloud<T> y, int k, NeighborArrays<T> x_results,
                      NeighborArrays<T> y_results) {
  using V = Vector<T>;
  constexpr int kWidth = kLanes<T>, kBlockAxes = 256, kRowsPerStep = 8;
  const int pitch = round_up(x.length, kRowsPerStep);
  const Buffer<V> matrix(pitch * ceil_div(y.length, kWidth));  // a row of y in each lane
  parallel_ranges(y.length, kWidth, [&](int begin, int end) {
    V* sums = &matrix[begin / kWidth * pitch];
    std::fill_n(sums, pitch, V{});
    InterruptPoller poller;
    for (int64_t first_axis = 0; first_axis < x.dim; first_axis += kBlockAxes) {
      const int axis_count = min<int64_t>(kBlockAxes, x.dim - first_axis);
      V block[kBlockAxes];
      for (int lane = 0; lane < kWidth; lane++) {
        const T* point = y[min(begin + lane, end - 1)] + first_axis;
        for (int axis = 0; axis < axis_count; axis++) block[axis][lane] = point[axis];
      }
      for (int first_row = 0; first_row < pitch; first_row += kRowsPerStep) {
        V d[kRowsPerStep];
        std::copy_n(sums + first_row, kRowsPerStep, d);
        for (int axis = 0; axis < axis_count; axis++) {
          VAPGN_UNROLL
          for (int r = 0; r < kRowsPerStep; r++) {
            const T* point = x[min(first_row + r, x.length - 1)] + first_axis;
            d[r] = add_axis<N>(d[r], block[axis] - point[axis]);
          }
        }
        std::copy_n(d, kRowsPerStep, sums + first_row);
      }
      poller.add_work(pitch * kWidth * kBlockAxes);
    }
  });

  const auto select = [&](int rows, int targets, NeighborArrays<T> results, auto get_distance) {
    for (int i = 0; results && i < rows; i++) {
      const auto nearest =
          select_smallest(targets, k, [&](int j) { return std::pair(get_distance(i, j), j); });
      for (int slot = 0; slot < k; slot++) {
        const auto [d, j] = slot < targets ? nearest[slot] : std::pair(kInfinity<T>, -1);
        results.set(i * k + slot, {d, j});
      }
    }
  };
  const auto get_entry = [&](int i, int j) -> T {
    return matrix[j / kWidth * pitch + i][j % kWidth];
  };
  select(x.length, y.length, x_results, get_entry);
  select(y.length, x.length, y_results, [&](int j, int i) { return get_entry(i, j); });
}

}  // namespace vapgn::VAPGN_BACKEND
