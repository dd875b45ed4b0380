#include <string>

#include "bindings/engine.hpp"
#include "core/base/probes.hpp"
#include "core/threads/pool.hpp"

// threadpoolctl recognises the library by this symbol.
extern "C" __attribute__((visibility("default"))) void gramfit_core_marker() {}

namespace gramfit::bindings {
namespace {

constexpr int kMostThreads = 4096;

Engine make_engine(const std::string& isa, int threads) {
  require(threads >= 1 && threads <= kMostThreads, "threads", "must be from 1 to 4096");
  for (const Kernels* kernels : available_kernels()) {
    if (isa == kernels->name) return {kernels, threads};
  }
  throw py::value_error("this CPU or build has no instruction set named " + isa);
}

py::list available_isas() {
  py::list names;
  for (const Kernels* kernels : available_kernels()) names.append(kernels->name);
  return names;
}

void widen_affinity(const py::list& bound, const py::list& wide) {
  const auto listed = [](const py::list& cpus) {
    std::vector<int> found;
    for (const py::handle cpu : cpus) found.push_back(cpu.cast<int>());
    return found;
  };
  Affinity::widen(listed(bound), listed(wide));
}

double read_all(const Engine& engine, py::handle array) {
  const double* data = doubles_of(array, "data", kAny);
  const auto count = static_cast<Index>(py::len(array));
  return engine.run([&](Context context) { return probe_read(context, data, count); });
}

double multiply(const Engine& engine, int rounds) {
  require(rounds > 0, "rounds", "must be positive");
  return engine.run([&](Context context) { return probe_multiply(context, rounds); });
}

}  // namespace

// Calls share no state, and each already runs without the GIL.
PYBIND11_MODULE(_gramfit_core, module, py::mod_gil_not_used()) {
  find_main_thread();
  // Now, since a fork could catch another thread half-way through either.
  host_blocking();
  pass_cost(*available_kernels().front());
  // pybind11 releases the GIL when it first looks for NumPy. On a daemon thread, while Python shuts
  // down, that would abort the process.
  py::dtype::of<double>();
  module.def("available_isas", available_isas);
  module.def("widen_affinity", widen_affinity);
  py::class_<Instruments>(module, "Instruments")
      .def_readwrite("always_share", &Instruments::always_share)
      .def_readwrite("record_span", &Instruments::record_span)
      .def_readwrite("off_span", &Instruments::off_span);
  module.attr("instruments") = py::cast(&instruments, py::return_value_policy::reference);
  py::class_<Engine> engine(module, "Engine");
  engine.def(py::init(&make_engine)).def("probe_read", read_all).def("probe_multiply", multiply);
  engine.def("pass_cost", [](const Engine& self) { return pass_cost(*self.kernels); });
  bind_passes(engine);
  bind_labels(engine);
  bind_csv(engine);
  bind_mixed(engine);
  bind_effects(engine);
  bind_linalg(engine);
  bind_lasso(engine);
  bind_many(engine);
  bind_descent(engine);
}

}  // namespace gramfit::bindings
