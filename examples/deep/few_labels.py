"""With a handful of labels, start from a network that has seen other data, or unlabelled data."""

import numpy as np
from common import few, images, lines, run

from tercet.deep import ImageClassifier, SelfSupervisedEncoder, TextClassifier

SEEDS, RESNET = range(3), "timm/resnet18.a1_in1k"
(X, y), (X_test, y_test) = images("mnist_5k"), images("mnist_test")


def accuracy(name, **settings):
    scores = []
    for seed in SEEDS:
        rows, model = few(y, 5, seed), ImageClassifier(random_state=seed, **settings)
        scores.append(model.fit(X[rows], y[rows]).score(X_test[:2000], y_test[:2000]))
    print(f"50 labelled digits, {name}: accuracy {np.mean(scores):.1%} {np.round(scores, 3)}")


def scratch():
    accuracy("from scratch", width=16)


def contrastive():
    encoder = SelfSupervisedEncoder(method="contrastive", width=16, max_iter=30).fit(X)
    accuracy("after contrastive pre-training", pretrained=encoder)


def masked():
    encoder = SelfSupervisedEncoder(method="masked", width=16, max_iter=30).fit(X)
    accuracy("after masked pre-training", pretrained=encoder)


def resnet():
    accuracy("from ResNet-18", pretrained=RESNET, image_size=64)


def clothes():
    pictures, kinds = images("fashion_mnist_test")
    starts = {
        "from scratch": {"width": 16},
        "from ResNet-18, frozen": {"pretrained": RESNET, "freeze": True},
        "from ResNet-18, fine-tuned": {"pretrained": RESNET, "max_iter": 30},
    }
    for name, settings in starts.items():
        scores = []
        for seed in SEEDS:
            rows, model = (
                1000 + few(kinds[1000:], 5, seed),
                ImageClassifier(random_state=seed, **settings),
            )
            scores.append(
                model.fit(pictures[rows], kinds[rows]).score(pictures[:1000], kinds[:1000])
            )
        print(f"50 labelled clothes, {name}: {np.mean(scores):.1%} {np.round(scores, 3)}")


def sentences(part):
    """Return the treebank's sentences of six words or more, and the genre of each."""
    rows = lines(f"sequences/ud_english_ewt/en_ewt-ud-{part}.conllu.gz")
    genres = [row.split()[3].split("-")[0] for row in rows if row.startswith("# sent_id")]
    texts = [row.removeprefix("# text = ") for row in rows if row.startswith("# text = ")]
    return np.array([pair for pair in zip(texts, genres, strict=True) if pair[0].count(" ") > 4]).T


def text():
    (texts, genres), test = sentences("dev"), sentences("test")[:, ::4]
    starts = {"from scratch": {"pretrained": None}, "from MiniLM, frozen": {"freeze": True}}
    for name, settings in starts.items():
        scores = []
        for seed in SEEDS:
            rows, model = few(genres, 10, seed), TextClassifier(random_state=seed, **settings)
            scores.append(model.fit(texts[rows], genres[rows]).score(*test))
        print(f"50 labelled sentences, {name}: {np.mean(scores):.1%} {np.round(scores, 3)}")


if __name__ == "__main__":
    run(scratch, contrastive, masked, resnet, clothes, text)
