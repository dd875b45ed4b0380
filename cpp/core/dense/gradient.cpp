#include "core/dense/gradient.hpp"

#include <numeric>

#include "core/base/reduce.hpp"

namespace gramfit {
namespace {

constexpr Index kPieceRows = 256;
constexpr Index kCopyBytes = 128 << 10;
// Rows are used where they lie unless they are too short to fill vectors, or so many models share
// them that packing pays.
constexpr Index kLeastColsInPlace = 5;
constexpr Index kMostModelsInPlace = 3;

class StripGradient {
 public:
  StripGradient(const Kernels& kernels, const Regression& problem, Index models, Index most_rows)
      : kernels_(kernels),
        problem_(problem),
        packer_(kernels, problem.rows, problem.origin, most_rows),
        residuals_(models, most_rows) {}

  void add_run(Index row, Index count, Matrix coef, double* gradient, double* squares) {
    WeightTotals unused{};
    const Index d = problem_.rows.x.cols;
    const Strip strip = packer_.pack(row, count, &unused);
    const Strip x = columns_of(strip, 0, d), residuals = residuals_.strip(strip.rows);
    kernels_.combine(x, {coef.data, 1, coef.stride}, residuals, {});
    for (Index m = 0; m < coef.rows; ++m) {
      if (const Index target = problem_.targets[m]; target >= 0) {
        kernels_.axpy(-1, columns_of(strip, d + target, 1).data, residuals_[m], strip.rows);
      }
      squares[m] += kernels_.dot(residuals_[m], residuals_[m], count);
    }
    kernels_.strip_dots(residuals, x, gradient, coef.stride, packer_.ahead(row + count, count));
  }

 private:
  const Kernels& kernels_;
  const Regression& problem_;
  StripPacker packer_;
  OwnedMatrix residuals_;
};

}  // namespace

RowGradient::RowGradient(const Kernels& kernels, const Regression& problem, Index first_model,
                         Index models)
    : kernels_(kernels),
      rows_(problem.rows),
      target_origin_(problem.origin + rows_.x.cols),
      in_place_(is_row_major(rows_.x)),
      piece_(in_place_ ? kPieceRows
                       : std::clamp<Index>(kCopyBytes / 8 / (rows_.x.cols + 1), 4, kPieceRows)),
      origin_(1, rows_.x.cols),
      copy_(in_place_ ? 0 : piece_, rows_.x.cols),
      y_(rows_.y.cols + 1, kPieceRows),
      weights_(1, kPieceRows),
      counting_(kPieceRows),
      run_(kPieceRows + kGradientRowsAhead) {
  std::copy_n(problem.origin, rows_.x.cols, origin_.data);
  std::iota(counting_.begin(), counting_.end(), Index{0});
  for (Index m = first_model; m < first_model + models; ++m) {
    needs_y_ |= problem.targets[m] >= 0;
    targets_.push_back(y_[problem.targets[m] >= 0 ? problem.targets[m] : rows_.y.cols]);
  }
}

void RowGradient::add_piece(const Index* order, Index count, Index known, Matrix coef,
                            double* gradient, double* squares) {
  if (!in_place_) kernels_.gather(rows_.x, order, count, copy_.data, copy_.stride, 1);
  kernels_.row_gradient({in_place_ ? rows_.x : copy_.table(), in_place_ ? order : counting_.data(),
                         count, in_place_ ? known : count,
                         rows_.weighted() ? weights_.data : nullptr, origin_.data, coef.rows,
                         coef.stride, coef.data, targets_.data(), gradient, squares});
}

void RowGradient::add_listed(const Index* order, Index count, Index known, Matrix coef,
                             double* gradient, double* squares) {
  for (Index done = 0; done < count; done += piece_) {
    const Index size = lesser(piece_, count - done);
    if (rows_.weighted()) kernels_.gather(rows_.weights, order + done, size, weights_.data, 1, 0);
    if (needs_y_) {
      kernels_.gather(rows_.y, order + done, size, y_.data, 1, y_.stride);
      for (Index j = 0; j < rows_.y.cols; ++j) {
        for (Index i = 0; i < size; ++i) y_[j][i] -= target_origin_[j];
      }
    }
    add_piece(order + done, size, known - done, coef, gradient, squares);
  }
}

void RowGradient::add_run(Index row, Index count, Matrix coef, double* gradient, double* squares) {
  for (const Index end = row + count; row < end; row += kPieceRows) {
    const Index size = lesser(kPieceRows, end - row);
    const Index known = lesser(size + kGradientRowsAhead, rows_.count() - row);
    std::iota(run_.begin(), run_.begin() + known, row);
    if (rows_.weighted()) {
      kernels_.pack_strip(rows_.weights, row, size, nullptr, nullptr, weights_.strip(size));
      if (std::count(weights_.data, weights_.data + size, 0.0) > 0) {
        const auto absent = [&](Index i) { return weights_[0][i - row] == 0; };
        const Index live = std::remove_if(run_.begin(), run_.begin() + size, absent) - run_.begin();
        add_listed(run_.data(), live, known, coef, gradient, squares);
        continue;
      }
    }
    if (needs_y_) {
      kernels_.pack_strip(rows_.y, row, size, target_origin_, nullptr,
                          columns_of(y_.strip(size), 0, rows_.y.cols));
    }
    add_piece(run_.data(), size, known, coef, gradient, squares);
  }
}

void gradient(Context context, const Regression& problem, const Index* order, Index count,
              Matrix coef, Matrix out, double* squares) {
  const Kernels& kernels = context.kernels;
  const Index d = coef.cols, models = coef.rows;
  const OwnedMatrix padded(models, d);
  for (Index m = 0; m < models; ++m) std::copy_n(coef[m], d, padded[m]);
  const bool in_place =
      is_row_major(problem.rows.x) && d >= kLeastColsInPlace && models <= kMostModelsInPlace;
  const Walk walk = light_walk(problem.rows.x, count, problem.rows.cols() + models);
  const Index size = models * padded.stride;
  PerWorker<RowGradient> by_rows(context.team);
  PerWorker<StripGradient> by_strips(context.team);
  const Buffer total = reduce_sum(
      context, walk.chunks, cost_of(count * d, 8 * models), size + models,
      [&](Index chunk, int worker, double* slot) {
        const Index first = chunk * walk.chunk, rows = lesser(walk.chunk, count - first);
        if (order) {
          by_rows.get(worker, kernels, problem, 0, models)
              .add_listed(order + first, rows, rows, padded, slot, slot + size);
        } else if (in_place) {
          by_rows.get(worker, kernels, problem, 0, models)
              .add_run(first, rows, padded, slot, slot + size);
        } else {
          StripGradient& strips = by_strips.get(worker, kernels, problem, models, walk.strip);
          walk.each_strip(chunk, [&](Index row, Index length) {
            strips.add_run(row, length, padded, slot, slot + size);
          });
        }
      });
  for (Index m = 0; m < models; ++m) std::copy_n(&total[m * padded.stride], d, out[m]);
  std::copy_n(&total[size], models, squares);
}

}  // namespace gramfit
