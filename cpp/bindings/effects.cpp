#include "core/effects/effects.hpp"

#include <limits>

#include "bindings/engine.hpp"
#include "bindings/mixed_view.hpp"
#include "core/effects/cells.hpp"
#include "core/effects/schur.hpp"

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

// `values` belong to the last of the sets.
std::vector<LevelSet> sets_of(const py::tuple& codes, handle sizes, Index count,
                              const py::tuple& values = py::tuple(), std::size_t least = 1) {
  require(codes.size() >= std::max(least, values.size()), "codes", "has too few columns");
  std::vector<LevelSet> sets;
  const auto columns = static_cast<Index>(codes.size());
  for (const Index size :
       indices_of(sizes, "sizes", columns, 0, std::numeric_limits<Code>::max())) {
    const Code* data = vector_of<Code>(codes[sets.size()], "codes", count).data();
    sets.push_back({const_cast<Code*>(data), size, levels_in(sets)});
  }
  for (std::size_t j = 0; j < values.size(); ++j) {
    sets[sets.size() - values.size() + j].values = doubles_of(values[j], "values", count);
  }
  return sets;
}

Index rows_in(const py::tuple& codes) {
  return static_cast<Index>(codes.empty() ? 0 : py::len(codes[0]));
}

CellWeights weights_of(handle source, Index count) {
  static constexpr double kOne = 1;
  return source.is_none() ? CellWeights{&kOne, 0}
                          : CellWeights{doubles_of(source, "weights", count)};
}

Matrix optional_matrix(handle source, const char* name, Index rows, Index cols) {
  return source.is_none() ? Matrix{} : matrix_of(source, name, rows, cols);
}

py::tuple merge_into_cells(const Engine& engine, const py::tuple& codes, handle sizes,
                           handle weights, handle lone) {
  const Index n = rows_in(codes);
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
  const Index count = rows_in(codes);
  const std::vector<LevelSet> sets = sets_of(codes, sizes, count);
  const CellWeights given = weights_of(weights, count);
  const bool* flags = lone.is_none() ? nullptr : vector_of<bool>(lone, "lone", count).data();
  py::array_t<bool> kept(count);
  py::array_t<double> totals(levels_in(sets));
  bool* out = kept.mutable_data();
  double* sums = totals.mutable_data();
  engine.run(
      [&](Context context) { peel_singletons(context, sets, count, given, flags, out, sums); });
  return py::make_tuple(kept, totals);
}

py::array find_components(const Engine& engine, const py::tuple& codes, handle sizes) {
  require(codes.size() == 2, "codes", "must have two columns");
  const Index count = rows_in(codes);
  const std::vector<LevelSet> sets = sets_of(codes, sizes, count);
  py::array_t<Index> roots(levels_in(sets));
  Index* out = roots.mutable_data();
  engine.run([&](Context context) { components(context, sets[0], sets[1], count, out); });
  return std::move(roots);
}

py::object clusters_of_levels(const Engine& engine, const py::tuple& codes, handle sizes,
                              handle clusters) {
  const Index count = rows_in(codes);
  const Code* given = vector_of<Code>(clusters, "clusters", count).data();
  const LevelSet set = sets_of(codes, sizes, count)[0];
  py::array_t<Index> enclosing(set.size);
  Index* out = enclosing.mutable_data();
  const bool nested =
      engine.run([&](Context context) { return nest_levels(context, set, given, count, out); });
  return nested ? py::object(enclosing) : py::none();
}

// The rows come as (a mixed table's rows, origin, codes, sizes, values, layers).
struct WithinView {
  explicit WithinView(const py::tuple& given)
      : mixed(tuple_of(given[0])),
        job{mixed.rows,
            mixed.origin(given[1]),
            sets_of(tuple_of(given[2]), given[3], mixed.rows.count, tuple_of(given[4])),
            {}} {
    for (const Part& part : job.rows.parts) {
      require(part.kind == Part::Kind::dense || part.kind == Part::Kind::indicators, "x",
              "must not be sparse");
    }
    require(job.cols() > 0, "x", "has no columns");
    for (const handle layer : tuple_of(given[5])) {
      job.layers.push_back(matrix_of(layer, "layers", levels_in(job.sets), job.cols()).data);
    }
  }

  MixedView mixed;
  WithinRows job;
};

// The two matrices as arrays that own the storage, and the rows that are present.
py::tuple arrays_of(WithinSums sums) {
  const py::capsule owner(new Buffer(std::move(sums.storage)),
                          [](void* storage) { delete static_cast<Buffer*>(storage); });
  const auto view = [&](Matrix matrix) {
    return py::array_t<double>({matrix.rows, matrix.cols}, {8 * matrix.stride, Index{8}},
                               matrix.data, owner);
  };
  return py::make_tuple(view(sums.by_level), view(sums.products), sums.present);
}

