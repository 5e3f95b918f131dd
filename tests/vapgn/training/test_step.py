"""The paper's loss, and one training step."""

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeTensorMode

from tests.vapgn.helpers import parametrize_recipes
from vapgn.data.batches import Batch
from vapgn.model import Prediction, create_network
from vapgn.training.losses import compute_paper_loss
from vapgn.training.step import create_optimizer, run_training_step


def test_the_loss_sums_over_points_and_averages_over_voxels():
    truth = Batch(None, torch.zeros(2, 5, 3), torch.ones(2, 4, 4, 4, dtype=torch.bool), None)
    points = torch.ones(2, 7, 3)
    loss = compute_paper_loss(Prediction(points, torch.zeros(2, 4, 4, 4)), truth, 20)
    assert loss.item() == pytest.approx(3 * (5 + 7) + 20 * np.log(2))
    assert compute_paper_loss(Prediction(points, None), truth, 0) == 36


@parametrize_recipes
def test_a_step_performs_no_host_device_synchronization(config):
    """Fake tensors have no values, so any host-device synchronization raises."""
    model = create_network(config)
    with FakeTensorMode() as mode:
        state = model.state_dict(keep_vars=True)
        model.load_state_dict({k: mode.from_tensor(v) for k, v in state.items()}, assign=True)
        for layer in model.modules():
            for name, buffer in layer.named_buffers(recurse=False):
                if not mode.is_our_fake(buffer):  # non-persistent buffers
                    setattr(layer, name, mode.from_tensor(buffer))
        images = torch.empty(2, 48, 48, 3, dtype=torch.uint8)
        points, voxels = torch.empty(2, 9, 3).half(), torch.empty(2, 32, 32, 32).bool()
        batch = Batch(images, points, voxels, torch.empty(2, 2))
        loss = run_training_step(
            model, create_optimizer(model, config), batch, config, np.random.default_rng(0)
        )
        assert loss.dtype == torch.float32
        with pytest.raises(DataDependentOutputException):
            loss.item()
