import json
from dataclasses import make_dataclass

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from numpy.testing import assert_array_equal
from scipy import stats
from sklearn.dummy import DummyRegressor

import tercet
from tercet.core import kinds, model_file
from tercet.core.files import replacing
from tercet.core.kinds import KINDS, class_of

X = np.random.default_rng(0).normal(size=(200, 3))


@pytest.fixture
def saved(tmp_path):
    tercet.save(tercet.BoostedTreesRegressor(3).fit(X, X[:, 0]), tmp_path / "model.tercet")
    return tmp_path / "model.tercet"


def rewrite(path, change):
    """Change a file's content as a stranger could, with a checksum to match."""
    with safetensors.safe_open(path, framework="numpy") as file:
        entry = json.loads(file.metadata()["tercet"])
    arrays = safetensors.numpy.load_file(path)
    change(entry, arrays)
    entry["checksum"] = model_file._checksum(entry["model"], arrays)
    safetensors.numpy.save_file(arrays, path, {"tercet": json.dumps(entry)})


def test_every_kind_can_be_found():
    assert all(class_of(kind).__name__ == kind for kind in KINDS)


def test_values_of_every_type_and_layout_come_back(tmp_path):
    model, grid = tercet.BoostedTreesRegressor(), np.arange(24.0).reshape(4, 6)
    model.arrays_ = [np.asfortranarray(grid), grid[::2, ::-3], grid.astype(">f4"), np.zeros((0, 2))]
    model.arrays_ += [
        np.array(["é", "b"]),
        np.array(["x", 2], object),
        np.array(["2024-02-29"], "M8[D]"),
    ]
    model.plain_ = {1: (np.float32(0.5), -np.inf, None, 2**70, range(1, 9, 2))}
    model.prior_ = stats.loguniform(0.1, b=10)
    tercet.save(model, tmp_path / "model.tercet")
    loaded = tercet.load(tmp_path / "model.tercet")
    assert loaded.plain_ == model.plain_
    assert loaded.prior_.ppf(0.3) == model.prior_.ppf(0.3)
    for found, expected in zip(loaded.arrays_, model.arrays_, strict=True):
        assert_array_equal(found, expected)


def test_a_part_that_occurs_twice_is_stored_once(saved):
    model, size = tercet.load(saved), saved.stat().st_size
    model.again_ = [model.representation_] * 20
    tercet.save(model, saved)
    loaded = tercet.load(saved)
    assert loaded.again_[7] is loaded.representation_
    assert saved.stat().st_size < size + 1000


def test_a_cut_or_changed_file_is_refused(saved):
    whole = saved.read_bytes()
    changed = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in (3, len(whole) - 9)]
    for content in (b"", b"a,b\n1,2\n", whole[:50], whole[:-1], *changed):
        saved.write_bytes(content)
        with pytest.raises(tercet.ModelFileError, match="damaged"):
            tercet.load(saved)


@pytest.mark.parametrize("field", ["feature", "children", "n_splits", "first_output", "rule"])
def test_an_index_out_of_range_is_refused_before_any_kernel_reads_it(saved, field):
    rewrite(saved, lambda _, arrays: arrays[f"model.representation_.{field}"].put(0, 120))
    with pytest.raises(tercet.ModelFileError, match="damaged"):
        tercet.load(saved)


def test_only_listed_kinds_are_built(saved):
    rewrite(saved, lambda entry, _: entry.update(model={"kind": ["pathlib.Path", {}]}))
    with pytest.raises(tercet.ModelFileError, match="unknown part"):
        tercet.load(saved)


def test_a_field_of_another_type_is_refused(saved):
    def change(entry, _):
        entry["model"]["kind"][1]["representation_"]["kind"][1]["n_features"] = "three"

    rewrite(saved, change)
    with pytest.raises(tercet.ModelFileError, match="n_features cannot be a str"):
        tercet.load(saved)


def test_a_small_file_cannot_stand_for_a_vast_model(saved):
    parts = [{"kind": ["Ridge", {}]}]
    parts += [{"kind": ["Ridge", {"parts_": [{"again": at}] * 10}]} for at in range(12)]
    rewrite(saved, lambda entry, _: entry.update(model={"kind": ["Ridge", {"parts_": parts}]}))
    with pytest.raises(tercet.ModelFileError, match="too many parts"):
        tercet.load(saved)


def test_a_class_of_ones_own_loads_only_where_it_is_declared(saved, monkeypatch):
    monkeypatch.setattr(kinds, "_DECLARED", {})
    model = tercet.load(saved)
    model.own_ = tercet.saveable(make_dataclass("Tilt", ["angle"]))(0.5)
    tercet.save(model, saved)
    assert tercet.load(saved).own_ == model.own_
    monkeypatch.setattr(kinds, "_DECLARED", {})
    with pytest.raises(tercet.ModelFileError, match=r"'Tilt'.*first import"):
        tercet.load(saved)
    with pytest.raises(tercet.ParameterError, match="its own Ridge"):
        tercet.saveable(make_dataclass("Ridge", []))


def test_a_table_or_a_folder_in_place_of_the_model_is_named_as_such(saved):
    (table := saved.with_name("new.csv")).write_text("size,town\n1,Lyon\n")
    with pytest.raises(tercet.ModelFileError, match="takes the model first"):
        tercet.load(table)
    with pytest.raises(tercet.ModelFileError, match=r"Did you mean .*model\.tercet"):
        tercet.load(saved.parent)


def test_a_newer_format_is_refused_by_name(saved):
    rewrite(saved, lambda entry, _: entry.update(format=99))
    with pytest.raises(tercet.ModelFileError, match="format 99"):
        tercet.load(saved)


def test_a_foreign_part_is_refused_by_name_and_the_old_file_stays(saved):
    model, before = tercet.load(saved), saved.read_bytes()
    model.helper_ = DummyRegressor()
    with pytest.raises(tercet.ModelFileError, match=r"model\.helper_.*DummyRegressor"):
        tercet.save(model, saved)
    assert saved.read_bytes() == before


def test_a_failed_write_leaves_nothing_behind(saved):
    before = saved.read_bytes()
    with pytest.raises(ZeroDivisionError), replacing(saved) as partial:
        partial.write_bytes(bytes(partial.write_bytes(b"half") // 0))
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [before]
