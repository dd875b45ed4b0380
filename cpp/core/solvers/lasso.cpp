#include "core/solvers/lasso.hpp"

#include <cmath>
#include <limits>

#include "core/solvers/updated_cholesky.hpp"

namespace gramfit {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// A squared pivot above this share of its diagonal is clear of rounding with no closer look.
constexpr double kClear = 1e-6;
// Coordinate descent goes on while a sweep changes more variables than this and a 16th of the free.
constexpr Index kFewChanges = 16;
constexpr int kMostSweeps = 40;
// Once the free variables span the rows, each that enters must push another out, by triangular
// solves. So after a dependence only the steepest few may enter. Each later round allows more.
constexpr Index kFewEntering = 4;
// These rounds nearly always end the search. In later ones the objective must fall.
constexpr Index kBoldRounds = 8;
// So in exact arithmetic no face comes twice. A second visit refines the first.
constexpr int kMostVisits = 3;
constexpr int kPowerSteps = 2;
constexpr Index kProductCols = 512;
// A round multiple has this many bits. One whose scaled size is below the second number is zero.
constexpr int kRoundBits = 12;
constexpr double kLeastMultiple = 1e-5;

// That a variable is a sum of round multiples of some others, and the scaled norm of that.
struct RoundSum {
  std::vector<Index> terms;
  double length = 0;
};

class ActiveSet {
 public:
  ActiveSet(Context context, const LassoProgram& program, const double* start)
      : context_(context),
        p_(program),
        d_(program.gram.rows),
        factor_(context, program.gram, program.ridge),
        x_(start, start + d_),
        product_(d_),
        scale_(d_),
        side_(d_),
        column_(d_),
        step_(d_),
        round_sums_(d_) {
    for (Index j = 0; j < d_; ++j) scale_[j] = std::sqrt(factor_.diagonal(j));
    multiply();
  }

  // Returns the number of steps.
  Index solve(double penalty) {
    penalty_ = penalty;
    std::vector<std::uint64_t> seen;
    for (Index steps = 1, rounds = 0;; ++steps, ++rounds) {
      const std::vector<Index> dependent = choose_face();
      minimise_on_face(rounds < kBoldRounds);
      if (rounds <= kBoldRounds) seen.clear();
      seen.push_back(fingerprint());
      const auto visits = std::count(seen.begin(), seen.end(), seen.back());
      if (visits >= kMostVisits || steps > 1000 + 20 * d_) return steps;
      if (!dependent.empty()) {
        most_entering_ = kFewEntering;
        for (const Index j : dependent) slide(j, j == dependent[0]);
        multiply();
        continue;
      }
      bool optimal = true;
      for (Index j = 0; j < d_ && optimal; ++j) optimal = !(violation(j) > tolerance_);
      if (optimal) return steps;
      const Index few = kFewChanges + factor_.size() / 16;
      for (int sweeps = 0; sweep(sweeps > 0) > few && sweeps < kMostSweeps; ++sweeps) ++steps;
      most_entering_ = lesser(most_entering_ + most_entering_ / 4, d_);
    }
  }

  // See "Lasso and bounds" in docs/derivations.md.
  double error(const double* probe, Index* tied) {
    const Index free = factor_.size();
    double squares = 0, inverse = inverse_norm(probe);
    for (Index i = 0; i < free; ++i) squares += std::pow(std::max(violation(factor_[i]), 0.0), 2);
    const double rounding = p_.noise * size_ + p_.linear_error;
    const double margin = tolerance_ + (rounding + std::sqrt(squares)) * (1 + std::sqrt(inverse));
    for (Index j = 0; j < d_; ++j) {
      if (factor_.has(j) || !(violation(j) > -margin)) continue;
      const bool known = is_known_sum(j);
      double length = round_sums_[j].length;
      if (!known && try_append(j, &length)) {
        squares += std::pow(std::max(violation(j), 0.0), 2);
      } else {
        if (*tied < 2) *tied = known || is_round_sum(j, length) ? 1 : 2;
        if (violation(j) > 2 * tolerance_ * length) squares = kInfinity;
      }
    }
    if (factor_.size() > free) inverse = inverse_norm(probe);
    factor_.truncate(free);
    return p_.noise * inverse < 0.5 ? inverse * (rounding + std::sqrt(squares)) : kInfinity;
  }

  void copy_to(double* x, double* product) const {
    std::copy(x_.begin(), x_.end(), x);
    std::copy(product_.begin(), product_.end(), product);
  }

