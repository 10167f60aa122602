"""A file of each format, as it was written then, gives the answers that it gave then.

Never write these files again: a test that fails here needs a migration.
"""

from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tercet
from tercet.core.model_file import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_an_old_file_opens_and_predicts_as_it_did(version):
    folder = Path(__file__).with_name(f"format-{version}")
    found = tercet.predict(folder / "model.tercet", folder / "rows.csv").frame
    expected = pl.read_csv(folder / "predictions.csv")
    assert_frame_equal(found[expected.columns], expected, rel_tol=1e-5)
