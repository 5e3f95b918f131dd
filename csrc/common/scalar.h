// Scalar arithmetic under the names that simd.h gives to vectors, so that a formula is written once
// for a CPU lane, a SIMD vector and a CUDA thread.
//
// Each back end compiles the sources into its own namespace, VAPGN_BACKEND, so that the linker
// cannot take a function built for one instruction set to serve another.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

// Under nvcc, VAPGN_INLINE is for both host and device, and VAPGN_DEVICE for the device alone.
#ifdef __CUDACC__
#define VAPGN_INLINE __host__ __device__ __forceinline__
#define VAPGN_DEVICE __device__ __forceinline__
#else
#define VAPGN_INLINE inline __attribute__((always_inline))
#define VAPGN_DEVICE VAPGN_INLINE
#endif

#if defined(__CUDA_ARCH__)
#define VAPGN_UNROLL _Pragma("unroll")
#define VAPGN_UNROLL_BY_4 _Pragma("unroll 4")
#define VAPGN_NO_UNROLL _Pragma("unroll 1")
#elif defined(VAPGN_SIMD)
#define VAPGN_UNROLL _Pragma("GCC unroll 32")
#define VAPGN_NO_UNROLL _Pragma("GCC unroll 1")
#else
#define VAPGN_UNROLL
#define VAPGN_UNROLL_BY_4
#define VAPGN_NO_UNROLL
#endif

namespace vapgn::VAPGN_BACKEND {

#if defined(VAPGN_SIMD) && defined(__x86_64__) && !defined(__FMA__)
constexpr bool kHasFma = false;
#else
constexpr bool kHasFma = true;
#endif

template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();
template <class T>
constexpr T kNaN = std::numeric_limits<T>::quiet_NaN();

// The element of V, and the unsigned integers of V's shape. simd.h adds the vectors.
template <class V>
struct Traits {
  using Element = V;
  using Bits = std::conditional_t<sizeof(V) == 4, unsigned, unsigned long long>;
};
template <class V>
using Element = typename Traits<V>::Element;
template <class V>
using Bits = typename Traits<V>::Bits;

template <class To, class From>
VAPGN_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class V>
VAPGN_INLINE V splat(Element<V> value) {
  return value - V{};
}

template <class V>
VAPGN_INLINE V min(V a, V b) {
  return a < b ? a : b;
}

template <class V>
VAPGN_INLINE V max(V a, V b) {
  return a > b ? a : b;
}

#ifdef __CUDA_ARCH__  // one instruction each. As for vectors, the operands must not be NaN
VAPGN_INLINE float min(float a, float b) { return ::fminf(a, b); }
VAPGN_INLINE float max(float a, float b) { return ::fmaxf(a, b); }
#endif

VAPGN_INLINE float abs(float a) { return ::fabsf(a); }
VAPGN_INLINE double abs(double a) { return ::fabs(a); }
VAPGN_INLINE float sqrt(float a) { return ::sqrtf(a); }
VAPGN_INLINE double sqrt(double a) { return ::sqrt(a); }

// The build forbids contraction, so these are the only fused operations.
VAPGN_INLINE float fma(float a, float b, float c) { return kHasFma ? ::fmaf(a, b, c) : a * b + c; }
VAPGN_INLINE double fma(double a, double b, double c) {
  return kHasFma ? ::fma(a, b, c) : a * b + c;
}

template <class T>
VAPGN_INLINE bool is_finite(T a) {
  return abs(a) < kInfinity<T>;
}

// The magnitude of a number as an unsigned word with the same order, with NaN above infinity.
template <class T>
VAPGN_INLINE unsigned get_magnitude(T value) {
  return bit_cast<Bits<T>>(abs(value)) >> (8 * sizeof(T) - 32);
}

template <class I>
VAPGN_INLINE constexpr I ceil_div(I a, int64_t b) {
  return (a + I(b) - 1) / I(b);
}

template <class I>
VAPGN_INLINE constexpr I round_up(I a, int64_t b) {
  return ceil_div(a, b) * I(b);
}

}  // namespace vapgn::VAPGN_BACKEND
