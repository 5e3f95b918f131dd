// Brute force on the CPU: both directions from one pass over the pairs.
//
// One cloud's points, the rows, are in vector lanes, and the other's, the columns, are broadcast
// against them. The loop is bound by arithmetic, at 8 operations a vector in three dimensions, so
// it tracks only the chunk of points that won and the index is recovered afterwards.
#pragma once

#include <algorithm>

#include "common/cpu/buffer.h"
#include "common/cpu/threads.h"
#include "knn/cpu/search_cpu.h"

namespace vapgn::VAPGN_BACKEND {

template <class S>
class BruteForce {
  using T = typename S::Scalar;
  using V = Vector<T>;
  using Ids = Bits<V>;
  static constexpr int kWidth = kLanes<T>;
  static constexpr int kDepth = 4;  // the consecutive rows in one lane of a tile
  static constexpr int kTile = kDepth * kWidth;
  static constexpr int kChunk = 16;   // the columns between two updates of the winning chunk
  static constexpr int kPanel = 128;  // the columns whose minima stay in the first-level cache
  static constexpr double kMinTaskPairs = 1 << 18;  // pairs of points

 public:
  static void search(Cloud<T> x, Cloud<T> y, NeighborArrays<T> x_results,
                     NeighborArrays<T> y_results) {
    // Threads divide the columns and each keeps a result for every row, so the smaller cloud is the
    // rows.
    if (x.length > y.length) return search(y, x, y_results, x_results);
    const BruteForce rows(x);
    const int panels = ceil_div(y.length, kPanel);
    const double task_count = double(round_up(x.length, kTile)) * y.length / kMinTaskPairs;
    const int parts = std::clamp<double>(task_count, 1, min(panels, min(thread_count(), 64)));
    const int part_size = ceil_div(panels, parts) * kPanel,
              used_parts = ceil_div(y.length, part_size);

    Buffer<Minima> minima(int64_t(used_parts) * rows.tiles_);
    parallel_ranges(y.length, part_size, [&](int begin, int end) {
      rows.sweep(y, begin, end, &minima[int64_t(begin / part_size) * rows.tiles_], y_results);
    });
    if (!x_results) return;
    const Axes columns(y);
    parallel_ranges(rows.tiles_, 64, [&](int begin, int end) {
      for (int tile = begin; tile < end; tile++) {
        for (int part = 1; part < used_parts; part++) {
          minima[tile].merge(minima[int64_t(part) * rows.tiles_ + tile]);
        }
        rows.resolve_tile(tile, minima[tile], columns, x_results);
      }
    });
  }

 private:
  // A cloud's points, one axis after another, with the last repeated so that a chunk can be loaded
  // from any of them. A repeat never wins, because ties go to the lowest index.
  struct Axes {
    int64_t stride;
    Buffer<T> values;

    explicit Axes(Cloud<T> cloud)
        : stride(round_up(cloud.length, kTile) + kChunk), values(stride * cloud.dim) {
      const int dim = S::get_dim(cloud.dim), count = cloud.length;
      const T* __restrict from = cloud.points;
      T* __restrict to = values.data();
      for (int64_t i = 0; i < count; i++) {
        for (int k = 0; k < dim; k++) to[k * stride + i] = from[i * dim + k];
      }
      for (int k = 0; k < dim; k++) {
        std::fill(to + k * stride + count, to + (k + 1) * stride, cloud[count - 1][k]);
      }
    }

    // The first of Count points from `start` that is at `min_distance` from `query`.
    template <int Count>
    VAPGN_INLINE Neighbor<T> find_point(const T* query, int dim, int start, T min_distance) const {
      unsigned lanes = 0;
      VAPGN_UNROLL
      for (int i = 0; i < Count; i += kWidth) {
        const V d = compute_distance<S::kNorm>(S::get_dim(dim), [&](int k) {
          return load(&values[k * stride + start + i]) - query[k];
        });
        lanes |= get_less_equal_mask(d, splat<V>(min_distance)) << i;
      }
      return {min_distance, start + get_first_lane(lanes)};
    }
  };

  // For each row of a tile, the minimum distance so far and the first column of the chunk it is in.
  struct Minima {
    V distance[kDepth];
    Ids start[kDepth];

    void merge(const Minima& other) {
      for (int r = 0; r < kDepth; r++) {
        update_minimum(distance[r], start[r], other.distance[r], other.start[r]);
      }
    }
  };

  // For one column and each lane, the minimum distance so far and the tile it is in.
  struct ColumnMinima {
    V distance;
    Ids tile;
  };

  explicit BruteForce(Cloud<T> rows)
      : rows_(rows),
        tiles_(ceil_div(rows.length, kTile)),
        axes_(rows),
        packed_(int64_t(tiles_) * rows.dim * kTile) {
    T* __restrict to = packed_.data();
    for (int tile = 0; tile < tiles_; tile++) {
      for (int k = 0; k < rows.dim; k++, to += kTile) {
        const T* __restrict from = &axes_.values[k * axes_.stride + tile * kTile];
        for (int lane = 0; lane < kWidth; lane++) {
          for (int r = 0; r < kDepth; r++) to[r * kWidth + lane] = from[lane * kDepth + r];
        }
      }
    }
  }

