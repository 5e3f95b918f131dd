// The results of a CUDA search through leaves of points. bvh/traversal.cuh has the interface.
#pragma once

#include "bvh/traversal.cuh"
#include "common/cuda/quad.cuh"
#include "knn/cuda/selector.cuh"

namespace vapgn::cuda {

// The nearest neighbour of a query in each lane.
//
// A leaf usually matters to a few of the queries, so those are compacted. Each gets four lanes,
// which take the minimum over one group of the leaf's points each. Only the winning group is
// recorded, and resolve_id() finds the row within it at the end.
template <class T, Norm N, bool kFindsId = true>
class NearestCollector {
  static constexpr int kGroups = 4, kGroupQuads = 2;

 public:
  static constexpr int kQueriesPerRound = kWarp / kGroups;

  Record<T> query;
  bool is_active;
  T bound = kInfinity<T>;
  // Until resolve_id(), only an upper bound of the row. No row is below 0, so 0 prunes all ties.
  unsigned bound_id = kFindsId ? ~0u : 0;

  // The queries are the sorted points [first, first + count) of a tree.
  VAPGN_DEVICE NearestCollector(const BvhBatch& queries, int64_t b, int first, int count,
                                const Leaf<T>* target_leaves)
      : query(queries.load_point<T>(b, first + min(get_lane_index(), count - 1))),
        is_active(get_lane_index() < count),
        leaves_(target_leaves) {}

  VAPGN_DEVICE Box<T> get_packet_box() const { return merge_boxes<T>({query, query}); }
  VAPGN_DEVICE T get_max_bound() const {
    return warp_reduce_distance(is_active ? bound : 0, Max());
  }

  VAPGN_DEVICE void add_leaf(unsigned leaf, unsigned active_mask) {
    struct Staging {
      struct {
        Record<T> queries[kWarp];
        Minima minima[kWarp];
      } warps[kTraversalWarps];
    };
    auto& [queries, minima] = get_shared<Staging>().warps[get_warp_index()];
    const unsigned lane = get_lane_index(), rank = get_lane_rank(active_mask);
    const bool is_tested = active_mask >> lane & 1;

    const int quad = lane % kGroups * kGroupQuads;
    const PointQuad group[kGroupQuads] = {{leaves_[leaf], quad}, {leaves_[leaf], quad + 1}};
    if (is_tested) queries[rank] = query;
    __syncwarp();
    VAPGN_NO_UNROLL
    for (int slot = lane / kGroups; slot < __popc(active_mask); slot += kQueriesPerRound) {
      minima[slot].at[lane % kGroups] = compute_min_distance(queries[slot], group);
    }
    __syncwarp();
    if (is_tested) update_bound(leaf, minima[rank]);
  }

  VAPGN_DEVICE void resolve_id() {
    if (pending_group_ < 0) return;
    const Leaf<T>& leaf = leaves_[unsigned(pending_group_) / kGroups];
    const int first_quad = unsigned(pending_group_) % kGroups * kGroupQuads;
    VAPGN_NO_UNROLL
    for (int quad = first_quad; quad < first_quad + kGroupQuads; quad++) {
      const PointQuad points(leaf, quad);
      const auto ids = load_quad(leaf.id, quad);
      VAPGN_UNROLL
      for (int j = 0; j < 4; j++) {
        if (points.get_distance(query, j) == bound) bound_id = min<unsigned>(bound_id, ids.at[j]);
      }
    }
    pending_group_ = -1;
  }

 private:
  using Minima = Quad<Bits<T>>;  // one for each group

  struct PointQuad {
    Quad<T> axis[kTreeDim];

    VAPGN_DEVICE PointQuad(const Leaf<T>& leaf, int quad) {
      VAPGN_UNROLL
      for (int k = 0; k < kTreeDim; k++) axis[k] = load_quad(leaf.axis[k], quad);
    }

    VAPGN_DEVICE T get_distance(const Record<T>& query, int j) const {
      return compute_distance<N>(kTreeDim, [&](int k) { return query.at[k] - axis[k].at[j]; });
    }
  };

  VAPGN_DEVICE static Bits<T> compute_min_distance(Record<T> query,
                                                   const PointQuad (&group)[kGroupQuads]) {
    const auto get_bits = [&](int j) {
      return bit_cast<Bits<T>>(group[j / 4].get_distance(query, j % 4));
    };
    Bits<T> minimum = min(get_bits(0), get_bits(1));
    VAPGN_UNROLL
    for (int j = 2; j < 4 * kGroupQuads; j += 2)
      minimum = min3(minimum, get_bits(j), get_bits(j + 1));
    return minimum;
  }

  VAPGN_DEVICE void update_bound(int leaf, Minima minima) {
    const Bits<T> minimum = minima.get_min();
    if (bit_cast<T>(minimum) > bound) return;
    if (kFindsId && bit_cast<T>(minimum) < bound) bound_id = ~0u, pending_group_ = -1;
    bound = bit_cast<T>(minimum);
    if (!kFindsId) return;
    unsigned winners = 0;
    VAPGN_UNROLL
    for (int group = 0; group < kGroups; group++) winners |= (minima.at[group] == minimum) << group;
    VAPGN_NO_UNROLL
    do {
      resolve_id();  // which has work only after a tie
      pending_group_ = leaf * kGroups + get_first_lane(winners);
    } while (winners &= winners - 1);
  }

  const Leaf<T>* leaves_;
  int pending_group_ = -1;  // has a point at the distance `bound` that bound_id does not yet cover
};

// The k nearest neighbours of one query, which every lane holds. selector.cuh has the Selectors.
template <class T, Norm N, class Selector>
struct KNearestCollector : Selector {
  static constexpr bool is_active = true;

  Record<T> query;
  const Leaf<T>* leaves;
  int target_count;
  SelectorStorage<T> storage;

  VAPGN_DEVICE T get_max_bound() const { return this->bound; }

  VAPGN_DEVICE void add_leaf(int leaf, unsigned) {
    const Record<T> point = leaves[leaf].load(get_lane_index());
    const T d = compute_distance<N>(kTreeDim, [&](int k) { return query.at[k] - point.at[k]; });
    this->add_candidates(storage, d, point.id, leaf * kWarp + get_lane_index() < target_count);
  }
};

}  // namespace vapgn::cuda
