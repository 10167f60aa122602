"""The training loop, through the estimator that is quickest to fit."""

import logging
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import tercet
from tercet.core.deadline import deadline
from tercet.deep import NeuralClassifier, NeuralRegressor, checkpoints
from tercet.deep.batches import Dataset, Ragged
from tercet.deep.networks.layers import Dropout
from tercet.deep.training import Plan, Trainable, train
from tercet.optimizers import Adam, GradientDescent, Newton

X = np.random.default_rng(0).normal(size=(120, 3))
y = X[:, 0] * X[:, 1]


def network(**settings):
    return NeuralRegressor(**{"hidden_layer_sizes": 8, "max_iter": 6, "batch_size": 32} | settings)


class Parabola(Trainable):
    def __init__(self):
        super().__init__()
        self.point = torch.nn.Parameter(torch.ones(1, 2, dtype=torch.float64))

    def loss(self, targets):
        return (self.point - targets).square().sum()


@pytest.mark.parametrize(
    "optimizer",
    [
        Adam(0.1, schedule="cosine", weight_decay=0.1, max_iter=9),
        GradientDescent(0.05, schedule="constant", weight_decay=0.1, max_iter=9),
        GradientDescent(0.05, momentum=0, schedule="invscaling", weight_decay=0.1, max_iter=9),
    ],
)
def test_the_optimizers_take_the_steps_that_they_take_elsewhere(optimizer):
    class Problem:
        n_rows = 1

        def value_and_gradient(self, point, rows=None):
            return float(np.sum((point - [3, -2]) ** 2)), 2 * (point - [3, -2])

    module = Parabola()
    plan = Plan("", optimizer, 9, 1, 10, 0, torch.device("cpu"), torch.float32, None, False, None)
    train(module, Dataset.of(np.array([[3.0, -2.0]])), None, plan)
    expected = optimizer.minimize(Problem(), np.ones(2)).solution
    assert_allclose(module.point.detach()[0], expected, rtol=1e-5)


def test_a_seed_fixes_the_model_and_leaves_the_callers_stream_alone():
    before = torch.get_rng_state(), torch.get_num_threads()
    first, again, other = (
        network(random_state=s, n_jobs=1).fit(X, y).predict(X) for s in (1, 1, 2)
    )
    assert_allclose(first, again, atol=1e-3)
    assert np.abs(first - other).max() > 0.01
    assert torch.equal(before[0], torch.get_rng_state())
    assert before[1] == torch.get_num_threads()


def test_early_stopping_keeps_the_best_epoch():
    model = network(max_iter=200, n_iter_no_change=3, precision="float32").fit(
        X, y, X_val=X, y_val=-y
    )
    assert (model.stop_reason_, model.n_iter_) == ("validation", model.best_epoch_ + 3)
    loss = np.mean((model.predict(X) + y) ** 2) / 2 / model.unit_**2
    assert loss == pytest.approx(min(model.validation_curve_), rel=1e-4)


def test_a_deadline_leaves_a_usable_model():
    with deadline(0):
        model = network(max_iter=10**6).fit(X, y)
    assert (model.stop_reason_, model.n_iter_) == ("deadline", 1)
    assert np.isfinite(model.predict(X)).all()


def test_an_interrupted_fit_goes_on_from_its_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_SECONDS_BETWEEN", 0)
    steps = []

    def schedule(epochs, planned):
        steps.append(epochs)
        if len(steps) == 11:
            raise KeyboardInterrupt
        return 1 - epochs / planned

    settings = {"optimizer": Adam(schedule=schedule), "early_stopping": True}
    path = tmp_path / "fit.tercet"
    with pytest.raises(KeyboardInterrupt):
        network(checkpoint=path, **settings).fit(X, y)
    resumed = network(checkpoint=path, **settings).fit(X, y)
    assert len(steps) == 6 * 4 + 1
    assert_allclose(resumed.predict(X), network(**settings).fit(X, y).predict(X), atol=1e-6)
    with pytest.raises(tercet.ParameterError, match="not a checkpoint of this fit"):
        network(checkpoint=path, **settings).fit(X + X**2, y)


def test_a_checkpoint_never_replaces_another_file(tmp_path):
    (path := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(tercet.ModelFileError):
        network(checkpoint=path).fit(X, y)
    assert path.read_text() == "mine"


@pytest.mark.parametrize("precision", ["auto", "float32", "bfloat16", "float16"])
def test_each_precision_learns_and_keeps_float32_weights(precision):
    model = network(precision=precision, optimizer=Adam(0.05), max_iter=8).fit(X, X[:, 0])
    assert model.score(X, X[:, 0]) > 0.8
    assert {array.dtype.name for array in model.weights_.arrays} == {"float32", "int64"}


def test_auto_takes_the_accelerator_and_a_model_from_one_runs_without_it():
    model = network().fit(X, y)
    assert next(model.module_.parameters()).is_cuda == torch.cuda.is_available()
    assert_allclose(model.predict(X), model.set_params(device="cuda:99").predict(X), atol=1e-4)
    with pytest.raises(tercet.ParameterError, match="no device 'cuda:99'"):
        model.fit(X, y)


def test_progress_is_logged(caplog):
    with caplog.at_level(logging.INFO, "tercet"):
        network(max_iter=2).fit(X, y)
    assert "NeuralRegressor: epoch 2 of 2, loss" in caplog.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": Newton()}, "Adam, GradientDescent"),
        ({"precision": "half"}, "no precision"),
        ({"device": "gpu"}, "device must be"),
        ({"batch_size": 0}, "batch_size"),
        ({"max_iter": 1.5}, "max_iter"),
        ({"hidden_layer_sizes": ()}, "hidden_layer_sizes"),
        ({"freeze": True}, "needs a pretrained"),
        ({"pretrained": NeuralClassifier()}, "fitted estimator"),
        ({"optimizer": GradientDescent(1e30), "precision": "float32"}, "diverged"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(tercet.TercetError, match=message):
        network(**settings).fit(X, y)


def test_weights_that_do_not_fit_are_refused():
    model = network().fit(X, y)
    model.input_ = replace(model.input_, sizes=(10**9,))
    with pytest.raises(tercet.ModelFileError, match="do not fit"):
        model.predict(X)


def test_batches_hold_each_sequence_once_with_little_padding():
    lengths = np.random.default_rng(0).integers(1, 50, 1000)
    part = Ragged([np.full(length, at) for at, length in enumerate(lengths)])
    batches = Dataset.of(part).batches(20, np.random.default_rng(0))
    assert_array_equal(
        np.sort(np.concatenate([part[rows].values[:, 0] for rows in batches])), range(1000)
    )
    assert sum(part[rows].values.numel() for rows in batches) < 1.05 * lengths.sum()


def test_dropout_keeps_the_mean():
    dropped = Dropout(0.25)(torch.ones(100_001))
    assert (dropped == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.01)


def test_without_torch_the_error_gives_the_install_command(tmp_path):
    tercet.save(network().fit(X, y), tmp_path / "deep.tercet")
    script = """
import sys, tercet, tercet.cli, tercet.deep, tercet.core.model_file
assert "torch" not in sys.modules
class WithoutTorch:
    def find_spec(self, name, *_):
        if name == "torch":
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, WithoutTorch())
for attempt in (lambda: tercet.deep.Translator, lambda: tercet.load("deep.tercet")):
    try:
        attempt()
    except tercet.TercetError as error:
        print(error)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.count('pip install ".[deep]"') == 2, done.stderr
