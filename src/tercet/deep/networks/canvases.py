"""What a generative model draws on: the pixels of an image, or the codes of a table's cells."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from tercet.deep.networks.layers import perceptron
from tercet.deep.networks.tabular import Choices
from tercet.deep.networks.vision import Painter, Shape, image_reader

_TEMPERATURE = 0.5


class ImageCanvas(nn.Module):
    def __init__(self, shape: Shape, width: int) -> None:
        super().__init__()
        self.shape, self.width = shape, width

    def reader(self, n_outputs: int, group: int = 1) -> nn.Module:
        return image_reader((group * self.shape[0], *self.shape[1:]), self.width, n_outputs)

    def painter(self, n_inputs: int) -> nn.Module:
        return Painter(n_inputs, self.shape, self.width)

    def shown(self, examples: Tensor) -> Tensor:
        """Return examples as a reader takes them."""
        return examples

    def surprise(self, logits: Tensor, examples: Tensor) -> Tensor:
        """Return minus the log-likelihood of each example."""
        losses = functional.binary_cross_entropy_with_logits(logits, examples, reduction="none")
        return losses.sum(dim=(1, 2, 3))

    def drawn(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def forged(self, logits: Tensor, shown: Tensor) -> tuple[Tensor, Tensor]:
        """Return a draw that has a gradient, and a loss for its mean's distance from the real."""
        means = logits.sigmoid().mean(dim=0)
        return logits.sigmoid(), 10 * functional.mse_loss(means, shown.mean(dim=0))


class TableCanvas(nn.Module):
    """The methods are those of `ImageCanvas`."""

    def __init__(self, sizes: Sequence[int], width: int) -> None:
        super().__init__()
        self.choices, self.width = Choices(sizes), 8 * width

    def reader(self, n_outputs: int, group: int = 1) -> nn.Module:
        return perceptron(group * self.choices.width, self.width, self.width, n_outputs)

    def painter(self, n_inputs: int) -> nn.Module:
        return perceptron(n_inputs, self.width, self.width, self.choices.width)

    def shown(self, examples: Tensor) -> Tensor:
        return self.choices.flags(examples)

    def surprise(self, logits: Tensor, examples: Tensor) -> Tensor:
        return self.choices.surprise(logits, examples).sum(dim=1)

    def drawn(self, logits: Tensor) -> Tensor:
        return self.choices.best(self.choices.perturbed(logits))

    def forged(self, logits: Tensor, shown: Tensor) -> tuple[Tensor, Tensor]:
        """Draw true codes, with the gradient of a softened draw. Jang and others (2017)."""
        logs = self.choices.log_softmax(logits)
        perturbed = self.choices.perturbed(logs)
        soft = self.choices.log_softmax(perturbed / _TEMPERATURE).exp()
        hard = self.choices.flags(self.choices.best(perturbed))
        margins = -(shown.mean(dim=0) * logs.exp().mean(dim=0).clamp(min=1e-12).log()).sum()
        return hard + (soft - soft.detach()), margins / self.choices.n_columns


Canvas = ImageCanvas | TableCanvas
