"""Saved files and formulas. The checksum is made right again, so that the readers get the fault."""

import ast
import copy
import io
import json
import re
import zlib

import numpy as np
import pandas as pd
import pytest

import gramfit
from gramfit.storage.container import read_container, write_container
from support.fuzzing import NUMBERS, VALUES, fuzz, is_clear, mutate_bytes, mutate_json
from support.mixes import panel

ROWS = panel(gaps=False).assign(t=pd.date_range("2024-01-01", periods=300, tz="Europe/Paris"))
NEW = ROWS[10:40]
FORMULAS = [
    "y + v ~ poly(x, 2) * g + C(year, contr.sum)",
    "y ~ bs(x, knots=knots) + cr(z, df=3, constraints='center') + scale(day)",
    "y ~ I(x / x.std() * 10**-3) + I((t - t.min()).dt.days) + g.map(y.groupby(g).mean())",
    "y ~ pd.cut(x, [-9, 1, np.inf]) + g.map(worth) + C(t.dt.month) + hashed(state, levels=3)",
    "y ~ x + firm.str.contains('1') | g:year",
]
# Each {} is more code.
CODE = [f"({{}} {op} {{}})" for op in ("+", "*", "*", "**", "**", "%", "//", ">")] + re.split(
    r"\s*;\s*",
    """[{}, {}]; -{}; {}[{}]; np.array({})[:, None]; np.power({}, {}); np.multiply({}, {});
    np.left_shift({}, {}); np.square({}); range({}); np.arange({}); np.linspace(0, {}, {});
    np.where({}, {}, {}); round({}, {}); int({}); str({}); poly(x, {}); bs(x, df={});
    bs(x, degree={}); cr(x, df={}); cr(x, knots={}); hashed(g, levels={}); C({}); lag(x, {});
    C(g, levels={}); C({}, contr.poly); pd.cut(x, {}); x.rolling({}).mean(); x.astype({});
    ({}).astype('O'); g.map({}); ({}).map(range); g.str.replace({}, {}); ({}).str.contains({});
    ({}).str.len(); np.quantile(x, {}); np.array({}, {}); x.isin({}); center({})""",
)
ATOMS = (
    "x x x x g g 2 2 9 999 99999 999999999 1e300 '' 'a' '%999999999d' 'U99999999' '(.*)*!' int [0]"
)
TAGGED = [{"range": [0, 10**11, 1]}, {"array": ["<U99999999", [9], ["a"] * 9]}, {"tuple": []}]


def parts_of(saved, path):
    saved.save(path)
    with path.open("rb") as file:
        return read_container(file, "sample")


def sealed(header, arrays):
    write_container(file := io.BytesIO(), header, arrays)
    return file.getvalue()


@pytest.fixture
def use(tmp_path):
    def load_and_use(content):
        (path := tmp_path / "case").write_bytes(content)
        saved = gramfit.load(path)
        fit = saved.fit() if isinstance(saved, gramfit.Moments) else saved
        for step in (
            lambda: fit.predict(NEW),
            fit.summary,
            fit.to_frame,
            lambda: fit.effects,
            lambda: fit.predict_interval(NEW),
            lambda: saved.save(path),
        ):
            try:
                step()
            except Exception as error:
                if not is_clear(error):
                    raise

    return load_and_use


def spoilt(rng, sample):
    header, arrays = copy.deepcopy(sample)
    name, way = rng.choice(list(arrays)), rng.randrange(5)
    if way < 2:
        mutate_json(rng, header)
    elif way == 2 and arrays[name].size:
        odd = [np.nan, np.inf, -np.inf, 1e308, 5e-324] * (arrays[name].dtype.kind == "f")
        arrays[name].flat[rng.randrange(arrays[name].size)] = rng.choice(NUMBERS + odd)
    elif way == 3:
        arrays[name] = rng.choice([None, arrays[name].ravel()[1:], *arrays.values()])
    else:
        tokens = [json.dumps(value).encode() for value in VALUES]
        content = mutate_bytes(rng, sealed(header, arrays)[:-4], tokens)
        return content + zlib.crc32(content).to_bytes(4, "little")
    return sealed(header, arrays)


def test_saved_groups(tmp_path):
    fits = gramfit.fit_groups(ROWS, formula="y ~ x + z", groups=["g", "year"])
    sample, path = parts_of(fits, tmp_path / "sample"), tmp_path / "case"

    def use(content):
        path.write_bytes(content)
        saved = gramfit.load(path)
        saved.to_frame(), saved.residuals(NEW), saved[saved.labels[0]].summary()

    use(sealed(*sample))
    fuzz(lambda rng: spoilt(rng, sample), use)


def test_saved_files(tmp_path, use):
    X, mixed, y = ROWS[["x", "z"]], ROWS[["x", "g"]].astype({"g": "category"}), ROWS.y
    samples = [
        parts_of(saved, tmp_path / "sample")
        for saved in (
            gramfit.fit(X, ROWS[["y", "v"]], weights=ROWS.w, cov="HC3"),
            gramfit.fit(mixed, y, cov="cluster", clusters=ROWS[["state", "day"]]),
            gramfit.fit(mixed, y, l1=5, bounds=(0, 2)),
            gramfit.fit(X, y, absorb=ROWS[["firm", "year"]], cov="DK", time=ROWS.year),
            gramfit.fit(X, y, alpha=1),
            gramfit.Moments().update(mixed, y),
        )
    ]

    fuzz(lambda rng: spoilt(rng, rng.choice(samples)), use)


@pytest.mark.filterwarnings("ignore::gramfit.RankWarning")
def test_what_saved_formulas_have_learnt(tmp_path, use):
    knots, worth = np.array([0.5, 1.5]), {"a": 1, "b": 2.5, "c": 4}  # noqa: F841
    samples = []
    for formula in FORMULAS:
        samples.append(parts_of(gramfit.fit_formula(formula, ROWS), tmp_path / "sample"))

    def make(rng):
        header, arrays = copy.deepcopy(rng.choice(samples))
        mutate_json(rng, header["formula"], VALUES + 2 * TAGGED)
        return sealed(header, arrays)

    fuzz(make, use)


def test_the_code_of_saved_formulas(tmp_path):
    header, arrays = parts_of(gramfit.fit_formula("y ~ x + g", ROWS), path := tmp_path / "case")

    def make(rng, depth=3):
        if depth < 3 and rng.random() > depth / 4:
            return rng.choice(ATOMS.split())
        code = rng.choice(CODE)
        return code.format(*(make(rng, depth - 1) for _ in range(code.count("{}"))))

    def use(code):
        header["formula"]["sides"]["rhs"][1] = [[code, "python"]]
        header["formula"]["names"]["rhs"][0] = header["feature_names"][0] = code
        calls = (node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Call))
        header["formula"]["transforms"] = {ast.unparse(node): {"dict": []} for node in calls}
        header["formula"]["modules"] = {"np": "numpy", "pd": "pandas"}
        path.write_bytes(sealed(header, arrays))
        gramfit.load(path).predict(NEW)

    fuzz(make, use)
