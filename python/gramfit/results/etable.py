"""The attributes by which `maketables.ETable` reads a Fit."""

from typing import Any

from gramfit.inference.statistics import why_no_inference
from gramfit.results.summary import target_labels

_COLUMNS = {"estimate": "b", "stderr": "se", "t": "t", "p": "p", "low": "ci95l", "high": "ci95u"}
# Its name for each statistic, and ours.
_ALWAYS = {"r2": "r2", "r2_within": "r2_within"}
_INFERRED = {"adj_r2": "r2_adjusted", "df_resid": "df_resid", "fvalue": "f_statistic"}
_INFERRED |= {"f_pvalue": "f_pvalue"}
_LIKELIHOOD = {"ll": "loglik", "aic": "aic", "bic": "bic"}


class ETableModel:
    @property
    def __maketables_coef_table__(self: Any) -> Any:
        table = self.to_frame().rename(columns=_COLUMNS).set_index("term")
        table = table.reindex(columns=list(_COLUMNS.values()))
        # Under this name it shares a row with the intercepts of other libraries' fits.
        return table.rename({"intercept": "Intercept"} if self._results.options.intercept else {})

    @property
    def __maketables_depvar__(self: Any) -> str:
        if len(names := target_labels(self._results.schema)) > 1:
            raise ValueError("A column of an ETable has one target. Fit each target by itself.")
        return names[0]

    @property
    def __maketables_fixef_string__(self: Any) -> str | None:
        schema = self._results.schema
        return "+".join((*schema.absorb_names, *schema.set_names("slopes"))) or None

    @property
    def __maketables_vcov_info__(self: Any) -> dict[str, Any]:
        results = self._results
        cov = None if why_no_inference(results) else results.options.cov
        clusters = "+".join(results.schema.cluster_names) or None
        return {"vcov_type": cov, "clustervar": clusters}

    def __maketables_stat__(self: Any, key: str) -> Any:
        """None for one that this fit lacks."""
        results, names = self._results, dict(_ALWAYS)
        if key == "N":
            return results.sample_size
        if key == "n_clusters":
            return min(self.n_clusters, default=None)
        if not results.absorbed:
            del names["r2_within"]
        if results.options.cov and not why_no_inference(results):
            names |= _INFERRED if results.instrumented else _INFERRED | _LIKELIHOOD
        return getattr(self, names[key]) if key in names else None
