// Spreads the fetching of the next strip over the inner loops that work on this one, so that
// memory and arithmetic overlap. A burst of prefetches would stall instead.
#pragma once

#include "kernels/simd.hpp"

namespace gramfit {
namespace {

// With the widest vectors, narrow data has fewer iterations than cache lines.
constexpr Index kLinesPerIteration = kWidth == 8 ? 2 : 1;

// What one inner loop fetches: `step` bytes in each of its iterations.
struct Stream {
  const char* data;
  Index step;

  // A loop that seldom needs more than one line in an iteration says so, and saves a load.
  template <Index Bytes = kLinesPerIteration * kCacheLine>
  GRAMFIT_INLINE void advance() {
    prefetch(data);
    if constexpr (Bytes > kCacheLine) prefetch(data, step / 2);
    data += step;
  }
};

class Prefetcher {
 public:
  // `loops` inner loops will follow, of `iterations` each.
  Prefetcher(Lookahead ahead, Index loops, Index iterations)
      : span_(ahead.spans), end_(ahead.spans + ahead.count) {
    replan(loops, iterations);
  }

  // The same, for what has not been fetched yet.
  void replan(Index loops, Index iterations) {
    Index bytes = -done_;
    for (const Span* span = span_; span != end_; ++span) bytes += span->bytes;
    // The end of a span wastes part of a loop, so plan on fewer loops than there are.
    const Index spans = end_ - span_, usable = loops > spans ? loops - spans + 1 : 1;
    step_ = lesser(ceil_div(bytes, usable * iterations + 1), kLinesPerIteration * kCacheLine);
    iterations_ = iterations;
  }

  GRAMFIT_INLINE Stream next() {
    if (span_ == end_) return {reinterpret_cast<const char*>(this), 0};
    Stream stream{span_->data + done_, step_};
    const Index left = span_->bytes - done_;
    done_ += step_ * iterations_;
    if (done_ >= span_->bytes) {
      stream.step = static_cast<std::uint32_t>(left) / static_cast<std::uint32_t>(iterations_);
      done_ = 0;
      ++span_;
    }
    return stream;
  }

 private:
  const Span* span_;
  const Span* end_;
  Index iterations_ = 0;
  Index step_ = 0;
  Index done_ = 0;
};

}  // namespace
}  // namespace gramfit
