// The k nearest neighbours by brute force in CUDA, in any dimension.
//
// A warp computes a tile of distances in registers, from four queries to a chunk of targets, out of
// transposed copies of the clouds. Its block's other warps read the same targets, from the L1
// cache. The k-th smallest of the lanes' minima then bounds a query's k-th neighbour, so few
// candidates reach its selector. Bound by instruction issue: the selection's in few dimensions, and
// in many the two instructions that a pair takes for each axis.
#include "common/cuda/quad.cuh"
#include "knn/cuda/candidates.cuh"
#include "knn/cuda/selector.cuh"

namespace vapgn::cuda {
namespace {

constexpr int kTransposeThreads = 256, kAxesPerThread = 8;  // a 32-byte sector of float32
constexpr int kScanWarps = 8, kScanThreads = kScanWarps * kWarp;
constexpr int kQueriesPerWarp = 4;

// A batch of clouds as (batch, dim, pitch). Rows past a cloud's length are 0.
template <class T>
struct TransposedClouds {
  T* values;
  int pitch;

  TransposedClouds(const Clouds& c, int side, Scratch& scratch) : pitch(round_up(c.size[side], 4)) {
    values = scratch.allocate<T>(c.batch * c.dim * pitch);
  }

  VAPGN_DEVICE T* get_axis(const Clouds& c, int64_t b, int axis) const {
    return values + (b * c.dim + axis) * pitch;
  }
};

template <class T>
struct Scan {
  TransposedClouds<T> clouds[2];
  Candidates<T> candidates;
  Selection<T> selection;
};

// Also checks that the clouds are finite. A pair has a block for each of its flags.
template <class T>
__global__ void __launch_bounds__(kTransposeThreads)
    transpose_clouds(const __grid_constant__ KnnSearch p, const __grid_constant__ Scan<T> scan,
                     Counters counters) {
  const Clouds& c = p.clouds;
  const int block_count = scan.candidates.flag_count;
  const int64_t b = blockIdx.x / block_count;
  const int64_t thread = blockIdx.x % block_count * kTransposeThreads + threadIdx.x;
  counters.clear();
  bool is_invalid = false;
  for (int side = 0; side < 2; side++) {
    const Cloud<T> cloud = get_cloud<T>(c, make_pair_header(p, b), b, side);
    const int64_t pitch = scan.clouds[side].pitch, count = pitch * ceil_div(c.dim, kAxesPerThread);
    for (int64_t i = thread; i < count; i += block_count * kTransposeThreads) {
      const int row = i % pitch, first_axis = i / pitch * kAxesPerThread;
      T values[kAxesPerThread];
      VAPGN_UNROLL
      for (int j = 0; j < kAxesPerThread; j++) {
        values[j] = row < cloud.length && first_axis + j < c.dim ? cloud[row][first_axis + j] : 0;
      }
      VAPGN_UNROLL
      for (int j = 0; j < kAxesPerThread; j++) {
        is_invalid |= !is_finite(values[j]);
        if (first_axis + j < c.dim)
          scan.clouds[side].get_axis(c, b, first_axis + j)[row] = values[j];
      }
    }
  }
  is_invalid = __syncthreads_or(is_invalid);
  if (threadIdx.x == 0) scan.candidates.invalid_flags[blockIdx.x] = is_invalid;
}

// The row of a lane's target j within a chunk. Each four are consecutive.
VAPGN_DEVICE int get_chunk_row(int j) { return j / 4 * 4 * kWarp + get_lane_index() * 4 + j % 4; }

// The distances from the queries at first_row to a lane's targets in the chunk at first_target.
template <Norm N, class T, int kTargets>
VAPGN_DEVICE void compute_tile(const Clouds& c, const Scan<T>& scan, int64_t b, int first_row,
                               int first_target, T (&distances)[kQueriesPerWarp][kTargets]) {
  const T* queries = scan.clouds[0].get_axis(c, b, 0) + first_row;
  const T* targets = scan.clouds[1].get_axis(c, b, 0);
  unsigned quads[kTargets / 4];
  VAPGN_UNROLL
  for (int j = 0; j < kTargets; j += 4) {
    quads[j / 4] = min(first_target + get_chunk_row(j), scan.clouds[1].pitch - 4) / 4;
  }
  VAPGN_UNROLL
  for (int i = 0; i < kQueriesPerWarp * kTargets; i++) distances[i / kTargets][i % kTargets] = 0;
  VAPGN_NO_UNROLL
  for (int axis = 0; axis < c.dim; axis++) {
    const Quad<T> query = load_quad(queries, 0);
    VAPGN_UNROLL
    for (int j = 0; j < kTargets; j += 4) {
      const Quad<T> target = load_quad(targets, quads[j / 4]);
      VAPGN_UNROLL
      for (int i = 0; i < 4 * kQueriesPerWarp; i++) {
        T& sum = distances[i / 4][j + i % 4];
        sum = add_axis<N>(sum, query.at[i / 4] - target.at[i % 4]);
      }
    }
    queries += scan.clouds[0].pitch, targets += scan.clouds[1].pitch;
  }
}

// Gives the selector those of one query's distances that are within its bound. Registers cannot be
// indexed, so they pass through `staging`, (kTargets / 4, kWarp) in shared memory.
template <class T, int kTargets>
VAPGN_DEVICE void select_from_tile(const T (&distances)[kTargets], int first_target,
                                   Quad<T>* staging, WarpSelector<T>& selector,
                                   SelectorStorage<T> storage) {
  const int lane = get_lane_index();
  T minimum = kInfinity<T>;
  VAPGN_UNROLL
  for (const T distance : distances) minimum = ::fmin(minimum, distance);  // which ignores NaN
  const int lane_count = __popc(warp_ballot(minimum <= selector.bound));
  if (lane_count == 0) return;
  if (lane_count >= min(storage.k + 8, kWarp) && storage.k <= kWarp) {
    selector.lower_bound(storage.k, minimum);
  }
  unsigned mask = 0;
  VAPGN_UNROLL
  for (int j = 0; j < kTargets; j++) {
    if (distances[j] <= selector.bound) mask |= 1u << j;
  }
  VAPGN_UNROLL
  for (int j = 0; j < kTargets; j += 4) {
    staging[j / 4 * kWarp + lane] = {distances[j], distances[j + 1], distances[j + 2],
                                     distances[j + 3]};
  }
  VAPGN_NO_UNROLL
  do {
    const int j = max(get_first_lane(mask), 0);
    selector.add_candidates(storage, staging[j / 4 * kWarp + lane].at[j % 4],
                            first_target + get_chunk_row(j), mask != 0);
  } while (warp_ballot((mask &= mask - 1) != 0));
}

// A chunk has kTargets for each lane.
template <class T, Norm N, int kTargets>
__global__ void __launch_bounds__(kScanThreads, sizeof(T) == 4 ? 2 : 1)
    scan_targets(const __grid_constant__ KnnSearch p, const __grid_constant__ Scan<T> scan) {
  using Selector = WarpSelector<T>;
  using Storage = SelectorStorage<T>;
  struct Shared {
    struct {
      typename Selector::Pending pending[kQueriesPerWarp];
      Quad<T> staging[kTargets / 4 * kWarp];
    } warps[kScanWarps];
  };
  const Clouds& c = p.clouds;
  const unsigned blocks_per_pair = ceil_div(c.size[0], kScanWarps * kQueriesPerWarp);
  const int64_t b = blockIdx.x / blocks_per_pair;
  // The shuffle tells the compiler that all lanes have the same rows, which saves registers.
  const int warp = warp_shuffle(get_warp_index(), 0);
  const int first_row = (blockIdx.x % blocks_per_pair * kScanWarps + warp) * kQueriesPerWarp;
  const PairHeader pair = make_pair_header(p, b);
  const int query_count = pair.length[0] - first_row, target_count = pair.length[1];
  if (!is_searched(pair) || query_count <= 0) return;

  auto& shared = get_shared<Shared>().warps[warp];
  Neighbor<T>* results = scan.candidates.get_range(c, b, 0, 0) + first_row * c.k;
  Selector selectors[kQueriesPerWarp];
  const auto for_each_query = [&](auto visit) {
    VAPGN_UNROLL
    for (int q = 0; q < kQueriesPerWarp; q++) {
      if (q < query_count) visit(q, {results + q * c.k, c.k, shared.pending[q]});
    }
  };
  for_each_query(
      [&](int q, Storage storage) { selectors[q].reset(storage, scan.selection.bound); });
  for (int first = 0; first < target_count; first += kTargets * kWarp) {
    T distances[kQueriesPerWarp][kTargets];
    compute_tile<N>(c, scan, b, first_row, first, distances);
    if (first + kTargets * kWarp > target_count) {
      VAPGN_UNROLL
      for (int i = 0; i < kQueriesPerWarp * kTargets; i++) {
        if (first + get_chunk_row(i % kTargets) >= target_count) {
          distances[i / kTargets][i % kTargets] = kNaN<T>;  // within no bound
        }
      }
    }
    for_each_query([&](int q, Storage storage) {
      select_from_tile(distances[q], first, shared.staging, selectors[q], storage);
    });
  }
  for_each_query([&](int q, Storage storage) { selectors[q].flush(storage); });
}

template <class T, Norm N>
auto get_scan_kernel(int target_count) {
  return target_count <= 256 ? scan_targets<T, N, 4> : scan_targets<T, N, 64 / sizeof(T)>;
}

}  // namespace

template <class T>
Candidates<T> search_by_scan(const KnnSearch& p, const SearchResources& resources) {
  const auto& [scratch, counters, device, context] = resources;
  const Clouds& c = p.clouds;
  Scan<T> scan{{{c, 0, scratch}, {c, 1, scratch}}, {}, get_selection<T>(p)};
  const int64_t items = int64_t(max(c.size[0], c.size[1])) * ceil_div(c.dim, kAxesPerThread);
  scan.candidates.flag_count = min<int64_t>(1 + items / (2 * kTransposeThreads), 256);
  scan.candidates.allocate(c, scratch);
  if (scratch.get_required_bytes()) return {};

  launch(transpose_clouds<T>, {c.batch * scan.candidates.flag_count, kTransposeThreads}, context, p,
         scan, counters);
  launch(c.metric == Metric::kManhattan ? get_scan_kernel<T, Norm::kManhattan>(c.size[1])
                                        : get_scan_kernel<T, Norm::kSquared>(c.size[1]),
         {c.batch * ceil_div(c.size[0], kScanWarps * kQueriesPerWarp), kScanThreads}, context, p,
         scan);
  return scan.candidates;
}

template CandidateSearch<float> search_by_scan<float>;
template CandidateSearch<double> search_by_scan<double>;

}  // namespace vapgn::cuda
