// One voxel's loss and gradient, for a CPU vector or a CUDA thread.
//
// With e = exp(-|x|) in [0, 1], both need only e and log(1 + e), on ranges so narrow that short
// polynomials are accurate to the type's epsilon. That is several times cheaper than general exp
// and log. The coefficients minimise the maximum relative error, with the constant term fixed.
#pragma once

#include "common/polynomial.h"
#include "voxel_bce/voxel_bce.h"

#ifndef VAPGN_SIMD
#include "voxel_bce/float32.cuh"
#endif

namespace vapgn::VAPGN_BACKEND {

// exp(-a) for a >= 0. It is 0 where the result would be subnormal, and NaN for NaN.
template <class V>
VAPGN_INLINE V compute_negative_exp(V a) {
  using T = Element<V>;
  constexpr bool kIsFloat = sizeof(T) == 4;
  constexpr int kMantissaBits = kIsFloat ? 23 : 52, kExponentBias = kIsFloat ? 127 : 1023;
  // ln 2 in two parts, the first so short that its product with n is exact.
  constexpr T kLn2High = kIsFloat ? 0x1.63p-1 : 0x1.62e42feep-1;
  constexpr T kLn2Low = kIsFloat ? -0x1.bd0105c61p-13 : 0x1.a39ef35793c76p-33;
  // Adding this rounds to an integer n and leaves the exponent field of 2^n in the lowest bits.
  constexpr T kShift = T(3ull << (kMantissaBits - 1)) + kExponentBias;

  const V shifted = fma(a, splat<V>(-1.4426950408889634), splat<V>(kShift));
  const V n = shifted - kShift;
  // exp(-a) = 2^n exp(-r). Rounding ln 2 to float changes r by under 2.5e-7, so one fused step is
  // accurate enough there.
  const V r = kIsFloat && kHasFma ? fma(n, splat<V>(kLn2High + kLn2Low), a)
                                  : fma(n, splat<V>(kLn2Low), fma(n, splat<V>(kLn2High), a));

  V significand;  // exp(-r) for |r| <= ln(2) / 2, with relative error 9.2e-8 or 3.4e-18
  if constexpr (kIsFloat) {
    significand = evaluate_polynomial(r, 1, -0.9999997f, 0.4999915f, -0.16667637f, 0.04189798f,
                                      -0.008290302f);
  } else {
    significand =
        evaluate_polynomial(r, 1, -1.0, 0.5000000000000012, -0.16666666666666216,
                            0.04166666666651772, -0.008333333333549856, 0.0013888888946381852,
                            -0.00019841269436637982, 2.4801490604307452e-05,
                            -2.7557626690608576e-06, 2.76310462580292e-07, -2.499147701146418e-08);
  }
  const V power = bit_cast<V>(bit_cast<Bits<V>>(shifted) << kMantissaBits);
  return a > T(kIsFloat ? 87 : 708) ? V{} : significand * power;
}

// log(1 + e) for e in [0, 1], as 2 atanh(s) with s = e / (2 + e). The polynomial is 2 atanh(s) / s
// for s^2 <= 1/9, with relative error 4.5e-9 or 1.3e-18.
template <class V>
VAPGN_INLINE V compute_log1p(V e) {
  const V s = e / (e + Element<V>(2));
  if constexpr (sizeof(Element<V>) == 4) {
    return s * evaluate_polynomial(s * s, 2, 0.6666642f, 0.40021527f, 0.280018f, 0.28012002f);
  } else {
    return s * evaluate_polynomial(s * s, 2, 0.6666666666666631, 0.40000000000155095,
                                   0.2857142854812151, 0.22222223953388323, 0.18181744489379137,
                                   0.1538654815180053, 0.13301124771066325, 0.12104916595241375,
                                   0.0834510043275126, 0.17009509778919088);
  }
}

// A selection by this test is cheaper than one by x < 0, because a SIMD blend reads the sign bit.
template <class V>
VAPGN_INLINE auto has_sign_bit(V x) {
  return bit_cast<Bits<V>>(x) >= Bits<Element<V>>(1) << (8 * sizeof(Element<V>) - 1);
}

// -w t log(sigmoid(x)) - (1 - t) log(1 - sigmoid(x)), given e = exp(-|x|).
template <class V>
VAPGN_INLINE V compute_bce_loss(V x, V t, Element<V> pos_weight, V e) {
  using T = Element<V>;
  const V positive = t * pos_weight, negative = T(1) - t;
  const V slope = has_sign_bit(x) ? positive : negative;
  const V linear = slope == T(0) ? V{} : slope * abs(x);  // an infinite, correct logit costs 0
  return fma(positive + negative, compute_log1p(e), linear);
}

template <class V>
VAPGN_INLINE V compute_bce_loss(V x, V t, Element<V> pos_weight) {
  return compute_bce_loss(x, t, pos_weight, compute_negative_exp(abs(x)));
}

// The loss's derivative in x, given e = exp(-|x|). This form has no cancellation when the
// prediction is confident and correct.
template <class V>
VAPGN_INLINE V compute_bce_gradient(V x, V t, Element<V> pos_weight, V e) {
  using T = Element<V>;
  const V positive = t * pos_weight, negative = T(1) - t;
  return (has_sign_bit(x) ? fma(negative, e, -positive) : fma(-positive, e, negative)) / (e + T(1));
}

template <class V>
VAPGN_INLINE V compute_bce_gradient(V x, V t, Element<V> pos_weight) {
  return compute_bce_gradient(x, t, pos_weight, compute_negative_exp(abs(x)));
}

// The loss of this logit against a target of 0 is exactly 0.
template <class T>
constexpr T kPaddingLogit = -kInfinity<T>;

// Short runs of losses are summed in T. Scaling each by this factor prevents overflow.
constexpr double kSumScale = 0x1p-8;

template <class T>
VAPGN_INLINE T get_pos_weight(const VoxelBce& p) {
  return p.pos_weight_tensor ? T(p.pos_weight) * *static_cast<const T*>(p.pos_weight_tensor)
                             : T(p.pos_weight);
}

// The divisor of the sum of the losses.
VAPGN_INLINE double get_divisor(const VoxelBce& p) {
  return p.reduction == Reduction::kMean ? double(p.count) : 1.0;
}

}  // namespace vapgn::VAPGN_BACKEND
