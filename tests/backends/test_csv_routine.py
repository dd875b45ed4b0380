"""The core's parser of plain rows gives what Arrow's does, or declines."""

from decimal import Decimal

import numpy as np
import pytest

import gramfit

core = pytest.importorskip("gramfit._gramfit_core", reason="this install has no compiled core")
FIRST, SECOND = np.array([0]), np.array([1])


def parse(data, width=3, numbers=FIRST, texts=SECOND, nulls=(b"NA",), sep=","):
    engine = core.Engine("baseline", 1)
    return engine.parse_csv(data, sep, width, numbers, texts, nulls)


def test_numbers_are_rounded_correctly(rng):
    if parse(b"1,a,b") is None:
        pytest.skip("this standard library converts no floats")
    values = rng.normal(size=2000) * 10.0 ** rng.integers(-300, 300, 2000)
    cells = [f"{v:.{i % 25}e}" for i, v in enumerate(values)] + ["9007199254740993", "5e-324"]
    found = parse("".join(f"{cell},a,b\n" for cell in cells).encode())
    assert found[0][0].tolist() == list(map(float, cells))


def test_plain_decimals_are_rounded_correctly(rng):
    """Those nearest to halfway between two doubles would go wrong if they were rounded twice."""
    if parse(b"1,a,b") is None:
        pytest.skip("this standard library converts no floats")
    values = (rng.normal(size=3000) * 10.0 ** rng.integers(-3, 19, 3000)).tolist()
    halfway = [(Decimal(v) + Decimal(np.nextafter(v, np.inf))) / 2 for v in values]
    cells = [f"{v:f}"[:length] for v in halfway for length in (19, 20, 21, 22)]
    cells += [f"{v:.{i % 22}f}" for i, v in enumerate(values)]
    cells += ["-0", "-0.0", "5.", ".5", "-.5", "007", "9" * 19, "9" * 20, "." + "9" * 19, "1.5E3"]
    found = parse("\n".join(f"a,b,{cell}" for cell in cells).encode(), numbers=np.array([2]))
    assert found[0][0].tobytes() == np.array(list(map(float, cells))).tobytes()


@pytest.mark.parametrize(
    "wrong",
    [
        {"width": 0},
        {"numbers": np.array([3])},
        {"texts": np.array([-1])},
        {"texts": np.array([1, 1])},
        {"numbers": np.array([0.0])},
        {"nulls": ("NA",)},
        {"sep": "\n"},
    ],
)
def test_bad_arguments_are_refused(wrong):
    with pytest.raises((TypeError, ValueError)):
        parse(b"1,a,b\n", **wrong)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_odd_rows_are_read_as_by_the_reference(tmp_path, rng):
    cells = ["", "NA", " 2", "+3", '"4"', '"a,b"', '"a""b"', 'a"', "1e999", "nan", "é", "Total"]
    cells += ["5.", ".5", "-0", "0x1", "1 ", " ", "7,8", "\n", "\r\n", '"\n"', "1e", "# a"]

    def outcome(backend):
        with gramfit.config_context(backend=backend):
            try:
                fit = gramfit.fit_file(path, "y", features=["x", "g"], missing="drop")
            except ValueError as error:
                return str(error)
        return fit.terms, fit.n_rows, fit.n_dropped, fit.params.round(8).tolist()

    for cell in cells:
        for column in range(4):
            rows = [[str(i / 4), "ab"[i % 2], "z", str(i * i)] for i in range(9)]
            rows[rng.integers(9)][column] = cell
            content = rng.choice(["\n", "\r\n"]).join(["x,g,note,y", *map(",".join, rows)])
            (path := tmp_path / "a.csv").write_bytes(content.encode())
            assert outcome("native") == outcome("numpy"), content
