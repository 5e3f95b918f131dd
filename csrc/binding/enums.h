// Binds C++ enums as Python's IntEnum. Reading one as an integer avoids the lookups in pybind11's
// type registry that py::enum_ needs, which cost as much as a small kernel.
#pragma once

#include <pybind11/pybind11.h>

#include <initializer_list>
#include <utility>

namespace vapgn {

namespace py = pybind11;

template <class Enum>
void bind_enum(py::module_& module, const char* name,
               std::initializer_list<std::pair<const char*, Enum>> members) {
  py::dict values;
  for (const auto& [member, value] : members) values[member] = int(value);
  module.attr(name) = py::module_::import("enum").attr("IntEnum")(
      name, values, py::arg("module") = module.attr("__name__"));
}

template <class Enum>
struct EnumCaster {
  PYBIND11_TYPE_CASTER(Enum, py::detail::const_name("IntEnum"));

  bool load(py::handle source, bool) {
    if (!PyLong_Check(source.ptr())) return false;
    value = Enum(PyLong_AsLong(source.ptr()));
    return true;
  }
};

}  // namespace vapgn

// Makes an enum usable as an argument of a bound function. Use it outside any namespace.
#define VAPGN_ENUM_ARGUMENT(Enum) \
  template <>                     \
  struct pybind11::detail::type_caster<Enum> : vapgn::EnumCaster<Enum> {}
