// How a long call lives beside the interpreter: the GIL, signals and shutdown.
#pragma once

#include <pybind11/pybind11.h>

#include <functional>

namespace gramfit::bindings {

// Unlike py::gil_scoped_release, this is safe on a daemon thread while Python shuts down.
class ReleasedGil {
 public:
  ReleasedGil() : state_(PyEval_SaveThread()) {}
  ReleasedGil(const ReleasedGil&) = delete;
  ~ReleasedGil();

 private:
  PyThreadState* state_;
};

// Call once, with the GIL.
void find_main_thread();

// A function that throws what a pending signal raises. It is empty except on the main thread,
// since no other sees signals.
std::function<void()> signal_watcher();

}  // namespace gramfit::bindings
