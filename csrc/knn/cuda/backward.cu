// The gradient in CUDA. Only the terms of incoming edges scatter, and they are added in fixed
// point. Each row has its own scale, from its largest term, so a huge term in one row costs no
// precision in another. That takes four phases: clear, find the scales, add, and write.
//
// Usually one kernel runs them all. A block owns a range of rows in shared memory and filters every
// edge for those that arrive there, which bounds its speed. Clouds with too many edges for that
// accumulate in global memory, with a kernel for each phase, and are bound by atomics.
#include "common/cuda/collectives.cuh"
#include "common/cuda/fixed_point.cuh"
#include "common/cuda/scratch.cuh"
#include "knn/gradient.h"

namespace vapgn::cuda {
namespace {

constexpr int kGlobalThreads = 256;
template <class T>
constexpr int kMaxSharedThreads = sizeof(T) == 4 ? 768 : 512;  // limited by registers
constexpr int kEdgesPerLane = 4, kQueueCapacity = (kEdgesPerLane + 1) * kWarp;

enum Phase { kClear, kFindScales, kAdd, kWrite, kPhaseCount };

struct Accumulators {
  Limb* sums;            // (rows, dim, kLimbs)
  unsigned* magnitudes;  // (rows)
};

// The gradient of one cloud.
template <class S>
class Job {
  using T = typename S::Scalar;
  static constexpr int kLimbs = FixedPoint<T>::kLimbs;

 public:
  // The accumulators hold the rows from `first_row` on.
  VAPGN_DEVICE Job(const KnnBackward& p, int64_t b, int side, Accumulators accumulators,
                   int first_row)
      : Job(p, b, side, load_pair_header(p, b)) {
    accumulators_ = accumulators, first_row_ = first_row;
  }

  VAPGN_DEVICE void clear_row(int i) const {
    get_magnitude_slot(i) = 0;
    for (int limb = 0; limb < get_dim() * kLimbs; limb++) get_sum(i, 0)[limb] = 0;
  }

  // Scatters the term of an incoming edge to row i, or nothing if i is -1. A whole warp calls this.
  // Lanes with the same row combine first, because all edges of a collapsed cloud arrive at a few.
  VAPGN_DEVICE void scatter_edge(int phase, int edge, int i) const {
    const bool has_edge = i >= 0;
    const MatchGroup group(has_edge ? i : -1 - get_lane_index());
    const GradientTerm<S> term(metric_, get_dim(), cloud_[has_edge ? i : 0],
                               other_cloud_[has_edge ? get_row(incoming.per_row, edge) : 0],
                               has_edge ? incoming.get_weight(edge) : 0);
    if (phase == kFindScales) {
      unsigned magnitude = 0;
      for (int k = 0; k < get_dim(); k++) magnitude = max(magnitude, get_magnitude(term[k]));
      magnitude = group.reduce(magnitude, Max());
      if (has_edge && group.is_first) atomicMax(&get_magnitude_slot(i), magnitude);
      return;
    }
    const FixedPoint<T> format(has_edge ? get_magnitude_slot(i) : ~0u, incoming.end);
    for (int k = 0; k < get_dim(); k++) {
      const T value = term[k];
      for (int limb = 0; limb < kLimbs; limb++) {
        const Limb sum = group.reduce(format.encode(value, limb), Add());
        if (has_edge && group.is_first) atomicAdd(get_sum(i, k) + limb, sum);
      }
    }
  }

  VAPGN_DEVICE void write_row(int i) const {
    T* out = gradient_ + int64_t(i) * get_dim();
    T registers[S::kDim == kAnyDim ? 1 : S::kDim];
    T* row = S::kDim == kAnyDim ? out : registers;
    const FixedPoint<T> format(get_magnitude_slot(i), incoming.end);
    const bool is_nan = is_invalid_ && i < cloud_.length;
    for (int k = 0; k < get_dim(); k++) row[k] = is_nan ? kNaN<T> : format.decode(get_sum(i, k));
    add_outgoing_terms<S>(metric_, cloud_, other_cloud_, outgoing_, i, row);
    for (int k = 0; k < S::kDim; k++) out[k] = row[k];
  }

  const Edges<T> incoming;

 private:
  VAPGN_DEVICE Job(const KnnBackward& p, int64_t b, int side, PairHeader pair)
      : incoming(p, pair, b, 1 - side),
        outgoing_(p, pair, b, side),
        cloud_(get_cloud<T, S::kDim>(p.clouds, pair, b, side)),
        other_cloud_(get_cloud<T, S::kDim>(p.clouds, pair, b, 1 - side)),
        metric_(p.clouds.metric),
        is_invalid_(pair.is_invalid),
        gradient_(static_cast<T*>(p.gradient[side]) + b * p.clouds.size[side] * get_dim()) {}

