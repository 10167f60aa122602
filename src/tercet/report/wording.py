"""What a study's numbers mean, in plain words."""

import math

from tercet.core.errors import counted, listing
from tercet.model.results import figure
from tercet.workflow.diagnosis import Curve
from tercet.workflow.findings import Finding
from tercet.workflow.study import Study

_FEW_TEST_ROWS = 100


def headline(study: Study) -> str:
    verdict = study.verdict
    if verdict is None:
        return "The model was not tested."
    if verdict.beats_baseline:
        return "The model is better than the baseline."
    if verdict.is_plain_out_of_fold:
        return "The model is probably better than the baseline."
    return "The model is no better than the baseline."


def comparison(study: Study) -> str:
    verdict, metric, task = study.verdict, study.goal.metric, study.goal.task
    if verdict is None:
        return ""
    score, baseline = study.head.scores[0], verdict.baseline.value
    if math.isnan(score.value):
        return f"The test rows have only one class, so the {metric.title} has no value."
    answer = "the same number" if task.kind == "regression" else "the classes' usual shares"
    text = (
        f"On {counted(verdict.n_rows, 'test row')}, its {metric.title} is {score}. "
        f"The baseline, which gives {answer} for every row, has {figure(baseline)}."
    )
    if verdict.beats_baseline and 0 < metric.shortfall(baseline) < math.inf:
        share = 1 - metric.shortfall(score.value) / metric.shortfall(baseline)
        share = share if share == 1 else min(share, 0.99)
        return f"{text} The model closes {share:.0%} of the gap to a perfect score."
    if verdict.is_plain_out_of_fold:
        return f"{text} Cross-validation shows a clear gain, but the test is too small to prove it."
    if verdict.gain.value > 0:
        return f"{text} Chance could explain a difference of that size."
    return text


def trust(study: Study, findings: list[Finding]) -> str:
    if study.verdict is None:
        return ""
    crossed = next(trial.score for trial in study.head.trials if trial.name == study.recipe.name)
    score, n_rows = study.head.scores[0], study.verdict.n_rows
    is_crossed = any(trial.n_folds > 1 for trial in study.head.trials)
    earlier = "Cross-validation on the other rows" if is_crossed else "The validation rows"
    # Validation rows may be fewer than the test's, and then their own score is the less sure one.
    slack = 0 if is_crossed else math.sqrt(1 + n_rows / len(study.held_out)) - 1
    reach = slack * (score.high - score.low) / 2 if slack else 0
    is_near = score.low - reach <= crossed <= score.high + reach
    agrees = "which agrees" if is_near else "which is outside that interval"
    sentences = [
        "The test rows were set aside before anything was learned, and were scored once.",
        f"{earlier} gave {figure(crossed)}, {agrees}.",
    ]
    if n_questions := sum(finding.level == "question" for finding in findings):
        questions = counted(n_questions, "question")
        sentences.insert(0, f"That depends on {questions} that only you can answer.")
    if n_rows < _FEW_TEST_ROWS:
        sentences.append(f"With only {n_rows} test rows, the score is rough.")
    return " ".join(sentences)


def decision(study: Study) -> str:
    head, verdict = study.head, study.verdict
    if head.bands is not None:
        text = f"Each prediction has an interval for {head.bands.coverage:.0%} of true values."
        held = None if verdict is None else verdict.coverage
        return text if held is None else f"{text} On the test rows it held {held:.1%}."
    if head.decision.threshold is not None:
        label = head.task.labels[head.task.positive]
        least = figure(head.decision.threshold)
        return f"It predicts {label!r} where that has a probability of {least} or more."
    if head.decision.costs is not None:
        return "It predicts the class of least expected cost."
    return "It predicts the likeliest class."


def fit(study: Study) -> tuple[str, str]:
    """Return what more rows would do, and what a larger model would."""
    if study.curves is None or study.verdict is None or not study.verdict.beats_baseline:
        return "", ""
    learning, capacity = study.curves
    gain = _fall(learning, -2, -1)
    rows = f"More rows would help: the last doubling lowered the loss by {gain:.0%}."
    if gain <= 0.02:
        rows = "More rows of the same kind would help little."
    elif 4 * learning.sizes[-1] < len(study.held_out):
        rows = f"The last doubling lowered the loss by {gain:.0%}, but your table is far larger."
    best = min(range(len(capacity.sizes)), key=lambda at: capacity.held_out[at])
    if _fall(capacity, -1, best) > 0.02:
        size = f"Large trees overfit: the held-out loss is least at {capacity.sizes[best]} leaves."
    elif _fall(capacity, -2, -1) > 0.02:
        size = "Small trees underfit: the held-out loss is still falling at the largest size tried."
    else:
        size = "The fit is balanced: larger trees neither gain nor overfit much."
    return rows, size


def _fall(curve: Curve, before: int, after: int) -> float:
    return 1 - curve.held_out[after] / curve.held_out[before] if curve.held_out[before] > 0 else 0.0


def next_steps(study: Study, findings: list[Finding]) -> list[str]:
    steps, task, settings = [], study.goal.task, study.goal.settings
    if any(finding.level == "question" for finding in findings):
        steps.append("Answer the questions above, and train again with the options that they name.")
    if study.verdict is not None and study.verdict.is_plain_out_of_fold:
        return [*steps, "Get more rows, so that the test can be sure."]
    if study.verdict is not None and not study.verdict.beats_baseline:
        few = "Get more rows, and look" if study.verdict.n_rows < _FEW_TEST_ROWS else "Look"
        return [
            *steps,
            f"{few} for columns that bear on the target: these show no sure sign of it.",
        ]
    if fit(study)[0].startswith("More rows would"):
        steps.append("Collect more rows.")
    if study.slices:
        worst = study.slices[0]
        steps.append(
            f"Look at the rows where {worst.column} {worst.condition}, and at what they lack."
        )
    if task.kind == "binary" and study.head.decision.threshold is None and settings.costs is None:
        recall = {score.metric: score.value for score in study.head.scores}.get("recall", 1)
        if recall < 0.7:
            steps.append(
                f"It finds only {recall:.0%} of the {task.labels[task.positive]!r} rows. To find "
                "more, pass --min-recall, --metric f1 or --costs."
            )
    if len(idle := [each.column for each in study.importances if each.rise <= 0]) > 1:
        steps.append(
            f"If they are costly to collect, try without {listing(idle)}: they had no effect."
        )
    return [*steps, "Allow a longer search, with --time."]
