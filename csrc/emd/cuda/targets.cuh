// The targets of one block's auction, and the search by which a warp chooses one for a bidder.
//
// The sorted targets form 32 groups. Prices only rise, so a bidder keeps a lower bound on the
// values of each group, one in each lane, and evaluates only the groups whose bound is below its
// second-best value. The bound is the group's best value when the bidder last evaluated it.
#pragma once

#include "emd/cuda/pairs.cuh"

namespace vapgn::cuda {

// An auction in float64 needs more registers than the largest block leaves it.
template <class T>
constexpr int kMaxBiddingWarps = sizeof(T) == 4 ? kWarp : kWarp / 2;

// The warps of a block that bid for a cloud of this length.
template <class T>
VAPGN_INLINE int count_bidding_warps(int length) {
  return max(1, min(kMaxBiddingWarps<T>, ceil_div(length, 16)));
}

// The scratch of Targets, for any type of up to `scalar_bytes`. The targets, prices and owners are
// in shared memory if they fit, after `reserved_bytes` that the kernel uses.
struct AuctionMemory {
  int size, dim, reserved_bytes;
  int64_t max_target_bytes;
  char *bidders, *bounds, *targets;

  AuctionMemory(const Clouds& c, int scalar_bytes, int reserved_bytes, Scratch& scratch)
      : size(c.size[0]), dim(max(c.dim, 3)), reserved_bytes(reserved_bytes) {
    max_target_bytes = count_target_bytes(scalar_bytes);
    bidders = scratch.allocate<char>(c.batch * size * dim * scalar_bytes);
    bounds = scratch.allocate<char>(c.batch * size * kWarp * scalar_bytes);
    targets = scratch.allocate<char>(c.batch * max_target_bytes);
  }

  int64_t count_target_bytes(int scalar_bytes) const {
    return round_up(size, kWarp) * (int64_t(dim + 1) * scalar_bytes + sizeof(int));
  }

  // Launches a block for each pair, whose first argument is this memory as it should use it.
  template <class T, class Kernel, class... Args>
  void launch_auctions(Kernel kernel, int64_t batch, const Device& device, const Context& context,
                       const Args&... args) const {
    AuctionMemory memory = *this;
    const int64_t all_bytes = reserved_bytes + count_target_bytes(sizeof(T));
    if (all_bytes <= device.max_shared_bytes) memory.targets = nullptr;
    Grid grid{batch, count_bidding_warps<T>(size) * kWarp};
    grid.dynamic_shared_bytes = memory.targets ? reserved_bytes : all_bytes;
    launch(kernel, grid, context, memory, args...);
  }
};

// Numbers that are not negative order as their bits do.
VAPGN_DEVICE float find_warp_min(float value) {
  return bit_cast<float>(warp_reduce(bit_cast<unsigned>(value), Min()));
}
VAPGN_DEVICE double find_warp_min(double value) { return warp_reduce(value, Min()); }

// Within 3 ulp, in a third of the instructions of the exact root.
template <class T>
VAPGN_DEVICE T compute_root(T square) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) == 4) return square * rsqrtf(max(square, kMinNormal<T>));
#endif
  return sqrt(square);
}

template <class S, class T = typename S::Scalar>
class Targets {
 public:
  // The whole block calls this and then reset(), before a barrier.
  VAPGN_DEVICE Targets(const AuctionMemory& memory, const AuctionPair& pair, const int* rows,
                       Metric metric)
      : length(pair.length), dim_(memory.dim), is_euclidean_(metric == Metric::kEuclidean) {
    const int64_t first_row = int64_t(blockIdx.x) * memory.size;
    bidders_ = reinterpret_cast<T*>(memory.bidders) + first_row * get_dim();
    bounds_ = reinterpret_cast<T*>(memory.bounds) + first_row * kWarp;
    char* base = memory.targets ? memory.targets + blockIdx.x * memory.max_target_bytes
                                : get_dynamic_shared<char>() + memory.reserved_bytes;
    owners = reinterpret_cast<int*>(base);
    chunks_ = reinterpret_cast<T*>(owners + round_up(length, kWarp));
    for (int j = threadIdx.x; j < round_up(length, kWarp); j += blockDim.x) {
      for (int k = 0; k < get_dim(); k++) {
        get_target(j)[k * kWarp] = j < length ? pair.get_coordinate<T>(kTargets, rows[j], k) : 0;
        if (j < length)
          bidders_[int64_t(j) * get_dim() + k] = pair.get_coordinate<T>(kBidders, j, k);
      }
    }
  }

