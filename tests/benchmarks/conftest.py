"""Each benchmark times rivals in turns. The run ends with a table of ratios beside their goals.

A goal that is missed fails nothing: machines differ. The assertions check results alone.
"""

import functools
import importlib.metadata
import re
import statistics
from pathlib import Path

import cpuinfo
import pytest
import threadpoolctl

import gramfit
from gramfit.bench.problems import generate
from gramfit.bench.timing import PAUSE, time_call
from support.record import Row, as_table, merge

SAVED = Path(__file__).resolve().parents[2] / "docs/benchmarks.json"
LIBRARIES = """numpy scipy pandas polars scikit-learn scikit-learn-intelex statsmodels tabmat glum
pyfixest within-py adelie polars-ds polars-ols dask fereg hdfe-stream""".split()  # noqa: SIM905
# A peer that takes this many times as long as the fastest is timed in one round only.
FAR_BEHIND = 3
ROWS = []


def pytest_addoption(parser):
    parser.addoption(
        "--save", action="store_true", help=f"merge the manual's rows into docs/{SAVED.name}"
    )
    parser.addoption("--scale", type=float, default=1, help="a factor on the workloads' rows")


def pytest_configure(config):
    config.addinivalue_line("markers", "manual: the benchmarks that the manual shows")
    config.addinivalue_line("markers", "slow: takes minutes, or gigabytes")
    if config.getoption("save", False):
        if config.getoption("scale") != 1:
            raise pytest.UsageError("--save is for the workloads at full size. Drop --scale.")
        threads = gramfit.info()["n_threads"]
        if any(pool["num_threads"] < threads for pool in threadpoolctl.threadpool_info()):
            raise pytest.UsageError(f"--save needs BLAS to have gramfit's {threads} threads.")


@functools.cache
def cpu_name():
    cpu, noise = cpuinfo.get_cpu_info(), r"\((R|TM)\)| CPU| @.*| \d+-Core| Processor"
    name = re.sub(noise, "", cpu.get("brand_raw", "an unnamed CPU"))
    # A virtual machine often gives the brand alone.
    numbers = f"family {cpu.get('family', 'unknown')} model {cpu.get('model', 'unknown')}"
    return name if re.search(r"\d", name) else f"{name} {numbers}"


@functools.cache
def versions():
    found = {
        each.name.lower().replace("_", "-"): each.version
        for each in importlib.metadata.distributions()
    }
    return {name: found[name] for name in LIBRARIES if name in found}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """The time of a wrong answer does not count: a failure raises at the `yield`."""
    result = yield
    rows = [Row(**fields) for name, fields in item.user_properties if name == "row"]
    assert not {row.label for row in rows} & {row.label for row in ROWS}, "labels must differ"
    ROWS.extend(rows)
    if item.config.getoption("save", False) and item.get_closest_marker("manual"):
        merge(SAVED, rows, versions())
    return result


@pytest.fixture(scope="session")
def problem():
    """X and y of a shape. The last is kept, so never write to them."""
    return functools.lru_cache(maxsize=1)(generate)


@pytest.fixture(scope="session")
def scale(request):
    return request.config.getoption("scale")


@pytest.fixture
def report(request, record_property):
    """Add a row. `at_least` is the goal for the speed-up. With `at_most`, the ratio is a cost."""

    def add(label, ours, peer=None, theirs=None, *, at_least=None, at_most=None, unit="s", isa=""):
        now, cost = gramfit.info(), at_most is not None
        ratio = peer and (ours / theirs if cost else theirs / ours)
        if unit == "s":
            ours, theirs, unit = ours * 1e3, peer and theirs * 1e3, "ms"
        ours, theirs, ratio = (each and float(f"{each:.4g}") for each in (ours, theirs, ratio))
        topic, goal = request.path.stem.removeprefix("test_"), at_most or at_least
        machine = cpu_name(), isa or now["isa"] or "NumPy back end", now["n_threads"]
        row = Row(topic, label, ours, unit, peer, theirs, ratio, cost, goal, *machine)
        record_property("row", row._asdict())

    return add


@pytest.fixture
def race(benchmark, report):
    """Time `ours` against the fastest of `rivals`, and return its result."""

    def run(label, ours, rivals, *, rounds=7, **options):
        if not rivals:
            pytest.skip("no peer is installed")
        times = {name: [] for name in rivals}

        def take_turns():
            # The first round warms up.
            firsts = {name: seconds[1] for name, seconds in times.items() if seconds[1:]}
            for name, call in rivals.items():
                if not firsts or firsts[name] < FAR_BEHIND * min(firsts.values()):
                    times[name].append(time_call(call))
            time_call(lambda: None)

        result = benchmark.pedantic(ours, setup=take_turns, rounds=rounds, warmup_rounds=1)
        medians = {name: statistics.median(seconds[1:]) for name, seconds in times.items()}
        benchmark.extra_info.update(medians, pause=PAUSE)
        best = min(medians, key=medians.get)
        report(label, benchmark.stats.stats.median, best, medians[best], **options)
        return result

    return run


def pytest_terminal_summary(terminalreporter):
    if ROWS:
        terminalreporter.write_line(as_table(ROWS, goals=True))
