"""The extension, called directly with what the Python layer would never give it."""

import itertools
import os
import sys

import numpy as np
import pytest

import gramfit
from gramfit.backends.effects import EffectsBackend
from gramfit.backends.many import ManyFits
from support.interpreter import run_python

core = pytest.importorskip("gramfit._gramfit_core", reason="this install has no compiled core")

# The arguments of each routine, as "name:axes". Brackets make a tuple.
PROBLEM = ["x:nd", "y:nk", "weights:n", "origin:c", "targets:m"]
ONE_TARGET = ["x:nd", "y:n1", "weights:n", "origin:e", "model:e"]
STEP = ["rates:m", "scale:d", 0.0, 0.5]
STOP = ["scale:d", "goals:m", "ceilings:m"]
ITERATES = ["coef:md", "memory:md", "gradient:md", "streak:m", "status:m", "epochs:m"]
ROUTINES = {
    "moments": [*PROBLEM[:4], "lower:dd", True, False],
    "moments_without_gaps": PROBLEM[:4],
    "fold_moments": [*PROBLEM[:4], "codes:n", 2],
    "score_moments": [*ONE_TARGET, 1.0, "to_basis:em", 2, True],
    "cluster_sums": [*ONE_TARGET, "codes:n", 2],
    "residual_sums": [*PROBLEM[:4], "hi:me", "lo:me", "targets:m", True, False],
    "fit_small": [*PROBLEM[:3], True, 0.0, "start:d", True, 1e-14, 16.0, 1e-10, 1e-15, 1e-90, 8, 3],
    "project": ["x:nd", "shift:d", "models:md", "bias:m"],
    "squared_norms": ["x:nd", "shift:d", "scale:d"],
    "find_gaps": PROBLEM[:3],
    "narrow_integers": ["labels:n"],
    "group_sums": ["x:nd", "shift:d", "factor:n", "groups:n", 2],
    "moving_sums": ["x:nd", "shift:d", "factor:n", 3],
    "cross_product": ["x:nd", "y:nk"],
    "cholesky": ["a:dd", "boost:d", "scale:d"],
    "solve_lower": ["lower:dd", "rows:md", True],
    "pivoted_qr": ["columns:md", 1],
    "eigh": ["a:dd"],
    "pinv": ["a:dd", 1e-12],
    "gradient": [PROBLEM, "point:md"],
    "descend_quadratic": [["hessian:dd", "linear:md", "constants:m"], STEP, STOP, ITERATES, 3],
    "descend_rows": [PROBLEM, 1.0, STEP, STOP, ITERATES, 3],
    "descend_batches": [
        PROBLEM,
        ["order:b", 2, 1.0],
        STEP,
        ["coef:md", "velocity:md", "total:md", "anchor:md"],
    ],
    "lasso": ["gram:dd", "vectors:9d", "penalties:m", 1e-15, 0.0, 1e-12],
    "column_products": [*PROBLEM[:3], "shift:d"],
    "probe_read": ["data:n"],
    "probe_multiply": [1],
}
# These take tables of cells, and test_effect_routines.py spoils those.
EFFECTS = {name for name in vars(EffectsBackend) if not name.startswith("_")}
# test_many_routines.py spoils the arguments of these.
MANY = {name for name in vars(ManyFits) if not name.startswith("_")}
# test_label_routines.py spoils the arguments of these.
LABELS = {"code_labels", "code_objects", "label_finder"}
# And test_csv_routine.py, of this.
CSV = {"parse_csv"}
INDICES = {"codes", "targets", "groups", "order"}
INTEGERS = INDICES | {"labels", "streak", "status", "epochs"}
ANY_LAYOUT = {"codes", "x", "y", "weights"}
WRITTEN = {"rows", "columns", "velocity", "total"} | {spec.split(":")[0] for spec in ITERATES}


def build(spec, n=11, d=3, k=2, m=5):
    if isinstance(spec, list):
        return tuple(build(item, n, d, k, m) for item in spec)
    if not isinstance(spec, str):
        return spec
    name, axes = spec.split(":")
    sizes = {"n": n, "d": d, "k": k, "m": m, "b": n, "c": d + k, "e": d + 1, "1": 1, "9": 9}
    shape = [sizes[axis] for axis in axes]
    return np.zeros(shape, np.int64) if name in INTEGERS else np.ones(shape)


def arrays_in(specs, path=()):
    for i, spec in enumerate(specs):
        if isinstance(spec, list):
            yield from arrays_in(spec, (i,))
        elif isinstance(spec, str):
            yield (*path, i), spec


