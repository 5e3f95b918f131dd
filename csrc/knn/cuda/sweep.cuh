// The inner loops of the CUDA brute force: a tile of rows against a tile of columns.
//
// Each lane keeps a chunk of rows in registers, and the columns are broadcast to it, so each
// distance serves both directions. The loop is bound by instruction issue. So it takes minima on
// the bits of the distances and tracks only the winning chunk, whose points are tested again later.
#pragma once

#include "common/cuda/collectives.cuh"
#include "knn/cuda/chunked_points.cuh"

namespace vapgn::cuda {

constexpr int kSweepWarps = 4;  // which share a tile's rows, and divide its columns
constexpr int kSweepThreads = kSweepWarps * kWarp;

template <class T>
constexpr int kRowTileSize = kChunkSize<T> * kWarp;

// A warp's shared memory.
template <class T>
union SweepBuffer {
  // For 32 columns, the minimum over each lane's rows. The padding avoids bank conflicts.
  Quad<Bits<T>> column_minima[kWarp][kWarp / 4 + 1];
  // For each row of the tile, the minimum over the warp's columns and the chunk that has it.
  Neighbor<Bits<T>> row_minima[kChunkSize<T>][kWarp + 1];
};

// The points of a tile, and its results so far, which cover the earlier tiles of its range.
template <class T>
struct Tile {
  ChunkedPoints<T> points;
  int first, count;
  Neighbor<T>* results;  // for the whole cloud, or null if this side is not searched
  bool has_results;

  // Records that point i is at `distance` from some point in `chunk` of the other tile. Tiles are
  // visited in ascending order, so an equal distance does not replace a result.
  template <Norm N>
  VAPGN_DEVICE void update_result(int dim, int i, Bits<T> distance, const Tile& other,
                                  int chunk) const {
    if (has_results && distance >= bit_cast<Bits<T>>(results[first + i].distance)) return;
    const int index = other.points.template find_point<N>(dim, chunk, points, i, distance);
    results[first + i] = {bit_cast<T>(distance), other.first + index};
  }
};

// A lane's chunk of rows. In a fixed dimension it is in registers. Otherwise it is read from the
// cache for every four columns.
template <class S, class T = typename S::Scalar>
class RowChunk {
  static constexpr int kChunk = kChunkSize<T>, kQuads = kChunk / 4;

 public:
  VAPGN_DEVICE RowChunk(const Tile<T>& rows, int dim)
      : points_(rows.points), chunk_(min(get_lane_index(), (rows.count - 1) / kChunk)), dim_(dim) {
    VAPGN_UNROLL
    for (int i = 0; i < S::kDim * kQuads; i++) {
      registers_[i] = points_.get_quad(i / kQuads, i % kQuads, chunk_);
    }
  }

  // The distances to one quad of columns.
  VAPGN_DEVICE void compute_distances(ChunkedPoints<T> columns, int chunk, int column_quad,
                                      T (&d)[4][kChunk]) const {
    VAPGN_UNROLL
    for (int i = 0; i < 4 * kChunk; i++) d[i / kChunk][i % kChunk] = get_zero_distance<T>();
    const auto add_axis_terms = [&](int axis) {
      const Quad<T> column = columns.get_quad(axis, column_quad, chunk);
      VAPGN_UNROLL
      for (int quad = 0; quad < kQuads; quad++) {
        const Quad<T> row = S::kDim == kAnyDim ? points_.get_quad(axis, quad, chunk_)
                                               : registers_[axis * kQuads + quad];
        VAPGN_UNROLL
        for (int i = 0; i < 16; i++) {
          T& sum = d[i / 4][4 * quad + i % 4];
          sum = add_axis<S::kNorm>(sum, row.at[i % 4] - column.at[i / 4]);
        }
      }
    };
    if constexpr (S::kDim == kAnyDim) {
      VAPGN_NO_UNROLL
      for (int axis = 0; axis < dim_; axis++) add_axis_terms(axis);
    } else {
      VAPGN_UNROLL
      for (int axis = 0; axis < S::kDim; axis++) add_axis_terms(axis);
    }
  }

