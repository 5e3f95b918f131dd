// The terms of the gradient, on both devices.
//
// The nearest point minimises the distance over its face, so its weights are constants to first
// order. A query's gradient is along its offset, and each corner gets minus its weight times that.
#pragma once

#include "point_mesh/mesh.h"

namespace vapgn::VAPGN_BACKEND {

// The face of a saved feature, or -1 if it has none. A caller can forge a feature.
template <class T>
VAPGN_INLINE int get_saved_face(const Meshes& meshes, const Mesh<T>& mesh, int32_t feature) {
  const int row = feature >> kCornerBits;
  return row >= 0 && row < meshes.face_count && mesh.has_vertices(row) ? row : -1;
}

VAPGN_INLINE bool is_invalid_pair(const PointMeshBackward& p, int64_t b) {
  return p.pairs.point_count > 0 && p.saved_features[b * p.pairs.point_count] == kInvalidFeature;
}

// The gradient of a query that has no face.
template <class T>
VAPGN_INLINE Vec3<T> get_faceless_gradient(int32_t feature) {
  const T value = feature == kInvalidFeature ? kNaN<T> : 0;
  return {value, value, value};
}

template <class V>
struct QueryGradient {
  Vec3<V> gradient;
  Vec3<V> weights;  // of the sorted corners
  Bits<V> key;      // for restore_corner_order
};

template <class V>
VAPGN_INLINE QueryGradient<V> compute_query_gradient(Metric metric, Vec3<V> query,
                                                     Triangle<V> triangle, V grad_output) {
  const PreparedFace<V> face(triangle, Bits<V>{});
  const V scale = get_unit_scale(
      max(get_max_norm(query - triangle.get_low()), get_max_norm(query - triangle.get_high())));
  const NearestPoint<V> nearest = find_nearest_point(query, face, scale);
  const Vec3<V> gradient = metric == Metric::kSquared
                               ? nearest.offset * (2 * grad_output)
                               : select(get_max_norm(nearest.offset) > 0,
                                        normalize(nearest.offset) * grad_output, Vec3<V>{});
  return {gradient, nearest.weights, bit_cast<Bits<V>>(face(kFaceKey))};
}

}  // namespace vapgn::VAPGN_BACKEND
