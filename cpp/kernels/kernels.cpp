// Compiled once per instruction set. The table is the only symbol that the object exports.
#include "kernels/kernels.hpp"

#include "kernels/column_gram.hpp"
#include "kernels/combine.hpp"
#include "kernels/dots.hpp"
#include "kernels/effects.hpp"
#include "kernels/entry_sums.hpp"
#include "kernels/gaps.hpp"
#include "kernels/gradient.hpp"
#include "kernels/lanes.hpp"
#include "kernels/pack.hpp"
#include "kernels/pack_single.hpp"
#include "kernels/panel_product.hpp"
#include "kernels/probes.hpp"
#include "kernels/residual.hpp"
#include "kernels/row_gram.hpp"
#include "kernels/row_scores.hpp"
#include "kernels/sweep.hpp"
#include "kernels/vectors.hpp"

namespace gramfit {

extern const Kernels GRAMFIT_TABLE = {
    GRAMFIT_ISA_NAME,
    kWidth,
    kStripStep,
    kPanelWidth,
    pack_strip,
    pack_panels,
    pack_single,
    gather,
    take_roots,
    mark_gaps,
    row_gram,
    column_gram,
    strip_gram,
    strip_dots,
    strip_sums,
    strip_norms,
    combine,
    substitute,
    panel_product<double>,
    panel_product<float>,
    row_dots,
    score_roots,
    scatter_rows,
    column_sums,
    subtract_effects,
    add_by_level,
    sweep_stars,
    centre_exactly,
    exact_residual,
    compensated_residual,
    exact_entry_dots,
    exact_entry_sums,
    row_gradient,
    batch_step,
    dot,
    axpy,
    symmetric_rows,
    pole_sums,
    {kLaneKernels<Vec>, kLaneKernels<Pair>, kLaneKernels<Triple>},
    probe_read,
    probe_multiply,
};

}  // namespace gramfit
