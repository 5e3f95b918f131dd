// A vector in space, whose coordinates are scalars or SIMD vectors.
#pragma once

#include "common/distance.h"

namespace vapgn::VAPGN_BACKEND {

template <class V>
struct Vec3 {
  V x, y, z;

  VAPGN_INLINE Vec3 operator-(Vec3 b) const { return {x - b.x, y - b.y, z - b.z}; }
  VAPGN_INLINE Vec3 operator*(V factor) const { return {x * factor, y * factor, z * factor}; }
  VAPGN_INLINE Vec3 operator/(V divisor) const { return {x / divisor, y / divisor, z / divisor}; }
};

// The vector whose coordinate k is get_coordinate(k).
template <class GetCoordinate>
VAPGN_INLINE auto make_vec3(GetCoordinate get_coordinate) {
  return Vec3<decltype(get_coordinate(0))>{get_coordinate(0), get_coordinate(1), get_coordinate(2)};
}

template <class T>
VAPGN_INLINE Vec3<T> load_vec3(const T* from) {
  return {from[0], from[1], from[2]};
}

template <class T>
VAPGN_INLINE void store_vec3(T* to, Vec3<T> a) {
  to[0] = a.x, to[1] = a.y, to[2] = a.z;
}

// The operations are those of compute_distance, in its order, so dot(a, a) has its bits.
template <class V>
VAPGN_INLINE V dot(Vec3<V> a, Vec3<V> b) {
  return fma(a.z, b.z, fma(a.y, b.y, a.x * b.x));
}

template <class V>
VAPGN_INLINE Vec3<V> cross(Vec3<V> a, Vec3<V> b) {
  return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

// a - factor * b
template <class V>
VAPGN_INLINE Vec3<V> subtract_scaled(Vec3<V> a, V factor, Vec3<V> b) {
  return {fma(-factor, b.x, a.x), fma(-factor, b.y, a.y), fma(-factor, b.z, a.z)};
}

template <class V>
VAPGN_INLINE Vec3<V> min(Vec3<V> a, Vec3<V> b) {
  return {min(a.x, b.x), min(a.y, b.y), min(a.z, b.z)};
}

template <class V>
VAPGN_INLINE Vec3<V> max(Vec3<V> a, Vec3<V> b) {
  return {max(a.x, b.x), max(a.y, b.y), max(a.z, b.z)};
}

template <class Mask, class V>
VAPGN_INLINE Vec3<V> select(Mask mask, Vec3<V> a, Vec3<V> b) {
  return {mask ? a.x : b.x, mask ? a.y : b.y, mask ? a.z : b.z};
}

template <class V>
VAPGN_INLINE V get_max_norm(Vec3<V> a) {
  return max(max(abs(a.x), abs(a.y)), abs(a.z));
}

// A power of two that brings a magnitude to about 1. Scaling by it is exact, and keeps squares in
// range.
template <class V>
VAPGN_INLINE V get_unit_scale(V magnitude) {
  using T = Element<V>;
  const V normal = max(magnitude, splat<V>(std::numeric_limits<T>::min()));
  return 1 / bit_cast<V>(bit_cast<Bits<V>>(normal) & bit_cast<Bits<T>>(T(kInfinity<T>)));
}

// The vector scaled to unit length, or NaN if it is 0.
template <class V>
VAPGN_INLINE Vec3<V> normalize(Vec3<V> a) {
  const Vec3<V> scaled = a * get_unit_scale(get_max_norm(a));
  return scaled / sqrt(dot(scaled, scaled));
}

// a / |a|^2, whose dot product with a vector is that vector's coordinate along a. NaN if a is 0.
template <class V>
VAPGN_INLINE Vec3<V> compute_dual(Vec3<V> a) {
  const V scale = get_unit_scale(get_max_norm(a));
  const Vec3<V> scaled = a * scale;
  return scaled * (scale / dot(scaled, scaled));
}

}  // namespace vapgn::VAPGN_BACKEND