  VAPGN_DEVICE int get_dim() const { return S::get_dim(cloud_.dim); }

  VAPGN_DEVICE unsigned& get_magnitude_slot(int i) const {
    return accumulators_.magnitudes[i - first_row_];
  }

  VAPGN_DEVICE Limb* get_sum(int i, int k) const {
    return accumulators_.sums + (int64_t(i - first_row_) * get_dim() + k) * kLimbs;
  }

  Edges<T> outgoing_;
  Cloud<T> cloud_, other_cloud_;
  Metric metric_;
  bool is_invalid_;
  T* gradient_;
  Accumulators accumulators_;
  int first_row_;
};

// How a grid is divided: a block has one range of one side of one pair.
struct Ranges {
  int count[2], size[2];  // count is 0 for a side whose gradient is not needed

  VAPGN_INLINE unsigned get_blocks_per_pair() const { return count[0] + count[1]; }
};

struct BlockRange {
  int64_t b;
  int side, begin;

  VAPGN_DEVICE explicit BlockRange(const Ranges& ranges)
      : b(blockIdx.x / ranges.get_blocks_per_pair()) {
    const int block = blockIdx.x % ranges.get_blocks_per_pair();
    side = block >= ranges.count[0];
    begin = (block - side * ranges.count[0]) * ranges.size[side];
  }
};

template <class T>
VAPGN_INLINE int64_t count_limbs(int64_t rows, int dim) {
  return rows * dim * FixedPoint<T>::kLimbs;
}

// Scatters the edges that arrive in rows [begin, end). Each warp queues them until it has one for
// every lane.
template <class S>
VAPGN_DEVICE void scatter_range(const Job<S>& job, int phase, int begin, int end, int* queue) {
  const int lane = get_lane_index(), edge_end = job.incoming.end;
  int queue_length = 0;
  for (int first = job.incoming.begin + threadIdx.x - lane; first < edge_end;) {
    int rows[kEdgesPerLane];
    VAPGN_UNROLL
    for (int j = 0; j < kEdgesPerLane; j++)
      rows[j] = job.incoming.get_target(first + j * blockDim.x + lane);
    VAPGN_UNROLL
    for (int j = 0; j < kEdgesPerLane; j++, first += blockDim.x) {
      const bool is_in_block = unsigned(rows[j] - begin) < unsigned(end - begin);
      const unsigned lanes = warp_ballot(is_in_block);
      if (is_in_block) queue[queue_length + get_lane_rank(lanes)] = first + lane;
      queue_length += __popc(lanes);
    }
    __syncwarp();
    for (; queue_length >= (first < edge_end ? kWarp : 1);
         queue_length = max(0, queue_length - kWarp)) {
      const int slot = max(0, queue_length - kWarp) + lane,
                edge = slot < queue_length ? queue[slot] : -1;
      job.scatter_edge(phase, edge, job.incoming.get_target(edge));
    }
    __syncwarp();
  }
}

template <class S>
__global__ void __launch_bounds__(kMaxSharedThreads<typename S::Scalar>, 1)
    accumulate_in_shared(const __grid_constant__ KnnBackward p,
                         const __grid_constant__ Ranges ranges) {
  const auto [b, side, begin] = BlockRange(ranges);
  const int end = min(begin + ranges.size[side], p.clouds.size[side]);
  Limb* sums = get_dynamic_shared<Limb>();
  auto* magnitudes = reinterpret_cast<unsigned*>(
      sums + count_limbs<typename S::Scalar>(end - begin, p.clouds.dim));
  int* queue =
      reinterpret_cast<int*>(magnitudes + (end - begin)) + get_warp_index() * kQueueCapacity;
  const Job<S> job(p, b, side, {sums, magnitudes}, begin);

  for (int i = begin + threadIdx.x; i < end; i += blockDim.x) job.clear_row(i);
  __syncthreads();
  VAPGN_NO_UNROLL
  for (int phase = kFindScales; phase <= kAdd; phase++) {
    scatter_range(job, phase, begin, end, queue);
    __syncthreads();
  }
  for (int i = begin + threadIdx.x; i < end; i += blockDim.x) job.write_row(i);
}

struct GlobalAccumulators {
  Accumulators at[2];  // for the whole batch of each side
};

// A thread has one row, or in the two phases that scatter, one edge.
template <class S>
__global__ void __launch_bounds__(kGlobalThreads, 4)
    accumulate_in_global(const __grid_constant__ KnnBackward p,
                         const __grid_constant__ Ranges ranges,
                         const __grid_constant__ GlobalAccumulators accumulators, int phase) {
  const auto [b, side, begin] = BlockRange(ranges);
  const int size = p.clouds.size[side], i = begin + threadIdx.x;
  const auto [sums, magnitudes] = accumulators.at[side];
  const Job<S> job(
      p, b, side,
      {sums + count_limbs<typename S::Scalar>(b * size, p.clouds.dim), magnitudes + b * size}, 0);
  if (phase == kFindScales || phase == kAdd) {
    if (i - get_lane_index() < job.incoming.end)
      job.scatter_edge(phase, i, job.incoming.get_target(i));
  } else if (i < size) {
    phase == kClear ? job.clear_row(i) : job.write_row(i);
  }
}

int count_rows(const KnnBackward& p, int side) {
  return p.gradient[side] ? p.clouds.size[side] : 0;
}

int count_incoming_edges(const KnnBackward& p, int side) {
  return count_rows(p, side) > 0 ? count_results(p.clouds, 1 - side) : 0;
}

// Launches the single kernel and returns true, unless it would be the slower one.
template <class S, class T = typename S::Scalar>
bool try_launch_shared(const KnnBackward& p, const Device& device, const Context& context) {
  const Clouds& c = p.clouds;
  constexpr int kMaxThreads = kMaxSharedThreads<T>;
  const auto get_queue_bytes = [](int threads) { return threads / kWarp * kQueueCapacity * 4; };
  const int64_t row_bytes = count_limbs<T>(1, c.dim) * sizeof(Limb) + sizeof(unsigned);
  const int max_rows = (device.max_shared_bytes - get_queue_bytes(kMaxThreads)) / row_bytes;
  if (max_rows == 0) return false;

  const int64_t jobs = c.batch * ((count_rows(p, 0) > 0) + (count_rows(p, 1) > 0));
  Ranges ranges{};
  int threads = kWarp;
  double filtered_edges = 0, edges = 0;
  for (int side = 0; side < 2; side++) {
    const int rows = count_rows(p, side), edge_count = count_incoming_edges(p, side);
    if (rows == 0) continue;
    const int64_t blocks_to_fill = max<int64_t>(1, device.multiprocessors / jobs);
    const int min_rows = edge_count > 4 * rows ? 8 : 128;
    const int size = max(min(rows, min_rows), ceil_div(rows, blocks_to_fill));
    // Without edges to filter, more blocks cost nothing.
    ranges.size[side] = min(edge_count > 0 ? size : min(size, kGlobalThreads), max_rows);
    ranges.count[side] = ceil_div(rows, ranges.size[side]);
    threads = max(threads, max(ranges.size[side], ceil_div(edge_count, kEdgesPerLane)));
    filtered_edges += double(edge_count) * ranges.count[side];
    edges += edge_count;
  }
  // In nanoseconds on an H200. Both kernels write the rows at about the same cost.
  const double pairs = c.batch * 132.0 / device.multiprocessors;
  const double filter_time = max(pairs * filtered_edges / 132, edges / 2) * 0.25;
  if (filter_time >= 10'000 + pairs * edges * 0.08) return false;

  threads = min(round_up(threads, kWarp), kMaxThreads);
  const int shared_bytes =
      max(ranges.size[0], ranges.size[1]) * row_bytes + get_queue_bytes(threads);
  launch(accumulate_in_shared<S>, {c.batch * ranges.get_blocks_per_pair(), threads, shared_bytes},
         context, p, ranges);
  return true;
}

template <class S, class T = typename S::Scalar>
size_t run_backward(const KnnBackward& p, const Context& context) {
  const Clouds& c = p.clouds;
  if (c.batch == 0 || try_launch_shared<S>(p, open_device(context), context)) return 0;

  Scratch scratch(context);
  GlobalAccumulators accumulators;
  for (int side = 0; side < 2; side++) {
    const int64_t rows = c.batch * count_rows(p, side);
    accumulators.at[side] = {scratch.allocate<Limb>(count_limbs<T>(rows, c.dim)),
                             scratch.allocate<unsigned>(rows)};
  }
  if (const size_t bytes = scratch.get_required_bytes()) return bytes;
  for (int phase = kClear; phase < kPhaseCount; phase++) {
    const auto count_threads =
        phase == kClear || phase == kWrite ? count_rows : count_incoming_edges;
    const Ranges ranges{{ceil_div(count_threads(p, 0), kGlobalThreads),
                         ceil_div(count_threads(p, 1), kGlobalThreads)},
                        {kGlobalThreads, kGlobalThreads}};
    launch(accumulate_in_global<S>, {c.batch * ranges.get_blocks_per_pair(), kGlobalThreads},
           context, p, ranges, accumulators, phase);
  }
  return 0;
}

}  // namespace

size_t knn_backward(const KnnBackward& p, const Context& context) {
  const Clouds& c = p.clouds;
  return visit_space(c.is_float64, c.metric, c.dim,
                     [&](auto space) { return run_backward<decltype(space)>(p, context); });
}

}  // namespace vapgn::cuda
