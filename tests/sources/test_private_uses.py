"""What gramfit needs of Dask and pandas beyond their public interfaces.

If a new release fails one of these, mend the one function that the message names.
"""

import dask.dataframe as dd
import pandas as pd
import pytest
from pandas.io.stata import StataReader

from gramfit.sources.dask.alignment import origins_of, shuffles_in

FRAME = pd.DataFrame({"a": [3, 1, 2, 0], "b": [1.0, 2, 3, 4]})


def test_dask_names_the_origins_of_a_frame():
    lazy, other = dd.from_pandas(FRAME, 2), dd.from_pandas(FRAME + 1, 2)
    assert origins_of(lazy.a + 1) == origins_of(lazy[["b"]]) != origins_of(other), "origins_of"


def test_dask_names_its_shuffles():
    lazy = dd.from_pandas(FRAME, 2)
    assert shuffles_in([lazy.shuffle("a", shuffle_method="disk").optimize()]), "shuffles_in"
    assert not shuffles_in([(lazy + 1).optimize()]), "shuffles_in"


@pytest.mark.parametrize("kind", ["integer", "block"])
def test_pandas_gives_the_rows_of_a_sparse_column(kind):
    array = pd.arrays.SparseArray([0, 5, 0, 7], fill_value=0, kind=kind)
    assert array.sp_index.to_int_index().indices.tolist() == [1, 3], "join_series"


def test_the_stata_reader_has_the_parts_that_are_used(tmp_path):
    FRAME.to_stata(path := tmp_path / "a.dta", write_index=False, version=118)
    with StataReader(path) as reader:
        reader.variable_labels()
        for name in ("_read_strls", "_fmtlist", "_setup_dtype", "_nobs"):
            assert hasattr(reader, name), f"_stata_batches uses StataReader.{name}"
        assert (reader._nobs, len(reader._fmtlist)) == FRAME.shape, "_stata_batches"
