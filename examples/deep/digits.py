"""Read, draw and clean handwritten digits, from 5,000 training images of MNIST."""

import functools

import numpy as np
from common import images, run
from PIL import Image
from sklearn.decomposition import PCA

from tercet.deep import (
    DenoisingAutoencoder,
    GenerativeAdversarialNetwork,
    ImageClassifier,
    VariationalAutoencoder,
)

(X, y), (X_test, y_test) = images("mnist_5k"), images("mnist_test")


@functools.cache
def reader():
    return ImageClassifier(width=16, max_iter=10).fit(X, y)


def classify():
    print(f"Accuracy on the 10,000 test images: {reader().score(X_test, y_test):.2%}")


def count(model, name):
    drawn = model.fit(X).sample(2000, random_state=0)
    probabilities = reader().predict_proba(drawn)
    is_sure = probabilities.max(axis=1) > 0.9
    counts = np.bincount(probabilities.argmax(axis=1)[is_sure], minlength=10)
    print(f"Of 2,000 images, the classifier is over 90% sure of these for each digit: {counts}")
    Image.fromarray(np.block([list(row) for row in drawn[:128].reshape(8, 16, 28, 28)])).save(name)


def vae():
    count(VariationalAutoencoder(width=16, max_iter=15), "vae-digits.png")


def gan():
    count(GenerativeAdversarialNetwork(width=16, max_iter=40), "gan-digits.png")


def denoise():
    train, clean = X / 255, X_test[:2000] / 255
    noisy = clean + np.random.default_rng(0).normal(0, 0.4, clean.shape)

    def removed(restored):
        errors = restored.reshape(clean.shape).clip(0, 1) - clean
        return 1 - np.mean(errors**2) / np.mean((noisy - clean) ** 2)

    model = DenoisingAutoencoder(noise=0.4, width=16, max_iter=4).fit(train)
    print(f"The autoencoder removes {removed(model.transform(noisy)):.1%} of the squared error.")
    # PCA learns from the same clean images, and is given the size that suits the test best.
    pca = PCA(200, random_state=0).fit(train.reshape(len(train), -1))
    scores = pca.transform(noisy.reshape(len(noisy), -1))
    shares = {
        k: removed(scores[:, :k] @ pca.components_[:k] + pca.mean_) for k in range(10, 201, 10)
    }
    best = max(shares, key=shares.get)
    print(f"PCA removes {shares[best]:.1%}, at best, with {best} components.")


if __name__ == "__main__":
    run(classify, vae, gan, denoise)
