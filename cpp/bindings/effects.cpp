#include "core/effects.hpp"

#include <limits>

#include "bindings/engine.hpp"
#include "core/cells.hpp"
#include "core/schur.hpp"

namespace gramfit::bindings {
namespace {

using py::handle;

template <class T>
py::array_t<T> vector_of(handle source, const char* name, Index size) {
  using Packed = py::array_t<T, py::array::c_style>;
  if (!py::isinstance<Packed>(source)) {
    throw py::type_error(std::string(name) + " must be a contiguous array of the right dtype");
  }
  const auto array = py::reinterpret_borrow<py::array>(source);
  require(array.ndim() == 1 && (size == kAny || array.size() == size), name, "has the wrong shape");
  require(reinterpret_cast<std::uintptr_t>(array.data()) % alignof(T) == 0, name,
          "must be aligned");
  return py::reinterpret_borrow<py::array_t<T>>(source);
}

std::vector<LevelSet> sets_of(const py::tuple& codes, handle sizes, Index count) {
  require(!codes.empty(), "codes", "has no columns");
  std::vector<LevelSet> sets;
  Index offset = 0;
  const auto columns = static_cast<Index>(codes.size());
  for (const Index size :
       indices_of(sizes, "sizes", columns, 0, std::numeric_limits<Code>::max())) {
    const Code* data = vector_of<Code>(codes[sets.size()], "codes", count).data();
    sets.push_back({const_cast<Code*>(data), size, offset});
    offset += size;
  }
  return sets;
}

Index levels_in(const std::vector<LevelSet>& sets) { return sets.back().offset + sets.back().size; }

Matrix optional_matrix(handle source, const char* name, Index rows, Index cols) {
  return source.is_none() ? Matrix{} : matrix_of(source, name, rows, cols);
}

py::tuple merge_into_cells(const Engine& engine, const py::tuple& codes, handle sizes,
                           handle weights, handle lone) {
  const auto n = static_cast<Index>(codes.empty() ? 0 : py::len(codes[0]));
  const std::vector<LevelSet> sets = sets_of(codes, sizes, n);
  std::optional<TableView> given[2];
  if (!weights.is_none()) given[0].emplace(py::make_tuple(weights), "weights", n);
  if (!lone.is_none()) given[1].emplace(py::make_tuple(lone), "lone", n);
  py::tuple columns(codes.size());
  for (std::size_t set = 0; set < codes.size(); ++set) columns[set] = py::array_t<Code>(n);
  py::array_t<double> sums(n);
  py::array_t<bool> flags(n);
  const Cells out{sets_of(columns, sizes, n), n, sums.mutable_data(), flags.mutable_data()};
  const Index count = engine.run([&](Context context) {
    return merge_cells(context, sets, given[0] ? given[0]->table : Table{},
                       given[1] ? given[1]->table : Table{}, out);
  });
  return py::make_tuple(columns, sums, flags, count);
}

py::tuple peel_cells(const Engine& engine, const py::tuple& codes, handle sizes, handle weights,
                     handle lone) {
  const py::array_t<bool> flags = vector_of<bool>(lone, "lone", kAny);
  const Index count = flags.size();
  const Cells cells{sets_of(codes, sizes, count), count, doubles_of(weights, "weights", count),
                    const_cast<bool*>(flags.data())};
  py::array_t<bool> kept(count);
  bool* out = kept.mutable_data();
  const Output totals(levels_in(cells.sets), 1);
  engine.run([&](Context context) { peel_singletons(context, cells, out, totals.matrix.data); });
  return py::make_tuple(kept, totals.array);
}

py::array find_components(const Engine& engine, const py::tuple& codes, handle sizes) {
  require(codes.size() == 2, "codes", "must have two columns");
  const auto count = static_cast<Index>(py::len(codes[0]));
  const std::vector<LevelSet> sets = sets_of(codes, sizes, count);
  py::array_t<Index> roots(levels_in(sets));
  Index* out = roots.mutable_data();
  engine.run([&](Context context) { components(context, sets[0], sets[1], count, out); });
  return std::move(roots);
}

py::object clusters_of_levels(const Engine& engine, const py::tuple& codes, handle sizes,
                              handle clusters) {
  const py::array_t<Index> labels = vector_of<Index>(clusters, "clusters", kAny);
  const Index *given = labels.data(), count = labels.size();
  const LevelSet set = sets_of(codes, sizes, count)[0];
  py::array_t<Index> enclosing(set.size);
  Index* out = enclosing.mutable_data();
  const bool nested =
      engine.run([&](Context context) { return nest_levels(context, set, given, count, out); });
  return nested ? py::object(enclosing) : py::none();
}

WithinRows within_of(const Rows& rows, handle origin, const py::tuple& codes, handle sizes,
                     handle hi, handle lo) {
  const std::vector<LevelSet> sets = sets_of(codes, sizes, rows.count());
  const Index levels = levels_in(sets), cols = rows.cols();
  return {rows, doubles_of(origin, "origin", cols), sets, optional_matrix(hi, "hi", levels, cols),
          optional_matrix(lo, "lo", levels, cols)};
}

// Returns z and its sums by level. One that is not wanted has no rows.
py::tuple pass_within(const Engine& engine, handle x, handle y, handle weights, handle origin,
                      const py::tuple& codes, handle sizes, handle hi, handle lo, bool keep,
                      bool add) {
  const RowsView view(x, y, weights);
  const Index n = view.rows.count(), cols = view.rows.cols();
  const WithinRows job = within_of(view.rows, origin, codes, sizes, hi, lo);
  const Output z(keep ? n : 0, cols, Output::Fill::nothing);
  const Output sums(add ? levels_in(job.sets) : 0, cols, Output::Fill::nothing);
  engine.run([&](Context context) {
    if (add) return level_sums(context, job, sums.matrix, keep ? z.matrix.data : nullptr);
    if (keep) take_effects(context, job, z.matrix);
  });
  return py::make_tuple(z.array, sums.array);
}

py::array score_within(const Engine& engine, handle x, handle y, handle weights, handle origin,
                       const py::tuple& codes, handle sizes, handle hi, handle lo, handle centre,
                       handle models, handle clusters, Index count) {
  const RowsView view(x, y, weights);
  const Index d = view.rows.x.cols, k = view.rows.y.cols;
  require(k > 0, "y", "has no columns");
  require(count >= 0, "count", "is negative");
  const WithinRows job = within_of(view.rows, origin, codes, sizes, hi, lo);
  const double* middle = doubles_of(centre, "centre", d + k);
  const Matrix fitted = matrix_of(models, "models", k, d + 1);
  const TableView labels(py::make_tuple(clusters), "clusters", view.rows.count());
  const Output out(count, 1 + k * (d + 1), Output::Fill::nothing);
  engine.run([&](Context context) {
    within_scores(context, job, middle, fitted, labels.table, out.matrix);
  });
  return out.array;
}

Stars stars_of(handle starts, const py::tuple& codes, handle sizes, handle weights) {
  const double* data = doubles_of(weights, "weights", kAny);
  const auto count = static_cast<Index>(py::len(weights));
  Stars stars{indices_of(starts, "starts", kAny, 0, count + 1), sets_of(codes, sizes, count), data};
  require(!stars.starts.empty() && std::is_sorted(stars.starts.begin(), stars.starts.end()),
          "starts", "must rise");
  return stars;
}

py::tuple sweep_cells(const Engine& engine, handle starts, const py::tuple& codes, handle sizes,
                      handle weights, handle values, handle sums) {
  const Stars stars = stars_of(starts, codes, sizes, weights);
  const Matrix given = matrix_of(values, "values", levels_in(stars.others), kAny);
  const Matrix own = optional_matrix(sums, "sums", stars.count(), given.cols);
  const Output solved(own.rows, given.cols, Output::Fill::nothing);
  const Output out(given.rows, given.cols, Output::Fill::nothing);
  const Matrix into = own.data ? solved.matrix : Matrix{};
  engine.run([&](Context context) { sweep(context, stars, given, own, into, out.matrix); });
  return py::make_tuple(solved.array, out.array);
}

py::array diagonal_of(const Engine& engine, handle starts, const py::tuple& codes, handle sizes,
                      handle weights) {
  const Stars stars = stars_of(starts, codes, sizes, weights);
  const Output out(stars.others[0].size, 1);
  engine.run([&](Context context) { schur_diagonal(context, stars, out.matrix.data); });
  return out.array;
}

// The factor lives only as long as the function that is returned, and Python cannot change it.
py::cpp_function laplacian_solver(const Engine& engine, handle starts, const py::tuple& codes,
                                  handle sizes, handle weights) {
  const Stars stars = stars_of(starts, codes, sizes, weights);
  auto made = engine.run([&](Context context) { return factor_laplacian(context, stars); });
  return py::cpp_function([engine, factor = std::move(made)](handle rhs) {
    const Matrix given = matrix_of(rhs, "rhs", static_cast<Index>(factor.order.size()), kAny);
    const Output out(given.rows, given.cols, Output::Fill::nothing);
    std::copy_n(given.data, given.rows * given.cols, out.matrix.data);
    engine.run([&](Context context) { solve_laplacian(context, factor, out.matrix); });
    return out.array;
  });
}

}  // namespace

void bind_effects(py::class_<Engine>& engine) {
  engine.def("merge_cells", merge_into_cells)
      .def("peel_singletons", peel_cells)
      .def("components", find_components)
      .def("clusters_of_levels", clusters_of_levels)
      .def("take_effects", pass_within)
      .def("within_scores", score_within)
      .def("sweep", sweep_cells)
      .def("schur_diagonal", diagonal_of)
      .def("laplacian_solver", laplacian_solver);
}

}  // namespace gramfit::bindings
