// The Python object that every routine is a method of: an instruction set and a thread count.
#pragma once

#include "bindings/views.hpp"
#include "core/context.hpp"

namespace gramfit::bindings {

struct Engine {
  const Kernels* kernels;
  int threads;

  // Runs body(context) without the GIL. Ctrl-C raises KeyboardInterrupt from it.
  template <class Body>
  auto run(Body body) const {
    const py::gil_scoped_release release;
    // Only the main thread sees signals, and taking the GIL on others would only slow them.
    Team team(threads, [on_main_thread = true]() mutable {
      if (!on_main_thread) return;
      const py::gil_scoped_acquire acquire;
      if (PyErr_CheckSignals() != 0) throw py::error_already_set();
      const py::module_ threading = py::module_::import("threading");
      on_main_thread = threading.attr("current_thread")().is(threading.attr("main_thread")());
    });
    return body(Context{*kernels, team});
  }
};

void bind_passes(py::class_<Engine>& engine);
void bind_linalg(py::class_<Engine>& engine);
void bind_descent(py::class_<Engine>& engine);

}  // namespace gramfit::bindings
