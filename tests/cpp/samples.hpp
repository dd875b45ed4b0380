// Test data. Storage has no slack at its end, so that AddressSanitizer sees any overrun.
#pragma once

#include "check.hpp"
#include "core/base/rows.hpp"

namespace gramfit::selftest {

using Vector = std::vector<double>;

class Dense : public Matrix {
 public:
  Dense(Index height, Index width) : Dense(height, width, Vector(height * width)) {}
  Dense(Index height, Index width, Vector values)
      : Matrix{nullptr, height, width, width}, values_(std::move(values)) {
    data = values_.data();
  }
  Dense(const Dense&) = delete;

 private:
  Vector values_;
};

inline double plain_dot(const double* a, const double* b, Index count) {
  double sum = 0;
  for (Index i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

// Comparing a * probe checks a matrix product in quadratic time, so sizes can be large.
inline Vector times(Matrix a, const Vector& probe) {
  Vector product(a.rows);
  for (Index i = 0; i < a.rows; ++i) product[i] = plain_dot(a[i], probe.data(), a.cols);
  return product;
}

inline Vector transpose_times(Matrix a, const Vector& probe) {
  Vector product(a.cols);
  for (Index i = 0; i < a.rows; ++i) {
    for (Index j = 0; j < a.cols; ++j) product[j] += a[i][j] * probe[i];
  }
  return product;
}

inline void expect_all(Trial& trial, const char* what, const double* got, const Vector& wanted,
                       double tolerance = 0) {
  for (const double value : wanted) trial.expect(what, *got++, value, tolerance);
}

enum class Layout { rows, columns, backwards, list };

struct Form {
  Index n, d;
  Layout layout;
  Dtype dtype;
  bool weighted;
};

// A problem in small whole numbers. Weights have whole roots, and rows of weight zero hold NaN.
class Sample {
 public:
  static constexpr Index kTargets = 2;

  Sample(Trial& trial, Form form)
      : n(form.n),
        d(form.d),
        origin(trial.whole(d + kTargets, 0, 4)),
        z(n, d + kTargets, trial.whole(n * (d + kTargets), 0, 9)),
        weights(n, 1),
        y_(n, kTargets) {
    std::ostringstream text;
    text << n << " by " << d << ", layout " << static_cast<int>(form.layout) << ", dtype "
         << static_cast<int>(form.dtype) << (form.weighted ? ", weighted" : "");
    trial.situation = text.str();
    if (form.weighted) {
      weights = trial.whole(n, 0, 4);
      for (double& weight : weights) weight *= weight;
      rows.weights = table_of(weights.data(), n, 1, 1, 0);
    }
    if (form.dtype == Dtype::f64) store<double>(form);
    if (form.dtype == Dtype::f32) store<float>(form);
    if (form.dtype == Dtype::i16) store<std::int16_t>(form);
    rows.y = y_.table();
    for (Index i = 0; i < n; ++i) {
      std::copy_n(z[i] + d, kTargets, y_[i]);
      for (Index j = 0; j < z.cols; ++j) z[i][j] -= origin[j];
    }
  }

  Matrix features() const { return z.block(0, 0, n, d); }

  Vector weighted(Vector values) const {
    for (Index i = 0; i < n; ++i) values[i] *= weights[i];
    return values;
  }

  const Index n, d;
  const Vector origin;
  const Dense z;  // [x | y] - origin
  Vector weights;
  Rows rows{};

 private:
  template <class T>
  void store(Form form) {
    const Index size = sizeof(T), misalignment = form.layout == Layout::backwards;
    bytes_.resize(n * d * size + misalignment);
    Index first = 0, down = size, across = n * size;
    if (form.layout == Layout::rows) down = d * size, across = size;
    if (form.layout == Layout::backwards) {
      first = (n * d - 1) * size + misalignment, down = -d * size, across = -size;
    }
    rows.x = {n, d, {&bytes_[first], down, form.dtype}, across, nullptr};
    for (Index i = 0; i < n; ++i) {
      for (Index j = 0; j < d; ++j) {
        const T value = weights[i] ? static_cast<T>(z[i][j]) : std::numeric_limits<T>::quiet_NaN();
        std::memcpy(&bytes_[first + i * down + j * across], &value, size);
      }
    }
    if (form.layout != Layout::list) return;
    for (Index j = 0; j < d; ++j) columns_.push_back(column_of(rows.x, j));
    rows.x = {n, d, columns_[0], 0, columns_.data()};
  }

  Dense y_;
  std::vector<char> bytes_;
  std::vector<Column> columns_;
};

// Every layout at widths that leave each kind of remainder, then shapes that need several threads.
inline std::vector<Form> forms(bool with_weights = true) {
  std::vector<Form> all;
  for (const Index d : {1, 2, 7, 9, 25, 130, 203}) {
    for (const Layout layout : {Layout::rows, Layout::columns, Layout::backwards, Layout::list}) {
      for (const Dtype dtype : {Dtype::f64, Dtype::f32, Dtype::i16}) {
        const Index n = d > 100 ? 37 : 301;
        all.push_back({n, d, layout, dtype, with_weights && (d + all.size()) % 3 == 0});
      }
    }
    all.push_back({1, d, Layout::rows, Dtype::f64, false});
    all.push_back({67, d, Layout::rows, Dtype::f64, with_weights});
    all.push_back({67, d, Layout::rows, Dtype::f32, with_weights});
  }
  all.push_back({70001, 7, Layout::rows, Dtype::f64, false});
  all.push_back({20001, 33, Layout::list, Dtype::f32, with_weights});
  all.push_back({3101, 170, Layout::rows, Dtype::f64, with_weights});
  all.push_back({211, 530, Layout::columns, Dtype::f64, false});
  return all;
}

// Lower triangular with ones on the diagonal. Solving with it is exact if the answer is whole.
inline void fill_unit_lower(Trial& trial, Matrix lower) {
  for (Index i = 0; i < lower.rows; ++i) {
    for (Index j = 0; j < i; ++j) lower[i][j] = static_cast<double>(trial.draw(-1, 2));
    lower[i][i] = 1;
  }
}

}  // namespace gramfit::selftest
