// Runs Python's signal handlers during a CPU kernel, so that Ctrl-C raises KeyboardInterrupt.
#pragma once

#include <pthread.h>
#include <pybind11/pybind11.h>

#include <chrono>

#include "common/cpu/threads.h"

namespace vapgn {

namespace py = pybind11;

inline unsigned long main_thread_id;

// The handlers run only on the main thread. They need the GIL, so the rate is limited.
inline void run_signal_handlers() {
  using namespace std::chrono;
  static steady_clock::time_point next_check;
  if (PyThread_get_thread_ident() != main_thread_id || steady_clock::now() < next_check) return;
  py::gil_scoped_acquire gil;
  next_check = steady_clock::now() + 100ms;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

inline void install_interrupt_handler() {
  const py::object main_thread = py::module_::import("threading").attr("main_thread")();
  main_thread_id = main_thread.attr("ident").cast<unsigned long>();
  pthread_atfork(nullptr, nullptr, [] { main_thread_id = PyThread_get_thread_ident(); });
  set_interrupt_handler(run_signal_handlers);
}

}  // namespace vapgn