def replaced(arguments, path, value):
    first, *rest = path
    item = replaced(arguments[first], rest, value) if rest else value
    return (*arguments[:first], item, *arguments[first + 1 :])


def spoilings(spec, tied_axes):
    """Every wrong value for one array, with a description."""
    (name, axes), good = spec.split(":"), build(spec)
    yield from {"a list": good.tolist(), "text": "x", "a number": 1.0, "a tuple": ()}.items()
    yield from {"more axes": good[None], "fewer axes": good[0, ...]}.items()
    for dtype in ["f2", "c16", "O", "U1", "M8[s]", good.dtype.newbyteorder()]:
        yield f"dtype {dtype}", np.zeros(good.shape, dtype)
    for i, axis in enumerate(axes):
        if axis in tied_axes:
            for size in [0, good.shape[i] - 1, good.shape[i] + 1]:
                yield f"{size} along axis {i}", good.take([0] * size, axis=i)
    if name not in ANY_LAYOUT:
        yield "narrow", good.astype(f"{good.dtype.kind}4")
        yield "the other kind", good.astype(float if name in INTEGERS else np.int64)
        yield "backwards", good[::-1]
        yield "gapped", good.repeat(2, axis=-1)[..., ::2]
        yield "broadcast", np.broadcast_to(good[:1], good.shape)
        raw = bytearray(good.nbytes + 1)
        yield "unaligned", np.frombuffer(raw, good.dtype, offset=1).reshape(good.shape)
    if name in WRITTEN:
        yield "read-only", np.frombuffer(good.tobytes(), good.dtype).reshape(good.shape)
    if name in INDICES:
        yield from ((f"index {index}", good + index) for index in [-2, 11, 2**62, -(2**63)])


@pytest.fixture
def engine(native):
    return core.Engine(native, 3)


def refuses(call, arguments):
    try:
        call(*arguments)
    except (TypeError, ValueError):
        return True
    return False


def test_every_routine_is_listed():
    # test_mixed_routines.py lists the passes over a mixed table.
    assert set(ROUTINES) | EFFECTS | MANY | LABELS | CSV | {"pass_cost"} == {
        name for name in dir(core.Engine) if not name.startswith(("_", "mixed_"))
    }


@pytest.mark.parametrize("routine", ROUTINES)
def test_each_wrong_array_is_refused(engine, routine):
    specs, call = ROUTINES[routine], getattr(engine, routine)
    call(*build(specs))
    # An axis is free unless another one must match it. That of the origin is d + k.
    axes = "".join(spec.split(":")[1] for _, spec in arrays_in(specs)).replace("c", "cckd")
    tied_axes = {axis for axis in axes if axes.count(axis) > 1}
    for path, spec in arrays_in(specs):
        for how, value in spoilings(spec, tied_axes):
            assert refuses(call, replaced(build(specs), path, value)), f"{spec} as {how}"


@pytest.mark.parametrize("routine", ROUTINES)
def test_tuples_of_the_wrong_length_are_refused(engine, routine):
    good, call = build(ROUTINES[routine]), getattr(engine, routine)
    assert refuses(call, good[:-1])
    for i, fields in enumerate(good):
        if isinstance(fields, tuple):
            for wrong in [(), fields[:-1], (*fields, 0), None]:
                assert refuses(call, replaced(good, [i], wrong))


@pytest.mark.parametrize("routine", ROUTINES)
def test_empty_axes_are_served_or_refused(engine, routine):
    for sizes in itertools.product([0, 1], [0, 1, 170], [0, 1], [0, 1, 5]):
        refused = refuses(getattr(engine, routine), build(ROUTINES[routine], *sizes))
        assert 0 in sizes or not refused


@pytest.mark.parametrize(
    ("routine", "path", "value"),
    [
        ("group_sums", [4], 0),
        ("group_sums", [4], 2**62),
        ("pivoted_qr", [1], -1),
        ("pivoted_qr", [1], 6),
        ("pinv", [1], -1.0),
        ("pinv", [1], np.nan),
        ("eigh", [0], np.full((3, 3), np.nan)),
        ("eigh", [0], np.full((3, 3), np.inf)),
        ("descend_quadratic", [4], -1),
        ("descend_rows", [5], 2**62),
        ("descend_batches", [1, 1], 0),
        ("probe_multiply", [0], 0),
        ("squared_norms", [0], (np.ones(11), np.ones(11), np.ones(10))),
        ("squared_norms", [0], (np.ones(11), np.ones(11), np.ones((11, 1)))),
        ("squared_norms", [0], (np.ones(11), np.ones(11), None)),
    ],
)
def test_values_out_of_range_are_refused(engine, routine, path, value):
    assert refuses(getattr(engine, routine), replaced(build(ROUTINES[routine]), path, value))


