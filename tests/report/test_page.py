"""The page, parsed and in a real browser, for a table whose names and labels look like markup."""

import html
import os
import re
import shutil
import subprocess

import polars as pl
import pytest

import tercet

NAME = '<img src=x onerror="document.title=1">$\\frac$ 价格'
LABEL = "</td><script>document.title=2</script>" + "long" * 30
BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)

# The report forbids scripts, so a page around it does the measuring.
FRAME = """<iframe style="width:{width}px" srcdoc="{page}" onload="
const page = this.contentDocument, root = page.documentElement, images = [...page.images];
document.body.textContent = ['RESULT', root.scrollWidth <= root.clientWidth, page.scripts.length,
images.length, images.every(image => image.naturalWidth > 0), page.title.includes('script')]
"></iframe>"""


@pytest.fixture(scope="module", params=["binary", "multiclass", "regression"])
def report(request, customers):
    table = (
        customers(800).rename({"usage": NAME}).with_columns(pl.col("plan").replace("basic", LABEL))
    )
    y = {
        "binary": pl.col("churned").replace("yes", LABEL),
        "multiclass": (pl.col("spend").rank("ordinal") // 300).replace_strict(
            dict(enumerate(["$a$", "_b", LABEL]))
        ),
    }
    table = table.with_columns(y.get(request.param, pl.col("spend")).alias("<script>")).drop(
        "spend", "churned"
    )
    return tercet.train(table, "<script>", models="linear", folds=2).report


def test_the_page_answers_its_questions_in_order_and_needs_nothing_else(report):
    questions = [
        "better than the baseline?",
        "be trusted?",
        "it fail?",
        "drives it?",
        "try next",
        "decided for you",
    ]
    assert [
        title.endswith(end)
        for title, end in zip(re.findall("<h2>(.*)</h2>", report.html), questions, strict=True)
    ] == [True] * 6
    assert all(
        source.startswith("data:image/svg+xml")
        for source in re.findall('src="([^"]*)"', report.html)
    )
    assert not re.search("<script|<link|<img src=x|https?:", report.html)
    assert NAME in html.unescape(report.html)
    assert "Learning curve" in report.html
    assert html.escape(report.html) in report._repr_html_()


@pytest.mark.skipif(BROWSER is None, reason="needs Chromium")
def test_on_a_phone_the_page_fits_and_every_figure_shows(report, tmp_path):
    page = tmp_path / "frame.html"
    page.write_text(
        '<meta charset="utf-8">' + FRAME.format(width=360, page=html.escape(report.html)),
        encoding="utf-8",
    )
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom"
    flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = [
        BROWSER,
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path / 'profile'}",
        page.as_uri(),
    ]
    shown = subprocess.run(command, check=True, capture_output=True, text=True, timeout=300).stdout
    n_figures = report.html.count("<figure>")
    assert n_figures >= 6
    assert f"RESULT,true,0,{n_figures},true,true" in shown
