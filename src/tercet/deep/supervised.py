"""Classifiers of tables, images and texts, and a regressor of tables: a body, then a head."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Matrix
from tercet.core.deadline import deadline, seconds_left
from tercet.core.errors import ParameterError
from tercet.core.parameters import has_validation
from tercet.deep.base import Recipe
from tercet.deep.batches import Dataset, Part, answers
from tercet.deep.devices import device_of
from tercet.deep.encoders import EncodingEstimator
from tercet.deep.inputs.image_files import labelled_files
from tercet.deep.inputs.images import ARCHITECTURES, ImageInput
from tercet.deep.inputs.tables import TableInput
from tercet.deep.inputs.texts import TextInput
from tercet.deep.networks.heads import Predictor
from tercet.deep.networks.layers import Body
from tercet.deep.networks.vision import jittered
from tercet.deep.training import Plan, train
from tercet.deep.weights import Weights
from tercet.learners.supervised import ProbabilisticClassifier, Regressor, ScoringClassifier
from tercet.objectives import LogLoss, Loss, Objective, SquaredError
from tercet.objectives.base import link_of
from tercet.objectives.penalties import split_penalties
from tercet.optimizers.first_order import Adam
from tercet.optimizers.line_search import best_constant
from tercet.tables.features import Target

_HEAD = Recipe(Adam(0.01, schedule="one_cycle", weight_decay=0.3), 128, 300, (10, 300), False)
_MOST_PROBED_ROWS = 2048


@dataclass(eq=False, repr=False, kw_only=True)
class SupervisedNetwork(EncodingEstimator):
    """What the classifiers and the regressor share.

    Parameters
    ----------
    pretrained : Where the body starts: a name on the Hugging Face hub, a folder, or a fitted
        estimator of `tercet.deep` or its file. The head is fitted first, on the body as it is, so
        that fine-tuning does not undo what the body knows (Kumar and others, 2022).
    freeze : Stop there. Each example then goes through the body only once.
    objective : A loss from `tercet.objectives` or your own, with any L1 and L2 penalties.
    """

    freeze: bool = False
    objective: Loss | Objective | None = None

    _recipe: ClassVar[Recipe]

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Learn from X and y. Validation examples turn early stopping on."""
        with self._fitting() as seed:
            if self.freeze and self.pretrained is None:
                raise ParameterError("freeze=True needs a pretrained body to keep.")
            body, inputs = self._begin(X)
            target = self._learn_target(y, sample_weight, len(inputs))
            module, held_out = self._predictor(body, target), None
            if has_validation(X_val, y_val):
                others = self._read(X_val)
                held_out = self._dataset(
                    others, self._known_target(y_val, sample_weight_val, len(others))
                )
            examples, classes = (
                self._dataset(inputs, target),
                target.y if target.n_classes else None,
            )
            if self.freeze:
                examples = self._features(module, examples, is_first=True)
                held_out = held_out and self._features(module, held_out)
                classes = None if classes is None else examples.parts[1][examples.rows]
                self._train(module.head, examples, held_out, _HEAD, seed, classes)
                self.weights_ = Weights.of(module)
                return self
            if held_out is None:  # now, so that the head does not learn from these rows either
                examples, held_out = self._hold_out(examples, seed, classes)
            if self.pretrained is not None:
                self._probe(module, examples, seed)
            self._train(module, examples, held_out, self._adapted(self._recipe), seed, classes)
        return self

    def _begin(self, X: Any) -> tuple[Body, Part]:
        raise NotImplementedError

    def _build(self) -> Predictor:
        return Predictor(self.input_.body(), len(self.offset_))

    def _scores(self, X: Any) -> Matrix:
        check_is_fitted(self)
        return self.offset_ + self.unit_ * self._apply(self.module_, X).astype(np.float64)

    def _predictor(self, body: Body, target: Target) -> Predictor:
        """Start as the best constant."""
        objective = Objective.of(
            self.objective or (LogLoss() if target.n_classes else SquaredError())
        )
        self.link_ = link_of(objective.loss)
        is_usable = self.link_ == "logit" if target.n_classes else self.link_ in ("identity", "log")
        if not is_usable or split_penalties(objective)[2]:
            raise ParameterError(
                f"{type(self).__name__} cannot use {objective!r}. A classifier's loss, and no "
                "other, has link = 'logit', as LogLoss does. The penalties can be L1 and L2."
            )
        if check_target := getattr(objective.loss, "check_target", None):
            check_target(target.y)
        self.offset_ = best_constant(objective.loss, target.y, target.weights, target.n_outputs)
        self.unit_ = 1.0
        if self.link_ == "identity":
            self.unit_ = (
                math.sqrt(np.average((target.y - self.offset_) ** 2, weights=target.weights)) or 1.0
            )
        module = Predictor(body, target.n_outputs)
        module.head.objective, module.head.offset, module.head.unit = (
            objective,
            self.offset_,
            self.unit_,
        )
        module.keeps_statistics = self.pretrained is not None
        return module

    def _dataset(self, inputs: Part, target: Target) -> Dataset:
        y = (target.y - self.offset_) / self.unit_ if self.link_ == "identity" else target.y
        weights = np.ones(len(y)) if target.weights is None else target.weights
        weights = weights / weights[weights > 0].mean()
        dataset = Dataset.of(inputs, y.astype(np.float32), weights.astype(np.float32))
        return dataset[np.flatnonzero(weights)]

    def _features(self, module: Predictor, examples: Dataset, is_first: bool = False) -> Dataset:
        """Put the body's features in place of the inputs. The first set the head's scale."""
        device, (inputs, *others) = device_of(self.device), examples.parts
        features = answers(module.body.to(device).eval(), inputs, 64, device, examples.rows)
        if is_first:
            module.head.center.copy_(torch.from_numpy(features.mean(axis=0)))
            module.head.gain.fill_(1 / (math.sqrt(features.var(axis=0).sum()) / 8 or 1.0))
        return Dataset.of(features, *(part[examples.rows] for part in others))

    def _probe(self, module: Predictor, examples: Dataset, seed: int) -> None:
        chosen = np.random.default_rng(seed).permutation(len(examples))[:_MOST_PROBED_ROWS]
        features = self._features(module, examples[chosen], is_first=True)
        plan: Plan = self._plan(_HEAD, len(features), seed)
        n_epochs = _HEAD.n_steps // -(-len(features) // _HEAD.batch_size)
        plan = replace(
            plan, optimizer=_HEAD.optimizer, n_epochs=n_epochs, batch_size=_HEAD.batch_size
        )
        with deadline(seconds_left() / 4):
            train(module.head, features, None, replace(plan, checkpoint=None, is_verbose=False))


