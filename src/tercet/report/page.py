"""The report as one page that needs no network and runs no script."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from tercet.model.answers import answer_columns, labels_column
from tercet.report.rendering import Document, render
from tercet.report.summary import summary_of
from tercet.workflow.diagnosis import row_metric
from tercet.workflow.run import Run


class Report(Document):
    """What a run found. `data` is the content of report.json. A notebook shows the page."""

    def __init__(self, run: Run, seconds: float) -> None:
        self._run = run
        super().__init__(summary_of(run, seconds))

    def _page(self) -> str:
        from tercet.report.figures import pictures_of

        studies = self._run.studies
        extras = [
            {
                "pictures": pictures_of(study) if len(studies) == 1 else {},
                "task_text": str(study.goal.task),
                "row_metric": row_metric(study.goal).title,
                "usual_loss": row_metric(study.goal)(study.recipe.out_of_fold),
            }
            for study in studies
        ]
        targets = [
            target | extra for target, extra in zip(self.data["targets"], extras, strict=True)
        ]
        return render("page.html", self.data | {"targets": targets})

    @property
    def out_of_fold(self) -> pl.DataFrame:
        """The predictions that cross-validation made, with each row's number in the table."""
        return self._frame((s.held_out.numbers, s.recipe.out_of_fold) for s in self._run.studies)

    @property
    def test(self) -> pl.DataFrame:
        """The predictions for the test rows, by the model that had not seen them."""
        verdicts = (study.verdict for study in self._run.studies)
        return self._frame((each.rows.numbers, each.predictions) for each in verdicts if each)

    def _frame(self, parts: Iterator[tuple[np.ndarray, Any]]) -> pl.DataFrame:
        model, frames = self._run.model, []
        for head, (numbers, found) in zip(model.heads, parts, strict=True):
            name = "actual" if len(model.heads) == 1 else f"actual_{head.task.target}"
            known = {"row": numbers, name: labels_column(head, found.y)}
            frames.append(pl.DataFrame(known | answer_columns(model, head, found.expected)))
        return pl.concat(frames, how="align").sort("row") if frames[1:] else frames[0].sort("row")
