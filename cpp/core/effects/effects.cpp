#include "core/effects/effects.hpp"

#include <cmath>
#include <utility>

#include "core/base/codes.hpp"
#include "core/base/reduce.hpp"
#include "core/linalg/product.hpp"

namespace gramfit {
namespace {

// A strip is held twice, and should stay near the L1 cache.
constexpr Index kStripBytes = 12 << 10;
constexpr Index kLeastStrip = 64, kMostStrip = 256;
// Products are added up in runs of rows, and those in batches, so that rounding stays small.
constexpr Index kRun = 128, kRunsPerBatch = 256;
// Sums by level measure the error in the effects, so those of this many rows are compensated.
constexpr Index kLongLevel = 256;

// One thread's rows of z, a strip at a time.
class WithinStrip {
 public:
  WithinStrip(const Kernels& kernels, const WithinRows& job, Index most_rows)
      : kernels_(kernels),
        job_(job),
        stride_(padded(kernels, job.cols())),
        packed_(stride_, most_rows),
        vectors_(2, most_rows),
        z_((most_rows + 2) * stride_),
        codes_(most_rows) {
    vectors_.fill(1);
    for (const double* layer : job.layers) {
      for (const LevelSet& set : job.sets) steps_.push_back({set, layer + set.offset * job.cols()});
    }
  }

  // There is a spare row before the first and after the last.
  Matrix read(Index row, Index count) {
    const MixedRows& rows = job_.rows;
    const Index length = round_up(count, kernels_.strip_step);
    const Strip strip = packed_.strip(length);
    pack(rows.weights, row, count, vectors_.strip(length));
    Index left = 0;
    for (const Part& part : rows.parts) {
      const Strip columns = columns_of(strip, left, part.cols);
      part.kind == Part::Kind::dense ? pack(part.table, row, count, columns)
                                     : spread(part, row, count, columns);
      left += part.cols;
    }
    pack(rows.y, row, count, columns_of(strip, left, rows.y.cols));
    const Matrix z{z_.data() + stride_, count, job_.cols(), stride_};
    const EffectsJob job{strip,
                         row,
                         count,
                         rows.count - row,
                         z.cols,
                         weights(),
                         job_.origin,
                         steps_.data(),
                         static_cast<Index>(steps_.size()),
                         z.data,
                         stride_};
    const Rows dense{rows.parts[0].table, rows.y, rows.weights};
    if (!kernels_.subtract_effects(job, upcoming_.ahead(dense, row + count, count))) refuse_code();
    present_ = count;
    for (Index i = 0; rows.weights.cols && i < count; ++i) {
      if (weights()[i] != 0) continue;
      std::fill_n(z[i], stride_, 0.0);
      --present_;
    }
    return z;
  }

  const double* weights() const { return vectors_[0]; }
  Index present() const { return present_; }

 private:
  void pack(const Table& table, Index row, Index count, Strip out) const {
    kernels_.pack_strip(table, row, count, nullptr, nullptr, columns_of(out, 0, table.cols));
  }

  // Writes out a strip of indicators.
  void spread(const Part& part, Index row, Index count, Strip out) {
    const Strip values = columns_of(vectors_.strip(out.rows), 1, 1);
    part.values.cols ? pack(part.values, row, count, values)
                     : void(std::fill_n(values.data, count, 1.0));
    read_groups(column_of(part.table, 0), row, count, weights(),
                static_cast<Index>(part.places.size()), codes_.data());
    for (Index j = 0; j < out.cols; ++j) std::fill_n(out.data + j * out.stride, count, 0.0);
    for (Index i = 0; i < count; ++i) {
      const Index place = codes_[i] < 0 ? -1 : part.places[codes_[i]];
      if (place >= 0) out.data[place * out.stride + i] = values.data[i];
    }
  }

  const Kernels& kernels_;
  const WithinRows& job_;
  Index stride_, present_ = 0;
  OwnedMatrix packed_, vectors_;
  Buffer z_;
  std::vector<EffectsStep> steps_;
  std::vector<Index> codes_;
  PrefetchList upcoming_;
};

// One thread's sum of (root row)(root row)' over rows.
class Products {
 public:
  Products(const Kernels& kernels, Index cols)
      : kernels_(kernels), panels_(kernels, cols), batch_(cols + 1, cols), zeros_(cols + kRun) {}

  // `roots` may be null for ones. Some of the sum may stay here until `flush`.
  void add(Matrix rows, const double* roots, Matrix out) {
    for (Index top = 0; top < rows.rows; top += kRun) {
      const Panels panels = panels_.view(0, lesser(kRun, rows.rows - top), 0, rows.cols);
      double* unused = batch_[rows.cols];
      kernels_.row_gram({rows.table(), top, zeros_.data(), roots ? roots + top : nullptr,
                         zeros_.data(), panels, batch_.data, batch_.stride, unused, unused},
                        {});
      if (++runs_ == kRunsPerBatch) flush(out);
    }
  }

