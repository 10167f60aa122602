"""Remove noise from a black-and-white picture with a Markov random field.

The field learns from one clean picture how much neighbouring pixels agree. Each noisy pixel then
adds its own evidence. Run `python examples/denoise.py`, which writes denoised.png.
"""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.textpath import TextPath

from tercet import MarkovRandomField

SHAPE = 90, 300
FLIP = 0.15


def picture(word):
    rows, columns = np.indices(SHAPE)
    points = np.column_stack([columns.ravel(), SHAPE[0] - rows.ravel()])
    outlines = TextPath((12, 16), word, size=76, prop={"weight": "bold"})
    crossings = sum(Path(part).contains_points(points) for part in outlines.to_polygons())
    return (crossings % 2).reshape(SHAPE)


def main(out="denoised.png"):
    edges = MarkovRandomField.grid_edges(*SHAPE)
    prior = MarkovRandomField(edges, n_states=2, tied=True).fit([picture("Learn")])

    clean = picture("Tercet")
    noisy = clean ^ (np.random.default_rng(0).random(SHAPE) < FLIP)
    likelihood = np.where(noisy[..., None] == [0, 1], 1 - FLIP, FLIP)
    posterior = prior.given(np.log(likelihood))

    marginals, best = posterior.marginals(), posterior.most_probable()
    print(f"By {marginals.method}. {marginals.note}")
    pictures = {
        "Noisy": noisy,
        "Each pixel's likeliest state": marginals.probabilities.argmax(axis=1).reshape(SHAPE),
        "The likeliest picture": best.codes.reshape(SHAPE),
    }
    errors = {title: np.mean(image != clean) for title, image in pictures.items()}
    figure = Figure(figsize=(6, 6.3), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(3), pictures.items(), strict=True):
        print(caption := f"{title}: {errors[title]:.1%} of the pixels are wrong")
        axes.imshow(image, cmap="binary")
        axes.set(title=caption, xticks=[], yticks=[])
    figure.savefig(out)
    return errors


if __name__ == "__main__":
    main()
