"""Time each estimator and entry point beside its peer on random shapes, and print the worst ratios.

A case is drawn from its number alone, so `--first N --cases 1` repeats it under the same budgets.
"""

import argparse
import statistics
import sys
import time
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import threadpoolctl
from scipy import sparse
from sklearn import linear_model

import gramfit
import gramfit.sklearn

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.realistic import correlated, one_hot, targets, tf_idf

ALPHAS = np.geomspace(0.1, 100, 7)
# The peers' iterations are held near to the accuracy that gramfit promises.
TIGHT = {"tol": 1e-10}
# Rotating more columns than this would take longer than the fits.
WIDEST_CORRELATED = 2000
GROUP_ROWS = 200


def twins(name, X, y, **options):
    models = (getattr(module, name)(**options) for module in (gramfit.sklearn, linear_model))
    return [partial(model.fit, X, y) for model in models]


def l1_of(X, y):
    """A tenth of the penalty that leaves every coefficient at zero, in scikit-learn's units."""
    return float(np.abs(X.T @ (y - y.mean(axis=0))).max()) / (10 * len(y))


def shrunk(name, X, y):
    return twins(name, X, y, alpha=l1_of(X, y), tol=1e-8)


def beside(ours, peer):
    return lambda X, y: (partial(ours, X, y), peer(X, y)[1])


def by_group(X, y):
    groups = np.arange(len(y)) // GROUP_ROWS

    def loop():
        for start in range(0, len(y), GROUP_ROWS):
            np.linalg.lstsq(X[start : start + GROUP_ROWS], y[start : start + GROUP_ROWS])

    return partial(gramfit.fit_groups, X, y, groups), loop


def by_window(X, y):
    def running_sums():
        sums = [np.cumsum(X[:, :, None] * z[:, None], axis=0) for z in (X, y[:, None])]
        return np.linalg.solve(*(each[GROUP_ROWS:] - each[:-GROUP_ROWS] for each in sums))

    return partial(gramfit.fit_rolling, X, y, GROUP_ROWS), running_sums


class Task(NamedTuple):
    rivals: object  # from X and y, our call and the peer's
    fits: int = 1  # about how many plain fits the slower side costs
    many_targets: bool = True
    widest: int = 100_000
    sparse: bool = True


least_squares = partial(twins, "LinearRegression", **TIGHT)
leave_one_out = partial(twins, "RidgeCV", alphas=ALPHAS)
lasso_folds = partial(twins, "LassoCV", cv=5, eps=0.03, alphas=100)
TASKS = {
    "LinearRegression": Task(least_squares),
    "LinearRegression, positive": Task(
        partial(twins, "LinearRegression", positive=True), 10, False, 1000, False
    ),
    "Ridge": Task(partial(twins, "Ridge", **TIGHT)),
    "RidgeCV": Task(leave_one_out, 10),
    "RidgeCV, 5 folds": Task(partial(leave_one_out, cv=5), 35),
    "Lasso": Task(partial(shrunk, "Lasso"), 3, False),
    "ElasticNet": Task(partial(shrunk, "ElasticNet"), 3, False),
    "LassoCV": Task(lasso_folds, 50, False),
    "ElasticNetCV": Task(partial(twins, "ElasticNetCV", cv=5, eps=0.03, alphas=100), 50, False),
    "fit": Task(beside(gramfit.fit, least_squares)),
    "ridge_cv": Task(
        beside(lambda X, y: gramfit.ridge_cv(X, y, ALPHAS), partial(leave_one_out, cv=5)), 35
    ),
    "lasso_cv": Task(beside(gramfit.lasso_cv, partial(twins, "LassoCV", cv=5)), 200, False),
    "fit_groups": Task(by_group, 10, False, 50, False),
    "fit_rolling": Task(by_window, 1000, False, 8, False),
}