py::array rows_within(const Engine& engine, const py::tuple& within) {
  const WithinView view(within);
  const Output z(view.job.rows.count, view.job.cols(), Output::Fill::nothing);
  engine.run([&](Context context) { take_effects(context, view.job, z.matrix); });
  return z.array;
}

py::tuple sum_within(const Engine& engine, const py::tuple& within, bool products) {
  const WithinView view(within);
  return arrays_of(
      engine.run([&](Context context) { return level_sums(context, view.job, products); }));
}

py::tuple score_within(const Engine& engine, const py::tuple& within, handle models,
                       const py::tuple& clusters, handle counts, handle units, bool precision) {
  const WithinView view(within);
  const MixedRows& rows = view.job.rows;
  require(rows.y.cols > 0, "y", "has no columns");
  WithinScores scores{matrix_of(models, "models", rows.y.cols, view.job.cols()),
                      sets_of(clusters, counts, rows.count, py::tuple(), 0),
                      units.is_none() ? nullptr : doubles_of(units, "units", rows.y.cols),
                      precision, nullptr};
  py::array_t<bool> used(levels_in(scores.clusters));
  std::fill_n(scores.used = used.mutable_data(), used.size(), false);
  const py::tuple sums = arrays_of(
      engine.run([&](Context context) { return within_scores(context, view.job, scores); }));
  return py::make_tuple(sums[0], sums[1], used);
}

// They come as (starts, codes, sizes, weights, values, basis).
Stars stars_of(const py::tuple& given) {
  const py::tuple codes = tuple_of(given[1]), basis = tuple_of(given[5]);
  const Index count = rows_in(codes);
  std::vector<LevelSet> others = sets_of(codes, given[2], count, tuple_of(given[4]));
  Stars stars{indices_of(given[0], "starts", kAny, 0, count + 1), std::move(others),
              weights_of(given[3], count)};
  require(!stars.starts.empty() && std::is_sorted(stars.starts.begin(), stars.starts.end()),
          "starts", "must rise");
  require(basis.size() <= kMostSlopes, "basis", "has too many columns");
  for (const handle column : basis) stars.basis.push_back(doubles_of(column, "basis", count));
  return stars;
}

// With both inputs it returns the first set's effects, and else the sums of the other levels.
py::array sweep_cells(const Engine& engine, const py::tuple& cells, handle values, handle sums) {
  const Stars stars = stars_of(cells);
  const Index terms = stars.count() * static_cast<Index>(1 + stars.basis.size());
  const Index levels = levels_in(stars.others);
  require(!values.is_none() || !sums.is_none(), "effects", "or sums must be given");
  const Matrix given = optional_matrix(values, "effects", levels, kAny);
  const Matrix star_sums =
      optional_matrix(sums, "sums", terms, values.is_none() ? kAny : given.cols);
  const Index cols = std::max(given.cols, star_sums.cols);
  const bool solves = !values.is_none() && !sums.is_none();
  const Output result(solves ? terms : levels, cols, Output::Fill::nothing);
  const Matrix solved = solves ? result.matrix : Matrix{};
  const Matrix out{solves ? nullptr : result.matrix.data, levels, cols, cols};
  engine.run([&](Context context) { sweep(context, stars, given, star_sums, solved, out); });
  return result.array;
}

py::array diagonal_of(const Engine& engine, const py::tuple& cells) {
  const Stars stars = stars_of(cells);
  const Output out(stars.others[0].size, 1);
  engine.run([&](Context context) { schur_diagonal(context, stars, out.matrix.data); });
  return out.array;
}

// The factor lives only as long as the function that is returned, and Python cannot change it.
py::cpp_function laplacian_solver(const Engine& engine, const py::tuple& cells) {
  const Stars stars = stars_of(cells);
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
      .def("take_effects", rows_within)
      .def("level_sums", sum_within)
      .def("within_scores", score_within)
      .def("schur_product",
           [](const Engine& self, const py::tuple& cells, handle effects) {
             return sweep_cells(self, cells, effects, py::none());
           })
      .def("eliminate", [](const Engine& self, const py::tuple& cells,
                           handle sums) { return sweep_cells(self, cells, py::none(), sums); })
      .def("back_substitute", sweep_cells)
      .def("schur_diagonal", diagonal_of)
      .def("laplacian_solver", laplacian_solver);
}

}  // namespace gramfit::bindings
