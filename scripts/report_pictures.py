"""Take the manual's pictures of the report, from real runs. It needs Chromium and Pillow."""

import contextlib
import html
import shutil
import subprocess
import tempfile
from pathlib import Path

import polars as pl
from PIL import Image

import tercet

ROOT = Path(__file__).parents[1]
WIDTH, HEIGHT, GAP = 800, 668, 16

# The report forbids scripts, so the page around it scrolls each copy to a heading.
_WINDOW = f"""<iframe width={WIDTH} height={HEIGHT} srcdoc="{{page}}" onload="
const headings = [...this.contentDocument.querySelectorAll('h1, h2')];
const heading = headings.find(each => each.textContent.startsWith('{{heading}}'));
this.contentWindow.scrollTo(0, heading.offsetTop + {{below}})"></iframe>"""
_STYLE = f"""<style>body {{ margin: 0; display: flex; gap: {GAP}px; background: #d9dde3 }}
iframe {{ border: 0; flex: none }}</style>"""


def photograph(report, name, folder):
    """Save the top of the report, beside its section on what drives the model."""
    page = html.escape(report.html)
    windows = [
        _WINDOW.format(page=page, heading=heading, below=below)
        for heading, below in (("Predicting", -100), ("What drives it?", 2))
    ]
    frame, shot = folder / "frame.html", folder / "shot.png"
    frame.write_text(f"<meta charset=utf-8>{_STYLE}{''.join(windows)}", encoding="utf-8")
    size = 2 * WIDTH + GAP, HEIGHT
    options = "--headless --no-sandbox --hide-scrollbars --disable-background-networking"
    command = ["chromium", *options.split(), f"--user-data-dir={folder / 'profile'}"]
    command += [f"--window-size={size[0]},{size[1] + 200}", f"--screenshot={shot}", frame.as_uri()]
    subprocess.run(command, check=True, capture_output=True)
    picture = Image.open(shot).convert("RGB").crop((0, 0, *size))
    picture.quantize(128, Image.Quantize.FASTOCTREE).save(
        ROOT / "docs/images" / name, optimize=True
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copy(ROOT / "examples" / "penguins.csv", folder)
        pl.read_csv("penguins.csv", null_values="NA").filter(year=2007).write_csv("2007.csv")
        for table, target, name in (
            ("penguins.csv", "body_mass_g", "report.png"),
            ("2007.csv", "sex", "tutorial-report.png"),
        ):
            photograph(tercet.train(table, target=target).report, name, Path(folder))
