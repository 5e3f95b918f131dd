// The targets of an auction on the CPU, with their prices. They are cut into leaves,
// under a tree whose boxes also hold their lowest price. The distance to a box
// plus that price bounds the values inside it, with no margin, because rounding is monotone.
#pragma once

#include <vector>

#include "bvh/layout.h"
#include "emd/auction.h"
#include "emd/cpu/sorted_cloud_cpu.h"

namespace vapgn::VAPGN_BACKEND {

// append_lane_indices, by a table where there is no instruction for it.
template <int kCount>
VAPGN_INLINE int append_lanes(unsigned lanes, int first, int* list) {
  if constexpr (kCount > 8) {
    return append_lane_indices<kCount>(lanes, first, list);
  } else {
    struct Table {
      int indices[1 << kCount][kCount] = {};
      uint8_t counts[1 << kCount] = {};
    };
    alignas(64) static constexpr Table kTable = [] {
      Table table;
      for (int mask = 0; mask < 1 << kCount; mask++) {
        for (int lane = 0; lane < kCount; lane++) {
          if (mask >> lane & 1) table.indices[mask][table.counts[mask]++] = lane;
        }
      }
      return table;
    }();
    for (int i = 0; i < kCount; i++) list[i] = first + kTable.indices[lanes][i];
    return kTable.counts[lanes];
  }
}

// For each position within a leaf, a target and its cost to one bidder.
template <class T>
struct alignas(64) Shortlist {
  T cost[kWidth];
  Bits<T> target[kWidth];
};

template <class S, class T = typename S::Scalar>
class Targets {
  using V = Vector<T>;
  static constexpr int kVectors = kWidth / kLanes<T>;

 public:
  Targets(const SortedCloud<T>& cloud, int dim, Metric metric)
      : dim_(dim), is_euclidean_(metric == Metric::kEuclidean) {
    const int n = cloud.get_length();
    for (int count = n; levels_.size() < 2 || levels_.back().count > kWidth;
         count = ceil_div(count, kWidth)) {
      const size_t size = round_up(count, kWidth), box_size = levels_.empty() ? 0 : size * dim;
      levels_.push_back({count, std::vector<T>(size * dim), std::vector<T>(box_size),
                         std::vector<T>(size, kInfinity<T>)});
    }
    for (int j = 0; j < n; j++) {
      for (int k = 0; k < dim; k++) levels_[0].low[get_offset(j, k)] = cloud[j][k];
    }
    for (size_t level = 1; level < levels_.size(); level++) {
      const Level& children = levels_[level - 1];
      const std::vector<T>& highs = level == 1 ? children.low : children.high;
      for (int node = 0; node < levels_[level].count; node++) {
        const int count = min(kWidth, children.count - node * kWidth);
        for (int k = 0; k < dim; k++) {
          const T* low = &children.low[get_offset(node * kWidth, k)];
          const T* high = &highs[get_offset(node * kWidth, k)];
          levels_[level].low[get_offset(node, k)] = *std::min_element(low, low + count);
          levels_[level].high[get_offset(node, k)] = *std::max_element(high, high + count);
        }
      }
    }
    for (auto& nodes : node_lists_) nodes.resize(levels_[1].count + 2 * kWidth);
    prices_ = levels_[0].price.data();
  }

  int get_dim() const { return S::get_dim(dim_); }
  const T* get_prices() const { return prices_; }

  void reset_prices() {
    for (Level& level : levels_) std::fill_n(level.price.begin(), level.count, T(0));
  }

  VAPGN_INLINE void set_price(int target, T price) {
    const T previous = prices_[target];
    prices_[target] = price;
    for (size_t level = 1, node = target / kWidth; level < levels_.size();
         level++, node /= kWidth) {
      T& lowest = levels_[level].price[node];
      if (lowest != previous) break;
      const T* children = &levels_[level - 1].price[node * kWidth];
      V minimum = load(children);
      for (int v = 1; v < kVectors; v++) minimum = min(minimum, load(children + v * kLanes<T>));
      lowest = reduce_min(minimum)[0];
    }
  }

  T compute_cost(const T* bidder, int target) const {
    const T distance = compute_distance<S::kNorm>(
        get_dim(), [&](int k) { return bidder[k] - levels_[0].low[get_offset(target, k)]; });
    return is_euclidean_ ? sqrt(distance) : distance;
  }

