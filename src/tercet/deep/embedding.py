"""A pretrained text model, kept whole in the model of `tercet train --text-model`."""

import logging
import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from torch import nn

from tercet.core.arrays import Array
from tercet.core.errors import counted
from tercet.deep.batches import answers
from tercet.deep.devices import device_of, torch_threads
from tercet.deep.inputs.texts import MOST_TOKENS, TextInput
from tercet.deep.pretrained import Repository
from tercet.deep.weights import Weights

logger = logging.getLogger(__name__)

_BATCH_SIZE = 32


@dataclass(frozen=True, eq=False, repr=False)
class TextEmbedder:
    """Turns texts into vectors of length 1, by the mean of a pretrained model's last states."""

    form: TextInput
    weights: Weights

    @classmethod
    def of(cls, name: str | os.PathLike[str]) -> Self:
        """Take a model by its name on the Hugging Face hub, or its folder."""
        repository = Repository(name, "text")
        form = TextInput.for_pretrained(repository, MOST_TOKENS)
        return cls(form, Weights.of(form.body(repository.module())))

    def __call__(self, texts: list[str]) -> Array:
        if not texts:
            return np.zeros((0, 0), np.float32)
        if len(texts) > _BATCH_SIZE:
            logger.info("Embedding %s", counted(len(texts), "text"))
        with torch_threads(None):
            vectors = answers(self._body, self.form.read(texts), _BATCH_SIZE, device_of("auto"))
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12))

    @cached_property
    def _body(self) -> nn.Module:
        return self.weights.restore(self.form.body).to(device_of("auto"))

    def __getstate__(self) -> dict[str, Any]:
        return {"form": self.form, "weights": self.weights}
