// Brute force in CUDA. Each cloud is divided into ranges, and a block sweeps one range of rows
// against one range of columns, a tile at a time. Blocks write candidates that they alone own, so
// nothing needs clearing first. sweep.cuh has the loop that bounds the speed.
#include "knn/cuda/candidates.cuh"
#include "knn/cuda/sweep.cuh"

namespace vapgn::cuda {
namespace {

template <class T>
constexpr int kColumnTileSize = 2 * kRowTileSize<T>;
constexpr int kMaxCandidatesPerPoint = 16;  // bounds the scratch
constexpr int kCopyThreads = 256;

template <class T>
struct BruteForce {
  int row_side;
  Candidates<T> candidates;
  Quad<T>* chunked[2];  // with kAnyDim, a copy of each cloud: (batch, dim, kQuads, chunks)

  VAPGN_INLINE static int count_chunks(const Clouds& c, int side) {
    return ceil_div(c.size[side], kChunkSize<T>);
  }

  VAPGN_INLINE static int64_t count_quads(const Clouds& c, int side) {
    return int64_t(c.dim) * ChunkedPoints<T>::kQuads * count_chunks(c, side);
  }

  VAPGN_DEVICE ChunkedPoints<T> get_chunked(const Clouds& c, int64_t b, int side) const {
    return {chunked[side] + b * count_quads(c, side), count_chunks(c, side)};
  }
};

// A tile's points in shared memory, for a fixed dimension.
template <class S, int kSize, class T = typename S::Scalar>
struct SharedTile {
  static constexpr int kPitch = kSize / kChunkSize<T> + 2;  // avoids bank conflicts in store()
  Quad<T> quads[S::kDim == kAnyDim ? 1 : S::kDim * ChunkedPoints<T>::kQuads * kPitch];

  struct Registers {
    T at[kSize / kSweepThreads][S::kDim == kAnyDim ? 1 : S::kDim];
  };

  VAPGN_DEVICE ChunkedPoints<T> get_points() { return {quads, kPitch}; }

  // Separate from store(), so that the loads of both tiles are in flight together.
  VAPGN_DEVICE static Registers load(Cloud<T> cloud, const Tile<T>& tile) {
    Registers points;
    VAPGN_UNROLL
    for (int j = 0; j < kSize / kSweepThreads; j++) {
      const T* point =
          cloud[tile.first + min<int>(j * kSweepThreads + threadIdx.x, tile.count - 1)];
      VAPGN_UNROLL
      for (int k = 0; k < S::kDim; k++) points.at[j][k] = point[k];
    }
    return points;
  }

