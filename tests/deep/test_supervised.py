import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import tercet
from tercet.deep import (
    ImageClassifier,
    NeuralClassifier,
    NeuralRegressor,
    SelfSupervisedEncoder,
    TextClassifier,
)
from tercet.deep.inputs.image_files import decoded
from tercet.objectives import L2, Hinge, LogLoss, Quantile, SquaredError
from tercet.optimizers import Adam

QUICK = {"optimizer": Adam(0.05, schedule="constant"), "max_iter": 12, "precision": "float32"}
TABLE = {"hidden_layer_sizes": 16, **QUICK}


def stochastic_checks(_):
    reason = "mini-batches and dropout make a weight differ from copies of a row"
    return {"check_sample_weight_equivalence_on_dense_data": reason}


@parametrize_with_checks(
    [kind(device="cpu", **TABLE) for kind in (NeuralClassifier, NeuralRegressor)],
    expected_failed_checks=stochastic_checks,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_a_table_of_every_type_is_taken_by_name_and_saved(shop, copies):
    X, y = shop.drop(columns="price"), shop["price"] + 1e9
    model = NeuralRegressor(**TABLE).fit(X, y)
    assert model.score(X, y) > 0.9
    for copy in copies(model):
        assert_allclose(copy.predict(X[X.columns[::-1]]), model.predict(X), atol=1e-3, rtol=0)
    assert np.isfinite(model.predict(X.assign(kind="new", size=np.nan))).all()


def test_a_columns_origin_and_unit_change_nothing(shop):
    X, y, model = shop[["size"]].astype(float), shop["price"], NeuralRegressor(**TABLE)
    expected = model.fit(X, y).predict(X)
    for moved in (X + 1e9, X * 1e-8):
        assert_allclose(model.fit(moved, y).predict(moved), expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("kind", "loss"), [(NeuralClassifier, LogLoss), (NeuralRegressor, SquaredError)]
)
def test_a_loss_in_numpy_gives_the_model_of_the_fused_one(shop, kind, loss):
    X, y, own = shop[["price", "note"]], shop["size"] // 12, type("Own", (loss,), {})()
    fused, general = (
        kind(objective=each, **TABLE | {"max_iter": 2}).fit(X, y) for each in (loss(), own)
    )
    assert_allclose(fused._scores(X), general._scores(X), atol=2e-3)


def test_objectives_and_weights_are_obeyed(shop):
    X, y = shop[["kind"]], shop["price"]
    upper = NeuralRegressor(objective=Quantile(0.9), dropout=0, **TABLE).fit(X, y)
    assert np.mean(y <= upper.predict(X)) == pytest.approx(0.9, abs=0.1)
    flat = NeuralRegressor(objective=SquaredError() + L2(100), **TABLE).fit(X, y)
    assert np.ptp(flat.predict(X)) < 2
    weighted = NeuralRegressor(**TABLE).fit(X, y.where(y.index < 300, 1e6), y.index < 300)
    assert weighted.score(X, y) > 0.8
    with pytest.raises(tercet.ParameterError, match="link = 'logit'"):
        NeuralClassifier(objective=Hinge()).fit(X, shop["is_new"])


@pytest.mark.parametrize("architecture", ["convolution", "transformer"])
def test_images_are_classified_in_any_form(bars, copies, architecture):
    X, y = bars
    model = ImageClassifier(width=4, architecture=architecture, max_iter=25, batch_size=16).fit(
        X[:64], y[:64]
    )
    assert model.score(X[64:], y[64:]) > 0.9
    expected, rgb = model.predict_proba(X), np.repeat(X[..., None], 3, axis=3)
    for same in (list(X), rgb, rgb.transpose(0, 3, 1, 2), X * 1.0, [*map(Image.fromarray, X)]):
        assert_allclose(model.predict_proba(same), expected, atol=1e-3)
    for copy in copies(model):
        assert_allclose(copy.predict_proba(X[:1]), expected[:1], atol=2e-3)
    with pytest.raises(tercet.DataError, match="from 0 to 1"):
        model.predict(X / 255)
    with pytest.raises(tercet.DataError, match="Images are"):
        model.predict(X.reshape(len(X), -1))


def test_a_folder_of_images_for_each_class(bars, tmp_path):
    for at, (pixels, label) in enumerate(zip(*bars, strict=True)):
        (tmp_path / label).mkdir(exist_ok=True)
        image = Image.fromarray(pixels).resize((12 + at % 3, 12)).convert(["L", "RGB", "P"][at % 3])
        image.save(tmp_path / label / f"{at}.{['png', 'JPG', 'gif'][at % 3]}")
    (tmp_path / "flat" / "._0.png").write_text("a file that macOS leaves")
    model = ImageClassifier(width=4, max_iter=20).fit(tmp_path)
    assert model.classes_.tolist() == ["flat", "upright"]
    assert model.score(tmp_path) > 0.9
    assert model.predict([tmp_path / "upright" / "0.png"]).tolist() == ["upright"]
    (tmp_path / "flat" / "cut.png").write_text("no image")
    with pytest.raises(tercet.DataError, match=r"cut\.png"):
        model.predict(tmp_path)


def test_files_decode_as_they_are_shown(bars, tmp_path):
    pixels, exif = bars[0][0], Image.Exif()
    exif[274] = 6  # the camera was turned
    Image.fromarray(np.rot90(pixels)).save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(pixels.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.fromarray(np.dstack([0 * pixels, 255 - pixels])).save(tmp_path / "clear.png")
    for file in tmp_path.iterdir():
        assert_array_equal(decoded(file, 12)[..., 0], pixels)


@pytest.mark.parametrize("freeze", [True, False])
def test_a_pretrained_image_model_is_kept_or_tuned(bars, tiny_resnet, tmp_path, copies, freeze):
    (X, y), folder = bars, shutil.copytree(tiny_resnet, tmp_path / "resnet")
    settings = {"image_size": 24, "freeze": freeze, "max_iter": 150 if freeze else 1}
    model = ImageClassifier(pretrained=folder, **settings).fit(X, y)
    assert model.score(X, y) > 0.9
    original = transformers.ResNetModel.from_pretrained(folder).state_dict()
    own = model.module_.body.model.state_dict()
    assert all(torch.equal(original[name], own[name].cpu()) for name in own) == freeze
    shutil.rmtree(folder)
    assert_allclose(copies(model)[0].predict_proba(X), model.predict_proba(X), atol=0.05)


@pytest.mark.parametrize("freeze", [True, False])
def test_a_pretrained_text_model_is_kept_or_tuned(reviews, tiny_bert, copies, freeze):
    X, y = reviews
    model = TextClassifier(pretrained=tiny_bert, freeze=freeze, max_iter=99 if freeze else 2).fit(
        X, y
    )
    assert model.score(X, y) > 0.9
    assert_allclose(copies(model)[0].predict_proba(X[:1]), model.predict_proba(X)[:1], atol=1e-3)
    assert len(model.predict([None, "", "good " * 99])) == 3
    states = transformers.BertModel.from_pretrained(tiny_bert)(torch.tensor([[2, 4, 10, 3]]))
    expected = states.last_hidden_state.mean(dim=1).detach()
    assert np.allclose(model.embed(["good film"]), expected, atol=1e-5) == freeze


def test_texts_are_classified_from_scratch(reviews):
    X, y = reviews
    assert (
        TextClassifier(pretrained=None, max_iter=15).fit(X[:36], y[:36]).score(X[36:], y[36:]) > 0.9
    )


def test_no_setting_can_name_code_and_only_safetensors_are_read(
    reviews, tiny_bert, tiny_t5, tmp_path
):
    folder = shutil.copytree(tiny_bert, tmp_path / "bert")
    settings = json.loads((folder / "config.json").read_text())
    extra = {"attn_implementation": "unknown", "auto_map": {"AutoModel": "own.Model"}}
    (folder / "config.json").write_text(json.dumps(settings | extra))
    model = TextClassifier(pretrained=folder, freeze=True, max_iter=1).fit(*reviews)
    assert not hasattr(config := model.module_.body.model.config, "auto_map")
    assert config._attn_implementation != "unknown"
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(tercet.ParameterError, match=r"Cannot find model\.safetensors"):
        model.fit(*reviews)
    with pytest.raises(tercet.ParameterError, match="of type 't5'"):
        TextClassifier(pretrained=tiny_t5).fit(*reviews)


@pytest.mark.parametrize("method", ["contrastive", "masked"])
@pytest.mark.parametrize("kind", [NeuralClassifier, ImageClassifier, TextClassifier])
def test_self_supervised_weights_are_handed_on(shop, bars, reviews, tmp_path, method, kind):
    table = shop.drop(columns="kind")[:96], shop["kind"][:96]
    X, y = {NeuralClassifier: table, ImageClassifier: bars, TextClassifier: reviews}[kind]
    encoder = SelfSupervisedEncoder(method=method, width=4, max_iter=25).fit(X)
    assert np.mean(encoder.loss_curve_[-5:]) < np.mean(encoder.loss_curve_[:3])
    features = encoder.transform(X)
    tercet.save(encoder, tmp_path / "encoder.tercet")
    frozen = kind(pretrained=tmp_path / "encoder.tercet", freeze=True, max_iter=60).fit(X, y)
    assert_allclose(frozen.embed(X), features, atol=1e-5)
    assert frozen.score(X, y) > 0.8
    tuned = clone(kind(pretrained=encoder, max_iter=2)).fit(X, y)
    assert not np.allclose(tuned.embed(X), features)
    assert_allclose(encoder.transform(X), features, atol=1e-6)


@pytest.mark.parametrize(
    "family", ["ViT", "Dinov2", "DistilBert", "MPNet", "Roberta", "XLMRoberta"]
)
def test_the_other_types_give_their_own_features(family, tiny_bert, tmp_path, copies):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 16}
    config = getattr(transformers, f"{family}Config")(image_size=28, patch_size=14, **sizes)
    (peer := getattr(transformers, f"{family}Model")(config).eval()).save_pretrained(tmp_path)
    shutil.copy(tiny_bert / "tokenizer.json", tmp_path)
    if family in ("ViT", "Dinov2"):
        (tmp_path / "preprocessor_config.json").write_text('{"image_mean": [0], "image_std": [1]}')
        X, model = np.random.default_rng(0).random((2, 3, 28, 28)), ImageClassifier(image_size=28)
        expected = peer(torch.tensor(X).float()).last_hidden_state[0, 0]
    else:
        X, model = ["good", "a bad film"], TextClassifier()
        expected = peer(torch.tensor([[2, 4, 3]])).last_hidden_state[0].mean(dim=0)
    model.set_params(pretrained=tmp_path, freeze=True, max_iter=1).fit(X, [0, 1])
    assert_allclose(copies(model)[0].embed(X)[0], expected.detach(), atol=1e-5)
