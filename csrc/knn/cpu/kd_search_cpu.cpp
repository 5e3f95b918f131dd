// The k nearest on the CPU, for any k and in any dimension, through a kd-tree or by scanning its
// leaves.
//
// A packet of neighbouring queries shares the traversal, with a query in each lane for the tests of
// boxes. A leaf is then read only for the queries that it may improve, with a target in each lane.
// Bound by mispredicted branches in few dimensions, and by arithmetic in many.
#include <optional>

#include "knn/cpu/product_filter_cpu.h"
#include "knn/cpu/selector_cpu.h"

namespace vapgn::VAPGN_BACKEND {
namespace {

constexpr int kPacketSize = 16;

template <class T, Norm N>
class PacketSearch {
  using V = Vector<T>;
  static constexpr int kWidth = kLanes<T>, kPacketVectors = kPacketSize / kWidth;
  static constexpr int kLeafVectors = KdTree<T>::kLeafVectors, kLeafSize = KdTree<T>::kLeafSize;
  static constexpr float kMaxFilteredPassRate = 0.3;  // above this the filter does not pay

 public:
  // `filter` may be null.
  PacketSearch(const KdTree<T>& tree, const ProductFilter<T>* filter, Selection<T> selection,
               int query_count)
      : selector(selection, query_count, tree.length),
        tree_(tree),
        filter_(filter),
        initial_bound_(selection.bound) {}

  Selector<T, kPacketSize> selector;
  const T* queries[kPacketSize];

  // Searches every leaf for the first `count` queries.
  void scan(int count) {
    reset(count);
    for (int leaf = 0; leaf < tree_.count_nodes(0); leaf++) {
      prefetch_ = tree_.get_axes(leaf + 1);
      prefetch_end_ = tree_.get_axes(min(leaf + 2, tree_.count_nodes(0)));
      scan_leaf(leaf, get_low_bits(count));
    }
  }

  // The same through the tree. Returns the fraction of the leaves that a query read, on average.
  double traverse(int count) {
    for (int q = 0; q < kPacketSize; q++) {
      const T* query = queries[min(q, count - 1)];
      for (int axis = 0; axis < tree_.dim; axis++) query_axes_[axis][q] = query[axis];
    }
    reset(count);
    scanned_count_ = 0;
    visit_node(tree_.top, 0, get_low_bits(count));
    return double(scanned_count_) / count / tree_.count_nodes(0);
  }

 private:
  void reset(int count) {
    selector.reset();
    pass_rate_ = 1;
    for (int q = 0; filter_ && q < count; q++)
      query_terms_[q] = filter_->compute_query_term(queries[q]);
  }

  static unsigned get_low_bits(int count) { return ~0u >> (32 - count); }

  // A bit for each query, where get_lanes(i) has those of vector i.
  template <class GetLanes>
  VAPGN_INLINE static unsigned collect_mask(GetLanes get_lanes) {
    unsigned mask = 0;
    VAPGN_UNROLL
    for (int i = 0; i < kPacketVectors; i++) mask |= get_lanes(i) << i * kWidth;
    return mask;
  }

  VAPGN_INLINE V load_bounds(int i) const { return load(selector.bound + i * kWidth); }

  void visit_node(int level, int node, unsigned active_mask) {
    if (level == 0) return scan_leaf(node, active_mask);
    if (2 * node + 1 == tree_.count_nodes(level - 1)) {
      return visit_node(level - 1, 2 * node, active_mask);
    }
    const typename KdTree<T>::Box boxes[2] = {tree_.get_box(level - 1, 2 * node),
                                              tree_.get_box(level - 1, 2 * node + 1)};
    V distances[2][kPacketVectors];
    compute_box_distances(boxes, distances);
    const auto visit_child = [&](int child, unsigned mask) {
      mask &= collect_mask([&](int i) {
        const auto is_candidate =
            precedes(distances[child][i], splat<Bits<V>>(boxes[child].min_row), load_bounds(i),
                     load(selector.bound_id + i * kWidth));
        return get_lane_mask(is_candidate);
      });
      if (mask) visit_node(level - 1, 2 * node + child, mask);
    };

    // The child that is nearer to most queries is first. But a query without a bound yet starts in
    // its own nearer child, or it would collect distant candidates.
    const unsigned left_mask =
        collect_mask([&](int i) { return get_less_equal_mask(distances[0][i], distances[1][i]); });
    const int first =
        2 * __builtin_popcount(left_mask & active_mask) < __builtin_popcount(active_mask);
    const unsigned unbounded_mask = collect_mask(
        [&](int i) { return get_less_equal_mask(splat<V>(initial_bound_), load_bounds(i)); });
    const unsigned early_mask = active_mask & unbounded_mask & (first ? left_mask : ~left_mask);
    if (early_mask) visit_child(1 - first, early_mask);
    visit_child(first, active_mask);
    visit_child(1 - first, active_mask & ~early_mask);
  }

