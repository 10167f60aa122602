import importlib
import inspect
import os
import pkgutil
import subprocess
import sys

import pytest
from numba.core.dispatcher import Dispatcher

import tercet
from tercet.core.kernel_cache import KernelCache
from tercet.core.signatures import described, listed, type_of

ADVICE = "Run `make signatures`."


def every_kernel():
    for found in pkgutil.walk_packages(tercet.__path__, "tercet."):
        if not found.name.startswith("tercet.deep"):
            for name, value in vars(importlib.import_module(found.name)).items():
                is_kernel = isinstance(value, Dispatcher) and isinstance(value._cache, KernelCache)
                if is_kernel and value.__module__ == found.name:
                    yield f"{found.name}:{name}"


def test_the_list_names_every_kernel_and_no_other():
    assert {name for name, _ in listed()} == set(every_kernel()), ADVICE


def test_each_listed_signature_suits_its_kernel():
    for name, descriptions in listed():
        parameters = inspect.signature(pkgutil.resolve_name(name).py_func).parameters
        assert len(descriptions) == len(parameters), ADVICE
        assert [described(type_of(each)) for each in descriptions] == descriptions, ADVICE


WARM_A_FAMILY = """
import tercet.api.compiling as compiling
from tercet.core.signatures import listed

compiling.listed = lambda: [each for each in listed() if each[0].startswith("tercet.tables.text:")]
print(*(compiling.warmup(n_jobs=1).n_compiled for _ in range(2)))
"""
USE_IT = """
import logging
from tercet.tables.text import vocabulary_of

logging.basicConfig(level=logging.INFO)
assert len(vocabulary_of(["one two", "two one"]))
"""


def test_nothing_compiles_after_a_warmup(tmp_path):
    options = {"env": os.environ | {"TERCET_CACHE_DIR": str(tmp_path)}, "capture_output": True}
    first, second = (
        subprocess.run([sys.executable, "-c", program], check=True, text=True, **options)
        for program in (WARM_A_FAMILY, USE_IT)
    )
    n_first, n_again = map(int, first.stdout.split())
    assert (n_first, n_again) == (len(list(tmp_path.iterdir())), 0)
    assert n_first > 0
    assert "Compiling" not in second.stderr


def test_a_warmup_that_could_keep_nothing_is_refused(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TERCET_CACHE_DIR", str(tmp_path / "file" / "cache"))
    with pytest.raises(tercet.TercetError, match="Cannot write"):
        tercet.warmup()
