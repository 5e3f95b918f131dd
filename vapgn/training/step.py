"""One training step. It performs no host-device synchronization."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from vapgn.config import TrainConfig
from vapgn.data.batches import Batch
from vapgn.devices import create_autocast
from vapgn.training.muon import MuonAdamW
from vapgn.training.recipes import RECIPES, Loss


def create_optimizer(model: nn.Module, config: TrainConfig) -> torch.optim.Optimizer:
    recipe = RECIPES[config.recipe]
    rate = recipe.learning_rate if config.learning_rate is None else config.learning_rate
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    create = partial(MuonAdamW, model) if recipe.uses_muon else torch.optim.AdamW
    return create(trainable, rate, recipe.betas, weight_decay=recipe.weight_decay, fused=True)


def run_training_step(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    batch: Batch,
    config: TrainConfig,
    rng: np.random.Generator,
    loss_function: Loss | None = None,
) -> Tensor:
    """Returns the loss. All randomness derives from `rng`, so a resumed run is reproducible."""
    torch.manual_seed(rng.integers(2**63))  # for dropout
    recipe = RECIPES[config.recipe]
    batch = recipe.augment(batch, rng)
    with create_autocast(batch.images.device):
        prediction = model(batch.images)
    loss = (loss_function or recipe.loss)(prediction, batch, config.voxel_weight)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()
