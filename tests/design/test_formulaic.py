"""What gramfit assumes of formulaic's insides. If one fails, mend design/formulaic_internals.py."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from numpy.testing import assert_array_equal

import gramfit
from gramfit.design import formulaic_internals as internals

C, contr, bs = (TRANSFORMS[name] for name in ("C", "contr", "bs"))
LABELS, X = pd.Series(list("abc")), np.linspace(0, 1, 9)


def test_stateful_transforms_are_marked_and_learn_in_their_state():
    assert internals.is_stateful(TRANSFORMS["center"])
    assert not internals.is_stateful(C)
    TRANSFORMS["center"](X, _state=(state := {}))
    assert state["center"] == 0.5
    assert_array_equal(TRANSFORMS["center"](X, _state={"center": 2.0}), X - 2)


def test_a_category_carries_its_coding_as_metadata():
    metadata = internals.metadata_of(C(LABELS))
    assert type(internals.unwrapped(C(LABELS))) is pd.Series
    assert internals.is_categorical(metadata) is True
    assert internals.has_encoder(metadata)
    assert internals.spans_intercept(metadata)
    assert internals.is_categorical(internals.metadata_of(bs(X, df=4))) is False


def test_an_encoder_gives_the_contrast_matrix_and_its_names():
    metadata = internals.metadata_of(C(LABELS, contr.sum))
    names, matrix = internals.contrast_matrix("g", metadata, list(LABELS), True)
    assert names == ["g[S.a]", "g[S.b]"]
    assert_array_equal(matrix.toarray(), [[1, 0], [0, 1], [-1, -1]])


def test_an_encoder_tells_the_levels_that_were_stated():
    assert internals.stated_levels(internals.metadata_of(C(LABELS))) == []
    assert internals.stated_levels(internals.metadata_of(C(LABELS, levels=[*"cba"]))) == [*"cba"]


def test_a_basis_names_its_columns_and_the_one_to_drop():
    basis = bs(X, df=4, include_intercept=True)
    columns, spare = internals.named_columns("s", basis)
    assert ([*columns], spare) == (["s[0]", "s[1]", "s[2]", "s[3]"], "s[0]")


def test_a_model_spec_shows_which_factors_lose_a_column():
    one, g, h, x = ("1", "literal"), *((name, "lookup") for name in "ghx")
    assert internals.full_rank_products([[one], [g], [x, h]], {"g", "h"}) == [
        (1, [("g", True)]),
        (1, [("x", False), ("h", False)]),
    ]


def test_no_other_module_reaches_inside():
    private = re.compile(r"from formulaic\.(?!transforms )|__formulaic|__is_stateful")
    paths = Path(gramfit.__file__).parent.rglob("*.py")
    users = [path.name for path in paths if private.search(path.read_text(encoding="utf-8"))]
    assert users == ["formulaic_internals.py"]
