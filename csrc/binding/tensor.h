// A torch tensor, read through its public Python attributes so that no torch header is needed.
// Nothing is validated here: vapgn_ops passes only contiguous tensors that it has checked.
#pragma once

#include <pybind11/gil_safe_call_once.h>
#include <pybind11/pybind11.h>

#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "common/dtype.h"

namespace vapgn {

namespace py = pybind11;

// A tensor or None, borrowed for the duration of a call. Every method needs the GIL.
class Tensor {
 public:
  explicit Tensor(py::handle object = {}) : object_(object) {}

  // Null for None.
  template <class T = void>
  T* data() const {
    static PyObject* const name = PyUnicode_InternFromString("data_ptr");
    if (object_.is_none()) return nullptr;
    return static_cast<T*>(PyLong_AsVoidPtr(call_method(name).ptr()));
  }

  int64_t numel() const {
    static PyObject* const name = PyUnicode_InternFromString("numel");
    return call_method(name).cast<int64_t>();
  }

  // A negative axis counts from the last. An axis before the first has size 1, as in broadcasting.
  int64_t size(int axis) const {
    static PyObject* const name = PyUnicode_InternFromString("shape");
    if (!shape_) shape_ = object_.attr(name);
    if (axis < 0) axis += PyTuple_GET_SIZE(shape_.ptr());
    return axis < 0 ? 1 : py::reinterpret_borrow<py::tuple>(shape_)[axis].cast<int64_t>();
  }

  DType dtype() const {
    static PyObject* const name = PyUnicode_InternFromString("dtype");
    const py::object torch_dtype = object_.attr(name);
    for (const auto& [candidate, dtype] : get_dtype_table()) {
      if (candidate.is(torch_dtype)) return dtype;
    }
    throw py::type_error("no kernel reads " + std::string(py::str(torch_dtype)));
  }

  Array array() const { return {data(), dtype()}; }

 private:
  using DTypeTable = std::vector<std::pair<py::object, DType>>;

  static const DTypeTable& get_dtype_table() {
    PYBIND11_CONSTINIT static py::gil_safe_call_once_and_store<DTypeTable> table;
    const auto create_table = [] {
      const py::module_ torch = py::module_::import("torch");
      return DTypeTable{
          {torch.attr("float32"), DType::kFloat32}, {torch.attr("float64"), DType::kFloat64},
          {torch.attr("float16"), DType::kFloat16}, {torch.attr("bfloat16"), DType::kBFloat16},
          {torch.attr("bool"), DType::kByte},       {torch.attr("uint8"), DType::kByte}};
    };
    return table.call_once_and_store_result(create_table).get_stored();
  }

  py::object call_method(PyObject* name) const {
    PyObject* result = PyObject_CallMethodNoArgs(object_.ptr(), name);
    if (!result) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(result);
  }

  py::handle object_;
  mutable py::object shape_;
};

// A kernel's arguments. Their names appear in its Python signature, from which the emulator's
// checker learns which buffers may be read and which must be written.
struct Input : Tensor {
  using Tensor::Tensor;
  static constexpr auto kName = py::detail::const_name("Input");
};

struct Output : Tensor {
  using Tensor::Tensor;
  static constexpr auto kName = py::detail::const_name("Output");
};

}  // namespace vapgn

template <class T>
struct pybind11::detail::type_caster<T, std::enable_if_t<std::is_base_of_v<vapgn::Tensor, T>>> {
  PYBIND11_TYPE_CASTER(T, T::kName);

  bool load(handle source, bool) {
    value = T(source);
    return true;
  }
};
