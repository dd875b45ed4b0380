// The Python object that every routine is a method of: an instruction set and a thread count.
#pragma once

#include "bindings/interpreter.hpp"
#include "bindings/views.hpp"
#include "core/base/context.hpp"

namespace gramfit::bindings {

struct Engine {
  const Kernels* kernels;
  int threads;

  // Runs body(context) without the GIL. Ctrl-C raises KeyboardInterrupt from it.
  template <class Body>
  auto run(Body body) const {
    const ReleasedGil released;
    Team team(threads, signal_watcher());
    return body(Context{*kernels, team});
  }
};

void bind_passes(py::class_<Engine>& engine);
void bind_labels(py::class_<Engine>& engine);
void bind_csv(py::class_<Engine>& engine);
void bind_mixed(py::class_<Engine>& engine);
void bind_effects(py::class_<Engine>& engine);
void bind_linalg(py::class_<Engine>& engine);
void bind_lasso(py::class_<Engine>& engine);
void bind_many(py::class_<Engine>& engine);
void bind_descent(py::class_<Engine>& engine);

}  // namespace gramfit::bindings