  void flush(Matrix out) {
    for (Index i = 0; i < out.rows; ++i) kernels_.axpy(1, batch_[i], out[i], i + 1);
    batch_.fill(0);
    runs_ = 0;
  }

 private:
  const Kernels& kernels_;
  Slab panels_;
  OwnedMatrix batch_;
  Buffer zeros_;
  Index runs_ = 0;
};

void add_by_level(const Kernels& kernels, Matrix rows, const double* factors, const LevelSet& set,
                  Index row, Index all_rows, Matrix sums, double* errors = nullptr) {
  const LevelSumsJob job{
      rows.data,        rows.stride,     rows.rows,      padded(kernels, rows.cols),
      factors,          set.codes + row, all_rows - row, set.size,
      sums[set.offset], sums.stride,     errors};
  if (!kernels.add_by_level(job)) refuse_code();
}

class LevelSummer {
 public:
  LevelSummer(const Kernels& kernels, const WithinRows& job, Index most_rows, Index products)
      : kernels_(kernels), job_(job), factors_(most_rows), products_(kernels, products) {
    for (const LevelSet& set : job.sets) {
      const bool compensated = set.size * kLongLevel <= job.rows.count;
      errors_.emplace_back(compensated ? set.size * padded(kernels, job.cols()) : 0);
    }
  }

  void add(Matrix z, const double* weights, Index row, Matrix sums, Matrix products) {
    double* factors = factors_.data();
    for (std::size_t j = 0; j < job_.sets.size(); ++j) {
      const LevelSet& set = job_.sets[j];
      for (Index i = 0; set.values && i < z.rows; ++i) {
        factors[i] = weights[i] == 0 ? 0 : weights[i] * set.values[row + i];
      }
      add_by_level(kernels_, z, set.values ? factors : weights, set, row, job_.rows.count, sums,
                   errors_[j].empty() ? nullptr : errors_[j].data());
    }
    if (!products.rows) return;
    const bool weighted = job_.rows.weights.cols;
    for (Index i = 0; weighted && i < z.rows; ++i) factors[i] = std::sqrt(weights[i]);
    products_.add(z, weighted ? factors : nullptr, products);
  }

  void flush(Matrix sums, Matrix products) {
    for (std::size_t j = 0; j < job_.sets.size(); ++j) {
      double* sum = sums[job_.sets[j].offset];
      for (double& error : errors_[j]) *sum++ += std::exchange(error, 0);
    }
    products_.flush(products);
  }

 private:
  const Kernels& kernels_;
  const WithinRows& job_;
  Buffer factors_;
  Products products_;
  std::vector<std::vector<double>> errors_;  // for each set, or empty
};

class ScoreSummer {
 public:
  ScoreSummer(const Kernels& kernels, const WithinRows& rows, const WithinScores& job,
              Index most_rows, Index products)
      : kernels_(kernels),
        job_(job),
        weighted_(rows.rows.weights.cols),
        rows_(rows.rows.count),
        targets_(job.models.rows),
        terms_(1 + job.models.cols - targets_),
        models_(targets_ + 1, job.models.cols),
        residuals_(targets_, most_rows),
        factors_(most_rows) {
    for (Index t = 0; t < targets_; ++t) {
      std::copy_n(job.models[t], job.models.cols, models_[t]);
      if (products) products_.emplace_back(kernels, products);
    }
  }

  void add(Matrix z, const double* weights, Index row, Matrix sums, Matrix products) {
    const Index count = z.rows;
    residuals_.fill(0);
    for (Index t = 0; t < targets_; ++t) {
      kernels_.row_dots(z.table(), 0, count, models_[targets_], models_[t], residuals_[t]);
    }
    // The number before each row is a target or padding. A 1 there makes the row [1, z[:d]].
    const Matrix terms{z.data - 1, count, terms_, z.stride};
    for (Index i = 0; i < count; ++i) terms[i][0] = 1;
    double* factors = factors_.data();
    for (Index t = 0; t < targets_; ++t) {
      const double* r = residuals_[t];
      for (Index i = 0; i < count; ++i) factors[i] = weights[i] * r[i];
      for (const LevelSet& set : job_.clusters) {
        add_by_level(kernels_, terms, factors, set, row, rows_,
                     {sums[t], 0, 0, targets_ * sums.stride});
      }
      if (!products.rows) continue;
      const double per_unit = 1 / job_.units[t];
      for (Index i = 0; i < count; ++i) {
        factors[i] = r[i] * per_unit * (job_.precision ? weights[i] : std::sqrt(weights[i]));
      }
      products_[t].add(terms, factors, square(products, t));
    }
    for (const LevelSet& set : job_.clusters) mark_used(set, weights, row, count);
  }

