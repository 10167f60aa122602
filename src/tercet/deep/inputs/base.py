"""What the inputs of classifiers and of self-supervised encoders offer."""

from typing import Any, Protocol

from torch import Tensor, nn

from tercet.deep.batches import Part
from tercet.deep.networks.layers import Body


class Input(Protocol):
    """A record of what a fit learned of its examples, and of the body that reads them."""

    def read(self, X: Any) -> Part: ...

    def body(self) -> Body: ...

    def view(self, batch: Any) -> Any:
        """Change each example at random, as far as leaves it recognizable."""

    def guesser(self, width: int) -> nn.Module:
        """Make the module that guesses hidden parts from a body's features."""

    def masked_loss(self, body: Body, guesser: Any, batch: Any) -> Tensor:
        """Hide parts of each example, and return the loss of the guesses at them."""