@dataclass(eq=False, repr=False, kw_only=True)
class _TableNetwork(SupervisedNetwork):
    hidden_layer_sizes: Any = (256, 128)
    dropout: float = 0.1
    early_stopping: bool | str = "auto"

    _ranges: ClassVar = {"dropout": "[0, 1)"}
    _recipe = Recipe(
        Adam(0.004, beta_2=0.99, schedule="one_cycle", weight_decay=0.1), 128, 3000, (8, 100)
    )

    def _begin(self, X: Any) -> tuple[Body, Part]:
        return self._start(TableInput, X, sizes=self.hidden_layer_sizes, dropout=self.dropout)


class NeuralClassifier(_TableNetwork, ProbabilisticClassifier, ScoringClassifier):
    """A network for tables, which takes numbers, categories, dates and gaps as they are.

    It learns an embedding of each category, and a broken line for each number. `SupervisedNetwork`
    and `DeepEstimator` describe the other parameters.

    Parameters
    ----------
    hidden_layer_sizes, dropout : The body's layers, and the share of units that a row goes without.
    """


class NeuralRegressor(_TableNetwork, Regressor):
    """The network of `NeuralClassifier`, with its parameters, for a target that is a number."""


@dataclass(eq=False, repr=False, kw_only=True)
class ImageClassifier(SupervisedNetwork, ProbabilisticClassifier, ScoringClassifier):
    """A convolutional network, from scratch or from a pretrained one. LeCun and others (1998).

    X is an array of images, a list of arrays, Pillow images or paths, or a folder. With no y, the
    folders inside X are the classes. `SupervisedNetwork` and `DeepEstimator` describe the other
    parameters.

    Parameters
    ----------
    image_size : The longer side that images are brought to.
    width, architecture : A new body's first number of channels, and "convolution" or "transformer".
    augment, flip : Turn, stretch and shift each training image a little; and mirror it too.

    >>> bars = np.stack([np.eye(8)[[at] * 8] for at in range(8)])
    >>> X, y = np.concatenate([bars, bars.transpose(0, 2, 1)]), ["upright"] * 8 + ["flat"] * 8
    >>> ImageClassifier(width=4, max_iter=40, augment=False).fit(X, y).score(X, y)
    1.0
    """

    image_size: int | None = None
    width: int = 32
    architecture: str = "convolution"
    augment: bool = True
    flip: bool = False

    _takes_tables = False
    _ranges: ClassVar = {"image_size": "[1, 4096]", "width": "[1, 1024]"}
    _choices: ClassVar = {"architecture": ARCHITECTURES}
    _recipe = Recipe(Adam(0.003, schedule="one_cycle", weight_decay=0.05), 64, 1000, (10, 200))

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **validation: Any) -> Self:
        """Learn from X and y. `X_val`, with `y_val` or as a folder, turns early stopping on."""
        X, y = labelled_files(X) if y is None else (X, y)
        if validation.get("X_val") is not None and validation.get("y_val") is None:
            validation["X_val"], validation["y_val"] = labelled_files(validation["X_val"])
        return super().fit(X, y, sample_weight, **validation)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the accuracy. With no y, the folders inside X are the classes."""
        X, y = labelled_files(X) if y is None else (X, y)
        return float(super().score(X, y, sample_weight))

    def _begin(self, X: Any) -> tuple[Body, Part]:
        shape = {"size": self.image_size, "width": self.width, "architecture": self.architecture}
        return self._start(ImageInput, X, flips=bool(self.flip), **shape)

    def _predictor(self, body: Body, target: Target) -> Predictor:
        module = super()._predictor(body, target)
        if self.augment:
            module.augment = functools.partial(jittered, strength=1.0, flips=self.flip)
        return module


@dataclass(eq=False, repr=False, kw_only=True)
class TextClassifier(SupervisedNetwork, ProbabilisticClassifier, ScoringClassifier):
    """A transformer that reads each text, from a pretrained one or, with None, from scratch.

    `SupervisedNetwork` and `DeepEstimator` describe the other parameters.

    Parameters
    ----------
    max_tokens : How much of each text is read.
    """

    pretrained: Any = "sentence-transformers/all-MiniLM-L6-v2"
    max_tokens: int = 256

    _takes_tables = False
    _ranges: ClassVar = {"max_tokens": "[2, 1e6]"}
    _recipe = Recipe(Adam(0.002, schedule="one_cycle", weight_decay=0.1), 32, 500, (4, 40))

    def _begin(self, X: Any) -> tuple[Body, Part]:
        return self._start(TextInput, X, width=32, most_tokens=self.max_tokens)