  // All rows against the columns [begin, end), whose results it writes.
  void sweep(Cloud<T> columns, int begin, int end, Minima* minima,
             NeighborArrays<T> results) const {
    for (int tile = 0; tile < tiles_; tile++) {
      std::fill_n(minima[tile].distance, kDepth, splat<V>(kInfinity<T>));
      std::fill_n(minima[tile].start, kDepth, splat<Ids>(begin));
    }
    ColumnMinima panel[kPanel];
    InterruptPoller poller;
    for (int first = begin; first < end; first += kPanel) {
      const int count = min(kPanel, end - first);
      std::fill_n(panel, count, ColumnMinima{splat<V>(kInfinity<T>), Ids{}});
      for (int tile = 0; tile < tiles_; tile++) {
        sweep_tile(tile, columns[first], first, count, minima[tile], panel);
        poller.add_work(int64_t(kTile * kPanel) * rows_.dim);
      }
      if (!results) continue;
      for (int j = 0; j < count; j++)
        results.set(first + j, resolve_column(columns[first + j], panel[j]));
    }
  }

  void sweep_tile(int tile, const T* __restrict column, int first, int count,
                  Minima& __restrict minima, ColumnMinima* __restrict panel) const {
    const int dim = S::get_dim(rows_.dim);
    const T* __restrict rows = &packed_[int64_t(tile) * dim * kTile];
    const Ids tile_id = splat<Ids>(tile);
    for (int chunk = 0; chunk < count; chunk += kChunk) {
      V best[kDepth];
      VAPGN_UNROLL
      for (int r = 0; r < kDepth; r++) best[r] = minima.distance[r];
      const int end = min(chunk + kChunk, count);
      int j = chunk;
      // In many dimensions the rows do not stay in registers, so two columns share each load.
      for (; S::kDim == kAnyDim && j + 2 <= end; j += 2) {
        sweep_columns<2>(rows, column + int64_t(j) * dim, tile_id, best, panel + j);
      }
      for (; j < end; j++)
        sweep_columns<1>(rows, column + int64_t(j) * dim, tile_id, best, panel + j);
      VAPGN_UNROLL
      for (int r = 0; r < kDepth; r++) {
        update_minimum(minima.distance[r], minima.start[r], best[r], splat<Ids>(first + chunk));
      }
    }
  }

  // A tile's rows against Count consecutive columns.
  template <int Count>
  VAPGN_INLINE void sweep_columns(const T* __restrict rows, const T* __restrict columns, Ids tile,
                                  V (&best)[kDepth], ColumnMinima* __restrict panel) const {
    const int64_t dim = S::get_dim(rows_.dim);
    V d[Count * kDepth];
    VAPGN_UNROLL
    for (int i = 0; i < Count * kDepth; i++) d[i] = get_zero_distance<V>();
    for (int64_t k = 0; k < dim; k++) {
      VAPGN_UNROLL
      for (int i = 0; i < Count * kDepth; i++) {
        const V row = load(rows + k * kTile + i % kDepth * kWidth);
        d[i] = add_axis<S::kNorm>(d[i], row - columns[i / kDepth * dim + k]);
      }
    }
    VAPGN_UNROLL
    for (int i = 0; i < Count * kDepth; i++) {
      best[i % kDepth] = min_nonnegative(best[i % kDepth], d[i]);
    }
    VAPGN_UNROLL
    for (int j = 0; j < Count; j++) {
      const V* column_distances = d + j * kDepth;
      const V nearest = min_nonnegative(min_nonnegative(column_distances[0], column_distances[1]),
                                        min_nonnegative(column_distances[2], column_distances[3]));
      update_minimum(panel[j].distance, panel[j].tile, nearest, tile);
    }
  }

  VAPGN_INLINE Neighbor<T> resolve_column(const T* column, const ColumnMinima& minima) const {
    const V nearest = reduce_min(minima.distance);
    unsigned lanes = get_less_equal_mask(minima.distance, nearest);
    int start = INT32_MAX;
    do {
      const int lane = get_first_lane(lanes);
      start = min(start, int(minima.tile[lane]) * kTile + lane * kDepth);
    } while (lanes &= lanes - 1);
    return axes_.template find_point<kDepth>(column, rows_.dim, start, nearest[0]);
  }

  void resolve_tile(int tile, const Minima& minima, const Axes& columns,
                    NeighborArrays<T> results) const {
    const int count = min(kTile, rows_.length - tile * kTile);
    for (int i = 0; i < count; i++) {
      const int row = tile * kTile + i, lane = i / kDepth, r = i % kDepth;
      results.set(row, columns.template find_point<kChunk>(
                           rows_[row], rows_.dim, minima.start[r][lane], minima.distance[r][lane]));
    }
  }

  Cloud<T> rows_;
  int tiles_;
  Axes axes_;
  Buffer<T> packed_;  // (tile, axis, depth, lane)
};

}  // namespace vapgn::VAPGN_BACKEND
