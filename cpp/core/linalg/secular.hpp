// The eigenvalues of diag(poles) + z z' are the roots x of the secular equation
//
//     1 + sum of weights[i] / (poles[i] - x) = 0,        where weights[i] = z[i]^2.
#pragma once

#include "kernels/kernels.hpp"

namespace gramfit {

// Measured from the nearer pole, so that its distance from every pole keeps all its digits.
struct Root {
  double pole;
  double offset;

  double value() const { return pole + offset; }
  double minus(double other) const { return (pole - other) + offset; }
};

// The poles rise strictly, and the weights are positive. Each pole has one root above it.
struct SecularEquation {
  const double* poles;
  const double* weights;
  Index count;

  Root root_above(const Kernels& kernels, Index j) const;

  // The weight of pole i for which the computed roots are exact. Eigenvectors made from such
  // weights are orthogonal, however close the roots (Gu and Eisenstat).
  double implied_weight(const Root* roots, Index i) const;
};

}  // namespace gramfit
