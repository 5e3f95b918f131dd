// Divides the scratch that Python allocated into buffers, or measures the size that they need.
#pragma once

#include "common/context.h"
#include "common/cuda/runtime.cuh"
#include "common/scalar.h"

namespace vapgn::cuda {

class Scratch {
 public:
  explicit Scratch(const Context& context)
      : base_(static_cast<char*>(context.scratch)), capacity_(context.scratch_bytes) {}

  // Uninitialised, and usable only if get_required_bytes() is 0 after the last call.
  template <class T>
  T* allocate(int64_t count) {
    const size_t offset = used_, bytes = count * sizeof(T);
    used_ += round_up(bytes + 1, 256);  // always a gap, in which an overrun is detected
    if (used_ > capacity_) return nullptr;
    declare_buffer(base_ + offset, bytes);
    return reinterpret_cast<T*>(base_ + offset);
  }

  // What an Entry returns: the bytes to request, or 0 if the scratch is large enough.
  size_t get_required_bytes() const { return used_ > capacity_ ? used_ : 0; }

 private:
  char* base_;
  size_t capacity_, used_ = 0;
};

// Atomic counters in the scratch. An earlier kernel clears them, which saves a memset.
struct Counters {
  unsigned* at = nullptr;
  int64_t count = 0;

  Counters() = default;
  Counters(int64_t count, Scratch& scratch) : at(scratch.allocate<unsigned>(count)), count(count) {}

  // The whole grid calls this.
  VAPGN_DEVICE void clear() const {
    if (blockIdx.x != 0) return;
    for (int64_t i = threadIdx.x; i < count; i += blockDim.x) at[i] = 0;
  }
};

}  // namespace vapgn::cuda
