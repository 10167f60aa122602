"""Drawings as SVG images, which a page holds inside itself."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import matplotlib
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tercet.plots.canvas import BLUE, GREY, ORANGE

_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tercet",
    "date.converter": "concise",
    "font.size": 9.5,
    "axes.prop_cycle": f"cycler(color={[BLUE, ORANGE, '#2e8b57', '#8e44ad']})",
    "axes.edgecolor": GREY,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
}

Drawing = tuple[str, str, Callable[[Axes], Any]]


class Picture(NamedTuple):
    title: str
    caption: str
    source: str


def picture(title: str, caption: str, draw: Callable[[Axes], Any]) -> Picture:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # The browser sets the text, in its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        return Picture(title, caption, _svg(draw))


def _svg(draw: Callable[[Axes], Any]) -> str:
    figure, content = Figure(figsize=(4.2, 3.0)), io.BytesIO()
    axes = figure.add_axes((0.17, 0.16, 0.8, 0.8))
    draw(axes)
    # A layout engine would double the time, so make room for long labels by their length.
    if isinstance(axes.yaxis.get_major_locator(), ticker.FixedLocator):
        left, bottom = (
            max(len(text.get_text()) for text in labels)
            for labels in (axes.get_yticklabels(), axes.get_xticklabels())
        )
        is_turned = axes.get_xticklabels()[0].get_rotation() > 0
        left_room, bottom_room = 0.1 + 0.0175 * left, 0.16 + 0.0135 * bottom * is_turned
        top = axes.get_position().y1
        axes.set_position((left_room, bottom_room, 0.97 - left_room, top - bottom_room))
    elif axes.get_yscale() == "linear":
        axes.yaxis.set_major_formatter(short_number)
    figure.savefig(
        content, format="svg", metadata={"Date": None, "Creator": None}, transparent=True
    )
    return f"data:image/svg+xml;base64,{base64.b64encode(content.getvalue()).decode()}"


def short_number(value: float, _: object) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e4, "k")):
        if abs(value) >= size:
            return f"{value / (1e3 if suffix == 'k' else size):g}{suffix}"
    return f"{value:g}"