  VAPGN_INLINE void compute_box_distances(const typename KdTree<T>::Box (&boxes)[2],
                                          V (&distances)[2][kPacketVectors]) const {
    V d[2 * kPacketVectors];
    VAPGN_UNROLL
    for (V& sum : d) sum = get_zero_distance<V>();
    for (int axis = 0; axis < tree_.dim; axis++) {
      VAPGN_UNROLL
      for (int i = 0; i < 2 * kPacketVectors; i++) {
        const auto& box = boxes[i / kPacketVectors];
        d[i] = add_axis<N>(d[i], get_axis_gap(load(query_axes_[axis] + i % kPacketVectors * kWidth),
                                              splat<V>(box.low[axis]), splat<V>(box.high[axis])));
      }
    }
    VAPGN_UNROLL
    for (int i = 0; i < 2 * kPacketVectors; i++)
      distances[i / kPacketVectors][i % kPacketVectors] = d[i];
  }

  static int pop_query(unsigned& mask) {
    return get_first_lane(std::exchange(mask, mask & (mask - 1)));
  }

  // The distances come first, for all queries, so that no branch depends on one of them.
  void scan_leaf(int leaf, unsigned active_mask) {
    const int active_count = __builtin_popcount(active_mask);
    scanned_count_ += active_count;
    poller_.add_work(int64_t(active_count * kLeafSize) * tree_.dim);
    const bool is_filtered = filter_ && pass_rate_ < kMaxFilteredPassRate;
    if (is_filtered) active_mask = filter_leaf(leaf, active_mask);
    unsigned candidate_mask = test_queries(
        leaf, active_mask,
        [](V sum, V targets, V query) { return add_axis<N>(sum, query - targets); },
        [&](int q, const V* d) {
          V nearest = d[0];
          VAPGN_UNROLL
          for (int j = 0; j < kLeafVectors; j++) {
            nearest = min_nonnegative(nearest, distances_[q][j] = d[j]);
          }
          return get_less_equal_mask(nearest, splat<V>(selector.bound[q])) != 0;
        });
    if (filter_) {
      const float passed_count = __builtin_popcount(is_filtered ? active_mask : candidate_mask);
      pass_rate_ += (passed_count / active_count - pass_rate_) / 4;
    }
    while (candidate_mask) {
      const int q = pop_query(candidate_mask);
      selector.template add_candidates<kLeafVectors>(q, distances_[q], tree_.get_ids(leaf),
                                                     tree_.length - leaf * kLeafSize);
    }
  }

  // In many dimensions the targets exceed the caches, and a scan would wait for each leaf.
  VAPGN_INLINE void prefetch_part_of_next_leaf() {
    constexpr int kLineValues = 64 / sizeof(T);
    const int64_t count =
        min<int64_t>(prefetch_end_ - prefetch_, tree_.dim * (2 * kLeafSize / kPacketSize));
    for (int64_t i = 0; i < count; i += kLineValues) __builtin_prefetch(prefetch_ + i, 0, 2);
    prefetch_ += count;
  }

  // The queries for which the filter cannot exclude the whole leaf.
  [[gnu::noinline]] unsigned filter_leaf(int leaf, unsigned active_mask) {
    return test_queries(
        leaf, active_mask, [](V sum, V targets, V query) { return fma(targets, query, sum); },
        [&](int q, const V* products) {
          unsigned lanes = get_low_bits(kWidth);
          VAPGN_UNROLL
          for (int j = 0; j < kLeafVectors; j++) {
            lanes &= filter_->get_excluded_lanes(query_terms_[q], leaf * kLeafSize + j * kWidth,
                                                 products[j], selector.bound[q]);
          }
          return lanes != get_low_bits(kWidth);
        });
  }