  // Returns whether this thread's points are finite.
  VAPGN_DEVICE bool store(const Registers& points) {
    bool is_valid = true;
    VAPGN_UNROLL
    for (int j = 0; j < kSize / kSweepThreads; j++) {
      VAPGN_UNROLL
      for (int k = 0; k < S::kDim; k++) {
        get_points().get_coordinate(k, j * kSweepThreads + threadIdx.x) = points.at[j][k];
        is_valid &= is_finite(points.at[j][k]);
      }
    }
    return is_valid;
  }
};

template <class S, class T = typename S::Scalar>
struct SweepStorage {
  SharedTile<S, kRowTileSize<T>> rows;
  SharedTile<S, kColumnTileSize<T>> columns;
  SweepBuffer<T> buffers[kSweepWarps];
};

// A thread copies one quad. The quads of x precede those of y.
template <class T>
__global__ void copy_to_chunks(const __grid_constant__ KnnSearch p,
                               const __grid_constant__ BruteForce<T> search) {
  constexpr int kQuads = ChunkedPoints<T>::kQuads;
  const Clouds& c = p.clouds;
  const int64_t x_quads = c.batch * search.count_quads(c, 0);
  int64_t i = int64_t(blockIdx.x) * kCopyThreads + threadIdx.x;
  const int side = i >= x_quads, chunks = search.count_chunks(c, side);
  i -= side * x_quads;
  if (i >= c.batch * search.count_quads(c, side)) return;
  const int64_t line = i / chunks, b = line / kQuads / c.dim;
  const int first = i % chunks * kChunkSize<T> + line % kQuads * 4, axis = line / kQuads % c.dim;
  const Cloud<T> cloud = get_cloud<T>(c, make_pair_header(p, b), b, side);
  if (cloud.length == 0) return;
  Quad<T> quad;
  VAPGN_UNROLL
  for (int j = 0; j < 4; j++) quad.at[j] = cloud[min(first + j, cloud.length - 1)][axis];
  search.chunked[side][i] = quad;
}

template <class S, bool kSearchesColumns, class T = typename S::Scalar>
__global__ void __launch_bounds__(kSweepThreads, S::kDim != kAnyDim && sizeof(T) == 4 ? 3 : 2)
    sweep_ranges(const __grid_constant__ KnnSearch p, const __grid_constant__ BruteForce<T> search,
                 Counters counters) {
  SweepStorage<S>& storage = *get_dynamic_shared<SweepStorage<S>>();
  const Clouds& c = p.clouds;
  const Candidates<T>& candidates = search.candidates;
  const int row_side = search.row_side, column_side = 1 - row_side;
  const int64_t b = blockIdx.x / unsigned(candidates.flag_count);
  const unsigned block = blockIdx.x % unsigned(candidates.flag_count);
  const int row_range = block / candidates.range_count[column_side];
  const int column_range = block % candidates.range_count[column_side];
  const PairHeader pair = make_pair_header(p, b);
  const Cloud<T> row_cloud = get_cloud<T, S::kDim>(c, pair, b, row_side);
  const Cloud<T> column_cloud = get_cloud<T, S::kDim>(c, pair, b, column_side);
  counters.clear();

  bool is_valid = true;
  if (S::kDim == kAnyDim || !is_searched(pair)) {  // otherwise SharedTile checks every point
    const int64_t thread = int64_t(block) * kSweepThreads + threadIdx.x;
    const int64_t thread_count = int64_t(candidates.flag_count) * kSweepThreads;
    is_valid = !has_non_finite(row_cloud, thread, thread_count) &&
               !has_non_finite(column_cloud, thread, thread_count);
  }

  const int row_begin = row_range * candidates.range_size[row_side];
  const int row_end = min(row_begin + candidates.range_size[row_side], row_cloud.length);
  const int column_begin = column_range * candidates.range_size[column_side];
  const int column_end =
      min(column_begin + candidates.range_size[column_side], column_cloud.length);
  const auto get_results = [&](int side, int range) {
    return side < c.sides ? candidates.get_range(c, b, side, range) : nullptr;
  };
  for (int row = row_begin; is_searched(pair) && row < row_end; row += kRowTileSize<T>) {
    for (int column = column_begin; column < column_end; column += kColumnTileSize<T>) {
      Tile<T> rows{storage.rows.get_points(), row, min(kRowTileSize<T>, row_end - row),
                   get_results(row_side, column_range), column > column_begin};
      Tile<T> columns{storage.columns.get_points(), column,
                      min(kColumnTileSize<T>, column_end - column),
                      get_results(column_side, row_range), row > row_begin};
      if constexpr (S::kDim == kAnyDim) {
        rows.points = search.get_chunked(c, b, row_side).slice(row);
        columns.points = search.get_chunked(c, b, column_side).slice(column);
      } else {
        const auto row_points = storage.rows.load(row_cloud, rows);
        const auto column_points = storage.columns.load(column_cloud, columns);
        is_valid &= storage.rows.store(row_points);
        is_valid &= storage.columns.store(column_points);
        __syncthreads();
      }
      sweep_tiles<S, kSearchesColumns>(S::get_dim(c.dim), rows, columns, storage.buffers);
      __syncthreads();
    }
  }
  const bool is_invalid = __syncthreads_or(!is_valid);
  if (threadIdx.x == 0) candidates.invalid_flags[blockIdx.x] = is_invalid;
}

// Divides the clouds so that the busiest multiprocessor finishes soonest.
template <class T>
void choose_ranges(const Clouds& c, int multiprocessors, BruteForce<T>& search) {
  const int rows = max(1, c.size[search.row_side]), columns = max(1, c.size[1 - search.row_side]);
  const int row_tiles = ceil_div(rows, kRowTileSize<T>), steps = ceil_div(columns, kSweepThreads);
  const double max_candidates = kMaxCandidatesPerPoint * (double(rows) + columns);
  const int max_row_ranges = min<double>(row_tiles, max_candidates / columns);
  const int max_column_ranges = min<double>(steps, max_candidates / rows);
  Candidates<T>& best = search.candidates;
  double min_time = kInfinity<double>;
  for (int target = 1; target < 2 * max_column_ranges; target *= 2) {
    const int range_steps = ceil_div(steps, min(target, max_column_ranges));
    const int column_ranges = ceil_div(steps, range_steps);
    const double blocks_to_fill = multiprocessors / (double(c.batch) * column_ranges);
    for (int blocks_per_multiprocessor : {1, 2, 3, 6, 12}) {
      const int row_target =
          max(1.0, min<double>(max_row_ranges, blocks_per_multiprocessor * blocks_to_fill));
      const int range_tiles = ceil_div(row_tiles, row_target);
      const int row_ranges = ceil_div(row_tiles, range_tiles);
      // A single block does not saturate a multiprocessor. Loading and merging a tile of rows takes
      // about a third as long as a step of kSweepThreads columns.
      const double time = max(1.4, std::ceil(row_ranges / blocks_to_fill - 1e-9)) * range_tiles *
                          (range_steps + 0.33);
      if (time >= min_time) continue;
      min_time = time;
      best.range_count[search.row_side] = row_ranges;
      best.range_size[search.row_side] = range_tiles * kRowTileSize<T>;
      best.range_count[1 - search.row_side] = column_ranges;
      best.range_size[1 - search.row_side] = range_steps * kSweepThreads;
    }
  }
  best.flag_count = best.range_count[0] * best.range_count[1];
}

}  // namespace

template <class T>
Candidates<T> search_by_brute_force(const KnnSearch& p, const SearchResources& resources) {
  const Clouds& c = p.clouds;
  // Rows are the larger cloud, unless x alone is searched and can fill a tile. That loop is
  // shorter.
  const bool prefers_x = c.sides == 1 && c.size[0] >= 2 * kRowTileSize<T>;
  BruteForce<T> search{c.size[1] > c.size[0] && !prefers_x};
  choose_ranges(c, resources.device.multiprocessors, search);
  search.candidates.allocate(c, resources.scratch);

  const auto run = [&](auto space) {
    using S = decltype(space);
    int64_t quad_count = 0;
    for (int side = 0; S::kDim == kAnyDim && side < 2; side++) {
      quad_count += c.batch * search.count_quads(c, side);
      search.chunked[side] =
          resources.scratch.allocate<Quad<T>>(c.batch * search.count_quads(c, side));
    }
    if (resources.scratch.get_required_bytes()) return;
    launch(copy_to_chunks<T>, {ceil_div(quad_count, kCopyThreads), kCopyThreads}, resources.context,
           p, search);
    // With kAnyDim the columns' minima cost too little to be worth another kernel.
    const auto kernel = c.sides == 1 && search.row_side == 0 ? sweep_ranges<S, S::kDim == kAnyDim>
                                                             : sweep_ranges<S, true>;
    launch(kernel, {c.batch * search.candidates.flag_count, kSweepThreads, sizeof(SweepStorage<S>)},
           resources.context, p, search, resources.counters);
  };
  c.dim == 3   ? visit_norm<T, 3>(c.metric, run)
  : c.dim == 2 ? visit_norm<T, 2>(c.metric, run)
               : visit_norm<T, kAnyDim>(c.metric, run);
  return search.candidates;
}

template CandidateSearch<float> search_by_brute_force<float>;
template CandidateSearch<double> search_by_brute_force<double>;

}  // namespace vapgn::cuda
