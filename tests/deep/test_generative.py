import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn import functional

import tercet
from tercet.deep import DenoisingAutoencoder, GenerativeAdversarialNetwork, VariationalAutoencoder
from tercet.deep.networks.canvases import ImageCanvas
from tercet.deep.networks.generators import Adversarial
from tercet.deep.networks.tabular import Choices
from tercet.optimizers import Adam

KINDS = [VariationalAutoencoder, GenerativeAdversarialNetwork]


@pytest.mark.parametrize("kind", KINDS)
def test_drawn_rows_have_the_types_and_the_dependence_of_the_real_ones(shop, copies, kind):
    optimizer = Adam(0.01, 0.5, 0.99, schedule="linear")
    model = kind(width=6, latent_size=4, max_iter=60, batch_size=100, optimizer=optimizer).fit(shop)
    rows = model.sample(1000, random_state=0)
    assert [dtype.kind for dtype in rows.dtypes] == [dtype.kind for dtype in shop.dtypes]
    assert np.mean((rows["kind"] == "small") == (rows["size"] < 25)) > 0.8
    assert rows["note"].isna().mean() == pytest.approx(0.2, abs=0.1)
    assert rows["price"].equals(rows["price"].round(2))
    assert rows["day"].equals(rows["day"].dt.normalize())
    loaded, unpickled = copies(model)
    pd.testing.assert_frame_equal(unpickled.sample(1000, random_state=0), rows)
    assert loaded.sample(5).columns.equals(shop.columns)


@pytest.mark.parametrize("kind", KINDS)
def test_drawn_images_are_like_the_real_ones(bars, copies, kind):
    X = bars[0][:, :11]
    model = kind(
        width=4, max_iter=25, batch_size=32, optimizer=Adam(0.01, 0.5, schedule="linear")
    ).fit(X)
    for drawn in (each.sample(200, random_state=0) for each in (model, *copies(model))):
        assert (drawn.shape, drawn.dtype) == ((200, 11, 12), np.uint8)
        assert drawn.mean() == pytest.approx(X.mean(), abs=30)


def test_the_autoencoder_gives_rows_back_and_prefers_real_ones(shop):
    model = VariationalAutoencoder(width=6, max_iter=100, beta=0.2, batch_size=200).fit(shop)
    assert (model.inverse_transform(model.transform(shop))["kind"] == shop["kind"]).mean() > 0.95
    assert model.score(shop) > model.score(shop.assign(kind=shop["kind"].to_numpy()[::-1])) + 0.5


def test_one_pass_gives_both_players_their_own_gradients():
    module, real = Adversarial(ImageCanvas((1, 8, 8), 4), 3).eval(), torch.rand(6, 1, 8, 8)
    latent = torch.randn(6, 3)
    module.latent_draws = lambda _: latent
    module.loss(real).backward()
    forged, own_loss = module.canvas.forged(module.painter(latent), real)
    scores, real_scores = (module.critic(torch.cat(x.chunk(2), dim=1)) for x in (forged, real))
    critics = (functional.softplus(scores) + functional.softplus(-real_scores)).mean()
    painters = functional.softplus(-scores).mean() + own_loss
    for player, loss in ((module.critic, critics), (module.painter, painters)):
        expected = torch.autograd.grad(loss, list(player.parameters()), retain_graph=True)
        for parameter, gradient in zip(player.parameters(), expected, strict=True):
            assert_allclose(parameter.grad, gradient, atol=1e-5)


def test_choices_are_separate_softmaxes():
    choices, logits = Choices([2, 1, 3]), torch.randn(7, 6)
    parts = logits.split([2, 1, 3], dim=1)
    expected = torch.cat([part.log_softmax(dim=1) for part in parts], dim=1)
    assert_allclose(choices.log_softmax(logits), expected, atol=1e-6)
    assert_array_equal(choices.best(logits).T, [part.argmax(dim=1) for part in parts])
    drawn = choices.best(choices.perturbed(logits[:1].expand(20_000, -1)))
    assert_allclose(choices.flags(drawn).mean(dim=0), expected[0].exp(), atol=0.02)


@pytest.mark.parametrize("has_pairs", [False, True])
def test_noise_is_removed_from_images(bars, copies, has_pairs):
    clean = (bars[0] == 255) * 1.0
    noisy = clean + np.random.default_rng(0).normal(0, 0.3, clean.shape)
    model = DenoisingAutoencoder(width=8, max_iter=25, batch_size=16)
    model.fit(noisy[:64], clean=clean[:64]) if has_pairs else model.fit(clean[:64])
    restored = model.transform(noisy[64:])
    assert np.mean((restored - clean[64:]) ** 2) < 0.3**2 / 3
    assert_allclose(copies(model)[0].transform(noisy[64:]), restored, atol=0.01)
    assert model.transform(noisy[:2, :9, :10]).shape == (2, 9, 10)


def test_a_tables_gaps_are_filled(shop, copies):
    model = DenoisingAutoencoder(width=6, max_iter=50, hidden=0.3).fit(shop)
    for each in (model, *copies(model)):
        filled = each.transform(shop.assign(kind=None, price=np.nan))
        assert (filled["kind"] == shop["kind"]).mean() > 0.95
        assert np.mean((filled["price"] - shop["price"]) ** 2) < shop["price"].var() / 5
        assert not filled.isna().any(axis=None)
    assert DenoisingAutoencoder(max_iter=1).fit_transform(np.eye(3)).shape == (3, 3)


def test_a_gan_cannot_stop_early(shop):
    with pytest.raises(tercet.ParameterError, match="cannot stop early"):
        GenerativeAdversarialNetwork(early_stopping=True).fit(shop)
