"""gramfit bench: each workload beside its peers, and dense fits beside this machine's limit."""

import argparse
import contextlib
import functools
import re
from pathlib import Path

import threadpoolctl

from gramfit._checks import check_count
from gramfit.api.fitting import fit
from gramfit.backends.settings import config_context, info
from gramfit.bench.peers import careful_peers, fast_peers
from gramfit.bench.problems import SHAPES, Shape, generate
from gramfit.bench.roofline import measure_roofline
from gramfit.bench.timing import race
from gramfit.bench.workloads import WORKLOADS
from gramfit.bench.workloads.workload import Workload
from gramfit.cli.arguments import Subparsers
from gramfit.cli.info import describe_backend

_UNITS = {"": 1, "k": 10**3, "m": 10**6}
_NAMES = ("dense", *WORKLOADS)
# Below the first, sparse X has too few rows for its columns.
_LEAST_SCALE, _MOST_SCALE = 0.01, 100
_CONDITION = 1e3
_LEGEND = """\
Times are medians in ms. NumPy is np.linalg.solve(X.T @ X, X.T @ y), with no intercept.
Correlated columns have a condition of 1,000, and the others are independent.
The speed-up is over the faster of NumPy and scikit-learn-intelex; below 1, gramfit loses.
The limit is the time to read the data once or to multiply out X'X, whichever is longer."""


def _parse_task(text: str) -> Shape | str:
    if text in (*_NAMES, "all"):
        return text
    pattern = r"([1-9]\d*)([km]?)\s*[x×]\s*([1-9]\d*)(?:[\s:](float32|float64))?"
    if not (match := re.fullmatch(pattern, text.strip().lower())):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not like 5000x8, 2Mx32 or 500kx128:float32, "
            f"nor one of {', '.join(_NAMES)} or all"
        )
    shape = Shape(int(match[1]) * _UNITS[match[2]], int(match[3]), match[4] or "float64")
    if shape.n <= shape.d:
        raise argparse.ArgumentTypeError(f"{text!r} must have more rows than columns")
    return shape


def _parse_scale(text: str) -> float:
    with contextlib.suppress(ValueError):
        if _LEAST_SCALE <= float(text) <= _MOST_SCALE:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not from {_LEAST_SCALE} to {_MOST_SCALE}")


def add_parser(subparsers: Subparsers) -> None:
    about = "time gramfit beside NumPy and whichever other peers are installed"
    parser = subparsers.add_parser("bench", help=about, description=about, epilog=_LEGEND)
    parser.add_argument(
        "tasks",
        nargs="*",
        type=_parse_task,
        metavar="WORKLOAD",
        help=f"{', '.join(_NAMES)}, all, or a shape such as 2Mx32 or 9kx5:float32 (default dense)",
    )
    parser.add_argument("--rounds", type=int, default=5, help="timed calls of each (default 5)")
    parser.add_argument(
        "--scale", type=_parse_scale, default=1, help="a factor on the rows of named workloads"
    )
    parser.add_argument("--threads", type=int, help="for gramfit and for BLAS (default all)")
    parser.add_argument("--quick", action="store_true", help="leave out the slowest peers")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the speed-ups in FILE")
    parser.set_defaults(run=run)


def _print_row(label: object, cells: list[str]) -> None:
    print(f"{label!s:<30}" + "".join(f"{cell:>13}" for cell in cells), flush=True)


def _speed_ups(times: dict[str, float]) -> dict[str, float]:
    return {
        name: seconds / times["gramfit"] for name, seconds in times.items() if name != "gramfit"
    }


def _run_dense(
    shapes: list[Shape], rounds: int, threads: int, *, quick: bool
) -> dict[str, dict[str, float]]:
    fast = fast_peers()
    solvers = {"gramfit": fit, **fast, **({} if quick else careful_peers())}
    results = {}
    with threadpoolctl.threadpool_limits(threads):
        if roofline := measure_roofline():
            bandwidth, flops = roofline
            print(
                f"This machine reads {bandwidth / 1e9:.1f} GB/s and does {flops / 1e9:.0f} GFLOP/s."
            )
        print()
        _print_row("shape", [*solvers, "speed-up", "of limit"])
        for shape in shapes:
            X, y = generate(shape)
            calls = {name: functools.partial(solve, X, y) for name, solve in solvers.items()}
            times = race(calls, rounds)
            results[str(shape)] = _speed_ups(times)
            speed_up = min(times[name] for name in fast) / times["gramfit"]
            share = f"{roofline.least_seconds(shape) / times['gramfit']:.0%}" if roofline else "-"
            cells = [f"{seconds * 1e3:.1f}" for seconds in times.values()]
            _print_row(shape, [*cells, f"{speed_up:.2f}x", share])
    print("\n" + _LEGEND)
    return results


def _run_workload(work: Workload, rounds: int, *, quick: bool) -> dict[str, float]:
    print(f"\n{work.label}", flush=True)
    calls = {"gramfit": work.ours, **work.peers, **({} if quick else work.slow_peers)}
    times = race(calls, rounds)
    speed_ups = _speed_ups(times)
    for name, seconds in times.items():
        ratio = f"   speed-up {speed_ups[name]:.2f}x" if name in speed_ups else ""
        print(f"  {name:<24}{seconds * 1e3:>10.1f} ms{ratio}")
    if not speed_ups:
        print("  No peer was timed. docs/performance.md names them.")
    return speed_ups


def run(args: argparse.Namespace) -> None:
    rounds, tasks = check_count("--rounds", args.rounds), args.tasks or ["dense"]
    names = [name for name in _NAMES if name in tasks or "all" in tasks]
    shapes = [shape.scaled(args.scale) for shape in SHAPES if "dense" in names]
    shapes = [shape for easy in shapes for shape in (easy._replace(condition=_CONDITION), easy)]
    shapes += [task for task in tasks if isinstance(task, Shape)]
    if args.plot:
        from gramfit.bench.chart import draw_speed_ups
    with config_context(n_threads=args.threads):
        threads = info()["n_threads"]
        print(describe_backend())
        results = _run_dense(shapes, rounds, threads, quick=args.quick) if shapes else {}
        for make in (make for name in names for make in WORKLOADS.get(name, [])):
            work = make(args.scale)
            # Only now are the peers' libraries loaded, so that their threads can be limited.
            with threadpoolctl.threadpool_limits(threads):
                results[work.label] = _run_workload(work, rounds, quick=args.quick)
        if args.plot:
            draw_speed_ups(results, describe_backend(), args.plot)
