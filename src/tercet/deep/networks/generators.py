"""The variational autoencoder and the adversarial pair, for any canvas."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

from tercet.deep.networks.canvases import Canvas
from tercet.deep.training import Trainable

_PRIOR_COMPONENTS = 32
_CRITIC_GAIN = 1.5
# A critic that sees several examples at once notices if they are alike (Lin and others, 2018).
_GROUP = 2


class Variational(Trainable):
    """Its loss is minus the evidence lower bound, with a learned mixture as the prior."""

    def __init__(self, canvas: Canvas, n_latent: int) -> None:
        super().__init__()
        self.canvas, self.beta = canvas, 1.0
        self.encoder, self.painter = canvas.reader(2 * n_latent), canvas.painter(n_latent)
        # Flat, so that weight decay passes them by.
        self.means = nn.Parameter(0.5 * torch.randn(_PRIOR_COMPONENTS * n_latent))
        self.log_spreads = nn.Parameter(torch.zeros(_PRIOR_COMPONENTS * n_latent))
        self.shares = nn.Parameter(torch.zeros(_PRIOR_COMPONENTS))

    def encode(self, examples: Tensor) -> Tensor:
        return self._posterior(examples)[0]

    def loss(self, *batch: Tensor) -> Tensor:
        surprise, divergence = self._terms(*batch)
        return (surprise + self.beta * divergence).mean()

    def bound(self, examples: Tensor) -> Tensor:
        return -torch.add(*self._terms(examples))

    def latent_draws(self, count: int) -> Tensor:
        chosen = torch.multinomial(self.shares.softmax(dim=0), count, replacement=True)
        means, log_spreads = (each[chosen] for each in self._prior())
        return means + log_spreads.exp() * torch.randn_like(means)

    def _prior(self) -> tuple[Tensor, Tensor]:
        return self.means.view(_PRIOR_COMPONENTS, -1), self.log_spreads.view(_PRIOR_COMPONENTS, -1)

    def _posterior(self, examples: Tensor) -> tuple[Tensor, Tensor]:
        means, log_spreads = self.encoder(self.canvas.shown(examples)).float().chunk(2, dim=1)
        # Starting with little noise lets the painter find a use for the vector.
        return means, (log_spreads - 2).clamp(-8, 2)

    def _terms(self, examples: Tensor) -> tuple[Tensor, Tensor]:
        means, log_spreads = self._posterior(examples)
        noise = torch.randn_like(means)
        latent, (centers, log_widths) = means + log_spreads.exp() * noise, self._prior()
        own = -(log_spreads + noise.square() / 2).sum(dim=1)
        gaps = (latent[:, None] - centers) * (-log_widths).exp()
        components = self.shares.log_softmax(dim=0) - (log_widths + gaps.square() / 2).sum(dim=2)
        surprise = self.canvas.surprise(self.painter(latent), examples)
        return surprise, own - components.logsumexp(dim=1)


class _SpectralNorm(nn.Module):
    """Divides a weight by its largest singular value, which keeps a critic from becoming too sharp
    to learn from. Each step refines the estimate once. Miyato and others (2018).
    """

    direction: Tensor

    def __init__(self, n_outputs: int) -> None:
        super().__init__()
        self.register_buffer("direction", torch.ones(n_outputs) / math.sqrt(n_outputs))

    def forward(self, weight: Tensor) -> Tensor:
        if weight.is_meta:
            return weight
        with torch.autocast(weight.device.type, enabled=False):
            matrix = weight.flatten(1)
            image = matrix @ functional.normalize(self.direction @ matrix.detach(), dim=0)
        if self.training:
            self.direction = functional.normalize(image.detach(), dim=0)
        return weight * (_CRITIC_GAIN / image.square().sum().sqrt())


class Adversarial(Trainable):
    """One loss, and one pass back, trains both players. Shen and others (2021).

    For a forgery of score s the critic lowers softplus(s), and the painter softplus(-s). The
    second's gradient is the first's times -exp(-s), so it is rescaled on its way to the painter.
    """

    def __init__(self, canvas: Canvas, n_latent: int) -> None:
        super().__init__()
        self.canvas, self.n_latent = canvas, n_latent
        self.painter, self.critic = canvas.painter(n_latent), canvas.reader(1, _GROUP)
        for layer in list(self.critic.children()):
            if isinstance(layer, nn.Linear | nn.Conv2d):
                parametrize.register_parametrization(
                    layer, "weight", _SpectralNorm(len(layer.weight))
                )

    def latent_draws(self, count: int) -> Tensor:
        return torch.randn(count, self.n_latent, device=next(self.parameters()).device)

    def loss(self, *batch: Tensor) -> Tensor:
        real = self.canvas.shown(*batch)
        real = real[torch.arange(math.ceil(len(real) / _GROUP) * _GROUP) % len(real)]
        forged, own_loss = self.canvas.forged(self.painter(self.latent_draws(len(real))), real)
        real, forged = (torch.cat(each.chunk(_GROUP), dim=1) for each in (real, forged))
        real_scores, scores = self.critic(torch.cat([real, forged])).float().chunk(2)
        scores = scores + (scores.clamp(min=-20) - scores).detach()  # or exp(-s) could overflow
        if forged.requires_grad:
            factors = -(-scores.detach()).exp().view(-1, *[1] * (forged.ndim - 1))
            forged.register_hook(lambda gradient: gradient * factors)  # type: ignore[no-untyped-call]
        return (functional.softplus(-real_scores) + functional.softplus(scores)).mean() + own_loss
