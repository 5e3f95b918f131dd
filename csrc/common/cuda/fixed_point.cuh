// Sums of floats as 64-bit integers, which give the same bits in any order of atomic additions.
#pragma once

#include "common/cuda/runtime.cuh"
#include "common/scalar.h"

namespace vapgn::cuda {

using Limb = unsigned long long;  // signed, in two's complement

// A format in which `count` numbers up to a given get_magnitude() can be added without overflow.
template <class T>
class FixedPoint {
 public:
  static constexpr int kLimbs = sizeof(T) / 4;  // float64 keeps what rounding to the first drops

  VAPGN_DEVICE FixedPoint(unsigned magnitude, int count) {
    is_finite_ = magnitude < get_magnitude(kInfinity<T>);
    bits_ = 62 - (32 - __clz(count));
    const int exponent = kLimbs == 1 ? int(magnitude >> 23) - 127 : int(magnitude >> 20) - 1023;
    shift_ = bits_ - 1 - exponent;
  }

  VAPGN_DEVICE Limb encode(T value, int limb) const {
    const T scaled = is_finite_ ? std::ldexp(value, shift_) : 0;
    return std::llrint(limb == 0 ? scaled : std::ldexp(scaled - std::rint(scaled), bits_));
  }

  VAPGN_DEVICE T decode(const Limb* limbs) const {
    T scaled = static_cast<long long>(limbs[0]);
    if (kLimbs > 1) scaled += std::ldexp(T(static_cast<long long>(limbs[kLimbs - 1])), -bits_);
    return is_finite_ ? std::ldexp(scaled, -shift_) : kNaN<T>;
  }

 private:
  bool is_finite_;
  int bits_, shift_;
};

}  // namespace vapgn::cuda
