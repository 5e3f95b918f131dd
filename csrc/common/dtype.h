// The element types that Python can hand over.
#pragma once

namespace vapgn {

// kByte is both bool and uint8.
enum class DType { kFloat32, kFloat64, kFloat16, kBFloat16, kByte };

// Elements in a row, whose type is known at run time.
struct Array {
  void* data;
  DType dtype;
};

}  // namespace vapgn
