"""A network from a spectrogram to tokens, with no alignment given. Graves and others (2006)."""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tercet.core.arrays import Array
from tercet.deep.batches import Padded
from tercet.deep.inputs.sounds import N_BANDS
from tercet.deep.inputs.texts import PAD
from tercet.deep.networks.layers import Dropout
from tercet.deep.training import Trainable

BLANK = PAD
STACKED_FRAMES = 2
_LEAST_LOG = -9.0  # of a token's probability in a frame, for the search to try it


class _Block(nn.Module):
    def __init__(self, width: int, reach: int, dropout: float) -> None:
        super().__init__()
        self.reach, self.norm = reach, nn.LayerNorm(width)
        self.mix = nn.Sequential(nn.Linear(3 * width, width), nn.SiLU(), Dropout(dropout))

    def forward(self, x: Tensor, is_real: Tensor) -> Tensor:
        """A dilated convolution, to which padding looks like the silence beyond either end."""
        own = self.norm(x) * is_real[..., None]
        padded = functional.pad(own, (0, 0, self.reach, self.reach))
        near = torch.cat([padded[:, : x.shape[1]], own, padded[:, 2 * self.reach :]], dim=2)
        return x + self.mix(near)  # type: ignore[no-any-return]


class SpeechNetwork(Trainable):
    def __init__(self, n_tokens: int, width: int, depth: int, dropout: float) -> None:
        super().__init__()
        self.first = nn.Linear(STACKED_FRAMES * N_BANDS, width)
        self.blocks = nn.ModuleList(_Block(width, 2 ** (at % 4), dropout) for at in range(depth))
        self.output = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, n_tokens))

    def forward(self, frames: Padded) -> Padded:
        """Return the log probability of each token, and of the blank, at each step."""
        values = functional.pad(frames.values, (0, 0, 0, -frames.values.shape[1] % STACKED_FRAMES))
        is_real = frames.is_real[:, ::STACKED_FRAMES]
        x = self.first(values.reshape(*is_real.shape, -1)).float()
        for block in self.blocks:
            x = block(x, is_real)
        return Padded(self.output(x).float().log_softmax(dim=2), is_real)

    def loss(self, *batch: Padded) -> Tensor:
        frames, targets = batch
        logs = self(_altered(frames) if self.training else frames)
        lengths = logs.is_real.sum(dim=1), targets.is_real.sum(dim=1)
        steps_first = logs.values.transpose(0, 1)
        return functional.ctc_loss(steps_first, targets.values, *lengths, BLANK, zero_infinity=True)


def _altered(frames: Padded) -> Padded:
    """Change the pace and pitch, and hide some bands and some time. Park and others (2019)."""
    values, device = frames.values, frames.values.device
    draws = torch.rand(7, len(values), 1, device=device)
    lengths = frames.is_real.sum(dim=1, keepdim=True)
    pace = 0.85 + 0.3 * draws[0]
    times = (torch.arange(int(values.shape[1] / 0.85) + 1, device=device) * pace).long()
    bands = (torch.arange(N_BANDS, device=device) * (0.95 + 0.1 * draws[1]) + 0.5).long()
    values = values.take_along_dim(times.clamp(max=values.shape[1] - 1)[..., None], 1)
    values = values.take_along_dim(bands.clamp(max=N_BANDS - 1)[:, None], 2)
    keeps_band = (bands - N_BANDS * draws[2]).abs() > 4 * draws[3]
    keeps_time = (times - lengths * draws[4]).abs() > (0.08 * lengths).clamp(max=10) * draws[5]
    is_real = times < lengths
    values = values + (draws[6] - 0.5)[..., None]
    return Padded(values * keeps_band[:, None] * (keeps_time & is_real)[..., None], is_real)


def likeliest_tokens(logs: Array, width: int) -> list[int]:
    """Search for the tokens whose alignments are likeliest in sum. Hannun and others (2014).

    >>> likeliest_tokens(np.log([[0.6, 0.4], [0.6, 0.4]]), width=2)
    [1]
    """
    # For each prefix, the probability of its alignments that end in a blank, and in a token.
    beams: dict[tuple[int, ...], list[float]] = {(): [1.0, 0.0]}
    for frame, shares in zip(logs, np.exp(logs, dtype=np.float64).tolist(), strict=True):
        grown: dict[tuple[int, ...], list[float]] = defaultdict(lambda: [0.0, 0.0])
        tried = np.flatnonzero(frame >= min(_LEAST_LOG, frame.max())).tolist()
        for prefix, (blank, spoken) in beams.items():
            for token in tried:
                if token == BLANK:
                    grown[prefix][0] += (blank + spoken) * shares[token]
                elif prefix[-1:] == (token,):
                    grown[prefix][1] += spoken * shares[token]
                    grown[*prefix, token][1] += blank * shares[token]
                else:
                    grown[*prefix, token][1] += (blank + spoken) * shares[token]
        best = sorted(grown.items(), key=lambda entry: -sum(entry[1]))[:width]
        scale = sum(best[0][1])
        beams = {prefix: [blank / scale, spoken / scale] for prefix, (blank, spoken) in best}
    return list(next(iter(beams)))
