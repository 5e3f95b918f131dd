// Vectors of the widest kind that this translation unit is compiled for: GCC and Clang vector
// extensions, plus the few operations that those cannot express.
#pragma once

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#else
#error "vapgn builds on x86-64 and aarch64"
#endif

#include <utility>

#include "common/scalar.h"

namespace vapgn::VAPGN_BACKEND {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#define VAPGN_X86(name) _mm512_##name
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#define VAPGN_X86(name) _mm256_##name
#else
constexpr int kVectorBytes = 16;
#define VAPGN_X86(name) _mm_##name
#endif

template <class T>
struct VectorOf {
  typedef T type __attribute__((vector_size(kVectorBytes)));
};

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T>
using Vector = typename VectorOf<T>::type;

using Floats = Vector<float>;
using Doubles = Vector<double>;

template <class T>
struct VectorTraits {
  using Element = T;
  using Bits = Vector<typename Traits<T>::Bits>;
};
// clang-format off
template <> struct Traits<Floats> : VectorTraits<float> {};
template <> struct Traits<Doubles> : VectorTraits<double> {};
template <> struct Traits<Bits<Floats>> : VectorTraits<Bits<float>> {};
template <> struct Traits<Bits<Doubles>> : VectorTraits<Bits<double>> {};
// clang-format on

template <class T>
VAPGN_INLINE Vector<T> load(const T* from) {
  Vector<T> vector;
  memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class T>
VAPGN_INLINE void store(T* to, Vector<T> vector) {
  memcpy(to, &vector, sizeof vector);
}

VAPGN_INLINE Floats abs(Floats a) { return Floats(Bits<Floats>(a) & (~0u >> 1)); }
VAPGN_INLINE Doubles abs(Doubles a) { return Doubles(Bits<Doubles>(a) & (~0ull >> 1)); }

template <class V, class = std::enable_if_t<sizeof(V) == kVectorBytes>>
VAPGN_INLINE V sqrt(V a) {
#if defined(__x86_64__)
  if constexpr (std::is_same_v<V, Floats>) return VAPGN_X86(sqrt_ps)(a);
  if constexpr (std::is_same_v<V, Doubles>) return VAPGN_X86(sqrt_pd)(a);
#else
  if constexpr (std::is_same_v<V, Floats>) return vsqrtq_f32(a);
  if constexpr (std::is_same_v<V, Doubles>) return vsqrtq_f64(a);
#endif
}

// min and max are for operands that are not NaN. get_less_equal_mask returns a bit per lane.
#if defined(__x86_64__)

VAPGN_INLINE Floats min(Floats a, Floats b) { return VAPGN_X86(min_ps)(a, b); }
VAPGN_INLINE Floats max(Floats a, Floats b) { return VAPGN_X86(max_ps)(a, b); }
VAPGN_INLINE Doubles min(Doubles a, Doubles b) { return VAPGN_X86(min_pd)(a, b); }
VAPGN_INLINE Doubles max(Doubles a, Doubles b) { return VAPGN_X86(max_pd)(a, b); }

#if defined(__FMA__)
VAPGN_INLINE Floats fma(Floats a, Floats b, Floats c) { return VAPGN_X86(fmadd_ps)(a, b, c); }
VAPGN_INLINE Doubles fma(Doubles a, Doubles b, Doubles c) { return VAPGN_X86(fmadd_pd)(a, b, c); }
#else
VAPGN_INLINE Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
VAPGN_INLINE Doubles fma(Doubles a, Doubles b, Doubles c) { return a * b + c; }
#endif

#if defined(__AVX512F__)
VAPGN_INLINE unsigned get_less_equal_mask(Floats a, Floats b) { return _mm512_cmple_ps_mask(a, b); }
VAPGN_INLINE unsigned get_less_equal_mask(Doubles a, Doubles b) {
  return _mm512_cmple_pd_mask(a, b);
}
#else
VAPGN_INLINE unsigned get_less_equal_mask(Floats a, Floats b) {
  return VAPGN_X86(movemask_ps)(Floats(a <= b));
}
VAPGN_INLINE unsigned get_less_equal_mask(Doubles a, Doubles b) {
  return VAPGN_X86(movemask_pd)(Doubles(a <= b));
}
#endif

#else

VAPGN_INLINE Floats min(Floats a, Floats b) { return vminq_f32(a, b); }
VAPGN_INLINE Floats max(Floats a, Floats b) { return vmaxq_f32(a, b); }
VAPGN_INLINE Doubles min(Doubles a, Doubles b) { return vminq_f64(a, b); }
VAPGN_INLINE Doubles max(Doubles a, Doubles b) { return vmaxq_f64(a, b); }
VAPGN_INLINE Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
VAPGN_INLINE Doubles fma(Doubles a, Doubles b, Doubles c) { return vfmaq_f64(c, a, b); }
VAPGN_INLINE unsigned get_less_equal_mask(Floats a, Floats b) {
  return vaddvq_u32(vcleq_f32(a, b) & uint32x4_t{1, 2, 4, 8});
}
VAPGN_INLINE unsigned get_less_equal_mask(Doubles a, Doubles b) {
  return vaddvq_u64(vcleq_f64(a, b) & uint64x2_t{1, 2});
}

#endif

// Numbers that are not negative order as their bits do, and integer minima have more execution
// ports.
template <class V>
VAPGN_INLINE V min_nonnegative(V a, V b) {
  if constexpr (kVectorBytes == 64 || (kVectorBytes == 32 && sizeof(Element<V>) == 4)) {
    return V(min(Bits<V>(a), Bits<V>(b)));
  } else {
    return min(a, b);
  }
}

// In the lanes where `value` is below `minimum`, it replaces it and `id` replaces `minimum_id`.
template <class V>
VAPGN_INLINE void update_minimum(V& minimum, Bits<V>& minimum_id, V value, Bits<V> id) {
  minimum_id = value < minimum ? id : minimum_id;
  minimum = min_nonnegative(minimum, value);
}

// A bit for each lane in which the result of a comparison holds.
template <class Mask>
VAPGN_INLINE unsigned get_lane_mask(Mask mask) {
  using V = std::conditional_t<sizeof(mask[0]) == 4, Floats, Doubles>;
  return get_less_equal_mask(mask ? V{} : splat<V>(1), V{});
}

template <class V>
VAPGN_INLINE unsigned get_less_mask(V a, V b) {
  constexpr int kWidth = kLanes<Element<V>>;
  return get_less_equal_mask(b, a) ^ ((1u << kWidth) - 1);
}

template <class Mask>
VAPGN_INLINE bool any_lane(Mask mask) {
  return get_lane_mask(mask) != 0;
}

VAPGN_INLINE int get_first_lane(unsigned lanes) { return __builtin_ctz(lanes); }

// Writes first + i for each lane i in `lanes`, and returns how many. It may write 16 entries in
// all.
template <int Lanes>
VAPGN_INLINE int append_lane_indices(unsigned lanes, int first, int* list) {
#if defined(__AVX512F__)
  const __m512i lane_indices =
      _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
  const __m512i indices = _mm512_add_epi32(lane_indices, _mm512_set1_epi32(first));
  _mm512_storeu_si512(list, _mm512_maskz_compress_epi32(lanes, indices));
  return __builtin_popcount(lanes);
#else
  int count = 0;
  VAPGN_UNROLL
  for (int i = 0; i < Lanes; i++) list[count] = first + i, count += lanes >> i & 1;
  return count;
#endif
}

// Lane i takes the value of lane i ^ Stride.
template <int Stride, class V, size_t... I>
VAPGN_INLINE V exchange_lanes(V v, std::index_sequence<I...>) {
#if defined(__clang__)
  return __builtin_shufflevector(v, v, (I ^ Stride)...);
#else
  return __builtin_shuffle(v, Bits<V>{(I ^ Stride)...});
#endif
}

// Every lane takes the result of combining all lanes.
template <class V, class Combine, int Stride = kLanes<Element<V>> / 2>
VAPGN_INLINE V reduce_lanes(V v, Combine combine) {
  v = combine(v, exchange_lanes<Stride>(v, std::make_index_sequence<kLanes<Element<V>>>()));
  if constexpr (Stride > 1) return reduce_lanes<V, Combine, Stride / 2>(v, combine);
  return v;
}

template <class V>
VAPGN_INLINE V reduce_min(V v) {
  return reduce_lanes(v, [](V a, V b) { return min(a, b); });
}

template <class V>
VAPGN_INLINE V reduce_max(V v) {
  return reduce_lanes(v, [](V a, V b) { return max(a, b); });
}

template <class V>
VAPGN_INLINE Element<V> reduce_add(V v) {
  return reduce_lanes(v, [](V a, V b) { return a + b; })[0];
}

}  // namespace vapgn::VAPGN_BACKEND
