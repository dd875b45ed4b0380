"""The passes behind robust covariances, on the compiled core."""

from gramfit._gramfit_core import Engine
from gramfit._types import Array, Floats, Mixed
from gramfit.backends.native.mixed import MixedPasses, packed
from gramfit.backends.native.passes import as_sums
from gramfit.backends.protocol import Rows, ScoreWeights, Sums


class NativeScores:
    engine: Engine
    _mixed: MixedPasses

    def score_moments(
        self, rows: Rows, origin: Floats, model: Floats, weighting: ScoreWeights
    ) -> tuple[Sums, float]:
        if isinstance(rows.x, Mixed):
            return self._mixed.score_moments(rows, origin, model, weighting)
        unit, to_basis, power, precision = weighting
        sums, leverage = self.engine.score_moments(
            *rows, packed(origin), packed(model), unit, packed(to_basis), power, precision
        )
        return as_sums(*sums), leverage

    def leverages(self, rows: Rows, origin: Floats, to_basis: Floats) -> Floats:
        return self._mixed.leverages(rows, origin, to_basis)

    def cluster_sums(
        self, rows: Rows, origin: Floats, model: Floats, codes: Array, count: int
    ) -> Floats:
        if isinstance(rows.x, Mixed):
            return self._mixed.cluster_sums(rows, origin, model, codes, count)
        return self.engine.cluster_sums(*rows, packed(origin), packed(model), codes, count)