@pytest.mark.parametrize(("isa", "threads"), [("baseline", 0), ("baseline", 10**6), ("mmx", 1)])
def test_an_impossible_engine_is_refused(isa, threads):
    assert refuses(core.Engine, (isa, threads))


def test_views_whose_sizes_would_overflow_are_refused(engine):
    def view(*shape):
        return np.broadcast_to(np.int8(1), shape)

    with pytest.raises(ValueError, match="too large"):
        engine.cross_product(view(1, 2**59), view(1, 0))
    with pytest.raises(ValueError, match="too large"):
        engine.moments(view(2**63 - 1, 1), view(2**63 - 1, 0), None, np.ones(1), None, False, False)


# Each attempt is a child process whose address space may grow by only `room` bytes.
STARVE = """
    import contextlib, os, resource
    import numpy as np
    from gramfit._gramfit_core import Engine

    rng = np.random.default_rng(0)
    x, y, zeros = rng.standard_normal(({n}, {d})), rng.standard_normal(({n}, 1)), np.zeros({d} + 1)
    targets = np.zeros(1, np.int64)

    def work(threads):
        engine = Engine("{isa}", threads)
        return {call}

    # Space left free in the heap, which varies with what was imported, would serve a small job.
    def fill_heap():
        blocks = []
        with contextlib.suppress(MemoryError):
            while True:
                blocks.append(bytes(64 << 10))
        del blocks[-1:]  # for the interpreter
        return blocks

    def attempt(room):
        if os.fork():
            return os.waitstatus_to_exitcode(os.wait()[1])
        with open("/proc/self/statm") as status:
            used = int(status.read().split()[0]) * resource.getpagesize()
        hard = resource.getrlimit(resource.RLIMIT_AS)[1]
        resource.setrlimit(resource.RLIMIT_AS, (used, hard))
        held = fill_heap()
        resource.setrlimit(resource.RLIMIT_AS, (used + room, hard))
        try:
            result = work(4)
        except MemoryError:
            os._exit(10)
        resource.setrlimit(resource.RLIMIT_AS, (hard, hard))
        os._exit(0 if np.array_equal(result, work(1)) else 11)

    stack = resource.getrlimit(resource.RLIMIT_STACK)[0]
    stack = stack if stack > 0 else 2 << 20
    rooms = {rooms}
    names = {{0: "right", 10: "MemoryError", 11: "wrong"}}
    print(*sorted({{names.get(code, f"exit {{code}}") for code in map(attempt, rooms)}}))
"""
starvable = pytest.mark.skipif(
    sys.platform != "linux" or "asan" in os.environ.get("LD_PRELOAD", ""),
    reason="needs Linux's limit on address space, under which AddressSanitizer cannot run",
)
MOMENTS = "engine.moments(x, y, None, zeros, None, True, False)[0]"


def starve(n, d, call, rooms):
    isa = gramfit.info()["available_isas"][0]
    code = STARVE.format(n=n, d=d, call=call, rooms=rooms, isa=isa)
    return run_python(code, OPENBLAS_NUM_THREADS="1")


@starvable
def test_work_goes_on_when_no_thread_can_start():
    assert starve(200_000, 7, MOMENTS, "[stack // 2]") == "right"


@starvable
@pytest.mark.parametrize(
    ("n", "d", "call"),
    [
        (5000, 150, MOMENTS),
        (400, 400, MOMENTS),
        (300, 3000, "engine.gradient((x, y, None, zeros, targets.repeat(4)), x[:4])[0]"),
        (200, 200, "engine.pinv(x, 1e-12)"),
    ],
    ids=["strips", "panels", "gradient", "pinv"],
)
def test_a_failed_allocation_raises_memory_error(n, d, call):
    rooms = "[0, 9 * stack, *range(stack, stack + (3 << 20), 128 << 10)]"
    assert starve(n, d, call, rooms) == "MemoryError right"


# Every page is tried, to meet the one with which a thread starts and then has nothing left.
@starvable
def test_a_thread_that_starts_with_no_memory_left_does_not_end_the_process():
    rooms = "[0, 9 * stack, *range(stack, stack + (2 << 20), resource.getpagesize())]"
    assert starve(3500, 150, MOMENTS, rooms) == "MemoryError right"
