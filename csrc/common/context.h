// The calling convention of every kernel entry point.
#pragma once

#include <cstddef>
#include <cstdint>

namespace vapgn {

// The device, stream and scratch of a CUDA call. The CPU back ends ignore it.
struct Context {
  int device;
  void* stream;
  void* scratch;
  size_t scratch_bytes;
};

// An entry point returns 0 when it has run. Otherwise it has done nothing, and returns the bytes of
// scratch to call it again with. This keeps the layout of the scratch in the code that uses it.
template <class Params>
using Entry = size_t(const Params&, const Context&);

enum class Reduction { kNone, kMean, kSum, kMax };

}  // namespace vapgn
