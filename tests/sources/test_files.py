import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import gramfit
from gramfit.sources.formats import columnar, text

FORMATS = ["csv", "csv.gz", "parquet", "arrow", "arrows"]


def write(frame, path):
    table = pa.Table.from_pandas(frame, preserve_index=False)
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=300)
    elif path.suffix.startswith(".arrow"):
        new = pa.ipc.new_file if path.suffix == ".arrow" else pa.ipc.new_stream
        with new(path, table.schema) as writer:
            writer.write_table(table, max_chunksize=300)
    else:
        frame.to_csv(path, index=False)
    return path


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(text, "CHUNK_BYTES", 1000)
    monkeypatch.setattr(columnar, "_MOST_ROWS", 128)


@pytest.fixture
def frame(rng):
    frame = pd.DataFrame({"a": rng.normal(size=700), "b.c": rng.integers(0, 9, 700)})
    frame["flag"] = rng.random(700) < 0.5
    frame["y"] = 1 + 2 * frame["a"] - frame["b.c"] + rng.normal(size=700)
    return frame


def assert_same(fit, expected):
    assert (fit.feature_names, fit.n_rows) == (expected.feature_names, expected.n_rows)
    assert fit.n_dropped == expected.n_dropped
    np.testing.assert_allclose(fit.params, expected.params, rtol=1e-9)
    np.testing.assert_allclose(fit.stderr, expected.stderr, rtol=1e-6)


def in_memory(frame, **options):
    return gramfit.fit(frame[["a", "b.c", "flag"]], frame["y"], **options)


@pytest.mark.parametrize("suffix", FORMATS)
def test_matches_the_fit_in_memory(either_backend, tmp_path, frame, suffix):
    frame.loc[400, "a"] = np.nan
    path = write(frame.assign(city="Oslo"), tmp_path / f"data.{suffix}")
    with pytest.warns(UserWarning, match="'city' .text"):
        assert_same(gramfit.fit_file(path, "Y", missing="drop"), in_memory(frame, missing="drop"))
    place = "line 402" if "csv" in suffix else "row 401"
    with pytest.raises(ValueError, match=f"data.{suffix}, {place}, column 'a'"):
        gramfit.fit_file(path, "y")
    with pytest.raises(ValueError, match=r"column 'city'.*text"):
        gramfit.fit_file(path, "city", features=["b.c"])


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_hard_data_climbs_the_ladder(either_backend, tmp_path, frame, rng, suffix):
    frame["b.c"] = frame["a"] + 1e-8 * rng.normal(size=len(frame))
    fit = gramfit.fit_file(write(frame, tmp_path / f"data.{suffix}"), "y")
    assert fit.passes > 1
    np.testing.assert_allclose(fit.coef, in_memory(frame).coef, rtol=1e-8)


def test_files_are_matched_by_name(tmp_path, frame):
    paths = [
        write(frame[:0], tmp_path / "part0.csv"),
        write(frame[:1], tmp_path / "part1.csv"),
        write(frame[1:400].iloc[:, ::-1].rename(columns=str.upper), tmp_path / "part2.parquet"),
        write(frame[400:], tmp_path / "part3.csv.gz"),
    ]
    assert_same(gramfit.fit_file(paths, "y"), in_memory(frame))
    assert_same(gramfit.fit_file(tmp_path / "part*", -1), in_memory(frame))
    short = write(frame.drop(columns="a"), tmp_path / "short.csv")
    for both in ([short, paths[3]], [paths[3], short]):
        with pytest.raises(ValueError, match=r"short\.csv has no column 'a'"):
            gramfit.fit_file(both, "y")


