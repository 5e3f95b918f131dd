"""The networks' structure."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from tests.vapgn.helpers import parametrize_recipes
from vapgn.config import TrainConfig
from vapgn.model import create_network


@pytest.mark.parametrize(
    ("size", "parameters", "dense"), [("full", 29e6, nn.Linear), ("mobile", 8e6, nn.Conv2d)]
)
def test_the_paper_network_has_the_published_layer_and_parameter_counts(size, parameters, dense):
    model = create_network(TrainConfig(size, "paper", image_size=64))
    assert sum(p.numel() for p in model.parameters()) == pytest.approx(parameters, rel=0.03)
    layers = [type(layer) for layer in [*model.point_head.modules(), *model.voxel_head.modules()]]
    assert [layers.count(layer_type) for layer_type in (dense, nn.Conv3d, nn.ConvTranspose3d)] == [
        4,
        3,
        3,
    ]
    points, voxels, _ = model(torch.zeros(2, 50, 50, 3, dtype=torch.uint8))
    assert points.shape == (2, 1024, 3) and voxels.shape == (2, 32, 32, 32)


@pytest.mark.parametrize("size", ["mobile", "full"])
@parametrize_recipes
def test_the_network_compiles_as_one_graph(size, config):
    model = create_network(replace(config, model=size)).eval()
    images = torch.randint(256, (2, 48, 48, 3), dtype=torch.uint8)
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(images), model(images))
