// Moves points and triangles between scalars and the lanes of SIMD vectors.
#pragma once

#include "point_mesh/triangle.h"

namespace vapgn::VAPGN_BACKEND {

template <class T, size_t... Lanes, class GetValue>
VAPGN_INLINE Vector<T> gather_lanes(GetValue get_value, std::index_sequence<Lanes...>) {
  return Vector<T>{get_value(Lanes)...};
}

// The vector whose lane i is get_value(i).
template <class T, class GetValue>
VAPGN_INLINE Vector<T> gather_lanes(GetValue get_value) {
  return gather_lanes<T>(get_value, std::make_index_sequence<kLanes<T>>());
}

template <class T, class GetPoint>
VAPGN_INLINE Vec3<Vector<T>> gather_points(GetPoint get_point) {
  return {gather_lanes<T>([&](int lane) { return get_point(lane).x; }),
          gather_lanes<T>([&](int lane) { return get_point(lane).y; }),
          gather_lanes<T>([&](int lane) { return get_point(lane).z; })};
}

template <class T>
VAPGN_INLINE Triangle<Vector<T>> gather_triangles(const Triangle<T>* triangles) {
  return {gather_points<T>([&](int lane) { return triangles[lane].a; }),
          gather_points<T>([&](int lane) { return triangles[lane].b; }),
          gather_points<T>([&](int lane) { return triangles[lane].c; })};
}

template <class V>
VAPGN_INLINE Vec3<Element<V>> get_lane(const Vec3<V>& a, int lane) {
  return {a.x[lane], a.y[lane], a.z[lane]};
}

}  // namespace vapgn::VAPGN_BACKEND
