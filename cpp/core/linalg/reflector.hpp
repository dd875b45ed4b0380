// Householder reflections I - tau v v'.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/kernels.hpp"

namespace gramfit {

// The Euclidean norm, safe from overflow and underflow.
inline double norm_of(const Kernels& kernels, const double* x, Index count) {
  const double squares = kernels.dot(x, x, count);
  if (squares > 1e-280 && squares < 1e280) return std::sqrt(squares);
  double largest = 0, total = 0;
  for (Index i = 0; i < count; ++i) largest = std::max(largest, std::abs(x[i]));
  if (largest == 0) return 0;
  for (Index i = 0; i < count; ++i) total += (x[i] / largest) * (x[i] / largest);
  return largest * std::sqrt(total);
}

struct Reflection {
  double tau;
  double image;  // what entry `keep` of x becomes; the others become zero
};

// Replaces x by v, with v[keep] = 1.
inline Reflection make_reflection(const Kernels& kernels, double* x, Index count, Index keep) {
  const double norm = norm_of(kernels, x, count), lead = x[keep];
  if (norm < 1e-300) return {0, lead};
  const double image = -std::copysign(norm, lead), factor = 1 / (lead - image);
  for (Index i = 0; i < count; ++i) x[i] *= factor;
  x[keep] = 1;
  return {(image - lead) / image, image};
}

}  // namespace gramfit
