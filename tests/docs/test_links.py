"""The links of the pages outside docs/. The site's strict build checks those inside."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def links_of(name):
    page = ROOT / name
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    return {(page.parent / target).resolve() for target in targets}


@pytest.mark.parametrize("name", ["README.md", "CONTRIBUTING.md", "examples/README.md"])
def test_links_lead_to_files(name):
    assert not {target for target in links_of(name) if not target.exists()}


def test_the_readme_links_every_page():
    assert not set((ROOT / "docs").resolve().glob("*.md")) - links_of("README.md")