 private:
  // Minus the derivative, on one side of the kink.
  double descent(Index j, double side) const {
    return (p_.linear[j] - side * (penalty_ * p_.factors[j])) + (p_.linear_lo[j] - product_[j]);
  }

  // How steeply the objective falls along the better way that j may move.
  double violation(Index j) const {
    const double x = x_[j], kink = p_.kink[j];
    const double up = x < p_.high[j] ? descent(j, x >= kink ? 1 : -1) : -kInfinity;
    const double down = x > p_.low[j] ? -descent(j, x > kink ? 1 : -1) : -kInfinity;
    return std::max(up, down) / scale_[j];
  }

  // Even if x is at a bound or the kink, and odd between them.
  int position(Index j) const {
    const double x = x_[j];
    return x == p_.low[j] ? 0 : x == p_.high[j] ? 4 : x == p_.kink[j] ? 2 : x < p_.kink[j] ? 1 : 3;
  }

  std::uint64_t fingerprint() const {
    std::uint64_t hash = 0;
    for (Index j = 0; j < d_; ++j) hash = hash * 0x9e3779b97f4a7c15 + position(j);
    return hash;
  }

  // Where the objective stops being quadratic, if j moves that way.
  double end(Index j, double way) const {
    const bool kinked = penalty_ * p_.factors[j] > 0 && side_[j] * way < 0;
    if (way > 0) return kinked ? std::min(p_.kink[j], p_.high[j]) : p_.high[j];
    return kinked ? std::max(p_.kink[j], p_.low[j]) : p_.low[j];
  }

  void multiply() {
    const Index tasks = ceil_div(d_, kProductCols);
    context_.team.run(tasks, cost_of(factor_.size() * d_), [&](Index task, int) {
      const Index left = task * kProductCols, cols = lesser(kProductCols, d_ - left);
      for (Index j = left; j < left + cols; ++j) product_[j] = p_.ridge[j] * x_[j];
      for (Index j = 0; j < d_; ++j) {
        if (x_[j] != 0) context_.kernels.axpy(x_[j], p_.gram[j] + left, &product_[left], cols);
      }
    });
    double squares = 0;
    for (Index j = 0; j < d_; ++j) squares += std::pow(x_[j] * scale_[j], 2);
    size_ = std::sqrt(squares);
    tolerance_ = p_.noise * size_ + p_.slack;
  }

  // The least violation at which a variable may leave its stop.
  double entry_threshold() const {
    if (most_entering_ >= d_) return 0;
    std::vector<double> violations;
    for (Index j = 0; j < d_; ++j) {
      if (position(j) % 2 == 0 && violation(j) > tolerance_) violations.push_back(violation(j));
    }
    if (static_cast<Index>(violations.size()) <= most_entering_) return 0;
    const auto last = violations.end() - most_entering_;
    std::nth_element(violations.begin(), last, violations.end());
    return *last;
  }

  // Coordinate descent. Returns how many variables changed their position.
  Index sweep(bool members_too) {
    Index changes = 0;
    const double threshold = entry_threshold();
    context_.team.run(1, 0, [&](Index, int) {
      for (Index j = 0; j < d_; ++j) {
        if ((factor_.has(j) && !members_too) || !(violation(j) > tolerance_)) continue;
        if (position(j) % 2 == 0 && violation(j) < threshold) continue;
        const double old = x_[j], curvature = factor_.diagonal(j);
        const double above = old + descent(j, 1) / curvature;
        const double below = old + descent(j, -1) / curvature;
        const double best = std::max(above, std::min(below, p_.kink[j]));
        const int before = position(j);
        x_[j] = std::min(std::max(best, p_.low[j]), p_.high[j]);
        changes += position(j) != before;
        context_.kernels.axpy(x_[j] - old, p_.gram[j], product_.data(), d_);
        product_[j] += p_.ridge[j] * (x_[j] - old);
      }
    });
    return changes;
  }

  // Whether j is a multiple of one member, as a rare word is of another in the same document. That
  // shows with no triangular solve. Leaves step_ and `length` as try_append does.
  bool is_twin(Index j, double* length) {
    const double diagonal = factor_.diagonal(j), least = (1 - 2 * p_.noise) * diagonal;
    for (Index i = 0; i < factor_.size(); ++i) {
      const double product = p_.gram[j][factor_[i]], other = factor_.diagonal(factor_[i]);
      if (!(product / other * product >= least)) continue;
      std::fill_n(step_.begin(), factor_.size(), 0.0);
      step_[i] = product / other;
      *length = std::sqrt(2.0);
      return true;
    }
    return false;
  }

