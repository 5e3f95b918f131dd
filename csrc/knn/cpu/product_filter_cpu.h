// A lower bound on squared distances from dot products, which take one instruction an axis where a
// distance takes two. It only rules leaves out: every result is still by direct subtraction.
//
// With S = |x|^2 + |y|^2 and the unit roundoff u, the computed S and 2 x.y are each within about
// dim u S of their true values. The distance is at most 2 S, so its computed value is within about
// 2 (dim + 2) u S. S is lowered by twice the sum of those errors, and by more than all underflows.
#pragma once

#include "knn/cpu/kd_tree_cpu.h"

namespace vapgn::VAPGN_BACKEND {

template <class T>
class ProductFilter {
  using V = Vector<T>;
  using Limits = std::numeric_limits<T>;
  static constexpr int kLeafSize = KdTree<T>::kLeafSize;

 public:
  // In fewer dimensions the filter saves nothing, and in more the errors are not first order.
  static bool supports(int dim) { return dim >= 16 && dim <= 1 << 16; }

  explicit ProductFilter(const KdTree<T>& tree)
      : dim_(tree.dim), target_terms_(tree.count_nodes(0) * kLeafSize) {
    parallel_ranges(tree.count_nodes(0), ceil_div(1024, dim_), [&](int begin, int end) {
      for (int leaf = begin; leaf < end; leaf++) {
        for (int j = 0; j < kLeafSize; j += kLanes<T>) {
          const T* axes = tree.get_axes(leaf) + j;
          store(&target_terms_[leaf * kLeafSize + j],
                compute_term([&](int axis) { return load(axes + axis * kLeafSize); }));
        }
      }
    });
  }

  T compute_query_term(const T* query) const {
    return compute_term([&](int axis) { return query[axis]; });
  }

  // A bit for each of the vector of targets at `position` that is certainly farther than `bound`.
  VAPGN_INLINE unsigned get_excluded_lanes(T query_term, int position, V products, T bound) const {
    const V lower_bound = fma(products, splat<V>(-2), load(&target_terms_[position]) + query_term);
    return get_less_equal_mask(splat<V>(bound), lower_bound);
  }

 private:
  // A point's lowered squared norm. Where a product could overflow it is NaN, which excludes
  // nothing.
  template <class GetCoordinate>
  auto compute_term(GetCoordinate get_coordinate) const {
    const auto norm = compute_distance<Norm::kSquared>(dim_, get_coordinate);
    const T margin = 4 * (dim_ + 4);
    const auto term = norm * (1 - margin * Limits::epsilon()) - margin * Limits::min();
    return norm < Limits::max() / 8 ? term : term + kNaN<T>;
  }

  const int dim_;
  const Buffer<T> target_terms_;
};

}  // namespace vapgn::VAPGN_BACKEND
