"""Print a table of correct digits: python tests/nist_digits.py FOLDER_OF_NIST_FILES"""

import sys
import warnings
from pathlib import Path

import numpy as np
import scipy.linalg
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression

import gramfit
from support.nist import correct_digits, read_nist


def design(data):
    return np.column_stack([np.ones(len(data.y)), data.X]) if data.intercept else data.X


def normal_equations(data):
    X = design(data)
    return np.linalg.solve(X.T @ X, X.T @ data.y)


def scikit_learn(data, **options):
    model = LinearRegression(fit_intercept=data.intercept, **options).fit(data.X, data.y)
    return np.r_[[model.intercept_] * data.intercept, model.coef_]


SOLVERS = {
    "gramfit": lambda data: gramfit.fit(data.X, data.y, intercept=data.intercept).params,
    "NumPy, normal equations": normal_equations,
    "NumPy `lstsq`": lambda data: np.linalg.lstsq(design(data), data.y, rcond=None)[0],
    "SciPy `lstsq`": lambda data: scipy.linalg.lstsq(design(data), data.y)[0],
    "scikit-learn": scikit_learn,
    "scikit-learn, `tol=1e-16`": lambda data: scikit_learn(data, tol=1e-16),
    "statsmodels": lambda data: sm.OLS(data.y, design(data)).fit().params,
}


def digits_table(folder):
    sets = {path.stem: read_nist(path) for path in sorted(folder.glob("*.dat"))}
    if not sets:
        raise SystemExit(f"{folder} has no .dat files.")
    rows = [["", *sets], ["---"] + ["---:"] * len(sets)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, solve in SOLVERS.items():
            digits = [correct_digits(solve(data), data.params) for data in sets.values()]
            rows.append([name, *(f"{count:.1f}" for count in digits)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    print(digits_table(Path(sys.argv[1])))
