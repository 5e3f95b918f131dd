// Polynomials of a scalar or a vector.
#pragma once

#include "common/arithmetic.h"

namespace vapgn::VAPGN_BACKEND {

// Horner's rule. The coefficients are in order of increasing degree.
template <class V, class... Coefficients>
VAPGN_INLINE V evaluate_polynomial(V x, Element<V> constant, Coefficients... higher) {
  if constexpr (sizeof...(higher) > 0) {
    return fma(evaluate_polynomial(x, higher...), x, splat<V>(constant));
  } else {
    return splat<V>(constant);
  }
}

}  // namespace vapgn::VAPGN_BACKEND