 private:
  ChunkedPoints<T> points_;
  int chunk_, dim_;
  Quad<T> registers_[S::kDim == kAnyDim ? 1 : S::kDim * kQuads];
};

// The minimum of one column's 32 values, and the first lane that had it.
template <class Word>
VAPGN_DEVICE Neighbor<Word> find_min_lane(const Quad<Word>* minima) {
  Neighbor<Word> best{~Word(0), 0};
  VAPGN_UNROLL
  for (int quad = 0; quad < kWarp / 4; quad++) {
    const Word minimum = Quad<Word>(minima[quad]).get_min();
    if (minimum < best.distance) best = {minimum, quad};
  }
  const Quad<Word> values = minima[best.index];
  int lane = 3;
  VAPGN_UNROLL
  for (int i = 2; i >= 0; i--) lane = values.at[i] == best.distance ? i : lane;
  return {best.distance, 4 * best.index + lane};
}

// Updates the results of both tiles, or only of the rows. The last chunk of each tile is padded
// with repeats of its last point, which never win because ties go to the lowest index. The whole
// block calls this.
template <class S, bool kSearchesColumns, class T>
VAPGN_DEVICE void sweep_tiles(int dim, const Tile<T>& rows, const Tile<T>& columns,
                              SweepBuffer<T>* buffers) {
  using Word = Bits<T>;
  constexpr int kChunk = kChunkSize<T>;
  const int lane = get_lane_index();
  SweepBuffer<T>& buffer = buffers[get_warp_index()];
  const RowChunk<S> row_chunk(rows, dim);
  Word row_min[kChunk];
  int row_min_chunk[kChunk] = {};
  VAPGN_UNROLL
  for (int r = 0; r < kChunk; r++) row_min[r] = ~Word(0);

  const auto sweep_quad = [&](int chunk, int quad) {
    T d[4][kChunk];
    row_chunk.compute_distances(columns.points, chunk, quad, d);
    const auto get_bits = [&](int column, int r) { return bit_cast<Word>(d[column][r]); };
    VAPGN_UNROLL
    for (int i = 0; i < 2 * kChunk; i++) {
      const int column = i / kChunk * 2, r = i % kChunk;
      row_min[r] = min3(row_min[r], get_bits(column, r), get_bits(column + 1, r));
    }
    VAPGN_UNROLL
    for (int column = 0; kSearchesColumns && column < 4; column++) {
      Word minimum = min(get_bits(column, 0), get_bits(column, 1));
      VAPGN_UNROLL
      for (int r = 2; r < kChunk; r += 2) {
        minimum = min3(minimum, get_bits(column, r), get_bits(column, r + 1));
      }
      const int slot = unsigned(chunk) * kChunk % kWarp + 4 * quad + column;
      buffer.column_minima[slot][lane / 4].at[lane % 4] = minimum;
    }
  };

  for (int first = get_warp_index() * kWarp; first < columns.count; first += kSweepThreads) {
    const int end_chunk = ceil_div(min(first + kWarp, columns.count), kChunk);
    VAPGN_NO_UNROLL
    for (int chunk = first / kChunk; chunk < end_chunk; chunk++) {
      Word previous_min[kChunk];
      VAPGN_UNROLL
      for (int r = 0; r < kChunk; r++) previous_min[r] = row_min[r];
      VAPGN_NO_UNROLL
      for (int quad = 0; quad < kChunk / 4; quad++) sweep_quad(chunk, quad);
      VAPGN_UNROLL
      for (int r = 0; r < kChunk; r++) {
        if (row_min[r] < previous_min[r]) row_min_chunk[r] = chunk;
      }
    }
    if constexpr (kSearchesColumns) {
      __syncwarp();
      if (columns.results && first + lane < columns.count) {
        const auto [distance, chunk] = find_min_lane(buffer.column_minima[lane]);
        columns.template update_result<S::kNorm>(dim, first + lane, distance, rows, chunk);
      }
      __syncwarp();
    }
  }

  VAPGN_UNROLL
  for (int r = 0; r < kChunk; r++) buffer.row_minima[r][lane] = {row_min[r], row_min_chunk[r]};
  __syncthreads();
  VAPGN_NO_UNROLL
  for (unsigned row = threadIdx.x; rows.results && row < unsigned(rows.count);
       row += kSweepThreads) {
    Neighbor<Word> nearest = buffers[0].row_minima[row % kChunk][row / kChunk];
    VAPGN_UNROLL
    for (int warp = 1; warp < kSweepWarps; warp++) {
      nearest = get_nearer(nearest, buffers[warp].row_minima[row % kChunk][row / kChunk]);
    }
    rows.template update_result<S::kNorm>(dim, row, nearest.distance, columns, nearest.index);
  }
}

}  // namespace vapgn::cuda