  VAPGN_DEVICE void reset() {
    for (int j = threadIdx.x; j < round_up(length, kWarp); j += blockDim.x) {
      set_price(j, j < length ? 0 : kInfinity<T>);
    }
    const T bound = get_lane_index() * get_group_size() < length ? 0 : kInfinity<T>;
    for (int i = get_warp_index(); i < length; i += blockDim.x / kWarp) get_bound(i) = bound;
  }

  VAPGN_DEVICE T get_price(int target) const { return get_target(target)[get_dim() * kWarp]; }
  VAPGN_DEVICE void set_price(int target, T price) {
    get_target(target)[get_dim() * kWarp] = price;
  }

  VAPGN_DEVICE T compute_cost(int bidder, int target) const {
    return compute_cost(bidders_ + int64_t(bidder) * get_dim(), get_target(target));
  }

  // A whole warp calls this, and every lane gets the result. It takes the best target of the lane
  // for which that value plus the lane's `penalty` is least.
  VAPGN_DEVICE Choice<T> choose(int bidder, T penalty) {
    const int lane = get_lane_index(), group_size = get_group_size();
    const T* point = bidders_ + int64_t(bidder) * get_dim();
    T in_registers[3];
    if constexpr (S::kDim == 3) {
      for (int k = 0; k < 3; k++) in_registers[k] = point[k];
      point = in_registers;
    }
    T bound = get_bound(bidder), pending_bound = bound;
    T best = kInfinity<T>, second = best, lane_best = best, lane_second = best;
    int lane_target = 0;
    for (T lowest; (lowest = find_warp_min(pending_bound)) < second;) {
      const int group = get_first_lane(warp_ballot(pending_bound == lowest));
      const int end = min((group + 1) * group_size, round_up(length, kWarp));
      const T* target = get_target(group * group_size) + lane;
      T group_best = kInfinity<T>;
      VAPGN_NO_UNROLL
      for (int j = group * group_size + lane; j < end; j += kWarp, target += get_chunk_size()) {
        const T value = compute_cost(point, target) + target[get_dim() * kWarp];
        lane_target = value < lane_best ? j : lane_target;
        lane_second = min(lane_second, max(value, lane_best));
        lane_best = min(lane_best, value), group_best = min(group_best, value);
      }
      group_best = find_warp_min(group_best), best = min(best, group_best);
      second = find_warp_min(lane_best == best ? lane_second : lane_best);  // too high after a tie
      if (lane == group) bound = group_best, pending_bound = kInfinity<T>;
    }
    get_bound(bidder) = bound;
    const T excess = (lane_best - best) + penalty;
    const int chosen = get_first_lane(warp_ballot(excess == find_warp_min(excess)));
    return {warp_shuffle(lane_target, chosen), warp_shuffle(lane_best, chosen),
            find_warp_min(lane == chosen ? lane_second : lane_best)};
  }

  int length;
  int* owners;  // for the auction's use: an entry for each target

 private:
  VAPGN_DEVICE int get_dim() const { return S::get_dim(dim_); }
  VAPGN_DEVICE int get_group_size() const { return ceil_div(length, kWarp * kWarp) * kWarp; }

  // A chunk has a warp's width of targets: each axis in turn, and then their prices.
  VAPGN_DEVICE int get_chunk_size() const { return (get_dim() + 1) * kWarp; }
  VAPGN_DEVICE T* get_target(unsigned j) const {
    return chunks_ + int64_t(j / kWarp) * get_chunk_size() + j % kWarp;
  }

  VAPGN_DEVICE T& get_bound(int bidder) const {
    return bounds_[int64_t(bidder) * kWarp + get_lane_index()];
  }

  VAPGN_DEVICE T compute_cost(const T* point, const T* target) const {
    const T distance =
        compute_distance<S::kNorm>(get_dim(), [&](int k) { return point[k] - target[k * kWarp]; });
    return S::kNorm == Norm::kSquared && is_euclidean_ ? compute_root(distance) : distance;
  }

  int dim_;
  bool is_euclidean_;
  T *bidders_, *bounds_, *chunks_;
};

}  // namespace vapgn::cuda