  void flush(Matrix, Matrix products) {
    for (Index t = 0; products.rows && t < targets_; ++t) products_[t].flush(square(products, t));
  }

 private:
  Matrix square(Matrix products, Index t) const {
    return products.block(t * terms_, 0, terms_, terms_);
  }

  // Threads share the flags, so they write only those that are not yet set.
  void mark_used(const LevelSet set, const double* weights, Index row, Index count) const {
    bool* const flags = job_.used + set.offset;
    const Code* codes = set.codes + row;
    // Sorted rows mostly count up without a gap, and then the codes at the ends tell all.
    const Index first = codes[0], last = codes[count - 1];
    std::uint32_t leaps = weighted_ || last < first;
    for (Index i = 1; i < count; ++i) {
      leaps |=
          (static_cast<std::uint32_t>(codes[i]) - static_cast<std::uint32_t>(codes[i - 1])) >> 1;
    }
    const auto mark = [&](Index code) {
      bool* used = flags + checked(code, set.size);
      if (!__atomic_load_n(used, __ATOMIC_RELAXED)) __atomic_store_n(used, true, __ATOMIC_RELAXED);
    };
    for (Index code = first; !leaps && code <= last; ++code) mark(code);
    for (Index i = 0; leaps && i < count; ++i) {
      if (weights[i] != 0) mark(codes[i]);
    }
  }

  const Kernels& kernels_;
  const WithinScores& job_;
  bool weighted_;
  Index rows_, targets_, terms_;
  OwnedMatrix models_;  // then a row of zeros, for an origin
  OwnedMatrix residuals_;
  Buffer factors_;
  std::vector<Products> products_;
};

Walk walk_of(const WithinRows& job) {
  return Walk(job.rows.count, job.cols(), kStripBytes, kLeastStrip, kMostStrip);
}

double cost_of(const WithinRows& job) {
  return gramfit::cost_of(job.rows.count * (job.cols() + 4), 15);
}

// Sums `cols` columns for each of `levels`, and `squares` matrices of products of that width.
template <class Summer, class... Job>
WithinSums sum_rows(Context context, const WithinRows& rows, Index levels, Index cols,
                    Index squares, const Job&... job) {
  const Index stride = padded(context.kernels, cols), height = levels + squares * cols;
  const auto by_level = [&](double* slot) { return Matrix{slot, levels, cols, stride}; };
  const auto products = [&](double* slot) {
    return Matrix{slot + levels * stride, squares * cols, cols, stride};
  };
  // A chunk clears and merges a table of all levels, so it must have many times as many rows.
  // A second chunk, for a second thread, is worth its table with fewer.
  Walk walk = walk_of(rows);
  walk.lengthen_chunks(std::clamp(walk.rows / 2, 2 * levels, 16 * levels));
  PerWorker<WithinStrip> strips(context.team);
  PerWorker<Summer> summers(context.team);
  const auto add_chunk = [&](Index chunk, int worker, double* slot) {
    WithinStrip& strip = strips.get(worker, context.kernels, rows, walk.strip);
    Summer& summer =
        summers.get(worker, context.kernels, rows, job..., walk.strip, squares ? cols : 0);
    walk.each_strip(chunk, [&](Index row, Index count) {
      summer.add(strip.read(row, count), strip.weights(), row, by_level(slot), products(slot));
      slot[height * stride] += static_cast<double>(strip.present());
    });
    summer.flush(by_level(slot), products(slot));
  };
  Buffer total = reduce_sum(context, walk.chunks, cost_of(rows), height * stride + 1, add_chunk);
  double* slot = total.data();
  const auto present = static_cast<Index>(slot[height * stride]);
  return {std::move(total), by_level(slot), products(slot), present};
}

}  // namespace

void take_effects(Context context, const WithinRows& job, Matrix out) {
  const Walk walk = walk_of(job);
  PerWorker<WithinStrip> strips(context.team);
  context.team.run(walk.chunks, cost_of(job), [&](Index chunk, int worker) {
    WithinStrip& strip = strips.get(worker, context.kernels, job, walk.strip);
    walk.each_strip(chunk, [&](Index row, Index count) {
      const Matrix z = strip.read(row, count);
      if (z.stride == out.stride) return void(std::copy_n(z.data, count * z.stride, out[row]));
      for (Index i = 0; i < count; ++i) std::copy_n(z[i], z.cols, out[row + i]);
    });
  });
}

WithinSums level_sums(Context context, const WithinRows& job, bool products) {
  return sum_rows<LevelSummer>(context, job, levels_in(job.sets), job.cols(), products);
}

WithinSums within_scores(Context context, const WithinRows& job, const WithinScores& scores) {
  const Index k = scores.models.rows;
  return sum_rows<ScoreSummer>(context, job, k * levels_in(scores.clusters), 1 + job.rows.features,
                               scores.units ? k : 0, scores);
}

}  // namespace gramfit
