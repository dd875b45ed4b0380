from collections.abc import Callable
from typing import Any, TypeAlias

from gramfit._types import Array, Flags, Floats, Ints, Table
from gramfit.backends.many import Growth, SolveRule, Tiles
from gramfit.backends.protocol import (
    BatchState,
    Iterates,
    Minibatches,
    QuadraticForm,
    Regression,
    StepRule,
    StopRule,
)

RawSums: TypeAlias = tuple[Floats, Floats, float, float, float]
MixedRows: TypeAlias = tuple[object, ...]

def available_isas() -> list[str]: ...
def widen_affinity(bound: list[int], wide: list[int], /) -> None: ...

class Instruments:
    always_share: bool
    record_span: bool
    off_span: float

instruments: Instruments

class Engine:
    def __init__(self, isa: str, threads: int, /) -> None: ...
    def moments(
        self,
        x: Table,
        y: Table,
        weights: Array | None,
        origin: Floats,
        lower: Floats | None,
        centre: bool,
        single: bool,
        /,
    ) -> RawSums: ...
    def fold_moments(
        self, x: Table, y: Table, weights: Array | None, origin: Floats, codes: Array, count: int, /
    ) -> list[RawSums]: ...
    def moments_without_gaps(
        self, x: Table, y: Table, weights: Array | None, origin: Floats, /
    ) -> tuple[RawSums, Ints]: ...
    def score_moments(
        self,
        x: Table,
        y: Table,
        weights: Array | None,
        origin: Floats,
        model: Floats,
        unit: float,
        to_basis: Floats,
        power: int,
        precision: bool,
        /,
    ) -> tuple[RawSums, float]: ...
    def cluster_sums(
        self,
        x: Table,
        y: Table,
        weights: Array | None,
        origin: Floats,
        model: Floats,
        codes: Array,
        count: int,
        /,
    ) -> Floats: ...
    def residual_sums(
        self,
        x: Table,
        y: Table,
        weights: Array | None,
        origin: Floats,
        hi: Floats,
        lo: Floats,
        targets: Ints,
        keep: bool,
        compensated: bool,
        /,
    ) -> tuple[Floats, Floats, Floats]: ...
    def fit_small(
        self,
        x: Table,
        y: Table,
        weights: Array | None,
        intercept: bool,
        alpha: float,
        start: Floats,
        terms: bool,
        /,
        *limits: float,
    ) -> tuple[Any, ...] | None: ...
    def project(self, x: Table, shift: Floats, models: Floats, bias: Floats, /) -> Floats: ...
    def squared_norms(self, x: Table, shift: Floats, scale: Floats, /) -> Floats: ...
    def find_gaps(self, x: Table, y: Table, weights: Array | None, /) -> tuple[Flags, Ints]: ...
    def code_labels(self, columns: tuple[object, ...], /) -> tuple[Array, Ints, bytes]: ...
    def code_objects(self, labels: Array, /) -> tuple[Array, Ints, bytes] | None: ...
    def label_finder(self, levels: object, /) -> Callable[[Engine, object], Array]: ...
    def parse_csv(
        self,
        data: bytes,
        separator: str,
        width: int,
        numbers: Ints,
        texts: Ints,
        nulls: tuple[bytes, ...],
        /,
    ) -> tuple[Floats, list[tuple[Array, bytes]], bytes] | None: ...
    def narrow_integers(self, values: Ints, /) -> tuple[Array, int, int]: ...
    def group_sums(
        self, x: Table, shift: Floats, factor: Floats, groups: Ints, count: int, /
    ) -> Floats: ...
    def moving_sums(self, x: Table, shift: Floats, factor: Floats, span: int, /) -> Floats: ...
    def merge_cells(
        self, codes: tuple[Array, ...], sizes: Ints, weights: Array | None, lone: Flags | None, /
    ) -> tuple[tuple[Array, ...], Floats, Flags, int]: ...
    def peel_singletons(
        self, codes: tuple[Array, ...], sizes: Ints, weights: Floats | None, lone: Flags | None, /
    ) -> tuple[Flags, Floats]: ...
    def components(self, codes: tuple[Array, Array], sizes: Ints, /) -> Ints: ...
    def clusters_of_levels(
        self, codes: tuple[Array], sizes: Ints, clusters: Array, /
    ) -> Ints | None: ...
    def take_effects(self, within: tuple[object, ...], /) -> Floats: ...
    def level_sums(
        self, within: tuple[object, ...], products: bool, /
    ) -> tuple[Floats, Floats, int]: ...
    def within_scores(
        self,
        within: tuple[object, ...],
        models: Floats,
        clusters: tuple[Array, ...],
        counts: Ints,
        units: Floats | None,
        precision: bool,
        /,
    ) -> tuple[Floats, Floats, Flags]: ...
    def schur_product(self, stars: tuple[object, ...], effects: Floats, /) -> Floats: ...
    def eliminate(self, stars: tuple[object, ...], sums: Floats, /) -> Floats: ...
    def back_substitute(
        self, stars: tuple[object, ...], effects: Floats, sums: Floats, /
    ) -> Floats: ...
    def schur_diagonal(self, stars: tuple[object, ...], /) -> Floats: ...
    def laplacian_solver(self, stars: tuple[object, ...], /) -> Callable[[Floats], Floats]: ...
    def cross_product(self, a: Table, b: Table, /) -> Floats: ...
    def cholesky(
        self, a: Floats, boost: Floats | None, scale: Floats | None, /
    ) -> tuple[Floats, int]: ...
    def solve_lower(self, lower: Floats, rows: Floats, transposed: bool, /) -> None: ...
    def pivoted_qr(self, columns: Floats, pivoted: int, /) -> Ints: ...
    def eigh(self, a: Floats, /) -> tuple[Floats, Floats]: ...
    def pinv(self, a: Floats, cutoff: float, /) -> Floats: ...
    def column_products(
        self, x: Table, y: Table, weights: Array | None, shift: Floats, /
    ) -> Floats: ...
    def lasso(
        self,
        gram: Floats,
        vectors: Floats,
        penalties: Floats,
        noise: float,
        linear_error: float,
        slack: float,
        /,
    ) -> tuple[Floats, Floats, Floats, Ints, Ints]: ...
    def gradient(self, problem: Regression, coef: Floats, /) -> tuple[Floats, Floats]: ...
    def descend_quadratic(
        self, form: QuadraticForm, step: StepRule, stop: StopRule, iterates: Iterates, steps: int, /
    ) -> Floats: ...
    def descend_rows(
        self,
        problem: Regression,
        weight: float,
        step: StepRule,
        stop: StopRule,
        iterates: Iterates,
        steps: int,
        /,
    ) -> Floats: ...
    def descend_batches(
        self, problem: Regression, batches: Minibatches, step: StepRule, moments: BatchState, /
    ) -> None: ...
    def mixed_moments(self, rows: MixedRows, origin: Floats, centre: bool, /) -> RawSums: ...
    def mixed_column_moments(
        self, rows: MixedRows, origin: Floats, partners: int, /
    ) -> RawSums: ...
    def mixed_residual_sums(
        self, rows: MixedRows, origin: Floats, hi: Floats, lo: Floats, targets: Ints, keep: bool, /
    ) -> tuple[Floats, Floats, Floats]: ...
    def mixed_gradient(
        self, rows: MixedRows, origin: Floats, targets: Ints, coef: Floats, /
    ) -> tuple[Floats, Floats]: ...
    def mixed_batches(
        self,
        rows: MixedRows,
        origin: Floats,
        targets: Ints,
        size: int,
        mean_weight: float,
        step: StepRule,
        moments: BatchState,
        /,
    ) -> None: ...
    def mixed_project(
        self, rows: MixedRows, shift: Floats, models: Floats, bias: Floats, /
    ) -> Floats: ...
    def mixed_norms(self, rows: MixedRows, shift: Floats, scale: Floats, /) -> Floats: ...
    def mixed_forms(self, rows: MixedRows, shift: Floats, form: Floats, /) -> Floats: ...
    def mixed_gaps(self, rows: MixedRows, /) -> tuple[Flags, Ints]: ...
    def mixed_group_sums(
        self, rows: MixedRows, shift: Floats, groups: Ints, count: int, /
    ) -> Floats: ...
    def sort_codes(self, codes: Ints, count: int, /) -> tuple[Ints, Ints]: ...
    def run_moments(
        self,
        x: Table,
        y: Table,
        weights: Array | None,
        order: Ints | None,
        start: Ints,
        stop: Ints,
        parts: int,
        growth: Growth | None,
        /,
    ) -> Floats: ...
    def merge_moments(self, a: Floats, b: Floats, /, *shape: int) -> Floats: ...
    def solve_moments(self, states: Floats, rule: SolveRule, /, *shape: int) -> Floats: ...
    def solve_windows(
        self,
        x: Table,
        y: Table,
        weights: Array | None,
        order: Ints | None,
        tiles: Tiles,
        middles: Floats | None,
        rule: SolveRule,
        parts: int,
        out: Floats,
        growth: Growth | None,
        /,
    ) -> Floats: ...
    def time_windows(
        self, times: Ints, start: Ints, stop: Ints, span: int, longest: int, /
    ) -> tuple[Ints, Ints]: ...
    def predict_many(
        self,
        x: Table,
        codes: Ints,
        models: Floats,
        centres: Floats | None,
        remainders: Floats | None,
        intercept: bool,
        k: int,
        /,
    ) -> Floats: ...
    def pass_cost(self) -> int: ...
    def probe_read(self, data: Floats, /) -> float: ...
    def probe_multiply(self, rounds: int, /) -> float: ...
