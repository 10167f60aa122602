"""Numba's traps, each sprung in real processes on a small package."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tercet.core.arrays import kernel_array
from tercet.core.kernel_cache import cache_folder

CALLER = """
from tercet.core.kernel import kernel
from sample.callee import bonus

@kernel
def add(a, b):
    return a + b + bonus()
"""
CALLEE = """
from tercet.core.kernel import subkernel

@subkernel
def bonus():
    return {}
"""
REPORT = "from sample.caller import add; print(add({}), sum(add.stats.cache_misses.values()))"


class Package:
    def __init__(self, folder):
        self.folder, self.cache = folder, folder / "cache"
        (folder / "sample").mkdir()
        (folder / "sample" / "caller.py").write_text(CALLER)
        self.set_bonus(0)

    def set_bonus(self, bonus):
        (self.folder / "sample" / "callee.py").write_text(CALLEE.format(bonus))

    def start(self, arguments):
        environment = os.environ | {"TERCET_CACHE_DIR": str(self.cache)}
        command = [sys.executable, "-B", "-c", REPORT.format(arguments)]
        return subprocess.Popen(command, cwd=self.folder, env=environment, stdout=subprocess.PIPE)

    def add(self, arguments):
        """Return the sum as printed, and how many compilations it took."""
        return self.start(arguments).communicate(timeout=300)[0].decode().split()


@pytest.fixture
def package(tmp_path):
    return Package(tmp_path)


def test_a_kernel_compiles_once_and_again_when_a_callee_in_another_file_changes(package):
    assert package.add("1, 2") == ["3", "1"]
    assert package.add("1, 2") == ["3", "0"]
    package.set_bonus(10)
    assert package.add("1, 2") == ["13", "1"]


def test_processes_that_compile_different_signatures_at_once_do_not_poison_the_cache(package):
    for process in [package.start("1, 2"), package.start("1.0, 2.0")]:
        process.communicate(timeout=300)
    assert package.add("1.0, 2.0") == ["3.0", "0"]
    assert package.add("1, 2") == ["3", "0"]


def test_a_damaged_entry_is_compiled_again(package):
    package.add("1, 2")
    (entry,) = package.cache.iterdir()
    entry.write_bytes(entry.read_bytes()[:-100])
    assert package.add("1, 2") == ["3", "1"]


def test_with_no_writable_folder_a_kernel_runs_uncached(package):
    package.cache.write_text("a file is in the way")
    assert package.add("1, 2") == ["3", "1"]


def test_every_layout_of_array_is_one_signature():
    from numba import typeof

    plain = np.arange(12.0).reshape(3, 4)
    frozen = plain.copy()
    frozen.flags.writeable = False
    others = [
        frozen,
        np.asfortranarray(plain),
        plain.repeat(2, axis=1)[:, ::2],
        plain.astype(">f4"),
    ]
    for other in others:
        assert typeof(kernel_array(other)) == typeof(plain)
        assert np.array_equal(kernel_array(other), plain)
    assert kernel_array(plain) is plain


def test_a_user_with_no_home_gets_no_cache_folder(monkeypatch):
    monkeypatch.delenv("TERCET_CACHE_DIR", raising=False)
    for answer in ({"side_effect": RuntimeError}, {"return_value": "~/.cache/tercet"}):
        with mock.patch("platformdirs.user_cache_dir", **answer):
            assert cache_folder() == Path(os.devnull)