  // Fills the shortlist from the leaf that a greedy descent reaches.
  void seed(const T* bidder, Shortlist<T>& shortlist) const {
    int node = 0;
    for (int level = levels_.size() - 1; level > 0; level--) {
      T bounds[kWidth];
      for (int v = 0; v < kVectors; v++) {
        store(bounds + v * kLanes<T>, compute_bounds(bidder, levels_[level], node, v));
      }
      node = node * kWidth + (std::min_element(bounds, bounds + kWidth) - bounds);
    }
    scan_leaves(bidder, &node, 1, shortlist);
  }

  // Fills the shortlist from all leaves that may have a value up to `limit`, which must be finite
  // and at least the best value. Returns a lower bound on the values of the unlisted targets.
  VAPGN_INLINE T search(const T* bidder, T limit, Shortlist<T>& shortlist,
                        InterruptPoller& poller) {
    // Level by level, with no branch that depends on a bound.
    int *nodes = node_lists_[0].data(), *children = node_lists_[1].data(), count = 1;
    nodes[0] = 0;
    for (int level = levels_.size() - 1; level > 0; level--) {
      int child_count = 0;
      for (int i = 0; i < count; i++) {
        const int node = nodes[i];
        VAPGN_UNROLL
        for (int v = 0; v < kVectors; v++) {
          const V bounds = compute_bounds(bidder, levels_[level], node, v);
          child_count +=
              append_lanes<kLanes<T>>(get_less_equal_mask(bounds, splat<V>(limit)),
                                      node * kWidth + v * kLanes<T>, children + child_count);
        }
      }
      std::swap(nodes, children), count = child_count;
    }
    poller.add_work(int64_t(count) * kWidth * get_dim());
    return min(limit, scan_leaves(bidder, nodes, count, shortlist));
  }

 private:
  // Boxes in chunks of kWidth, each stored axis by axis. Level 0 has the targets, and no `high`.
  struct Level {
    int count;
    std::vector<T> low, high;
    std::vector<T> price;  // infinite past `count`
  };

  VAPGN_INLINE size_t get_offset(size_t item, int k) const {
    return (item / kWidth * get_dim() + k) * kWidth + item % kWidth;
  }

  template <class GetDifference>
  VAPGN_INLINE V compute_costs(GetDifference get_difference) const {
    const V distances = compute_distance<S::kNorm>(get_dim(), get_difference);
    return S::kNorm == Norm::kSquared && is_euclidean_ ? sqrt(distances) : distances;
  }

  // For vector v of a node's children.
  VAPGN_INLINE V compute_bounds(const T* bidder, const Level& level, size_t node, int v) const {
    const V costs = compute_costs([&](int k) {
      const size_t offset = get_offset(node * kWidth, k) + v * kLanes<T>;
      return get_axis_gap(splat<V>(bidder[k]), load(&level.low[offset]), load(&level.high[offset]));
    });
    return costs + load(&level.price[node * kWidth + v * kLanes<T>]);
  }

  // Lists the best target of each position, and returns the least value of the others.
  VAPGN_INLINE T scan_leaves(const T* bidder, const int* leaves, int count,
                             Shortlist<T>& shortlist) const {
    V best[kVectors], best_cost[kVectors], unlisted = splat<V>(kInfinity<T>);
    Bits<V> best_leaf[kVectors];
    for (int v = 0; v < kVectors; v++) best[v] = best_cost[v] = unlisted, best_leaf[v] = Bits<V>{};
    const T* points = levels_[0].low.data();
    for (int i = 0; i < count; i++) {
      const size_t leaf = leaves[i];
      VAPGN_UNROLL
      for (int v = 0; v < kVectors; v++) {
        const V costs = compute_costs([&](int k) {
          return bidder[k] - load(points + get_offset(leaf * kWidth, k) + v * kLanes<T>);
        });
        const V values = costs + load(prices_ + leaf * kWidth + v * kLanes<T>);
        const auto is_better = values < best[v];
        best_cost[v] = is_better ? costs : best_cost[v];
        best_leaf[v] = is_better ? splat<Bits<V>>(leaf) : best_leaf[v];
        unlisted = min_nonnegative(unlisted, max(values, best[v]));
        best[v] = min_nonnegative(best[v], values);
      }
    }
    for (int v = 0; v < kVectors; v++) {
      Bits<V> positions;
      for (int lane = 0; lane < kLanes<T>; lane++) positions[lane] = v * kLanes<T> + lane;
      store(shortlist.cost + v * kLanes<T>, best_cost[v]);
      store(shortlist.target + v * kLanes<T>, best_leaf[v] * kWidth + positions);
    }
    return reduce_min(unlisted)[0];
  }

  int dim_;
  bool is_euclidean_;
  std::vector<int> node_lists_[2];
  std::vector<Level> levels_;
  T* prices_;  // those of level 0
};

}  // namespace vapgn::VAPGN_BACKEND
