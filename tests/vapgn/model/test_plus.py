"""The components of the `plus` recipe: cameras, frozen layers, the box and the loss."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import grid_sample

from tests.vapgn.conftest import TRAIN_CONFIG
from tests.vapgn.helpers import compute_foreground_fraction
from vapgn.data.augment import augment
from vapgn.data.batches import Batch
from vapgn.geometry.camera import ELEVATION
from vapgn.geometry.grids import scale_grids
from vapgn.model import Prediction, create_network
from vapgn.model.encoders import ShallowEncoder, create_encoder
from vapgn.model.viewpoint import ViewHead, compute_true_view
from vapgn.training.losses import compute_plus_loss


@pytest.fixture
def batch(store):
    rows = np.arange(0, 20, 2)
    return Batch(*map(torch.from_numpy, store.read(rows, rows % 3, 0 * rows, 2000)))


def test_points_project_onto_their_object_before_and_after_augmentation(batch):
    for images, points, _, cameras in batch, augment(batch, np.random.default_rng(0), 1.5, 1.01):
        assert compute_foreground_fraction(images, points, cameras) > 0.98
        wrong_cameras = torch.stack([-cameras[:, 0], torch.full((10,), ELEVATION)], 1)
        assert compute_foreground_fraction(images, points, wrong_cameras) < 0.9


def test_nan_cameras_disable_width_scaling_and_view_head_gradients(batch):
    without_cameras = batch._replace(cameras=batch.cameras * torch.nan)
    augmented = augment(without_cameras, np.random.default_rng(0), 1.5, 1.1)
    before, after = (b.points.float().abs().amax(1) for b in (without_cameras, augmented))
    torch.testing.assert_close(before[:, 2] / before[:, 0], after[:, 2] / after[:, 0])
    model = create_network(TRAIN_CONFIG)
    compute_plus_loss(model(augmented.images), augmented, 20).backward()
    for name, parameter in model.named_parameters():
        assert parameter.grad.isfinite().all()
        assert parameter.grad.any() != name.startswith("view_head") or name.endswith("bias")


@pytest.mark.parametrize("elevation", [-20, 0, 5, 60, 90])
def test_a_camera_at_an_unusual_elevation_is_augmented_as_an_unknown_one(batch, elevation):
    cameras = torch.tensor([[40.0, elevation]]).expand(10, 2)
    actual, expected = (
        augment(batch._replace(cameras=variant), np.random.default_rng(0), 1.3, 1.14)
        for variant in (cameras, cameras * torch.nan)
    )
    torch.testing.assert_close(actual, expected, equal_nan=True)
    assert actual.points.isfinite().all()


def test_the_view_loss_fits_the_view_head_to_each_camera(batch):
    head, codes = ViewHead(10), torch.eye(10)
    optimizer = torch.optim.Adam(head.parameters(), 0.02)
    truth = batch._replace(points=batch.points[:, :200].float())
    prediction = create_network(replace(TRAIN_CONFIG, voxel_weight=0))(batch.images)
    auxiliary = prediction.auxiliary._replace(boxes=prediction.auxiliary.boxes.detach())
    for _ in range(150):
        sectors, views, view = head(codes)
        outputs = auxiliary._replace(sector_logits=sectors, views=views)
        compute_plus_loss(Prediction(truth.points, None, outputs), truth, 0).backward()
        optimizer.step()
        optimizer.zero_grad()
    error = view - compute_true_view(truth.points, truth.cameras)[:, :5]
    assert ((error[:, 0] + 180) % 360 - 180).abs().max() < 3 and error[:, 1:].abs().max() < 0.1


@pytest.mark.parametrize("size", ["mobile", "full"])
def test_frozen_layers_keep_their_outputs_and_have_no_gradient(size):
    backbone, pixels = create_encoder(size, pretrained=False), torch.randn(5, 3, 64, 64)
    for layer in backbone.modules():
        layer.momentum = 1.0
    backbone(pixels)
    expected = ShallowEncoder(backbone, freeze=False).eval()(pixels)[0].detach()
    encoder = ShallowEncoder(backbone, freeze=True).train()
    fine, coarse = encoder(pixels)
    torch.testing.assert_close(fine, expected, rtol=1e-3, atol=1e-3)
    assert [fine.shape[1:], coarse.shape[1:]] == [
        (channels, side, side) for channels, side in zip(encoder.channels, (8, 4), strict=True)
    ]
    assert coarse.requires_grad and not fine.requires_grad


def test_scale_grids_matches_trilinear_grid_sample():
    grids, scale = torch.rand(2, 8, 8, 8), torch.tensor([[0.5, 1, 1.3], [1.1, 0.8, -1]])
    axis = (torch.arange(8) + 0.5) / 4 - 1
    coordinates = torch.cartesian_prod(axis, axis, axis).view(8, 8, 8, 3) / scale.view(
        2, 1, 1, 1, 3
    )
    expected = grid_sample(grids[:, None], coordinates.flip(4), align_corners=False)[:, 0]
    torch.testing.assert_close(scale_grids(grids, scale), expected)


@pytest.mark.parametrize("pixels", [32, 50, 137, 224])
def test_points_and_voxels_fit_the_box_at_any_image_size(batch, pixels):
    model = create_network(replace(TRAIN_CONFIG, image_size=pixels))
    model.box_head.bias.data = torch.tensor([0.0, -1, -2])
    model.point_head.seeds.bias.data *= 1.5  # so that some would lie outside
    model.voxel_head.logits.bias.data += 9
    points, voxels, auxiliary = model(batch.images[:2])
    box = auxiliary.boxes[:, -1]
    assert points.shape == (2, 16384, 3) and (points.abs().amax(1) / box - 1).abs().max() < 0.05
    occupied = voxels > 0
    sides = torch.stack([occupied.any(axes).sum(1) for axes in ((2, 3), (1, 3), (1, 2))], 1)
    assert (sides - 64 * box).abs().max() <= 2.1
