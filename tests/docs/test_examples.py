"""The examples of the README and of every page of the manual run, and give what they show."""

import shutil
import sys
from pathlib import Path
from types import ModuleType

import matplotlib.pyplot as plt
import numpy as np
import pytest

from tests.docs.reader import Reader

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def follow(tmp_path, monkeypatch, penguins):
    """Follow a page in a folder that holds only examples/penguins.csv."""
    (tmp_path / "examples").mkdir()
    shutil.copy(penguins, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv("TERCET_TOKEN", raising=False)
    module = ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)

    def follow(page):
        with Reader(page, vars(module)) as reader:
            reader.follow()

    yield follow
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page(page, follow):
    follow(page)


@pytest.mark.parametrize(
    "text",
    [
        "```python\n2 / 3  # 0.65: too far\n```",
        "```python\nprint([1, 2])  # [1, 3]\n```",
        "```python\nprint('yes')\n```\n\n```text\nno\n```",
        "```pycon\n>>> 1 + 1\n3\n```",
        "```console\n$ tercet check examples/penguins.csv\nWrote it.\n```",
        "```console\n$ curl localhost:8000/health\n```",
        "<!-- not run: slow -->\n```python\nfrom tercet import Nothing\n```",
        "<!-- not run: slow -->\n```console\n$ tercet check a.csv --nothing\n```",
    ],
)
def test_a_wrong_example_fails(text, follow, tmp_path):
    (tmp_path / "page.md").write_text(text)
    with pytest.raises(Exception, match="In the block at"):
        follow(tmp_path / "page.md")


def test_a_right_example_passes(follow, tmp_path):
    (tmp_path / "page.md").write_text(
        '```python title="thirds.py"\nimport numpy as np\nthirds = np.arange(3) / 3\n```\n'
        "```python\nfrom thirds import thirds\nthirds  # [0, 0.33, 0.667], in order\n"
        "thirds.sum()  # their sum\nthirds.tofile('thirds.bin')\n```\n"
        "<!-- not run: it divides by zero -->\n```python\n1 / 0\n```"
    )
    follow(tmp_path / "page.md")
    assert np.fromfile("thirds.bin")[1] == 1 / 3
