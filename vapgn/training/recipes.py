"""How each recipe trains its network."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from numpy.random import Generator
from torch import Tensor

from vapgn.data.augment import augment, mirror_and_recolor
from vapgn.data.batches import Batch
from vapgn.model import Prediction
from vapgn.training.losses import compute_paper_loss, compute_photo_loss, compute_plus_loss

Loss = Callable[[Prediction, Batch, float], Tensor]


@dataclass(frozen=True)
class Recipe:
    loss: Loss
    true_point_count: int  # resampled at every step
    learning_rate: float
    betas: tuple[float, float]
    weight_decay: float
    augment: Callable[[Batch, Generator], Batch]
    uses_muon: bool = False


RECIPES = {
    "paper": Recipe(
        compute_paper_loss,
        true_point_count=1024,
        learning_rate=1e-3,
        betas=(0.9, 0.999),
        weight_decay=0,
        augment=partial(augment, max_width_scale=1, max_elevation_scale=1.25),
    ),
    "plus": Recipe(
        compute_plus_loss,
        true_point_count=4096,
        learning_rate=3e-3,
        betas=(0.9, 0.99),
        weight_decay=0.05,
        augment=partial(augment, max_width_scale=1.3, max_elevation_scale=1.14),
    ),
    "photo": Recipe(
        compute_photo_loss,
        true_point_count=8192,
        learning_rate=4e-3,
        betas=(0.9, 0.99),
        weight_decay=0.05,
        augment=mirror_and_recolor,
        uses_muon=True,
    ),
}