@pytest.mark.parametrize("cov", ["classical", "HC3", "cluster"])
def test_weights_and_robust_errors(either_backend, tmp_path, frame, rng, cov):
    frame["w"], frame["firm"] = rng.integers(0, 4, 700), rng.integers(0, 20, 700).astype(float)
    frame.loc[5::50, "firm"] = np.nan
    paths = [write(frame[:350], tmp_path / "a.csv"), write(frame[350:], tmp_path / "b.parquet")]
    firm, options = "firm" if cov == "cluster" else None, {"cov": cov, "missing": "drop"}
    features = None if firm else ["a", "b.c", "flag"]
    assert_same(
        gramfit.fit_file(paths, "y", features=features, weights="w", clusters=firm, **options),
        in_memory(frame, weights=frame["w"], clusters=firm and frame[firm], **options),
    )


def test_a_missing_cluster_label_is_located(tmp_path, frame):
    path = write(frame.assign(firm=["p", "q", None, "r"] * 175), tmp_path / "data.csv")
    with pytest.raises(ValueError, match=r"clusters has no label at .*line 4"):
        gramfit.fit_file(path, "y", cov="cluster", clusters="firm")


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int16"])
def test_a_code_for_missing_is_rounded_as_its_column_was(tmp_path, frame, dtype):
    code = -999 if dtype == "int16" else -999.9
    frame["b.c"] = frame["b.c"].where(frame.index % 100 > 0)
    path = write(frame.fillna(code).astype({"b.c": dtype}), tmp_path / "data.arrow")
    fit = gramfit.fit_file(path, "y", na_values=[code, 0.5, 1e300], missing="drop")
    assert_same(fit, in_memory(frame, missing="drop"))


LABELS = {
    "long integers": lambda firm: pa.array(2**62 + firm),
    "bytes": lambda firm: pa.array([bytes([255, k]) for k in firm]),
    "views": lambda firm: pa.array(map(str, firm), pa.string_view()),
    "categories": lambda firm: pa.DictionaryArray.from_arrays(
        firm, pa.array(map(str, range(20)), pa.string_view())
    ),
    "dates": lambda firm: pa.array(firm.astype("datetime64[D]")),
    "decimals": lambda firm: pa.array(firm).cast(pa.decimal128(22, 2)),
}


@pytest.mark.parametrize("kind", LABELS)
def test_cluster_labels_of_any_type(tmp_path, frame, rng, kind):
    firm = rng.integers(0, 20, 700)
    table = pa.table(frame).append_column("firm", LABELS[kind](firm))
    with pa.ipc.new_file(tmp_path / "data", table.schema) as writer:
        writer.write_table(table)
    fit = gramfit.fit_file(tmp_path / "data", "y", cov="cluster", clusters="firm")
    assert_same(fit, in_memory(frame, cov="cluster", clusters=firm))


def test_labels_match_by_value_from_file_to_file(tmp_path, frame, rng):
    frame["firm"] = 10**14 + rng.integers(0, 20, 700)
    write(frame[:200], tmp_path / "a.csv")
    write(frame[200:400], tmp_path / "b.parquet")
    write(frame[400:].astype({"firm": float}), tmp_path / "c.parquet")
    fit = gramfit.fit_file(tmp_path / "*", "y", cov="cluster", clusters="firm")
    assert_same(fit, in_memory(frame, cov="cluster", clusters=frame["firm"]))


@pytest.mark.parametrize("version", [114, 118])
def test_stata(either_backend, tmp_path, frame, version):
    frame = frame.rename(columns={"b.c": "b"}).assign(city="Oslo", day=pd.Timestamp("2024-01-01"))
    frame.loc[400, "a"], path = np.nan, tmp_path / "data"
    frame.to_stata(path, write_index=False, version=version, value_labels={"b": {1: "one"}})
    with pytest.warns(UserWarning, match="'city' .text.*'day' .dates"):
        fit = gramfit.fit_file(path, "y", missing="drop")
    assert_same(fit, gramfit.fit(frame[["a", "b", "flag"]], frame["y"], missing="drop"))
    with pytest.raises(ValueError, match="row 401, column 'a'"):
        gramfit.fit_file(path, "y")