  // Unless j depends on the members. Then step_ holds its regression on them, and `length` is the
  // scaled norm of that dependence.
  bool try_append(Index j, double* length) {
    if (is_twin(j, length)) return false;
    double square = 0, squares = 1;
    context_.team.run(1, 0, [&](Index, int) { square = factor_.project(j, column_.data()); });
    std::copy_n(column_.begin(), factor_.size(), step_.begin());
    factor_.backward(step_.data());
    for (Index i = 0; i < factor_.size(); ++i) {
      squares += std::pow(step_[i] * scale_[factor_[i]] / scale_[j], 2);
    }
    *length = std::sqrt(squares);
    if (!(square > p_.noise * squares * factor_.diagonal(j))) return false;
    factor_.append(j, column_.data(), square);
    return true;
  }

  // Whether j is the sum of round multiples of the members, as every row of the matrix sees it.
  // try_append has just refused it.
  bool is_round_sum(Index j, double length) {
    RoundSum sum{{}, length};
    std::copy_n(p_.gram[j], d_, column_.begin());
    for (Index i = 0; i < factor_.size(); ++i) {
      if (std::abs(step_[i]) * scale_[factor_[i]] < kLeastMultiple * scale_[j]) continue;
      int exponent;
      const double digits = std::rint(std::ldexp(std::frexp(step_[i], &exponent), kRoundBits));
      const double multiple = std::ldexp(digits, exponent - kRoundBits);
      context_.kernels.axpy(-multiple, p_.gram[factor_[i]], column_.data(), d_);
      sum.terms.push_back(factor_[i]);
    }
    double squares = 0;
    for (Index i = 0; i < d_; ++i) {
      if (p_.low[i] < p_.high[i]) squares += std::pow(column_[i] / scale_[i], 2);
    }
    if (!(std::sqrt(squares) <= p_.noise * length * scale_[j])) return false;
    round_sums_[j] = std::move(sum);
    return true;
  }

  // Along a path the same ties come at every penalty, and hold while their terms are members.
  bool is_known_sum(Index j) const {
    const auto& [terms, length] = round_sums_[j];
    return length > 0 &&
           std::all_of(terms.begin(), terms.end(), [&](Index term) { return factor_.has(term); });
  }

  // Makes members of the variables that are between their stops. Returns those that cannot be.
  std::vector<Index> choose_face() {
    std::vector<Index> leaving, entering, dependent;
    for (Index i = 0; i < factor_.size(); ++i) {
      if (position(factor_[i]) % 2 == 0) leaving.push_back(i);
    }
    factor_.remove(leaving);
    for (Index j = 0; j < d_; ++j) {
      side_[j] = x_[j] > p_.kink[j] ? 1 : -1;
      if (position(j) % 2 && !factor_.has(j)) entering.push_back(j);
    }
    // The smallest are the likeliest to leave again, which costs least at the end of the factor.
    const auto weight = [&](Index j) {
      return std::fmax(std::abs(x_[j] - p_.kink[j]) * scale_[j], 0);
    };
    std::stable_sort(entering.begin(), entering.end(),
                     [&](Index a, Index b) { return weight(a) > weight(b); });
    for (const Index j : factor_.append_clear(entering, kClear)) {
      if (double length; !try_append(j, &length)) dependent.push_back(j);
    }
    return dependent;
  }

  // Lowers `length` to where step_ first takes a member to its end. Returns its place, or -1.
  Index first_to_stop(double* length) const {
    Index first = -1;
    for (Index i = 0; i < factor_.size(); ++i) {
      if (step_[i] == 0) continue;
      const double room = (end(factor_[i], step_[i]) - x_[factor_[i]]) / step_[i];
      if (room < *length) *length = room, first = i;
    }
    return first;
  }

  void move(Index j, double change, bool to_end, double way) {
    x_[j] = to_end ? end(j, way) : std::min(std::max(x_[j] + change, end(j, -1)), end(j, 1));
  }

  void advance(double length, Index stopped) {
    for (Index i = 0; i < factor_.size(); ++i)
      move(factor_[i], length * step_[i], i == stopped, step_[i]);
  }

