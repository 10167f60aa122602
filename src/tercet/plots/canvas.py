"""What all figures share."""

from matplotlib.axes import Axes

BLUE, ORANGE, GREY = "#2563a8", "#d9730d", "#8a929b"


def axes_or_new(axes: Axes | None) -> Axes:
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.subplots(layout="constrained")[1]
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def plain(text: object, longest: int = 28) -> str:
    """Make a user's text fit for a label, where a `$` would start a formula."""
    words = " ".join(str(text).split())
    return (words if len(words) <= longest else f"{words[: longest - 1]}…").replace("$", r"\$")
