#include "core/dense/column_products.hpp"

#include "core/linalg/product.hpp"

namespace gramfit {
namespace {

// Threads split the columns, so no sums are merged. A task's slab stays in L2.
constexpr Index kTaskCols = 384;
// The slabs of y that are packed together.
constexpr Index kSlabsAtOnce = 16;

}  // namespace

void add_column_products(Context context, const Rows& rows, const double* shift, Matrix out) {
  const Kernels& kernels = context.kernels;
  const Index n = rows.count(), d = rows.x.cols, most = lesser(n, kSlabsAtOnce * kSlabRows);
  const OwnedMatrix roots(1, most + kernels.strip_step);
  std::vector<Slab> few;
  for (Index row = 0; row < most; row += kSlabRows) few.emplace_back(kernels, rows.y.cols);
  PerWorker<Slab> many(context.team);

  for (Index first = 0; first < n; first += most) {
    const Index count = lesser(most, n - first), padded = round_up(count, kernels.strip_step);
    if (WeightTotals unused{}; rows.weighted()) {
      kernels.pack_strip(rows.weights, first, count, nullptr, nullptr, roots.strip(padded));
      kernels.take_roots(roots.data, padded, &unused);
    }
    const auto pack = [&](const Slab& slab, const Table& table, Index top, const double* by) {
      const Panels panels = slab.view(0, lesser(kSlabRows, count - top), 0, table.cols);
      kernels.pack_panels(table, first + top, by, rows.weighted() ? &roots[0][top] : nullptr,
                          panels);
      return panels;
    };
    std::vector<Panels> packed;
    for (Index top = 0; top < count; top += kSlabRows) {
      packed.push_back(pack(few[top / kSlabRows], rows.y, top, nullptr));
    }
    const double cost = cost_of(count * d, 2 * rows.y.cols);
    context.team.run(ceil_div(d, kTaskCols), cost, [&](Index task, int worker) {
      const Index left = task * kTaskCols, cols = lesser(kTaskCols, d - left);
      const Slab& slab = many.get(worker, kernels, kTaskCols);
      for (Index top = 0; top < count; top += kSlabRows) {
        const Panels x = pack(slab, columns_of(rows.x, left, cols), top, shift + left);
        kernels.panel_product(packed[top / kSlabRows], x, 1, out.data + left, out.stride, cols, {});
      }
    });
  }
}

}  // namespace gramfit
