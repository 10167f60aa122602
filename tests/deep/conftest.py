"""Small examples, and tiny pretrained models that are built here, so no test needs the network."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import tercet

WORDS = ["good", "great", "fine", "bad", "awful", "poor", "film", "book", "the", "a", "is", "was"]


@pytest.fixture(scope="session")
def bars():
    """Noisy images of bytes, each with one bar, and whether it is flat or upright."""
    generator = np.random.default_rng(0)
    images = generator.integers(0, 60, (96, 12, 12)).astype(np.uint8)
    for at, image in enumerate(images):
        (image if at % 2 else image.T)[generator.integers(2, 10)] = 255
    return images, np.array(["upright", "flat"] * 48)


@pytest.fixture(scope="session")
def reviews():
    generator = np.random.default_rng(0)
    texts = [
        f"{generator.choice(WORDS[8:10])} {generator.choice(WORDS[6:8])} is {WORDS[at % 6]}"
        + " was" * (at % 4)
        for at in range(48)
    ]
    return texts, np.arange(48) % 6 < 3


@pytest.fixture(scope="session")
def shop():
    """A table of every type, in which the price follows the size, and the size the kind."""
    generator = np.random.default_rng(0)
    kind = generator.choice(["small", "large"], 400)
    size = np.where(kind == "small", 10, 30) + generator.integers(0, 10, 400)
    return pd.DataFrame(
        {
            "kind": kind,
            "size": size,
            "price": (2.0 * size + generator.normal(size=400)).round(2),
            "is_new": generator.random(400) < 0.3,
            "day": np.datetime64("2024-01-01") + generator.integers(0, 300, 400),
            "note": np.where(generator.random(400) < 0.2, np.nan, generator.normal(size=400)),
        }
    )


@pytest.fixture
def copies(tmp_path):
    """Return a function that gives a model again: from its file, on the CPU, and from a pickle."""

    def copies(model):
        tercet.save(model, tmp_path / "model.tercet")
        loaded = tercet.load(tmp_path / "model.tercet")
        return loaded.set_params(device="cpu"), pickle.loads(pickle.dumps(model))

    return copies


def _folder(factory, model, tokens=None, template=None):
    folder = factory.mktemp(model.config.model_type)
    model.save_pretrained(folder)
    if tokens:
        numbers = {token: at for at, token in enumerate(tokens)}
        tokenizer = Tokenizer(models.WordLevel(numbers, "<unk>"))
        tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        marks = [token for token in tokens if token[0] == "<"]
        tokenizer.add_special_tokens(marks)
        if template:
            special = [(mark, numbers[mark]) for mark in marks]
            tokenizer.post_processor = processors.TemplateProcessing(
                template, special_tokens=special
            )
        tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    torch.manual_seed(0)
    tokens = ["<pad>", "<unk>", "<cls>", "<sep>", *WORDS]
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=32,
    )
    return _folder(tmp_path_factory, transformers.BertModel(config), tokens, "<cls> $A <sep>")


@pytest.fixture(scope="session")
def tiny_resnet(tmp_path_factory):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[16, 32], depths=[1, 1])
    folder = _folder(tmp_path_factory, transformers.ResNetForImageClassification(config))
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3}))
    return folder


@pytest.fixture(scope="session")
def tiny_t5(tmp_path_factory):
    torch.manual_seed(0)
    tokens = ["<pad>", "</s>", "<unk>", *WORDS]
    config = transformers.T5Config(
        vocab_size=len(tokens),
        d_model=32,
        d_kv=16,
        d_ff=32,
        num_layers=1,
        num_heads=2,
        dropout_rate=0.0,
        decoder_start_token_id=0,
    )
    return _folder(tmp_path_factory, transformers.T5ForConditionalGeneration(config), tokens)


@pytest.fixture(scope="session")
def tiny_whisper(tmp_path_factory):
    torch.manual_seed(0)
    marks = ["endoftext", "startoftranscript", "en", "transcribe", "notimestamps"]
    tokens = ["<unk>", "low", "high", *(f"<|{mark}|>" for mark in marks)]
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    config = transformers.WhisperConfig(
        vocab_size=len(tokens),
        d_model=32,
        max_source_positions=100,
        max_target_positions=16,
        pad_token_id=3,
        bos_token_id=3,
        eos_token_id=3,
        decoder_start_token_id=4,
        begin_suppress_tokens=None,
        init_std=0.1,
        **{f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in sizes.items()},
    )
    return _folder(tmp_path_factory, transformers.WhisperForConditionalGeneration(config), tokens)
