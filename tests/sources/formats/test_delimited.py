"""Text files as people save them give the clean file's fit, or a message that says what to do."""

import csv
import gzip
import re
import unicodedata
import warnings

import numpy as np
import pytest

import gramfit
from gramfit.sources.formats import text, text_table

ROWS = [
    ("1250.5", "3", "2100.25"),
    ("980.25", "2", "1800.5"),
    ("1500", "4", "2650.75"),
    ("700.75", "1", "1200"),
    ("820.5", "-2", "1410.5"),
    ("1111.5", "3", "1990"),
]
NUMBERS = np.array(ROWS, dtype=float)
HEADER = "área,rooms,price\n"
BODY = "".join(",".join(row) + "\n" for row in ROWS)
CLEAN = HEADER + BODY
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def each_line(content, change):
    return "".join(change(i, line) + "\n" for i, line in enumerate(content.splitlines()))


def with_column(name, cell, content=CLEAN):
    return each_line(content, lambda i, line: f"{line},{cell(i) if i else name}")


@pytest.fixture
def fit(tmp_path):
    def fit(content, target="price", **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return gramfit.fit_file(path, target, **options)

    return fit


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(text, "CHUNK_BYTES", 1000)
    monkeypatch.setattr(text_table, "_BYTES_PER_COLUMN", 0)


def assert_fits(fit, numbers=NUMBERS):
    numbers = np.asarray(numbers, dtype=float)
    assert fit.n_rows == len(numbers)
    design = np.c_[np.ones(len(numbers)), numbers[:, :-1]]
    np.testing.assert_allclose(fit.params, np.linalg.lstsq(design, numbers[:, -1], None)[0], 1e-8)


SAME = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": each_line(CLEAN, lambda i, line: "".join(f"{c:>10}" for c in line.split(","))),
    "savetxt": "# " + CLEAN.replace(",", " "),
    "savetxt with commas": "# " + CLEAN,
    "savetxt under comments": '# "price" data\n#\n# 5" of rain\n# ' + CLEAN.replace(",", " "),
    "bare # before tabs": "#\t" + CLEAN.replace(",", "\t"),
    "many comments": "# price, and what it's made of\n" * 400 + CLEAN,
    "comment that could be names": "# price by size\n" + CLEAN.replace(",", " "),
    "labelled header": "Data: " + CLEAN.replace(",", " "),
    "tabs as padding": CLEAN.replace(",", "\t").replace("\t4\t", "\t\t4 \t"),
    "padded": CLEAN.replace(",", " , "),
    "quoted": each_line(CLEAN, lambda i, line: '"' + line.replace(",", '","') + '"'),
    "padded quotes": each_line(CLEAN, lambda i, line: '"' + line.replace(",", '", "') + '"'),
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "decimal commas and spaces": GERMAN.replace(";", " "),
    "quoted decimal commas": each_line(GERMAN, lambda i, row: '"' + row.replace(";", '","') + '"'),
    "thousands commas": CLEAN.replace("1250.5", '"1,250.5"').replace("1500", '"1,500"'),
    "thousands points": GERMAN.replace("1250", "1.250").replace("1500", "1.500"),
    "thousands spaces": GERMAN.replace("1250", "1\u00a0250").replace("1500", "1 500"),
    "minus sign": CLEAN.replace("-2", "\u22122"),
    "brackets": CLEAN.replace("-2", "(2)"),
    "trailing minus": CLEAN.replace("-2", "2-"),
    "exponent": CLEAN.replace("1500", "+1.5E+03"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "cp1252": GERMAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "letter case": CLEAN.replace("price", "PRICE"),
    "titles": "House prices, 2024\n\nTarget,price\n" + CLEAN,
    "title as wide as the table": "price,,\n,,\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "blank rows": CLEAN.replace("\n1500", "\n\n  \n,,\n1500") + ",,\n\n",
    "rows of separators": CLEAN + ",,\n,,\n",
    "separator at each end": CLEAN.replace("\n", ",\n"),
    "separator at the end of data": HEADER + BODY.replace("\n", ",\n"),
    "separator at the end of names": HEADER.replace("\n", ",\n") + BODY,
}


@pytest.mark.parametrize("name", SAME)
def test_gives_the_clean_result(fit, name):
    result = fit(SAME[name])
    assert result.feature_names == ("área", "rooms")
    assert_fits(result)


NOTED = {
    "row index": (each_line(CLEAN, lambda i, row: f"{i or ''},{row}"), "column 1 .no name"),
    "pandas index": (each_line(CLEAN, lambda i, r: f"{i or 'Unnamed: 0'},{r}"), "no name"),
    "R labels": (HEADER + each_line(BODY, lambda i, row: f'"{i}",{row}'), "no name"),
    "text": (with_column("city", lambda i: '"Paris,\nFR"'), "'city' .text, such as"),
    "long text": (with_column("shape", lambda i: "a" * (200_000 if i == 1 else 1)), "'shape'"),
    "inches": (with_column("part", lambda i: '5" pipe' if i == 1 else "nut"), "'part' .text"),
    "dates": (with_column("when", lambda i: f"0{i}.01.2024"), "'when' .dates"),
    "empty column": (with_column("spare", lambda i: ""), "'spare' .no values"),
    "units row": (HEADER + "m2,,EUR\n" + BODY, "line 2 .* units"),
    "no units": (HEADER + "-,-,-\n" + BODY, "line 2 .* units"),
    "one unit": (HEADER + "m2,-,-\n" + BODY, "line 2 .* units"),
    "totals": (CLEAN + "Total,11,11152\n", "labelled 'Total'"),
    "flags": (CLEAN.replace("0\n", "0 b\n").replace("5\n", "5 ep\n", 3), "after a value as a flag"),
    "remark": (CLEAN.replace(",", " ").replace("1200", "1200 draft"), "words after the last"),
    "repeated header": (CLEAN.replace("1500", "\ufeff" + HEADER + "1500"), "repeat its header"),
    "bare R labels": (
        (HEADER + each_line(BODY, lambda i, row: f"{i},{row}")).replace(",", " "),
        "label with no name|no name, like",
    ),
    "marks": (with_column("sun", lambda i: f"5{i}.3#"), "'sun' .numbers with marks"),
    "comment": (CLEAN.replace("1500", '# 5" of rain,1,2\n#\n1500'), "as comments"),
    "comment under the header": (HEADER + "# 1,2,3\n" + BODY, "as comments"),
    "rows of labels": (HEADER + "Size,Rooms in all,Paid\nq1,q2,q3\n" + BODY, "line [23] .* labels"),
    "signs": (with_column("trend", lambda i: "+-0"[i % 3]), "'trend' .mostly text"),
    "currency": (HEADER + BODY.replace("\n", " €\n"), "'price' in units of '€'"),
}


@pytest.mark.parametrize("name", NOTED)
def test_says_what_it_leaves_out(fit, name):
    content, note = NOTED[name]
    with pytest.warns(UserWarning, match=note):
        assert_fits(fit(content))


REFUSED = {
    "bad cell": (
        CLEAN.replace("980.25", "98o"),
        r"data.csv, line 3, column 'área' has '98o'.*na_v",
    ),
    "bad first cell": (CLEAN.replace("1250.5", "#DIV/0!"), "line 2, column 'área'"),
    "lines count": (
        "Title\n\n" + CLEAN.replace("\n1500,4", "\n\n,,\n1500,x"),
        "line 8, column 'ro",
    ),
    "gap": (CLEAN.replace(",4,", ",?,"), "line 4, column 'rooms'.*missing=\"drop\""),
    "infinite": (CLEAN.replace(",4,", ",inf,"), "inf at .*line 4, column 'rooms'"),
    "comma either way": ('x,price\n1,2\n"1,234",5\n', "line 3, column 'x' has '1,234'.*decimal="),
    "point either way": ("x;price\n1;2\n1.234;5\n", "line 3, column 'x' has '1.234'.*decimal="),
    "point with tabs": ("x\tprice\n1\t2.100\n2\t1.800\n", "line 2, column 'price'.*decimal="),
    "both marks": (GERMAN.replace("980,25", "980.25"), "line 3, .*'980.25'.*decimal mark"),
    "long row": (CLEAN.replace("1500", "1,500"), "line 4 has 4 cell"),
    "short row": (CLEAN + "Source: a survey\n", "line 8 has 1 cell.*skip_footer"),
    "bare decimal commas": ("x,price\n1,5,2\n2,5,3\n3,5,7\n", "line 2 has 3 cell"),
    "open quote": (with_column("c", lambda i: '"a' if i == 3 else "b"), "line 4 opens a quote"),
    "comment with too few names": ("# rooms price\n" + BODY.replace(",", " "), "no column 'price'"),
    "mixed units": (CLEAN.replace("0\n", "0 g\n").replace("5\n", "5 kg\n"), "line 2, column 'pr"),
    "quote in the header": (
        with_column('"note', lambda i: 'a"' if i == 1 else "b"),
        "line 1 opens a quote",
    ),
    "unlabelled totals": (CLEAN + "6363.5,11,11152\n", "line 8 is the sum.*skip_footer=1"),
    "billions": (CLEAN.replace("1500", "1 bn"), "line 4.*may scale"),
    "thousands": (HEADER + BODY.replace("\n", "K\n"), "line 2.*may scale"),
    "lost unit": (HEADER + BODY.replace("\n", "%\n").replace("1200%", "12"), "line 5.*'%'"),
    "misspelt": (CLEAN.replace("price", "prize"), "no column 'price'. Its columns .* 'prize'"),
    "repeated name": (CLEAN.replace("área", "rooms"), "more than one column named 'rooms'"),
    "only text": ("city,price\na,1\nb,2\n", "no other numeric column.*'city'"),
    "no rows": (HEADER, "no rows"),
    "empty": ("", "no rows"),
    "blank": ("\n \n", "no rows"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-20], "cut short"),
    "workbook": (b"PK\x03\x04" + bytes(40), "workbook"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_names_the_fault(fit, name):
    content, message = REFUSED[name]
    with pytest.raises(ValueError, match=message):
        fit(content)


def test_options_settle_what_is_ambiguous(fit):
    content = 'x,price\n1,2\n"1,234",5\n7,1\n'
    assert_fits(fit(content, decimal="."), [[1, 2], [1234, 5], [7, 1]])
    assert_fits(fit(content, decimal=","), [[1, 2], [1.234, 5], [7, 1]])
    assert_fits(fit(CLEAN + "Source: a survey\n\n", skip_footer=1))
    assert_fits(fit(CLEAN + "6363.5,11,11152\n", skip_footer=0), [*NUMBERS, [6363.5, 11, 11152]])
    assert_fits(fit("a:b:price\n" + CLEAN.replace(",", ":"), skip_rows=1, sep=":"))
    assert_fits(fit(CLEAN.replace("price", "цена")[1:].encode("cp1251"), "ЦЕНА", encoding="cp1251"))
    with pytest.raises(ValueError, match="could be a header or data"):
        fit("0,1,2\n" + BODY, -1)
    assert_fits(fit("0,1,2\n" + BODY, "2", header=True))
    assert_fits(fit("0,1,2\n" + BODY, 2, header=False), [[0, 1, 2], *NUMBERS])


@pytest.mark.parametrize("target", [-1, 2, "x2", "2"])
@pytest.mark.parametrize(
    "content",
    [
        BODY,
        "\ufeff" + BODY,
        "Title\n" + GERMAN.split("\n", 1)[1],
        "# notes on these few rows\n" * 12 + BODY.replace(",", " "),
        "# made in 1999\n" + BODY.replace(",", " "),
    ],
)
def test_no_header(fit, content, target):
    result = fit(content, target)
    assert result.feature_names == ("x0", "x1")
    assert_fits(result)


def test_names(fit):
    assert_fits(fit("Title\n" + CLEAN, -1))
    assert_fits(fit("2019,2020,2021\n" + BODY, "2021"))
    assert_fits(fit(unicodedata.normalize("NFD", CLEAN), features=[" ÁREA", "rooms"]))
    assert_fits(fit("# " + CLEAN, features=["área", "rooms"]))
    assert fit("a,A,price\n" + BODY).feature_names == ("a", "A")


@pytest.mark.parametrize("gap", ["", "NA", "?", " n/a ", "nan", "NULL", "-999.0", "unknown"])
def test_missing_values_count_only_in_used_columns(fit, gap):
    content, options = CLEAN.replace(",4,", f",{gap},"), {"na_values": [-999, "unknown"]}
    dropped = fit(content, missing="drop", **options)
    assert dropped.n_dropped == 1
    assert_fits(dropped, np.delete(NUMBERS, 2, axis=0))
    assert_fits(fit(content, features="área", **options), NUMBERS[:, [0, 2]])


@pytest.mark.parametrize("gap", ["..", ":", "***", "-", "\u2026", ": c"])
@pytest.mark.parametrize("row", [0, 2])
def test_a_cell_of_signs_is_missing(either_backend, fit, gap, row):
    content = each_line(CLEAN, lambda i, line: f"{gap},{gap},1" if i == row + 1 else line)
    with pytest.warns(UserWarning, match="as a missing value|as a flag") as notes:
        result = fit(content, missing="drop")
    assert any(f"{gap.split()[0]!r} as a missing value" in str(note.message) for note in notes)
    assert result.n_dropped == 1
    assert_fits(result, np.delete(NUMBERS, row, axis=0))


@pytest.mark.parametrize("sep", ",;\t")
@pytest.mark.parametrize("mark", ["", "#"])
def test_a_column_may_be_called_number_sign(fit, sep, mark):
    content = each_line(CLEAN, lambda i, line: f"{f'{mark}{i}' if i else '#'},{line}")
    assert_fits(fit(content.replace(",", sep), features=["área", "rooms"]))
    assert_fits(fit(CLEAN.replace("área", "#").replace(",", sep), features=["#", "rooms"]))


@pytest.mark.parametrize("cell", ["{} kg", "Plot {}", "{} 2 3"])
@pytest.mark.parametrize("columns", [("price", ["área", "rooms"]), (3, [0, 2])])
def test_a_space_between_tabs_splits_nothing(fit, cell, columns):
    content = each_line(CLEAN, lambda i, r: r.replace(",", f",{cell.format(i) if i else 'c'},", 1))
    assert_fits(fit(content.replace(",", "\t"), columns[0], features=columns[1]))


@pytest.mark.parametrize(
    "below",
    [
        "\nBy year\n" + HEADER + "1,2,3\n",
        "By year,,\n" + HEADER + "1,2,3\nTotal,2,3\n",
        "\n" + HEADER + "1,2,3\n",
        "\nyear,sold,mean\n2020,2,3\n2021,5,3\n",
        "\nyear,sold\n" + "2020,2\n" * 3,
    ],
)
def test_the_advice_for_a_second_table_works(fit, below):
    with pytest.raises(ValueError, match=r"line (8|9)\b") as refusal:
        fit(CLEAN + below)
    count = re.search(r"skip_footer=(\d+)", str(refusal.value))[1]
    assert_fits(fit(CLEAN + below, skip_footer=int(count)))


@pytest.mark.parametrize("target", ["price", -1])
def test_units_in_a_comment_are_no_header(fit, target):
    with pytest.warns(UserWarning, match="row of units"):
        result = fit("# " + HEADER + "# (m2),(n),(EUR)\n" + BODY, target)
    assert result.feature_names == ("área", "rooms")
    assert_fits(result)


def test_fractions_are_no_row_labels(fit):
    with pytest.warns(UserWarning, match="words after the last"):
        assert_fits(fit((HEADER + BODY.replace("\n", " EUR\n")).replace(",", " ")))


def test_signs_beside_a_label_are_no_units(fit):
    content = with_column("town", lambda i: "Bern", HEADER + "..,..,..\n" + BODY)
    with pytest.warns(UserWarning, match="as a missing value"):
        assert fit(content, features=[0, 1], missing="drop").n_dropped == 1


def test_a_repeated_header_of_years_is_no_data(fit):
    lines = ["2019,2020,2021,id", *(",".join(row) + ",a" for row in ROWS)]
    with pytest.warns(UserWarning, match="repeat its header"):
        assert_fits(fit("\n".join(lines * 2), "2021", features=[0, 1]), [*NUMBERS] * 2)


def test_the_csv_module_keeps_its_limit(fit):
    content = with_column("shape", lambda i: '"' + "a" * 200_000 + '"') + "\n,,,\n"
    assert_fits(fit(content, features=[0, 1]))
    assert csv.field_size_limit() < 200_000


def test_a_lone_sign_outside_ascii_is_utf8(fit):
    assert_fits(fit(CLEAN.replace("á", "a").replace("-", "\u2212")))


def test_true_and_false_are_one_and_zero(fit):
    result = fit(with_column("new", lambda i: i % 3 == 0))
    assert_fits(result, np.insert(NUMBERS, 2, [0, 0, 1, 0, 0, 1], axis=1))


def labelled(*rows, at=3):
    lines = with_column("shop", lambda i: f"s{i}").splitlines()
    return "\n".join([*lines[:at], *rows, *lines[at:]]) + "\n"


@pytest.mark.parametrize("at", [1, 3, 7])
@pytest.mark.parametrize(
    "rows",
    [["6363.5,11,11152,Total"], ["1060.6,1.8,1859,Average:"], ["6364,,,Grand total", ",2,,mean"]],
)
def test_the_sum_or_mean_of_all_rows_is_skipped(fit, rows, at):
    with pytest.warns(UserWarning, match="Skipped rows .* labelled"):
        assert_fits(fit(labelled(*rows, at=at), features=[0, 1]))


@pytest.mark.parametrize("label", ["Subtotal", "East Total", "Total 2024", "AVERAGE"])
def test_any_other_total_is_refused_until_told(fit, label):
    content = labelled(f"2230.75,5,3900.75,{label}")
    with pytest.raises(ValueError, match=f"line 4 is labelled '{label}'.*totals="):
        fit(content, features=[0, 1])
    with pytest.raises(ValueError, match="line 4 is labelled"):
        fit(content, None, formula="price ~ rooms")
    with pytest.warns(UserWarning, match="Skipped rows"):
        assert_fits(fit(content, features=[0, 1], totals="skip"))
    assert_fits(fit(content, features=[0, 1], totals="keep"), [*NUMBERS, [2230.75, 5, 3900.75]])


def test_many_totals_are_refused_at_the_first(fit):
    with pytest.raises(ValueError, match=r"line 4 is labelled 'Total'.*totals="):
        fit(labelled(*["6363.5,11,11152,Total"] * 30), features=[0, 1])


def test_a_quoted_address_may_run_over_lines(fit):
    address = '"Ann Lee\nFlat 2, Rose Court, Leeds, 113, 62704"'
    assert_fits(fit(with_column("address", lambda i: address), features=[0, 1]))


def test_a_footer_cannot_be_longer_than_the_table(fit):
    with pytest.raises(ValueError, match="skip_footer=7 is too many"):
        fit(CLEAN, skip_footer=7)


def test_lines_are_counted_past_a_total(fit):
    with pytest.raises(ValueError, match="line 5, column 'rooms'"):
        fit(labelled("1,1,1,Total", "1,NA,1,b"), features=[0, 1], totals="skip")


def test_a_level_called_total_is_data(fit):
    content = with_column("sex", lambda i: "Total" if i % 2 == 0 else "F")
    assert_fits(fit(content, features=[0, 1, 3]), np.insert(NUMBERS, 2, [0, 1] * 3, axis=1))


def test_a_name_says_nothing_of_a_type(fit):
    days = 45290 + np.arange(1, 7) ** 2
    result = fit(with_column("visits_per_day", lambda i: days[i - 1]))
    assert_fits(result, np.insert(NUMBERS, 2, days, axis=1))


@pytest.mark.parametrize("encoding", ["zip", "no such"])
def test_an_unknown_encoding_is_refused(fit, encoding):
    with pytest.raises(ValueError, match=f"not {encoding} text.*encoding="):
        fit(CLEAN, encoding=encoding)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_the_encoding_of_a_long_file_is_found(fit, encoding):
    result = fit((HEADER + BODY * 1000).encode(encoding))
    assert (result.feature_names, result.n_rows) == (("área", "rooms"), 6000)


def test_a_late_accent_is_refused_with_advice_that_works(fit):
    content = ("town,price\n" + "Bern,1\nBern,3\n" * 6000 + "Zürich,7\n").encode("cp1252")
    with pytest.raises(ValueError, match='encoding="cp1252"'):
        fit(content, features="town")
    result = fit(content, features="town", encoding="cp1252")
    assert result.feature_names == ("town[T.Zürich]",)


@pytest.mark.usefixtures("small_chunks")
class TestManyChunks:
    @pytest.fixture
    def numbers(self, rng):
        return rng.integers(0, 100, (1500, 3)).astype(float)

    @staticmethod
    def lines(numbers, sep=","):
        return [sep.join(["a", "b", "price"]), *(sep.join(f"{v:g}" for v in r) for r in numbers)]

    @pytest.mark.parametrize(("sep", "mark"), [(",", "."), (";", "."), (";", ","), ("\t", ",")])
    def test_decimals_that_come_late(self, fit, numbers, sep, mark):
        numbers[700, 0], numbers[1400, 1] = 1.125, 1.6
        assert_fits(fit("\n".join(self.lines(numbers, sep)).replace(".", mark)), numbers)

    def test_a_column_that_starts_empty_is_kept(self, fit, numbers):
        numbers[:1000, 1] = np.nan
        assert_fits(fit("\n".join(self.lines(numbers)), missing="drop"), numbers[1000:])

    def test_line_breaks_in_quotes(self, fit, numbers):
        content = with_column("c", lambda i: '"a\n""b"",\n1,2,3,"', "\n".join(self.lines(numbers)))
        content = content.replace(',3,"\n', ',3,","x\ny"\n').replace("price,c", "price,c,d")
        assert_fits(fit(content, features=["a", "b"]), numbers)

    @pytest.mark.parametrize("sep", ",\t ")
    @pytest.mark.parametrize("cells", [('"fine', '"good'), ('"fine', '5"'), ('"', '"')])
    @pytest.mark.parametrize("apart", [1, 5, 700])
    def test_stray_quotes_swallow_no_rows(self, fit, numbers, sep, cells, apart):
        strays = {400: cells[0], 400 + apart: cells[1]}
        content = with_column("c", lambda i: strays.get(i, "ok"), "\n".join(self.lines(numbers)))
        with pytest.raises(ValueError, match="line 401 opens a quote"):
            fit(content.replace(",", sep), features=["a", "b"])

    def test_a_column_that_starts_with_signs_is_kept(self, fit, numbers):
        numbers[:1000, 1] = np.nan
        with pytest.warns(UserWarning, match="as a missing value"):
            result = fit("\n".join(self.lines(numbers)).replace("nan", ".."), missing="drop")
        assert_fits(result, numbers[1000:])

    @pytest.mark.parametrize("cell", ["oops", "", "inf"])
    @pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
    def test_a_late_fault_has_its_line(self, fit, numbers, cell, end):
        lines = self.lines(numbers)
        lines[5], lines[1290], lines[1300] = "", ",,", f"1,{cell},3"
        with pytest.raises(ValueError, match="line 1301, column 'b'"):
            fit(end.join(lines))


def test_the_encoding_sample_may_end_inside_a_character(fit):
    for padding in ("", "a", "aa"):
        content = with_column("c" + padding, lambda i: "語" * 5000)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            assert fit(content).feature_names == ("área", "rooms")


@pytest.mark.parametrize(
    "option",
    [{"sep": ";;"}, {"decimal": ";"}, {"totals": False}, {"skip_rows": -1}, {"header": 0}],
)
def test_bad_options_are_named(fit, option):
    with pytest.raises((ValueError, TypeError), match=f"{next(iter(option))} must"):
        fit(CLEAN, **option)


@pytest.mark.parametrize(
    "rows",
    ['Bern,4,0,9,"fine\nOslo,7,n.d.,15,5"', '"Bern, BE",4,0,9,"fine\nOslo,7,1,15,5"'],
    ids=["a word in an unused column", "a quoted separator"],
)
def test_untidy_rows_are_not_swallowed_either(fit, rows):
    content = f"town,a,b,price,note\nRome,1,5,3,ok\nLyon,2,3,5,ok\n{rows}\nGraz,3,8,7,ok\n"
    with pytest.raises(ValueError, match="line 4 opens a quote"):
        fit(content, features=["a"])


@pytest.mark.parametrize(("first", "second"), [("Men", "Women"), ("", "")])
def test_a_second_table_under_years_is_refused(fit, first, second):
    content = f"{first},2019,2020\na,1,3\nb,2,5\nc,4,9\n\n{second},2019,2020\na,5,1\n"
    with pytest.raises(ValueError, match=r"line 6 is the header again.*skip_footer=2"):
        fit(content, "2020", features=["2019"])
    result = fit(content, "2020", features=["2019"], skip_footer=2)
    np.testing.assert_allclose(result.params, [1, 2])
