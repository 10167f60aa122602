"""The user's choices for one run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tercet.core.errors import ParameterError, suggestion
from tercet.core.parameters import check_number

TASKS = ("binary", "multiclass", "regression")
FAMILIES = ("boosting", "forest", "linear", "neural", "svm", "neighbors", "bayes", "tree", "rules")


@dataclass(frozen=True)
class Settings:
    """Each field is the option of that name in docs/train.md."""

    task: str | None = None
    positive: object = None
    metric: str | None = None
    objective: str | None = None
    time: float | None = None
    seed: int = 0
    ignore: Sequence[str] = ()
    keep: Sequence[str] = ()
    group: str | None = None
    time_column: str | None = None
    weight: str | None = None
    split_column: str | None = None
    folds: int | None = None
    models: Sequence[str] = ()
    interpretable: bool = False
    max_latency: float = 1.0
    min_precision: float | None = None
    min_recall: float | None = None
    costs: Any = None
    coverage: float = 0.9
    text_model: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "ignore", as_names(self.ignore))
        object.__setattr__(self, "keep", as_names(self.keep))
        models = [name.strip() for names in as_names(self.models) for name in names.split(",")]
        object.__setattr__(self, "models", tuple(models))
        for family in self.models:
            expect_choice("--models", family, FAMILIES)
        if self.task is not None:
            expect_choice("--task", self.task, TASKS)
        check_number("--seed", self.seed, "[0, 4294967295]", whole=True)
        check_number("--max-latency", self.max_latency, "(0, inf]")
        check_number("--coverage", self.coverage, "(0, 1)")
        if self.time is not None:
            check_number("--time", self.time, "(0, inf)")
        if self.folds is not None:
            check_number("--folds", self.folds, "[2, 100]", whole=True)
        for option in ("min_precision", "min_recall"):
            if (least := getattr(self, option)) is not None:
                check_number(f"--{option.replace('_', '-')}", least, "(0, 1]")
        if sum(rule is not None for rule in (self.min_precision, self.min_recall, self.costs)) > 1:
            raise ParameterError("Give only one of --min-precision, --min-recall and --costs.")


def as_names(names: Any) -> tuple[str, ...]:
    """Take one name or several. A column of a file with no header may be given as a number."""
    if names is None:
        return ()
    return (str(names),) if isinstance(names, str | int) else tuple(map(str, names))


def expect_choice(option: str, given: str, choices: Sequence[str]) -> None:
    if given not in choices:
        raise ParameterError(f"{option} cannot be {given!r}. {suggestion(str(given), choices, 20)}")