def test_no_cut_of_a_stata_file_loses_rows(tmp_path):
    path = tmp_path / "data"
    pd.DataFrame({"x": np.arange(200.0), "y": 1.0}).to_stata(path, write_index=False)
    whole = path.read_bytes()
    for size in (20, 200, len(whole) - 16 * 72, len(whole) - 16, len(whole) - 3):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="cut short"):
            gramfit.fit_file(path, "y")


def test_workbook(either_backend, tmp_path, frame):
    frame, path = frame[:40].assign(note='a,\n"b', day=pd.Timestamp("2024-01-01")), tmp_path / "w"
    with open(path, "wb") as file, pd.ExcelWriter(file, engine="openpyxl") as book:
        frame[:20].to_excel(book, sheet_name="First", index=False)
        frame.to_excel(book, sheet_name="0", index=False, startrow=3, startcol=2)
        frame.assign(a=[1.0, None] * 20).to_excel(book, sheet_name="Gaps", index=False, startrow=3)
        book.book["0"]["C1"] = "A title"
        book.book.create_sheet("Blank")
    for sheet, rows in ((None, 20), ("FIRST", 20), (0, 20), ("0", 40), (1, 40)):
        with pytest.warns(UserWarning, match="'note' .text.*'day' .dates"):
            assert_same(gramfit.fit_file(path, "y", sheet=sheet), in_memory(frame[:rows]))
    for sheet, fault in (("Gaps", "line 6, column 'a'"), (4, "no sheet 4.*'Gaps'"), (3, "nothing")):
        with pytest.raises(ValueError, match=fault):
            gramfit.fit_file(path, "y", sheet=sheet)
    with pytest.raises(ValueError, match=r"no column 'z'.*'First'. Choose with sheet="):
        gramfit.fit_file(path, "z")


def test_a_folder_of_partitions(either_backend, tmp_path, frame, rng):
    frame["town"] = rng.choice(np.array(["a/b", "7", None]), 700)
    frame["b.c"] = rng.choice([-1, 2.5, 4, None], 700).astype(float)
    pq.write_to_dataset(pa.table(frame), tmp_path, partition_cols=["b.c", "town"])
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / ".part.crc").touch()
    options = {"cov": "cluster", "missing": "drop"}
    features = ["a", "b.c", "flag"]
    fit = gramfit.fit_file(tmp_path, "y", features=features, clusters="town", **options)
    assert_same(fit, in_memory(frame, clusters=frame["town"], **options))
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / "_delta_log" / "0.json").write_text("{}")
    with pytest.raises(ValueError, match="table of Delta Lake"):
        gramfit.fit_file(tmp_path, "y")


def test_a_partition_with_a_word_among_numbers_is_text(tmp_path, frame):
    pq.write_to_dataset(pa.table(frame.assign(k=["7", "a"] * 350)), tmp_path, partition_cols=["k"])
    with pytest.warns(UserWarning, match="'k' .text"):
        assert_same(gramfit.fit_file(tmp_path, "y"), in_memory(frame))


def test_several_targets(tmp_path, frame):
    fit = gramfit.fit_file(write(frame, tmp_path / "data.csv"), ["y", "a"])
    assert_same(fit, gramfit.fit(frame[["b.c", "flag"]], frame[["y", "a"]]))


def test_a_pandas_index_is_no_feature(tmp_path, frame):
    frame.set_index(pd.Index(np.arange(700) ** 2, name="id")).to_parquet(tmp_path / "data")
    with pytest.warns(UserWarning, match="'id' .a row index"):
        assert_same(gramfit.fit_file(tmp_path / "data", "y"), in_memory(frame))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("pieces_first", [0, 1])
def test_a_file_that_changes_is_noticed(tmp_path, frame, suffix, pieces_first):
    path = write(frame, tmp_path / f"data.{suffix}")
    source = gramfit.scan(path)
    source.select(None, {})
    assert sum(chunk.n_rows for chunk in source.parts()) == 700
    blocks = source.parts()
    for _ in range(pieces_first):
        next(blocks)
    write(frame[:600], path)
    with pytest.raises(ValueError, match="changed while it was being read"):
        list(blocks)


