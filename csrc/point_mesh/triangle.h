// The nearest point of a triangle, for a scalar or for each lane of a vector, on both devices.
//
// It is the nearest of the three edges' and, if the query projects inside, the plane's. There are
// no branches and no special cases: a degenerate edge or plane has NaN coordinates, which fail
// every comparison. The error is a few roundings of the distance plus the triangle's size, however
// thin the triangle is and however far from the origin.
//
// - Corners are sorted by position, so every face that has an edge or a vertex computes the same
//   bits for it, and the tie rule decides among them.
// - No result is below the computed distance to the triangle's box. So, as for points, pruning
//   needs no margin.
#pragma once

#include "bvh/layout.h"
#include "point_mesh/point_mesh.h"
#include "point_mesh/vec3.h"

namespace vapgn::VAPGN_BACKEND {

// The offsets of a prepared face's words. All but the last two are vectors.
enum FaceField {
  kBoxLow = 0,
  kBoxHigh = 3,
  kCornerA = 6,
  kCornerB = 9,
  kCornerC = 12,
  kDualAb = 15,
  kDualAc = 18,
  kDualBc = 21,
  kDualHeight = 24,  // of C above the line AB
  kUnitNormal = 27,
  kShear = 30,  // the coordinate of C along AB
  kFaceKey = 31,
};

// A face's key is its row, shifted left by kCornerBits, and the three swaps that sorted its
// corners. Keys order as rows do, so they serve as the ids of the tie rule.
constexpr unsigned kPaddingKey = ~0u;

template <class V>
struct Triangle {
  Vec3<V> a, b, c;

  VAPGN_INLINE Vec3<V> get_low() const { return min(min(a, b), c); }
  VAPGN_INLINE Vec3<V> get_high() const { return max(max(a, b), c); }
};

// Puts two corners in lexicographic order. Returns 1 if it swapped them, else 0.
template <class V>
VAPGN_INLINE Bits<V> sort_corners(Vec3<V>& a, Vec3<V>& b) {
  const auto is_swapped = (b.x < a.x) | ((b.x == a.x) & precedes(b.y, b.z, a.y, a.z));
  const Vec3<V> first = select(is_swapped, b, a);
  b = select(is_swapped, a, b), a = first;
  return is_swapped ? splat<Bits<V>>(1) : Bits<V>{};
}

// Puts the weights of the sorted corners in the order of the mesh's face.
template <class T>
VAPGN_INLINE Vec3<T> restore_corner_order(Vec3<T> w, unsigned key) {
  w = select(key & 4, Vec3<T>{w.y, w.x, w.z}, w);
  w = select(key & 2, Vec3<T>{w.x, w.z, w.y}, w);
  return select(key & 1, Vec3<T>{w.y, w.x, w.z}, w);
}

// All that a search needs of a face, computed once. Padding has an empty box.
template <class V>
struct PreparedFace {
  V words[kFaceWords];

  PreparedFace() = default;

  // `row` is negative for padding.
  VAPGN_INLINE PreparedFace(Triangle<V> triangle, Bits<V> row) {
    using T = Element<V>;
    const auto is_padding = row > kMaxFaces;
    const V inf = splat<V>(kInfinity<T>);
    set(kBoxLow, select(is_padding, Vec3<V>{inf, inf, inf}, triangle.get_low()));
    set(kBoxHigh, select(is_padding, Vec3<V>{-inf, -inf, -inf}, triangle.get_high()));

    auto& [a, b, c] = triangle;
    Bits<V> key = row << kCornerBits | sort_corners(a, b);
    key |= sort_corners(b, c) << 1;
    key |= sort_corners(a, b) << 2;
    words[kFaceKey] = bit_cast<V>(is_padding ? splat<Bits<V>>(kPaddingKey) : key);
    set(kCornerA, a), set(kCornerB, b), set(kCornerC, c);

    const Vec3<V> ab = b - a, ac = c - a, dual_ab = compute_dual(ab);
    set(kDualAb, dual_ab), set(kDualAc, compute_dual(ac)), set(kDualBc, compute_dual(c - b));

    // A sliver's height is mostly cancellation, so it takes two passes to make it orthogonal to AB.
    const V shear = dot(ac, dual_ab);
    Vec3<V> height = subtract_scaled(ac, shear, ab);
    const V correction = dot(height, dual_ab);
    height = subtract_scaled(height, correction, ab);
    const auto has_area =
        get_max_norm(height) > get_max_norm(ac) * std::numeric_limits<T>::epsilon();
    words[kShear] = has_area ? shear + correction : splat<V>(kNaN<T>);
    set(kDualHeight, compute_dual(height));
    set(kUnitNormal, normalize(cross(ab * get_unit_scale(get_max_norm(ab)),
                                     height * get_unit_scale(get_max_norm(height)))));
  }

