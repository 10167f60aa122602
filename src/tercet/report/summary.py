"""A run as plain data: what report.json holds, and what the page and the terminal show."""

from dataclasses import asdict
from typing import Any

from tercet.model.description import description
from tercet.report import wording
from tercet.workflow.run import Run
from tercet.workflow.scoring import metric_named
from tercet.workflow.study import Study


def summary_of(run: Run, seconds: float) -> dict[str, Any]:
    verdicts = [study.verdict for study in run.studies if study.verdict is not None]
    return {
        "command": run.model.command,
        "table": run.name,
        "n_rows": run.n_rows,
        "n_test_rows": verdicts[0].n_rows if verdicts else 0,
        "columns": {column.name: column.kind for column in run.model.schema.columns},
        "seconds": seconds,
        "check_seconds": run.check_seconds,
        "findings": [asdict(finding) for finding in run.findings],
        "targets": [_target(study, run) for study in run.studies],
        "multilabel": run.multilabel,
    }


def _target(study: Study, run: Run) -> dict[str, Any]:
    head, task, verdict = study.head, study.goal.task, study.verdict
    more_rows, larger_model = wording.fit(study)
    return {
        "target": task.target,
        "task": task.kind,
        "classes": task.labels,
        "positive": task.labels[task.positive] if task.kind == "binary" else None,
        "metric": head.metric,
        "winner": study.recipe.name,
        "beats_baseline": verdict and verdict.beats_baseline,
        "verdict": wording.headline(study),
        "comparison": wording.comparison(study),
        "trust": wording.trust(study, run.findings),
        "test": {
            score.metric: {"title": metric_named(score.metric).title, **asdict(score)}
            for score in head.scores
        },
        "baseline": verdict and asdict(verdict.baseline),
        "gain": verdict and asdict(verdict.gain),
        "threshold": head.decision.threshold,
        "interval_coverage": verdict and verdict.coverage,
        "decision": wording.decision(study),
        "leaderboard": [asdict(trial) for trial in head.trials],
        "n_parameters": head.blend.n_parameters,
        "description": description(head, run.model.schema),
        "worst_slices": [asdict(each) for each in study.slices],
        "importances": [asdict(each) for each in study.importances],
        "partial_dependence": [asdict(each) for each in study.dependences],
        "learning_curve": study.curves and {**asdict(study.curves[0]), "verdict": more_rows},
        "capacity_curve": study.curves and {**asdict(study.curves[1]), "verdict": larger_model},
        "next_steps": wording.next_steps(study, run.findings),
    }
