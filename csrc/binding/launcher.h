// Runs the kernels of one back end on one device and stream.
#pragma once

#include "backend.h"
#include "binding/tensor.h"

namespace vapgn {

struct Launcher {
  Backend backend;
  int device;
  uintptr_t stream;
  py::object allocate_scratch;  // from a byte count to a tensor; the CPU kernels never call it

  template <class Params>
  void run(Entry<Params>* Backend::* kernel, const Params& params) const {
    const auto call_without_gil = [&](void* scratch, size_t scratch_bytes) {
      py::gil_scoped_release released;
      const Context context{device, reinterpret_cast<void*>(stream), scratch, scratch_bytes};
      return (backend.*kernel)(params, context);
    };
    for (size_t scratch_bytes = call_without_gil(nullptr, 0); scratch_bytes > 0;) {
      // Freed while the kernels are still queued, which torch's stream-ordered allocator permits.
      const py::object scratch = allocate_scratch(scratch_bytes);
      scratch_bytes = call_without_gil(Tensor(scratch).data(), scratch_bytes);
    }
  }
};

}  // namespace vapgn
