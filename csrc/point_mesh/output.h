// Writes the results of one pair, on both devices.
#pragma once

#include "common/wide_distance.h"
#include "point_mesh/mesh.h"

namespace vapgn::VAPGN_BACKEND {

// Whether a search's result may be wrong because squares overflowed or underflowed. An underflow
// is harmless if it is below the rounding of the face's size. That is common: a mesh rotated by 90
// degrees has coordinates of about 1e-17, and samples on those faces are nearer still.
template <class T, class Face>
VAPGN_INLINE bool needs_wide_search(const NearestPoint<T>& nearest, const Face& face) {
  if (is_in_range(nearest.squared_distance) || get_max_norm(nearest.offset) == 0) return false;
  const T rounding = get_max_norm(get_field(face, kBoxHigh) - get_field(face, kBoxLow)) *
                     std::numeric_limits<T>::epsilon();
  return !(nearest.squared_distance < 1) || rounding * rounding < kMinNormal<T>;
}

template <class T>
class MeshOutput {
 public:
  VAPGN_INLINE MeshOutput(const PointMeshForward& p, int64_t b)
      : p_(p), first_row_(b * p.pairs.point_count) {}

  VAPGN_INLINE void write_padding(int row) const { write(row, 0, -1, {}, kNoFeature); }
  VAPGN_INLINE void write_no_face(int row) const { write(row, kInfinity<T>, -1, {}, kNoFeature); }

  VAPGN_INLINE void write_invalid(int row) const {
    write(row, kNaN<T>, 0, {kNaN<T>, kNaN<T>, kNaN<T>}, kInvalidFeature);
  }

  // `range` is that of a WideDistance.
  VAPGN_INLINE void write_nearest(int row, unsigned key, const NearestPoint<T>& nearest,
                                  int range = 0) const {
    if (key == kPaddingKey) return write_no_face(row);
    const Vec3<T> w = restore_corner_order(nearest.weights, key);
    const unsigned face = key >> kCornerBits;
    const T distance = WideDistance<T>{nearest.squared_distance, range}.convert_to(p_.pairs.metric);
    const int32_t feature = face << kCornerBits | (w.x > 0) | (w.y > 0) << 1 | (w.z > 0) << 2;
    const bool has_gradient = distance != 0 || p_.pairs.metric == Metric::kSquared;
    write(row, distance, face, w, has_gradient ? feature : kNoFeature);
  }

  // Tests every face with offsets that are scaled back into range, and writes the nearest.
  template <int kWidth>
  VAPGN_INLINE void search_wide(int row, Vec3<T> query, FaceArray<T, kWidth> faces,
                                T searched_distance) const {
    const int range = searched_distance < 1 ? -1 : 1;
    const T scale = range < 0 ? WideDistance<T>::kScale : 1 / WideDistance<T>::kScale;
    NearestPoint<T> nearest{kInfinity<T>, {}, {}};
    unsigned nearest_key = kPaddingKey;
    VAPGN_NO_UNROLL
    for (int slot = 0; slot < faces.count; slot++) {
      const unsigned key = faces[slot].get_key();
      if (key == kPaddingKey) continue;
      const NearestPoint<T> point = find_nearest_point(query, faces[slot], scale);
      if (precedes(point.squared_distance, key, nearest.squared_distance, nearest_key)) {
        nearest = point, nearest_key = key;
      }
    }
    write_nearest(row, nearest_key, nearest, range);
  }

 private:
  VAPGN_INLINE void write(int row, T distance, int face, Vec3<T> weights, int32_t feature) const {
    const int64_t i = first_row_ + row;
    static_cast<T*>(p_.distance)[i] = distance;
    p_.face[i] = face;
    store_vec3(static_cast<T*>(p_.barycentric) + 3 * i, weights);
    p_.saved_features[i] = feature;
  }

  const PointMeshForward& p_;
  int64_t first_row_;
};

}  // namespace vapgn::VAPGN_BACKEND