@pytest.mark.parametrize("suffix", FORMATS[1:])
def test_a_file_cut_short_is_refused(tmp_path, frame, suffix):
    path = write(frame, tmp_path / f"data.{suffix}")
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(ValueError, match=f"data.{suffix} .*cut short"):
        gramfit.fit_file(path, "y")


def test_bad_arguments(tmp_path, frame):
    path = write(frame, tmp_path / "data.csv")
    with pytest.raises(FileNotFoundError):
        gramfit.fit_file(tmp_path / "absent.csv", "y")
    with pytest.raises(ValueError, match="is a folder"):
        gramfit.fit_file(tmp_path, "y")
    with pytest.raises(ValueError, match="at least one file"):
        gramfit.fit_file([], "y")
    with pytest.raises(ValueError, match="'y' is given more than once"):
        gramfit.fit_file(path, "y", features=["a", "Y"])
    with pytest.raises(TypeError, match="weights must name a column"):
        gramfit.fit_file(path, "y", weights=np.ones(700))


def test_without_pyarrow_the_extra_is_named():
    code = "import sys; sys.modules['pyarrow'] = None; import gramfit; gramfit.scan('a.csv')"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "needs gramfit's 'io' extra" in done.stderr


_PEAK = """
import sys, gramfit, pyarrow
from gramfit.sources.formats import columnar
from gramfit.sources.formats import text
text.CHUNK_BYTES, columnar._MOST_ROWS, columnar._BUFFER_BYTES = 1 << 16, 4096, 1 << 16
for path in sys.argv[1:]:
    with gramfit.config_context(n_threads=1):
        gramfit.fit_file(path, "y")
print(pyarrow.default_memory_pool().max_memory())
"""


def test_only_a_part_of_a_file_is_held(tmp_path, rng):
    table = pa.table({name: rng.normal(size=500_000) for name in "xy"})
    pq.write_table(table, tmp_path / "a.parquet", use_dictionary=False, data_page_size=1 << 16)
    pyarrow.csv.write_csv(table, tmp_path / "a.csv")
    command = [sys.executable, "-c", _PEAK, *tmp_path.iterdir()]
    assert int(subprocess.check_output(command)) < table.nbytes / 4


@pytest.mark.parametrize("name", ["wine", "bike", "penguins"])
def test_published_files(either_backend, public_data, name):
    case = json.loads((public_data / "real" / "expected.json").read_text())[name]
    path = public_data / "real" / case["file"]
    fit = gramfit.fit_file(path, case["target"], features=case["features"], missing="drop")
    assert fit.n_rows == case["rows_used"]
    np.testing.assert_allclose(fit.params, case["coef"], rtol=1e-8)
    np.testing.assert_allclose(fit.stderr, case["stderr"], rtol=1e-8)
    assert fit.r2 == pytest.approx(case["r_squared"], rel=1e-10)


@pytest.mark.parametrize("option", [{"skip_rows": 1}, {"skip_footer": 1}, {"totals": "skip"}])
def test_a_typed_file_refuses_to_skip_rows(frame, tmp_path, option):
    with pytest.raises(ValueError, match=f"{next(iter(option))}=.* is for text and sheets"):
        gramfit.fit_file(write(frame, tmp_path / "a.parquet"), "y", **option)


def test_a_stata_file_may_have_no_rows(frame, tmp_path):
    for name, rows in (("a", 0), ("b", 700)):
        frame[["a", "y"]][:rows].to_stata(tmp_path / name, write_index=False)
    assert gramfit.fit_file(tmp_path / "*", "y").n_rows == 700


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_only_a_workbook_has_sheets(frame, tmp_path, name):
    with pytest.warns(UserWarning, match="sheet=.* is for workbooks"):
        gramfit.fit_file(write(frame, tmp_path / name), "y", sheet=0)