  VAPGN_INLINE V operator()(int word) const { return words[word]; }

 private:
  VAPGN_INLINE void set(FaceField field, Vec3<V> value) { store_vec3(words + field, value); }
};

// In these functions face(word) is a word of a prepared face, wherever that is stored.
template <class Face>
VAPGN_INLINE auto get_field(const Face& face, FaceField field) {
  return make_vec3([&](int k) { return face(field + k); });
}

// The query minus the nearest point of the face's box.
template <class V, class Face>
VAPGN_INLINE Vec3<V> get_box_offset(Vec3<V> query, const Face& face) {
  return query - min(max(query, get_field(face, kBoxLow)), get_field(face, kBoxHigh));
}

template <class V>
VAPGN_INLINE V get_squared_length(Vec3<V> offset, V scale = splat<V>(1)) {
  return dot(offset * scale, offset * scale);
}

template <class V>
struct NearestPoint {
  V squared_distance;  // of offset * scale
  Vec3<V> offset;      // the query minus the point
  Vec3<V> weights;     // of the sorted corners

  VAPGN_INLINE void keep_nearer(const NearestPoint& other) {
    const auto is_nearer = other.squared_distance < squared_distance;
    offset = select(is_nearer, other.offset, offset);
    weights = select(is_nearer, other.weights, weights);
    squared_distance = min(other.squared_distance, squared_distance);
  }
};

// A coordinate along an edge if it is inside, else 0. It stays two roundings short of 1, so each
// axis of the rounded offset is between those of the two ends.
template <class V>
VAPGN_INLINE V restrict_to_edge(V t) {
  return (t > 0) & (t < 1 - std::numeric_limits<Element<V>>::epsilon()) ? t : V{};
}

// A search uses only the distance, and the compiler removes the rest. `scale` is a power of two.
template <class V, class Face>
VAPGN_INLINE NearestPoint<V> find_nearest_point(Vec3<V> query, const Face& face,
                                                V scale = splat<V>(1)) {
  const V zero{}, one = splat<V>(1);
  const Vec3<V> from_a = query - get_field(face, kCornerA);
  const Vec3<V> from_b = query - get_field(face, kCornerB);
  const Vec3<V> from_c = query - get_field(face, kCornerC);
  NearestPoint<V> nearest{get_squared_length(from_c, scale), from_c, {zero, zero, one}};

  const V along_ab = dot(from_a, get_field(face, kDualAb));
  const V t_ab = restrict_to_edge(along_ab);
  const V t_ac = restrict_to_edge(dot(from_a, get_field(face, kDualAc)));
  const V t_bc = restrict_to_edge(dot(from_b, get_field(face, kDualBc)));
  const Vec3<V> from_ab = subtract_scaled(from_a, t_ab, from_a - from_b);
  const Vec3<V> from_ac = subtract_scaled(from_a, t_ac, from_a - from_c);
  const Vec3<V> from_bc = subtract_scaled(from_b, t_bc, from_b - from_c);
  nearest.keep_nearer({get_squared_length(from_ab, scale), from_ab, {1 - t_ab, t_ab, zero}});
  nearest.keep_nearer({get_squared_length(from_ac, scale), from_ac, {1 - t_ac, zero, t_ac}});
  nearest.keep_nearer({get_squared_length(from_bc, scale), from_bc, {zero, 1 - t_bc, t_bc}});

  // B's weight is derived from C's, so that in a sliver their errors cancel along AB.
  const V weight_c = dot(from_a, get_field(face, kDualHeight));
  const V weight_b = fma(-weight_c, face(kShear), along_ab);
  const V weight_a = 1 - (weight_b + weight_c);
  const Vec3<V> normal = get_field(face, kUnitNormal);
  const V elevation = dot(from_a, normal);
  const V plane_distance = max((elevation * scale) * (elevation * scale),
                               get_squared_length(get_box_offset(query, face), scale));
  const auto is_inside = (weight_a > 0) & (weight_b > 0) & (weight_c > 0);
  nearest.keep_nearer({is_inside ? plane_distance : splat<V>(kInfinity<Element<V>>),
                       normal * elevation,
                       {weight_a, weight_b, weight_c}});
  return nearest;
}

}  // namespace vapgn::VAPGN_BACKEND
