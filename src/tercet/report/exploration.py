"""What `tercet explore` found, as plain data and as a page."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from tercet.model.answers import beside
from tercet.report.rendering import Document, render
from tercet.workflow.exploration.survey import Survey

_MOST_DRAWN_ROWS = 20_000
_MARKED_ROWS = 5


class ExplorationReport(Document):
    """`data` is the content of report.json, and `rows` that of rows.csv."""

    def __init__(self, survey: Survey, is_count_given: bool, seconds: float) -> None:
        self._survey, model, notes = survey, survey.model, list[str]()
        self.rows: pl.DataFrame = beside(survey.table.original, survey.answers, notes)
        renamings = [{"kind": "renamed", "level": "note", "message": note} for note in notes]
        super().__init__(
            {
                "command": model.command,
                "table": survey.table.name,
                "n_rows": len(self.rows),
                "columns": {column.name: column.kind for column in model.schema.columns},
                "seconds": seconds,
                "n_clusters": model.n_clusters,
                **_verdict(model.n_clusters, survey.silhouette, is_count_given),
                "silhouette": survey.silhouette,
                "clusters": [asdict(portrait) for portrait in survey.portraits],
                "unusual_rows": [asdict(row) for row in survey.odd_rows],
                "variance_shares": survey.variance_shares.tolist(),
                "findings": [*map(asdict, survey.findings), *renamings],
            }
        )

    def _page(self) -> str:
        from tercet.plots.maps import cluster_color
        from tercet.report.pictures import picture

        share = self._survey.variance_shares[:2].sum()
        captions = {
            "PCA": f"The two directions of most spread, which hold {share:.0%} of it. The most "
            "unusual rows are ringed and numbered.",
            "t-SNE": "Rows that are alike lie together. The sizes of the clouds and the gaps "
            "between them mean little, and one category is enough to make an island.",
        }
        pictures = [
            picture(name, text, partial(self._map, name)) for name, text in captions.items()
        ]
        return render(
            "exploration.html", self.data | {"pictures": pictures, "color": cluster_color}
        )

    def _map(self, name: str, axes: Any) -> None:
        from tercet.plots.maps import plot_map

        answers, stem = self._survey.answers, name.lower().replace("-", "")
        points = np.column_stack([answers[f"{stem}_1"], answers[f"{stem}_2"]])
        drawn = np.random.default_rng(0).permutation(len(points))[:_MOST_DRAWN_ROWS]
        marked = {
            str(each.row): points[each.row - 1] for each in self._survey.odd_rows[:_MARKED_ROWS]
        }
        axes.set_position((0.01, 0.01, 0.98, 0.98))
        plot_map(points[drawn], answers["cluster"][drawn], axes, marked=marked)


def _verdict(n_clusters: int, silhouette: float | None, is_given: bool) -> dict[str, str]:
    if is_given:
        verdict = f"The rows were divided into {n_clusters} clusters, as asked."
        detail = "That need not mean that there are gaps between them."
    elif n_clusters == 1:
        verdict = "There is no cluster structure."
        detail = (
            "However the rows are divided, they do not clearly thin out between the parts. "
            "To divide them all the same, pass --clusters N."
        )
    else:
        verdict = f"The rows form {n_clusters} clusters."
        detail = "Between any two of them the rows thin out, by more than chance would give."
    if silhouette is not None:
        detail += f" The silhouette is {silhouette:.2f}, where 0 is no separation and 1 is perfect."
    return {"verdict": verdict, "detail": detail}