  // For each query q in `mask`, applies accumulate(sum, targets, query) along the axes of a leaf.
  // Returns a bit for each whose sums pass test(q, sums).
  template <class Accumulate, class Test>
  VAPGN_INLINE unsigned test_queries(int leaf, unsigned mask, Accumulate accumulate, Test test) {
    const T* axes = tree_.get_axes(leaf);
    unsigned passed_mask = 0;
    // Two queries share each load, and have enough sums to cover the latency of an FMA.
    while (mask & (mask - 1)) {
      prefetch_part_of_next_leaf();
      passed_mask |= test_group<2>(axes, {pop_query(mask), pop_query(mask)}, accumulate, test);
    }
    return mask ? passed_mask | test_group<1>(axes, {pop_query(mask)}, accumulate, test)
                : passed_mask;
  }

  template <int Count, class Accumulate, class Test>
  VAPGN_INLINE unsigned test_group(const T* axes, const int (&indices)[Count],
                                   Accumulate accumulate, Test test) const {
    const T* points[Count];
    V sums[Count * kLeafVectors];
    for (int i = 0; i < Count; i++) points[i] = queries[indices[i]];
    VAPGN_UNROLL
    for (V& sum : sums) sum = get_zero_distance<V>();
    int64_t axis = 0;
    do {
      VAPGN_UNROLL
      for (int i = 0; i < Count * kLeafVectors; i++) {
        sums[i] = accumulate(sums[i], load(axes + axis * kLeafSize + i % kLeafVectors * kWidth),
                             splat<V>(points[i / kLeafVectors][axis]));
      }
    } while (++axis < tree_.dim);
    unsigned mask = 0;
    VAPGN_UNROLL
    for (int i = 0; i < Count; i++) {
      mask |= unsigned(test(indices[i], sums + i * kLeafVectors)) << indices[i];
    }
    return mask;
  }

  const KdTree<T>& tree_;
  const ProductFilter<T>* filter_;
  const T initial_bound_;
  T query_terms_[kPacketSize];
  float pass_rate_ = 1;  // a moving average of the fraction of queries that need a leaf's distances
  alignas(V) T query_axes_[kMaxKdDim][kPacketSize];
  V distances_[kPacketSize][kLeafVectors];  // to the current leaf
  const T *prefetch_ = nullptr, *prefetch_end_ = nullptr;
  int64_t scanned_count_ = 0;
  InterruptPoller poller_;
};

}  // namespace

template <class T, Norm N>
void search_with_kd_tree(Cloud<T> queries, Cloud<T> targets, Selection<T> selection, bool prunes,
                         NeighborArrays<T> results) {
  // Where a packet reads more of the leaves than this, the tests of boxes cost more than they save.
  constexpr double kMaxScannedFraction = 0.8;
  prunes &= targets.dim <= kMaxKdDim;
  const KdTree<T> tree(targets, prunes);
  std::optional<ProductFilter<T>> filter;
  if (N == Norm::kSquared && ProductFilter<T>::supports(targets.dim)) filter.emplace(tree);
  const KdOrder<T> order(queries, kPacketSize, prunes);
  const int step =
      kPacketSize * std::clamp(queries.length / (4 * kPacketSize * thread_count()), 1, 16);
  parallel_ranges(queries.length, step, [&](int begin, int end) {
    PacketSearch<T, N> search(tree, filter ? &*filter : nullptr, selection, end - begin);
    bool traverses = prunes;
    for (int first = begin; first < end; first += kPacketSize) {
      const int count = min(kPacketSize, end - first);
      for (int q = 0; q < count; q++) search.queries[q] = queries[order.get_row(first + q)];
      if (traverses) {
        traverses = search.traverse(count) <= kMaxScannedFraction;
      } else {
        search.scan(count);
      }
      for (int q = 0; q < count; q++) {
        search.selector.write_results(q, order.get_row(first + q), results);
      }
    }
  });
}

template KdSearch<float> search_with_kd_tree<float, Norm::kSquared>;
template KdSearch<float> search_with_kd_tree<float, Norm::kManhattan>;
template KdSearch<double> search_with_kd_tree<double, Norm::kSquared>;
template KdSearch<double> search_with_kd_tree<double, Norm::kManhattan>;

}  // namespace vapgn::VAPGN_BACKEND
