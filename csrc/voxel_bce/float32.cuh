// CUDA's float32 overloads of exp and log in term.h, which need fewer instructions and no division.
#pragma once

#include "common/cuda/runtime.cuh"
#include "common/polynomial.h"

namespace vapgn::cuda {

// The special-function unit computes 2^t. The rounding of t would cost up to 64 ulp, so the result
// is corrected by exp(residual), to first order.
VAPGN_DEVICE float compute_negative_exp(float a) {
  constexpr float kLn2High = 0x1.62e43p-1, kLn2Low = -0x1.05c61p-29;
  const float t = a * -1.4426950408889634f, power = approximate_exp2(t);
  const float residual = fma(t, -kLn2Low, fma(t, -kLn2High, -a));
  return fma(power, ::fminf(residual, 1), power);  // an infinite t gives a residual of NaN
}

// A minimax polynomial for log(1 + e) / e on [0, 1], with a relative error of 3.3e-8.
VAPGN_DEVICE float compute_log1p(float e) {
  return e * evaluate_polynomial(e, 1, -0.4999965f, 0.33321324f, -0.24857163f, 0.19153652f,
                                 -0.13753796f, 0.079204455f, -0.03006574f, 0.0053648106f);
}

}  // namespace vapgn::cuda
