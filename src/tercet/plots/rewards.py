"""How agents' rewards grew as they learned."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from tercet.core.errors import ParameterError
from tercet.plots.canvas import GREY, axes_or_new, plain

_MOST_POINTS = 2000


def plot_reward_curve(
    agents: Any,
    axes: Axes | None = None,
    *,
    window: int | None = None,
    threshold: float | None = None,
) -> Axes:
    """Draw each training episode's reward, and the mean of the last `window` episodes.

    `agents` is a fitted agent, or a list or a dict by name of several. The default window is a
    thirtieth of the episodes. A `threshold` is drawn as a dashed line.
    """
    if not (window is None or (isinstance(window, int) and window >= 1)):
        raise ParameterError(f"window must be a whole number, 1 or more, got {window!r}.")
    listed = agents if isinstance(agents, Sequence) else [agents]
    named = (
        agents.items() if isinstance(agents, Mapping) else [(type(a).__name__, a) for a in listed]
    )
    axes, lines = axes_or_new(axes), []
    for name, agent in named:
        if not (curve := getattr(agent, "reward_curve_", None)):
            raise ParameterError(f"{name} has no finished episodes. Fit it first, or for longer.")
        ends, sums = np.arange(1, len(curve) + 1), np.append(0, curve.rewards.cumsum())
        starts = np.maximum(ends - (window or len(curve) // 30 + 1), 0)
        means = (sums[ends] - sums[starts]) / (ends - starts)
        shown = np.unique(np.linspace(0, len(curve) - 1, _MOST_POINTS).astype(np.int64))
        lines += axes.plot(curve.steps[shown], means[shown], zorder=3)
        color = lines[-1].get_color()
        axes.scatter(curve.steps[shown], curve.rewards[shown], 5, color=color, alpha=0.2, lw=0)
    if threshold is not None:
        axes.axhline(threshold, color=GREY, linestyle="--", linewidth=1)
    axes.legend(lines, [plain(name) for name, _ in named], frameon=False, loc="lower right")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set(xlabel="Steps", ylabel="Reward in an episode")
    return axes
