#include "core/linalg/eigen.hpp"

#include <cmath>
#include <limits>
#include <numeric>
#include <stdexcept>

#include "core/linalg/product.hpp"
#include "core/linalg/tridiagonal.hpp"

namespace gramfit {
namespace {

// Sweeps are saved up and applied together, so that the vectors are read once for many.
constexpr Index kSweepsPerBatch = 64;
constexpr Index kMostSweepsPerValue = 60;

// The eigenvectors under rotation, cut into bands of adjacent columns that are each contiguous.
class Rotator {
 public:
  // `storage` has room for the basis with its columns rounded up to whole bands.
  Rotator(Context context, Matrix basis, double* storage)
      : context_(context),
        n_(basis.rows),
        width_(context.kernels.strip_step),
        storage_(storage),
        angles_(2 * kSweepsPerBatch * n_) {
    each_band([&](double* band, Index left, Index cols) {
      std::fill_n(band, n_ * width_, 0.0);
      for (Index i = 0; i < n_; ++i) std::copy_n(basis[i] + left, cols, band + i * width_);
    });
  }

  // Room for the cosines and sines of the next sweep.
  double* angles() const { return &angles_[2 * n_ * static_cast<Index>(sweeps_.size())]; }

  void add_sweep(Index first, Index last) {
    sweeps_.push_back({first, last, angles()});
    if (sweeps_.size() == kSweepsPerBatch) flush();
  }

  void finish(const std::vector<Index>& order, Matrix out) {
    flush();
    each_band([&](double* band, Index left, Index cols) {
      for (Index i = 0; i < n_; ++i) std::copy_n(band + order[i] * width_, cols, out[i] + left);
    });
  }

 private:
  template <class Visit>
  void each_band(Visit visit) {
    context_.team.run(ceil_div(n_, width_), cost_of(n_ * n_, kSweepsPerBatch), [&](Index b, int) {
      visit(storage_ + b * n_ * width_, b * width_, lesser(width_, n_ - b * width_));
    });
  }

  void flush() {
    each_band([&](double* band, Index, Index) {
      context_.kernels.rotate(band, width_, sweeps_.data(), static_cast<Index>(sweeps_.size()));
    });
    sweeps_.clear();
  }

  Context context_;
  Index n_, width_;
  double* storage_;
  Buffer angles_;
  std::vector<Sweep> sweeps_;
};

// One implicit QL step on rows [first, last], shifted by the eigenvalue of the leading 2 by 2
// block that is nearer its corner. Returns the first row that was rotated.
Index chase_bulge(double* diagonal, double* beside, Index first, Index last, double* angles) {
  const double gap = (diagonal[first + 1] - diagonal[first]) / (2 * beside[first]);
  const double shift =
      diagonal[first] - beside[first] / (gap + std::copysign(std::hypot(gap, 1.0), gap));
  double lead = diagonal[last] - shift, cos = 1, sin = 1, moved = 0;
  Index i = last - 1;
  for (; i >= first; --i) {
    const double bulge = sin * beside[i], kept = cos * beside[i];
    const double squares = bulge * bulge + lead * lead;
    const double radius = squares > 1e-280 ? std::sqrt(squares) : std::hypot(bulge, lead);
    beside[i + 1] = radius;
    if (radius == 0) break;
    *angles++ = cos = lead / radius;
    *angles++ = sin = bulge / radius;
    const double below = diagonal[i + 1] - moved;
    const double mixed = (diagonal[i] - below) * sin + 2 * cos * kept;
    moved = sin * mixed;
    diagonal[i + 1] = below + moved;
    lead = cos * mixed - kept;
  }
  diagonal[i + 1] -= moved;
  if (i < first) beside[first] = lead;
  beside[last] = 0;
  return i + 1;
}

void diagonalise(double* diagonal, double* beside, Index n, Rotator& rotator) {
  double norm = 0;
  for (Index i = 0; i < n; ++i) norm = std::max(norm, std::abs(diagonal[i]) + std::abs(beside[i]));
  const double negligible = norm * std::numeric_limits<double>::epsilon() / 2;
  for (Index first = 0, sweeps = 0; first < n;) {
    Index last = first;
    while (last + 1 < n && std::abs(beside[last]) > negligible) ++last;
    if (last == first) {
      ++first;
    } else if (++sweeps > kMostSweepsPerValue * n) {
      throw std::domain_error("the eigenvalues did not converge");
    } else {
      rotator.add_sweep(chase_bulge(diagonal, beside, first, last, rotator.angles()), last);
    }
  }
}

}  // namespace

void eigh(Context context, Matrix a, double* values, Matrix vectors) {
  const Index n = a.rows;
  // Scaling by a power of two is exact, and keeps squares in range.
  double largest = 0;
  for (Index i = 0; i < n; ++i) {
    for (Index j = 0; j <= i; ++j) largest = std::max(largest, std::abs(a[i][j]));
  }
  const int exponent = largest > 0 ? std::clamp(std::ilogb(largest), -1000, 1000) : 0;
  const double factor = std::ldexp(1.0, -exponent);
  const OwnedMatrix work(n, round_up(n, context.kernels.strip_step));
  context.team.run(n, cost_of(n * n), [&](Index i, int) {
    for (Index j = 0; j <= i; ++j) work[i][j] = a[i][j] * factor;
  });
  const Buffer diagonal(n), beside(n);
  tridiagonalise(context, work.block(0, 0, n, n), diagonal.data(), beside.data(), vectors);
  Rotator rotator(context, vectors, work.data);
  diagonalise(diagonal.data(), beside.data(), n, rotator);
  if (!std::all_of(&diagonal[0], &diagonal[n], [](double x) { return std::isfinite(x); })) {
    throw std::domain_error("the matrix is not finite");
  }
  std::vector<Index> order(n);
  std::iota(order.begin(), order.end(), Index{0});
  std::stable_sort(order.begin(), order.end(),
                   [&](Index i, Index j) { return diagonal[i] < diagonal[j]; });
  for (Index i = 0; i < n; ++i) values[i] = diagonal[order[i]] / factor;
  rotator.finish(order, vectors);
}

void pinv(Context context, Matrix a, double cutoff, Matrix inverse) {
  const Index n = a.rows;
  if (n == 0) return;
  const Buffer values(n);
  const OwnedMatrix vectors(n, n);
  eigh(context, a, values.data(), vectors);
  const double floor = cutoff * std::max(-values[0], values[n - 1]);
  Index negative = 0, positive = 0;
  for (Index i = 0; i < n; ++i) {
    if (std::abs(values[i]) <= floor) continue;
    ++(values[i] < 0 ? negative : positive);
    const double factor = 1 / std::sqrt(std::abs(values[i]));
    for (Index j = 0; j < n; ++j) vectors[i][j] *= factor;
  }
  const Table below = vectors.block(0, 0, negative, n).table();
  const Table above = vectors.block(n - positive, 0, positive, n).table();
  add_product(context, -1, below, below, inverse, Shape::lower);
  add_product(context, 1, above, above, inverse, Shape::lower);
  mirror(context, inverse);
}

}  // namespace gramfit
