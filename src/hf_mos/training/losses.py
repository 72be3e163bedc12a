"""Two ways to learn from pooled listening tests, whose listeners each used the scale in their own way."""

import math

import torch
from torch import Tensor, nn

from hf_mos.networks.heads import HIGHEST, LOWEST

CENTRE = (LOWEST + HIGHEST) / 2


def difference_loss(predicted: Tensor, rated: Tensor, panels: Tensor) -> Tensor:
    """The mean error in the difference between two clips of one panel, which no listener's offset affects."""
    errors = predicted - rated
    pairs = (panels[:, None] == panels).triu(1)
    partners = (panels[:, None] == panels).sum(1, keepdim=True) - 1
    # Divided by the partners, so that a panel counts by its clips and not by their square.
    return 2 * ((errors[:, None] - errors).abs() * pairs / partners.clamp(min=1)).sum() / len(errors)


class CorpusMapping(nn.Module):
    """A line for each panel, from the model's scores to that panel's ratings. It serves in training only.

    The lines average to the identity over the training clips, so the model learns the scale of the average panel.
    """

    learning_rate = 0.01  # an offset has to travel up to a whole point, even in a short run

    def __init__(self, clips_per_panel: Tensor) -> None:
        super().__init__()
        self.shares: Tensor
        self.register_buffer("shares", clips_per_panel / clips_per_panel.sum())
        self.lines = nn.Parameter(torch.zeros(2, len(clips_per_panel)))

    def _lines(self, panels: Tensor) -> tuple[Tensor, Tensor]:
        # Bounded, since the slope of a panel that the model cannot yet predict would fall to zero.
        lines = torch.stack([self.lines[0], math.log(2) * self.lines[1].tanh()])
        offsets, log_slopes = (lines - (lines * self.shares).sum(1, keepdim=True))[:, panels]
        return CENTRE + offsets, log_slopes.exp()

    @torch.no_grad()
    def to_model(self, rated: Tensor, panels: Tensor) -> Tensor:
        offsets, slopes = self._lines(panels)
        return (CENTRE + (rated - offsets) / slopes).clamp(LOWEST, HIGHEST)

    def loss(self, predicted: Tensor, rated: Tensor, panels: Tensor) -> Tensor:
        """Fits the lines, and leaves the model alone."""
        offsets, slopes = self._lines(panels)
        return (offsets + slopes * (predicted.detach() - CENTRE) - rated).square().mean()