  // Newton's step, as far as it can go. A member that it stops at leaves, and the rest go on. If
  // `bold`, all that it would take past their ends leave at once, though the objective may rise.
  void minimise_on_face(bool bold) {
    std::vector<double> rest(d_);  // minus the gradient, for the members
    for (Index i = 0; i < factor_.size(); ++i)
      rest[factor_[i]] = descent(factor_[i], side_[factor_[i]]);
    for (std::vector<Index> leaving;; leaving.clear()) {
      for (Index i = 0; i < factor_.size(); ++i) step_[i] = rest[factor_[i]];
      factor_.forward(step_.data());
      factor_.backward(step_.data());
      double length = 1, squares = 0;
      const Index stopped = first_to_stop(&length);
      for (Index i = 0; i < factor_.size(); ++i)
        squares += std::pow(step_[i] * scale_[factor_[i]], 2);
      if (stopped >= 0 && bold && std::sqrt(squares) < size_) {
        std::fill(rest.begin(), rest.end(), 0.0);
        for (Index i = 0; i < factor_.size(); ++i) {
          const Index j = factor_[i];
          const double wanted = x_[j] + step_[i];
          move(j, step_[i], i == stopped, step_[i]);
          if (x_[j] == wanted && i != stopped) continue;
          context_.kernels.axpy(wanted - x_[j], p_.gram[j], rest.data(), d_);
          leaving.push_back(i);
        }
      } else {
        advance(length, stopped);
        if (stopped < 0) break;
        for (double& each : rest) each *= 1 - length;
        leaving.push_back(stopped);
      }
      factor_.remove(leaving);
    }
    multiply();
  }

  // Moves j and the members along their dependence, where the objective is linear: downhill, or if
  // it is level, until j is at its kink. `fresh` says that the slope can be trusted.
  void slide(Index j, bool fresh) {
    for (double norm; !try_append(j, &norm); fresh = false) {
      double slope = descent(j, side_[j]);
      for (Index i = 0; i < factor_.size(); ++i)
        slope -= step_[i] * descent(factor_[i], side_[factor_[i]]);
      const bool level = !(std::abs(slope) > tolerance_ * norm * scale_[j]);
      const double way = (level ? p_.kink[j] - x_[j] : slope) > 0 ? 1 : -1;
      const double rest = std::min(std::max(p_.kink[j], p_.low[j]), p_.high[j]);
      const double goal = level ? rest : end(j, way);
      double length = std::abs(goal - x_[j]);
      for (Index i = 0; i < factor_.size(); ++i) step_[i] *= -way;
      const Index stopped = first_to_stop(&length);
      // So far off, a curvature that rounding hides could turn the slope round.
      const double curvature = p_.noise * norm * norm * factor_.diagonal(j);
      if (!level && !(length * curvature < std::abs(slope))) {
        if (!fresh) return;
        factor_.project(j, column_.data());
        return factor_.append(j, column_.data(), curvature);
      }
      advance(length, stopped);
      if (stopped < 0) {
        x_[j] = goal;
        return;
      }
      move(j, way * length, false, way);
      factor_.remove({stopped});
    }
  }

  // Of the scaled matrix on the face, by power iteration.
  double inverse_norm(const double* probe) {
    const Index n = factor_.size();
    double* v = step_.data();
    for (Index i = 0; i < n; ++i) v[i] = probe[factor_[i]];
    double norm = std::sqrt(context_.kernels.dot(v, v, n));
    for (int step = 0; step < kPowerSteps; ++step) {
      for (Index i = 0; i < n; ++i) v[i] *= scale_[factor_[i]] / norm;
      factor_.forward(v);
      factor_.backward(v);
      for (Index i = 0; i < n; ++i) v[i] *= scale_[factor_[i]];
      norm = std::sqrt(context_.kernels.dot(v, v, n));
    }
    return norm;
  }

  Context context_;
  const LassoProgram& p_;
  Index d_;
  UpdatedCholesky factor_;
  std::vector<double> x_, product_, scale_, side_, column_, step_;
  std::vector<RoundSum> round_sums_;
  Index most_entering_ = d_;
  double penalty_ = 0, size_ = 0, tolerance_ = 0;
};

}  // namespace

void solve_lasso(Context context, const LassoProgram& program, const double* penalties,
                 const double* start, const double* probe, const LassoPoints& out) {
  ActiveSet solver(context, program, start);
  for (Index i = 0; i < out.x.rows; ++i) {
    out.steps[i] = solver.solve(penalties[i]);
    out.tied[i] = 0;
    out.errors[i] = solver.error(probe, &out.tied[i]);
    solver.copy_to(out.x[i], out.products[i]);
  }
}

}  // namespace gramfit