class Case(NamedTuple):
    task: str
    n: int
    d: int
    k: int
    kind: str
    dtype: str
    condition: float
    row_size: int

    def __str__(self):
        form = f"condition {self.condition:g}" if self.kind == "dense" else f"{self.row_size} a row"
        return f"{self.task}: {self.n} × {self.d}, k={self.k}, {self.kind} {self.dtype}, {form}"

    def data(self):
        if self.kind == "dense":
            X = correlated(self.n, self.d, self.condition, self.dtype)
        elif self.kind == "one-hot":
            X = one_hot(self.n, self.row_size, self.d // self.row_size)
        else:
            X = tf_idf(self.n, self.d, self.row_size)
        X = X.astype(self.dtype) if sparse.issparse(X) else X
        return X, targets(X, self.k if self.k > 1 else None, used=20)


def draw(number, names, megabytes, gigaflops):
    """Draws shapes until one is within the budgets."""
    rng, name = np.random.default_rng(number), names[number % len(names)]
    task = TASKS[name]

    def between(low, high):
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    for _ in range(100_000):
        n, d = between(100, 1e7), between(1, task.widest)
        k = between(2, 1000) if task.many_targets and rng.random() < 0.3 else 1
        kind = rng.choice(["dense", "text", "one-hot"]) if task.sparse and d >= 50 else "dense"
        row_size = d if kind == "dense" else between(2, min(d / 10, 200))
        condition = 10.0 ** rng.integers(0, 7) if d <= WIDEST_CORRELATED else 1
        side = min(n, d)
        numbers = n * (row_size + k) + d * k + side**2
        flops = task.fits * (n * row_size * (min(side, row_size) + k + 100) + side**3 / 3)
        if 8 * numbers <= 1e6 * megabytes and flops <= 1e9 * gigaflops:
            dtype = rng.choice(["float64", "float32"], p=[0.7, 0.3])
            return Case(name, n, d, k, str(kind), str(dtype), condition, row_size)
    raise SystemExit(f"No shape of {name} is within the budgets. Raise them.")


def race(calls, clock):
    """The median seconds of each, taken in turns. Slow calls get one round."""
    rounds = []
    while len(rounds) < 5 and sum(map(sum, rounds)) < 0.5:
        rounds.append([])
        for call in calls:
            start = clock()
            call()
            rounds[-1].append(clock() - start)
    return [statistics.median(each) for each in zip(*rounds, strict=True)]


def parse():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--first", type=int, default=0, help="the number of the first case")
    add("--cases", type=int, default=500, help="how many to run at most")
    add("--seconds", type=float, default=600, help="start no case after so long")
    add("--megabytes", type=float, default=1000, help="for X, y and one square matrix")
    add("--gigaflops", type=float, default=200, help="for one call, roughly")
    add("--task", action="append", choices=TASKS, help="only this one; may be repeated")
    add("--isa", help="force gramfit's kernels; OPENBLAS_CORETYPE=Haswell holds NumPy to avx2")
    add("--cpu-time", action="store_true", help="on one thread, for a machine that is busy")
    add("--worst", type=int, default=20, help="how many ratios to print at the end")
    return parser.parse_args()


def main():
    args, results, start = parse(), [], time.monotonic()
    clock = time.process_time if args.cpu_time else time.perf_counter
    threads = 1 if args.cpu_time else gramfit.info()["n_threads"]
    warnings.simplefilter("ignore")
    with (
        gramfit.config_context(n_threads=threads, isa=args.isa),
        threadpoolctl.threadpool_limits(threads),
    ):
        for number in range(args.first, args.first + args.cases):
            if time.monotonic() - start > args.seconds:
                break
            case = draw(number, args.task or list(TASKS), args.megabytes, args.gigaflops)
            try:
                ours, theirs = race(TASKS[case.task].rivals(*case.data()), clock)
            except (ValueError, MemoryError) as error:
                print(f"refused   {number:>4} {case}: {error!r}", flush=True)
                continue
            line = f"{theirs / ours:8.2f}× {number:>4} {case}: {ours * 1e3:.1f} ms"
            results.append((theirs / ours, line))
            print(line, flush=True)
    print(f"\nThe worst of {len(results)}, as the peer's time over gramfit's:")
    print(*(line for _, line in sorted(results)[: args.worst]), sep="\n")


if __name__ == "__main__":
    main()
