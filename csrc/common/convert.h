// From stored element types to the type that a kernel computes in, and back.
#pragma once

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

#include "common/dtype.h"
#include "common/scalar.h"

namespace vapgn::VAPGN_BACKEND {

// The host conversions have no branches, so that loops over them are vectorised. Both types round
// to nearest, ties to even.
struct Float16 {
  uint16_t bits;

  Float16() = default;

  VAPGN_INLINE explicit Float16(float value) {
#ifdef __CUDA_ARCH__
    bits = __half_as_ushort(__float2half_rn(value));
#else
    const unsigned magnitude = bit_cast<unsigned>(abs(value));
    // Adding 0.5 leaves a float whose ulp is that of a subnormal half.
    const unsigned subnormal = bit_cast<unsigned>(abs(value) + 0.5f) - bit_cast<unsigned>(0.5f);
    const unsigned normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    const unsigned rounded = magnitude < 113u << 23 ? subnormal : min(normal, 0x7c00u);
    bits = (magnitude > 0x7f800000 ? 0x7e00 : rounded) | (bit_cast<unsigned>(value) >> 16 & 0x8000);
#endif
  }

  VAPGN_INLINE operator float() const {
#ifdef __CUDA_ARCH__
    return __half2float(__ushort_as_half(bits));
#else
    const unsigned shifted = unsigned(bits & 0x7fff) << 13;
    const unsigned subnormal = bit_cast<unsigned>(float(bits & 0x3ff) * 0x1p-24f);
    const unsigned normal = shifted + (shifted >= 31u << 23 ? 224u << 23 : 112u << 23);
    return bit_cast<float>((shifted < 1u << 23 ? subnormal : normal) | (bits & 0x8000u) << 16);
#endif
  }
};

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;

  VAPGN_INLINE explicit BFloat16(float value) {
#ifdef __CUDA_ARCH__
    bits = __nv_bfloat16_raw(__float2bfloat16_rn(value)).x;
#else
    const unsigned wide = bit_cast<unsigned>(value);
    bits = value != value ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
#endif
  }

  VAPGN_INLINE operator float() const { return bit_cast<float>(unsigned(bits) << 16); }
};

// A bool or uint8 occupancy. Masks are stored as 0 and 1 or as 0 and 255, so any other than 0 is 1.
struct Byte {
  uint8_t bits;

  VAPGN_INLINE operator float() const { return bits != 0; }
};

// Calls visit(pointer), with a pointer of the array's own element type.
template <class Visit>
VAPGN_DEVICE void visit_floating(Array array, Visit visit) {
  switch (array.dtype) {
    case DType::kFloat32:
      return visit(static_cast<float*>(array.data));
    case DType::kFloat64:
      return visit(static_cast<double*>(array.data));
    case DType::kFloat16:
      return visit(static_cast<Float16*>(array.data));
    default:
      return visit(static_cast<BFloat16*>(array.data));
  }
}

template <class Visit>
VAPGN_DEVICE void visit_elements(Array array, Visit visit) {
  if (array.dtype == DType::kByte) return visit(static_cast<Byte*>(array.data));
  visit_floating(array, visit);
}

template <class T>
constexpr DType kDTypeOf = sizeof(T) == 4 ? DType::kFloat32 : DType::kFloat64;

template <class T>
VAPGN_INLINE Array make_array(const void* data) {
  return {const_cast<void*>(data), kDTypeOf<T>};
}

// Whether a kernel over these two arrays computes in float64. Everything else computes in float32.
inline bool needs_float64(Array a, Array b) {
  return a.dtype == DType::kFloat64 || b.dtype == DType::kFloat64;
}

}  // namespace vapgn::VAPGN_BACKEND
