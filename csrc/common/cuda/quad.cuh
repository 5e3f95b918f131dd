// Four consecutive values, which move with one 16-byte access, or two for 8-byte values.
#pragma once

#include "common/cuda/collectives.cuh"

namespace vapgn::cuda {

template <class T>
struct alignas(16) Quad {
  T at[4];

  VAPGN_DEVICE T get_min() const { return min3(min(at[0], at[1]), at[2], at[3]); }
};

// Values [4 * index, 4 * index + 4) of an array that is aligned to 16 bytes.
template <class T>
VAPGN_DEVICE Quad<T> load_quad(const T* values, int64_t index) {
  return reinterpret_cast<const Quad<T>*>(values)[index];
}

}  // namespace vapgn::cuda
