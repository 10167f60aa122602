"""Pretrained models from the Hugging Face hub or a folder.

Only safetensors weights and JSON are read, and only the model types named here are built, so no
code runs from a download or from a model file.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from tercet.core.errors import ParameterError, listing
from tercet.core.extras import needing

# For each use, the model types and their classes in transformers.
_CLASSES = {
    "images": {"resnet": "ResNetModel", "vit": "ViTModel", "dinov2": "Dinov2Model"},
    "text": {
        "bert": "BertModel",
        "distilbert": "DistilBertModel",
        "mpnet": "MPNetModel",
        "roberta": "RobertaModel",
        "xlm-roberta": "XLMRobertaModel",
    },
    "translation": {"t5": "T5ForConditionalGeneration"},
    "speech": {"whisper": "WhisperForConditionalGeneration"},
}
_TIMM_DEPTHS = {
    "resnet18": [2, 2, 2, 2],
    "resnet34": [3, 4, 6, 3],
    "resnet50": [3, 4, 6, 3],
    "resnet101": [3, 4, 23, 3],
    "resnet152": [3, 8, 36, 3],
}
_TIMM_PARTS = {"conv": "convolution", "bn": "normalization"}


@dataclass(frozen=True)
class PretrainedLayout:
    """A pretrained model's configuration, as JSON. Its weights are with the estimator's own."""

    use: str
    settings: str

    def __post_init__(self) -> None:
        if json.loads(self.settings)["model_type"] not in _CLASSES[self.use]:
            raise ValueError("The pretrained model is of an unknown type.")

    def config(self) -> Any:
        """Keep the settings that the type declares. Others could name code to fetch and run."""
        kind, settings = self._class().config_class, json.loads(self.settings)
        declared = kind().to_dict().keys() - {"model_type", "dtype", "id2label", "label2id"}
        return kind(**{k: v for k, v in settings.items() if k in declared and k[0] != "_"})

    def build(self) -> nn.Module:
        with _quiet():
            return self._class()(self.config())  # type: ignore[no-any-return]

    def _class(self) -> Any:
        with needing("deep"):
            import transformers

        return getattr(transformers, _CLASSES[self.use][json.loads(self.settings)["model_type"]])


class Repository:
    """The files of a pretrained model. Those on the hub are downloaded when they are first read."""

    def __init__(self, name: str | os.PathLike[str], use: str) -> None:
        self.name = os.fspath(name)
        self.settings = self.json("config.json")
        self._is_timm = self.settings.get("architecture") in _TIMM_DEPTHS
        settings = _resnet_settings(self.settings) if self._is_timm else self.settings
        if (found := settings.get("model_type")) not in _CLASSES[use]:
            raise ParameterError(
                f"{self.name} is a model of type {found or settings.get('architecture')!r}. "
                f"For {use}, Tercet takes {listing(_CLASSES[use])}."
            )
        self.layout = PretrainedLayout(use, json.dumps(settings))

    def path(self, file: str) -> Path | None:
        if Path(self.name).is_dir():
            return path if (path := Path(self.name, file)).is_file() else None
        with needing("deep"):
            from huggingface_hub import errors, hf_hub_download
        try:
            return Path(hf_hub_download(self.name, file))
        except errors.EntryNotFoundError:
            return None
        except (OSError, ValueError) as error:
            raise ParameterError(
                f"{self.name} is not a folder, and cannot be had from the Hugging Face hub "
                f"({type(error).__name__}). Check the name, or download the model and give its "
                "folder."
            ) from error

    def required(self, file: str) -> Path:
        if (path := self.path(file)) is None:
            raise ParameterError(
                f"Cannot find {file} in the pretrained model {self.name}. Check the name, and for "
                "a model on the hub, the connection."
            )
        return path

    def json(self, file: str, is_required: bool = True) -> dict[str, Any]:
        path = self.required(file) if is_required else self.path(file)
        try:
            return dict(json.loads(path.read_text("utf-8"))) if path else {}
        except (ValueError, TypeError):
            raise ParameterError(f"{path} is damaged.") from None

    def module(self) -> nn.Module:
        try:
            weights = safetensors.torch.load_file(self.required("model.safetensors"))
        except safetensors.SafetensorError as error:
            raise ParameterError(f"The weights of {self.name} are damaged ({error}).") from None
        if self._is_timm:
            weights = {_resnet_name(name): tensor for name, tensor in weights.items()}
        with _quiet():
            module, report = self.layout._class().from_pretrained(
                None,
                config=self.layout.config(),
                state_dict=weights,
                dtype=torch.float32,
                attn_implementation="eager",  # on a processor, the fused one is slow in bfloat16
                output_loading_info=True,
            )
        spare = ("pooler.", "num_batches_tracked")
        if missing := [k for k in report["missing_keys"] if not any(word in k for word in spare)]:
            raise ParameterError(f"{self.name} lacks the weights {listing(sorted(missing), 3)}.")
        return module  # type: ignore[no-any-return]


def _resnet_settings(timm: dict[str, Any]) -> dict[str, Any]:
    is_basic = timm["architecture"] in ("resnet18", "resnet34")
    return {
        "model_type": "resnet",
        "depths": _TIMM_DEPTHS[timm["architecture"]],
        "layer_type": "basic" if is_basic else "bottleneck",
        "hidden_sizes": [(64 if is_basic else 256) << stage for stage in range(4)],
    }


def _resnet_name(name: str) -> str:
    """Spell a weight's name in timm's ResNet as transformers' ResNet does.

    >>> _resnet_name("layer2.0.bn1.weight")
    'encoder.stages.1.layers.0.layer.0.normalization.weight'
    """
    name = name.replace("downsample.0", "conv0").replace("downsample.1", "bn0")
    found = re.fullmatch(r"(?:layer(\d)\.(\d+)\.)?(conv|bn)(\d)\.(\w+)", name)
    if not found:
        return name
    stage, block, part, number, leaf = found.groups()
    place = "embedder.embedder"
    if stage:
        layer = "shortcut" if number == "0" else f"layer.{int(number) - 1}"
        place = f"encoder.stages.{int(stage) - 1}.layers.{block}.{layer}"
    return f"{place}.{_TIMM_PARTS[part]}.{leaf}"


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Hold back transformers' progress bars, and its report of the head that is left out."""
    with needing("deep"):
        from transformers.utils import logging as untyped
    logging: Any = untyped
    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()
