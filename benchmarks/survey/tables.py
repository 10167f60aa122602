"""`python -m benchmarks.survey.tables FILE`: the survey as docs/speed.md has it, and its chart."""

import json
import sys
from pathlib import Path
from statistics import geometric_mean

from benchmarks.harness import duration, print_header, print_row
from benchmarks.survey.measuring import excess_loss, ratio

STEPS = {"fit": "Fit", "batch": "Predict a batch", "row": "Predict one row"}
SIZES = ("small", "large")
CHART = Path(__file__).parents[2] / "docs" / "images" / "speed.svg"


def ratios(cases: dict, what: str, sizes=SIZES, peer: str | None = None) -> list[float]:
    found = (ratio(case[size], what, peer) for case in cases.values() for size in sizes)
    return [each[0] for each in found if each]


def times(value: float) -> str:
    text = f"{value:.1f}" if value < 9.95 else f"{value:,.0f}"
    return f"**{value:.2f}**" if value < 1 else text


def print_summary(cases: dict) -> None:
    print_header("", "Fastest peer", "scikit-learn", "Timings", "Slower than a peer")
    for what, title in STEPS.items():
        for size in SIZES:
            best, usual = (ratios(cases, what, [size], peer) for peer in (None, "scikit-learn"))
            means = (times(geometric_mean(each)) for each in (best, usual))
            print_row(f"{title}, {size} table", *means, len(best), sum(each < 1 for each in best))
    best, usual = (
        [each for what in STEPS for each in ratios(cases, what, peer=peer)]
        for peer in (None, "scikit-learn")
    )
    means = (times(geometric_mean(each)) for each in (best, usual))
    print_row("All", *means, len(best), sum(each < 1 for each in best))


def print_cases(cases: dict) -> None:
    print_header(
        *("Learner", "Large table", "Fit time", "Fastest peer", "Fit", "Batch", "One row"),
        *("Loss", "10 times the rows"),
    )
    for name, case in cases.items():
        large, growth, cells = case["large"], case["growth"], []
        for what in STEPS:
            found = [ratio(case[size], what) for size in SIZES]
            cells.append(" / ".join(times(each[0]) for each in found if each))
        peer, worst = ratio(large, "fit"), max(excess_loss(case[size]) for size in SIZES)
        print_row(
            *(name, " x ".join(f"{n:,}" for n in large["shape"]), duration(large["fit"]["Tercet"])),
            *(
                peer[1].split(",")[0] if peer else "none",
                *cells,
                f"**{worst:+.1%}**" if worst > 0.01 else "",
            ),
            f"{growth['time']:.1f} / {growth['memory']:.1f}",
        )


def draw(cases: dict) -> None:
    import matplotlib.pyplot as plt
    import numpy as np

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tercet", "font.size": 11})
    figure, axes = plt.subplots(figsize=(8, 2.9), layout="constrained")
    generator, blue = np.random.default_rng(0), "#2a6fbb"
    for height, what in enumerate(STEPS):
        found = np.array(ratios(cases, what))
        spread = height + generator.uniform(-0.2, 0.2, len(found))
        axes.scatter(found, spread, 14, np.where(found < 1, "#c8452d", blue), alpha=0.55, lw=0)
        axes.plot([mean := geometric_mean(found)] * 2, [height - 0.27, height + 0.27], "k", lw=2)
        axes.text(mean, height - 0.31, f"{times(mean)}x", ha="center", weight="bold")
    axes.axvline(1, color="0.4", lw=1)
    axes.set(xscale="log", ylim=(2.45, -0.6), yticks=range(3), yticklabels=STEPS.values())
    axes.set_xlabel("Times as fast as the fastest peer. A dot is one learner on one table.")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    figure.savefig(CHART, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    measured = json.loads(Path(sys.argv[1]).read_text())
    print_summary(measured)
    print_cases(measured)
    draw(measured)
