"""What the deep estimators share: the settings of the loop, and the weights that it leaves."""

import contextlib
import copy
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Array, Vector
from tercet.core.errors import DataError, ParameterError, suggestion
from tercet.core.model_file import load
from tercet.core.parameters import check_number
from tercet.deep.batches import Dataset, Part, answers
from tercet.deep.devices import device_of, precision_of, seeded, torch_threads
from tercet.deep.training import Plan, Trainable, train
from tercet.deep.weights import Weights
from tercet.learners.base import Estimator
from tercet.optimizers.first_order import FirstOrder
from tercet.tables.splits import Splitter

_LEAST_ROWS_TO_HOLD_OUT = 500
# A module is made from its weights when it is first needed. It is never saved or pickled.
_modules: weakref.WeakKeyDictionary[Weights, dict[torch.device, Any]] = weakref.WeakKeyDictionary()


class Recipe(NamedTuple):
    """What "auto" means for a model: about `n_steps` steps, but within a range of `epochs`."""

    optimizer: FirstOrder
    batch_size: int
    n_steps: int
    epochs: tuple[int, int]
    is_heavy: bool = True  # its time goes to large products, which bfloat16 speeds up
    longest_gradient: float | None = 1.0


@dataclass(eq=False, repr=False, kw_only=True)
class DeepEstimator(Estimator):
    """The base of the estimators in `tercet.deep`.

    Parameters
    ----------
    optimizer : `Adam` or `GradientDescent` from `tercet.optimizers`, with its schedule and weight
        decay. Its `batch_size` and `max_iter`, unless None, replace these here.
    max_iter, batch_size : The epochs, and the examples in a step. "auto" suits the model and data.
    early_stopping : Hold out `validation_fraction` of the examples, stop after `n_iter_no_change`
        epochs without a lower loss on them, and keep the best epoch. "auto" does so from 500
        examples. Validation examples given to `fit` turn it on.
    checkpoint : A file for the state of the fit. The same fit, run again, goes on from it.
    device : "auto" for an accelerator if there is one, "cpu", or a name such as "cuda:1".
    precision : What training multiplies in: "auto", "float32", "bfloat16" or "float16".
    verbose : Print each epoch's loss. It also goes to the logger "tercet".

    Attributes
    ----------
    module_ : The PyTorch module.
    loss_curve_, validation_curve_ : The loss of each epoch.
    n_iter_, best_epoch_ : The epochs that were run, and the one whose weights were kept.
    stop_reason_ : "epochs", "validation" or "deadline".
    """

    optimizer: FirstOrder | None = None
    max_iter: int | str = "auto"
    batch_size: int | str = "auto"
    early_stopping: bool | str = False
    validation_fraction: float = 0.1
    n_iter_no_change: float = 10
    checkpoint: str | os.PathLike[str] | None = None
    device: str = "auto"
    precision: str = "auto"
    random_state: Any = 0
    verbose: bool = False
    n_jobs: int | None = None

    _takes_tables: ClassVar[bool] = True
    _takes_missing = _takes_categories = True
    # The allowed values of a subclass's own parameters. A range in square brackets is of integers.
    _ranges: ClassVar[dict[str, str]] = {}
    _choices: ClassVar[dict[str, Sequence[str]]] = {}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = self._takes_tables
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "weights_" in vars(self)

    def __sklearn_clone__(self) -> Self:
        """Keep a `pretrained` estimator as it is, where scikit-learn would unfit it."""
        settings = self.get_params(deep=False)
        return type(self)(
            **{k: v if k == "pretrained" else copy.deepcopy(v) for k, v in settings.items()}
        )

    @property
    def module_(self) -> Any:
        check_is_fitted(self)
        device = device_of(self.device, or_cpu=True)
        built = _modules.setdefault(self.weights_, {})
        if device not in built:
            built[device] = self._for_answers(self.weights_.restore(self._build), device)
        return built[device]

    def _build(self) -> Trainable:
        """Make the untrained module, from the fitted attributes alone."""
        raise NotImplementedError

    def _for_answers(self, module: Trainable, device: torch.device) -> Trainable:
        return module.to(device)

    @contextlib.contextmanager
    def _fitting(self) -> Iterator[int]:
        """Check the parameters, forget any earlier fit, and yield the seed."""
        self._check_parameters()
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        seed = self._seed()
        with torch_threads(self.n_jobs), seeded(seed, device_of(self.device)), torch.enable_grad():
            yield seed

    def _train(
        self,
        module: Trainable,
        examples: Dataset,
        held_out: Dataset | None,
        recipe: Recipe,
        seed: int,
        classes: Vector | None = None,
    ) -> None:
        if held_out is None:
            examples, held_out = self._hold_out(examples, seed, classes)
        progress = train(module, examples, held_out, self._plan(recipe, len(examples), seed))
        self.loss_curve_, self.validation_curve_ = progress.losses, progress.validation_losses
        self.n_iter_, self.stop_reason_ = len(progress.losses), progress.stop
        self.best_epoch_ = self.n_iter_ - (progress.n_idle if held_out else 0)
        self.weights_ = Weights.of(module)

    def _hold_out(
        self, examples: Dataset, seed: int, classes: Vector | None
    ) -> tuple[Dataset, Dataset | None]:
        is_auto = self.early_stopping == "auto"
        if not self.early_stopping or (is_auto and len(examples) < _LEAST_ROWS_TO_HOLD_OUT):
            return examples, None
        strata = np.zeros(len(examples)) if classes is None else classes[examples.rows]
        kept, held = Splitter(strata, seed, are_classes=True).hold_out(self.validation_fraction)
        if not len(held):
            raise DataError("There are too few examples to hold any out for early_stopping.")
        return examples[kept], examples[held]

    def _plan(self, recipe: Recipe, n_rows: int, seed: int) -> Plan:
        optimizer, device = self.optimizer or recipe.optimizer, device_of(self.device)
        batch_size = optimizer.batch_size or self.batch_size
        if isinstance(batch_size, str):
            batch_size = recipe.batch_size
        n_epochs = optimizer.max_iter or self.max_iter
        if isinstance(n_epochs, str):
            n_epochs = int(np.clip(recipe.n_steps // -(-n_rows // batch_size), *recipe.epochs))
        return Plan(
            type(self).__name__,
            optimizer,
            int(n_epochs),
            int(batch_size),
            self.n_iter_no_change,
            seed,
            device,
            precision_of(self.precision, device, recipe.is_heavy),
            None if self.checkpoint is None else Path(self.checkpoint),
            bool(self.verbose),
            recipe.longest_gradient,
        )

    def _answers(self, answer: Callable[..., Any], part: Part, batch_size: int) -> Array:
        with torch_threads(self.n_jobs):
            return answers(answer, part, batch_size, device_of(self.device, or_cpu=True))

    def _source(self) -> "DeepEstimator | None":
        """Return the fitted estimator that `pretrained` is, or that its file holds."""
        source = getattr(self, "pretrained", None)
        if isinstance(source, str | os.PathLike):
            if not (Path(source).is_file() or Path(source).suffix == ".tercet"):
                return None
            source = load(source)
        if source is not None and not (
            isinstance(source, DeepEstimator) and source.__sklearn_is_fitted__()
        ):
            raise ParameterError(
                "pretrained must be a hub name, a folder, or a fitted estimator of tercet.deep or "
                f"its file, got {source!r}."
            )
        return source

    def _check_parameters(self) -> None:
        if not isinstance(self.optimizer, FirstOrder | None):
            raise ParameterError(
                f"{self.optimizer!r} cannot fit a deep network. "
                "These optimizers can: Adam, GradientDescent."
            )
        ranges = {
            "max_iter": "[0, 1e9]",
            "batch_size": "[1, 1e18]",
            "validation_fraction": "(0, 1)",
        }
        for name, allowed in (ranges | self._ranges).items():
            value = getattr(self, name)
            default = getattr(type(self), name)
            if not (default in (None, "auto") and value == default):
                check_number(name, value, allowed, whole=allowed[0] + allowed[-1] == "[]")
        check_number("n_iter_no_change", self.n_iter_no_change, "[1, inf]")
        if self.early_stopping not in (True, False, "auto"):
            raise ParameterError(
                f"early_stopping must be True, False or 'auto', got {self.early_stopping!r}."
            )
        for name, known in self._choices.items():
            if (value := getattr(self, name)) not in known:
                advice = suggestion(str(value), known)
                raise ParameterError(f"There is no {name} {value!r}. {advice}")


def expect_pairs(inputs: Any, targets: Any, name: str = "y") -> None:
    if len(inputs) != len(targets):
        raise DataError(f"X has {len(inputs):,} examples, but {name} has {len(targets):,}.")
