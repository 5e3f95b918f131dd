"""Times a training step with the ops, the same step with torch's losses, and the ops alone."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from benchmarks.harness import results
from benchmarks.harness.options import make_parser
from benchmarks.harness.peer_losses import compute_cdist_loss
from benchmarks.harness.timing import time_interleaved
from vapgn.config import GRID, TrainConfig
from vapgn.data.batches import Batch
from vapgn.devices import create_autocast, tune_for_training
from vapgn.model import SPARSE_POINT_COUNT, Prediction, create_network
from vapgn.training.recipes import RECIPES
from vapgn.training.step import create_optimizer, run_training_step


def compute_torch_loss(prediction: Prediction, truth: Batch, voxel_weight: float) -> Tensor:
    assert prediction.voxels is not None
    voxels = binary_cross_entropy_with_logits(prediction.voxels.float(), truth.voxels.float())
    return (
        SPARSE_POINT_COUNT * compute_cdist_loss(prediction.points, truth.points.float())
        + voxel_weight * voxels
    )


def time_steps(config: TrainConfig, device: torch.device, budget_ms: float) -> dict[str, float]:
    tune_for_training(device)
    model, recipe = create_network(config).to(device), RECIPES[config.recipe]
    optimizer = create_optimizer(model, config)
    with device:
        batch_size = config.batch_size
        images = torch.randint(256, (batch_size, 137, 137, 3), dtype=torch.uint8)
        points = torch.rand(batch_size, recipe.true_point_count, 3) - 0.5
        voxels, cameras = (
            torch.rand(batch_size, GRID, GRID, GRID),
            25 + 5 * torch.rand(batch_size, 2),
        )
    batch = Batch(images, points.half(), voxels < 0.2, cameras)

    step = partial(run_training_step, model, optimizer, batch, config, np.random.default_rng(0))
    if device.type == "cuda":
        step()
        torch.cuda.set_sync_debug_mode("error")
        step()
        torch.cuda.set_sync_debug_mode("default")

    if config.recipe != "paper":  # the other recipes' clouds are too large for cdist
        return time_interleaved({"vapgn_ms": step}, budget_ms)
    with create_autocast(device):
        leaves = [output.detach().requires_grad_() for output in model(batch.images)[:2]]

    def run_loss_only() -> None:
        torch.autograd.grad(recipe.loss(Prediction(*leaves), batch, config.voxel_weight), leaves)

    workloads = {"vapgn_ms": step, "torch_ms": partial(step, compute_torch_loss)}
    return time_interleaved({**workloads, "our_ops_ms": run_loss_only}, budget_ms)


def main() -> None:
    args = make_parser(__doc__).parse_args()
    sizes: Any = [("mobile", 32, 2)] if args.quick else [("mobile", 128, 32), ("full", 224, 32)]
    recipes: Any = list(RECIPES)
    rows = []
    for (model, image_size, batch), recipe in product(sizes, recipes):
        config = TrainConfig(model, recipe, image_size=image_size, batch_size=batch)
        times = time_steps(config, torch.device(args.device), 1 if args.quick else 1000)
        labels = {"model": model, "recipe": recipe, "image_size": image_size, "batch": batch}
        rows.append(labels | {"threads": torch.get_num_threads()} | results.round_values(times))
        print(rows[-1])
    results.save_results(args.out, "train_step", args.device, rows)


if __name__ == "__main__":
    main()
