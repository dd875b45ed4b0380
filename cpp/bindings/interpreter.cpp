#include "bindings/interpreter.hpp"

#include <chrono>
#include <thread>

namespace gramfit::bindings {
namespace {

namespace py = pybind11;

unsigned long main_thread;

}  // namespace

ReleasedGil::~ReleasedGil() {
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    // Python is shutting down, and ends this thread by unwinding it. That would abort the process,
    // so wait for the exit instead, as Python itself does from 3.14.
    for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

void find_main_thread() {
  const py::object thread = py::module_::import("threading").attr("main_thread")();
  main_thread = thread.attr("ident").cast<unsigned long>();
  const py::object register_at_fork =
      py::getattr(py::module_::import("os"), "register_at_fork", py::none());
  if (register_at_fork.is_none()) return;
  const py::cpp_function adopt([] { main_thread = PyThread_get_thread_ident(); });
  register_at_fork(py::arg("after_in_child") = adopt);
}

std::function<void()> signal_watcher() {
  if (PyThread_get_thread_ident() != main_thread) return {};
  return [] {
    const py::gil_scoped_acquire acquire;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  };
}

}  // namespace gramfit::bindings
